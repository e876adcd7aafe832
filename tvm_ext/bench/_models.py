"""Compile a model, and time it beside the other engines."""

import contextlib
import functools
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tvm

from ..errors import InvalidValueError
from ..frontends import ModelSource, compile_model, kind_of, open_source
from ..model import Model
from ..paddle import find_weights, load, located, weight_types
from ..pipeline import FLOAT32
from ..runtime import time_round
from ..testing import CheckError
from ._difference import difference
from ._engines import ENGINES, FALLBACKS, PEERS, NotInstalledError, Task
from ._load import Opener, measure_under_load
from ._operators import alternate
from ._paddle import PaddlePeer, start_paddle

_MAX_ERROR = 1e-3
# A last place moves a value to the next integer or bfloat16, and each layer passes that on.
_MAX_NARROW_ERROR = 0.3


class ModelResult(NamedTuple):
    model: Model
    compile_seconds: float
    seconds: float
    checked: bool  # against another engine
    peers: dict[str, tuple[float, float] | str]  # seconds and difference, or why there are none
    under_load: Iterable[tuple[str, dict[str, str]]]  # each condition is measured as it is read


def complete_inputs(source: ModelSource, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """An array for each input, in order: the given one, or else random numbers.

    For those a dynamic first axis is 1, and any other must have been fixed.
    """
    known = {name: x.shape for name, x in given.items() if name in source.signature.required}
    signature = source.with_shapes({**source.signature.shapes, **known}).signature
    rng, arrays = np.random.default_rng(0), dict(given)
    for name in (name for name in signature.required if name not in given):
        declared = signature.types[name]
        shape = [1 if n == -1 and axis == 0 else n for axis, n in enumerate(declared.shape)]
        if -1 in shape:
            raise InvalidValueError(f"input {name!r} is {declared}: give --shape or --input for it")
        values = rng.normal(size=shape) if "float" in declared.dtype else rng.integers(0, 2, shape)
        arrays[name] = np.asarray(values).astype(declared.dtype)
    return {name: x for name, x in source.signature.bind((), arrays).items() if name in arrays}


def _outputs(call: Callable[[], Any]) -> tuple[np.ndarray, ...]:
    results = call()
    return results if isinstance(results, tuple) else (results,)


@contextlib.contextmanager
def measure_model(
    path: Path,
    inputs: Mapping[str, np.ndarray],
    python: str | None,
    rounds: int,
    dynamic: bool,
    database: str | None,
    threads: int | None = None,
    under_load: bool = False,
    precision: str = FLOAT32,
) -> Iterator[ModelResult]:
    """With `dynamic` or `database`, ours is also timed with dynamic dimensions, or tuned."""
    shapes = {name: array.shape for name, array in inputs.items()}
    start = time.perf_counter()
    compiled = functools.partial(compile_model, path, threads=threads, precision=precision)
    ours = functools.partial(fixed := compiled(shapes), **inputs)
    compile_seconds = time.perf_counter() - start
    results = _outputs(ours)
    variants = {"tvm_ext, open": compiled()} if dynamic else {}
    if database is not None:
        variants["tvm_ext, tuned"] = compiled(shapes, database=database)
    if precision != FLOAT32:
        variants["tvm_ext, float32"] = compiled(shapes, precision=FLOAT32)
    count = threads or tvm.runtime.num_threads()

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        program, weights = path, None
        if (kind := kind_of(path)) == "paddle":
            program = stack.enter_context(located(path))
            if weight_types(load(program, weights=False)):
                weights = find_weights(program)
            else:
                (weights := folder / "none.pdiparams").touch()
        is_quantized = any("quantize" in name.lower() for name in open_source(path).operators())
        task = Task(program, weights, list(inputs.values()), count, folder, is_quantized)
        most = _MAX_NARROW_ERROR if is_quantized or precision != FLOAT32 else _MAX_ERROR

        def new_paddle() -> PaddlePeer:
            if python is None:
                raise NotInstalledError("paddlepaddle paddle2onnx")
            return stack.enter_context(start_paddle(python))

        contenders: dict[str, Callable[[], float]] = {
            "tvm_ext": functools.partial(time_round, ours)
        }
        differences, absent = {}, {}
        openers: dict[str, Opener] = {"tvm_ext": functools.partial(functools.partial, ours)}
        waiting = list(PEERS[kind])
        while waiting:
            name = waiting.pop(0)
            try:
                engine = ENGINES[name](task, new_paddle)
                differences[name] = difference(results, engine.results)
                contenders[name] = engine.time_round
                openers |= {name: engine.reopen} if engine.reopen else {}
            except NotInstalledError as error:
                absent[name] = str(error)
            except Exception as error:  # each engine refuses in its own way
                absent[name] = f"failed ({' '.join(str(error).split())[:80]})"
                waiting += [FALLBACKS[name]] if name in FALLBACKS else []
        if differences and not any(error <= most for error in differences.values()):
            raise CheckError(
                f"{path}: our answer agrees with no peer's: they differ by {differences}"
            )
        checked = bool(differences)
        for name, model in variants.items():
            call = functools.partial(model, **inputs)
            differences[name] = difference(results, _outputs(call))
            contenders[name] = functools.partial(time_round, call)
        seconds = alternate(contenders, rounds)
        timed = {name: (seconds[name], error) for name, error in differences.items()}
        conditions = stack.enter_context(contextlib.closing(measure_under_load(openers, rounds)))
        yield ModelResult(
            fixed,
            compile_seconds,
            seconds["tvm_ext"],
            checked,
            {**timed, **absent},
            conditions if under_load else (),
        )
