"""What the worker process does: compile a function, check its answers, and time it."""

import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np
import tvm
from tvm import tirx
from tvm.target import Target

from ..errors import InvalidValueError
from ..runtime import build, taking_numpy, time_round

Arrays = list[np.ndarray]

DIFFERS = "its answers differ from those of the default schedule"
_MAX_INTEGER = 100  # small enough for every integer dtype
# A reordered sum may differ in the last 40% of its digits: by 7e-5 in float32.
_DIGITS_KEPT = 0.6


class _Reference(NamedTuple):
    before: Arrays
    after: Arrays


def compile_kernel(func: tirx.PrimFunc, target: str) -> Callable[..., None]:
    types = [(_shape(param), np.dtype(str(param.dtype))) for param in func.params]
    return taking_numpy(build(func, Target(target)).jit()["main"], types)


def _shape(param: tirx.Var) -> tuple[int, ...]:
    return tuple(map(int, param.shape))


def _is_float(dtype: object) -> bool:
    return "float" in str(dtype)


def _guesses(func: tirx.PrimFunc) -> Iterator[Arrays]:
    """Arguments to try, as a kernel does not say which values it accepts.

    Floats are signed, or else positive. Integers are below every extent, so that they may be
    indices, or else each 1-D tensor of them is a `lod` over some argument's rows.
    """
    shapes = [_shape(param) for param in func.params]
    bound = min([_MAX_INTEGER, *(dim for shape in shapes for dim in shape if dim > 1)])
    for rows in [None, *dict.fromkeys(shape[0] for shape in shapes if shape)]:
        for least in (-1, 0.25):
            rng, arrays = np.random.default_rng(0), []
            for param, shape in zip(func.params, shapes, strict=True):
                values: np.ndarray
                if _is_float(param.dtype):
                    values = least + 2 * rng.random(shape)
                elif rows is not None and len(shape) == 1:
                    values = np.linspace(0, rows, shape[0])
                else:
                    values = rng.integers(0, 2 if str(param.dtype) == "bool" else bound, shape)
                arrays.append(np.array(values).astype(str(param.dtype)))
            yield arrays


def _run(kernel: Callable[..., None], arguments: Arrays) -> Arrays:
    copies = [array.copy() for array in arguments]
    kernel(*copies)
    return copies


@functools.lru_cache(1)
def _reference(default: str, target: str) -> _Reference:
    """The arguments before and after the default schedule, with finite results if any has them."""
    func = tvm.ir.load_json(default)
    kernel, usable, refusal = compile_kernel(func, target), None, None
    for before in _guesses(func):
        try:
            reference = _Reference(before, _run(kernel, before))
        except ValueError as error:
            refusal = error
            continue
        if all(np.isfinite(array).all() for array in reference.after):
            return reference
        usable = usable or reference
    if usable is None:
        raise InvalidValueError(f"it refuses random arguments: {refusal}")
    return usable


def agree(got: np.ndarray, want: np.ndarray) -> bool:
    if not _is_float(want.dtype):
        return np.array_equal(got, want)
    tolerance = float(ml_dtypes.finfo(want.dtype).eps) ** _DIGITS_KEPT
    wide = np.promote_types(want.dtype, np.float32)
    got, want = got.astype(wide), want.astype(wide)
    # A sum that happens to be near 0 has the error of its neighbours, and not a smaller one.
    sizes = np.abs(want[np.isfinite(want) & (want != 0)])
    typical = float(np.median(sizes)) if sizes.size else 0.0
    return np.allclose(got, want, tolerance, tolerance * typical, equal_nan=True)


def in_turns(calls: Sequence[Callable[[], None]], rounds: int) -> list[float]:
    """The median seconds of each of `calls`."""
    times = [[time_round(call) for call in calls] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def measure(default: str, funcs: Sequence[str], target: str, rounds: int) -> list[float]:
    """The seconds of each of `funcs`, which come as JSON and must give the answers of `default`."""
    before, after = _reference(default, target)
    kernels = [compile_kernel(tvm.ir.load_json(func), target) for func in funcs]
    for kernel in kernels:
        if not all(map(agree, _run(kernel, before), after)):
            raise InvalidValueError(DIFFERS)
    arguments = [array.copy() for array in before]
    return in_turns([functools.partial(kernel, *arguments) for kernel in kernels], rounds)
