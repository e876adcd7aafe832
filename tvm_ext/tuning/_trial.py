"""What the worker process does: compile a function, check its answers, and time it."""

import statistics
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import tvm

from .._tirkit import ceil_div, tir
from ..errors import InvalidValueError
from ..pipeline import kernel_results
from ..schedules.cpu import PROLOGUE, after_prologue, prologue_inputs
from ._sites import Arrays, Code, Loaded, Site, Timer

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
Signature: TypeAlias = tuple[tuple[tuple[int, ...], str], ...]  # a shape and a dtype each

DIFFERS = "its answers differ from those of the default schedule"
# A winner must take less than this share of another's time, so that noise does not pick it.
MARGIN = 0.97
_MAX_INTEGER = 100  # small enough for every integer dtype
# A reordered sum may differ in the last 40% of its digits: by 7e-5 in float32.
_DIGITS_KEPT = 0.6
_BEYOND_CACHES, _MAX_COPIES = 64 * 2**20, 1024
_LINE = 64  # bytes


class Candidate(NamedTuple):
    """One way to compute a kernel. It can be pickled."""

    source: str  # its scheduled function, named `main`, as JSON
    signature: Signature  # of the kernel before it was scheduled
    inputs: int = 0  # how many of those arguments are known to be only read
    # Between two calls of a layer, the program's other weights push its own out of the caches. So
    # a trial goes round copies of them that fill as many bytes.
    weight_bytes: int = 0

    @staticmethod
    def of(func: tir.PrimFunc, *fields: Any) -> "Candidate":
        return Candidate(tvm.ir.save_json(func.with_attr("global_symbol", "main")), *fields)

    def function(self) -> tuple[tir.PrimFunc, Shapes]:
        """Its scheduled function, and the shapes of that one's arguments."""
        func, shapes = tvm.ir.load_json(self.source), [shape for shape, _ in self.signature]
        if (prologue := func.attrs.get(PROLOGUE)) is not None:
            results = prologue.params[len(prologue_inputs(prologue, shapes)) :]
            shapes = after_prologue(prologue, shapes, [tuple(map(int, x.shape)) for x in results])
        return func.without_attr(PROLOGUE), tuple(shapes)

    def _arguments(self, given: Arrays) -> list[Arrays]:
        """Sets of arguments for the scheduled function, which differ in where its weights lie."""
        if (prologue := tvm.ir.load_json(self.source).attrs.get(PROLOGUE)) is None:
            return [[array.copy() for array in given]]
        results = kernel_results(prologue, prologue_inputs(prologue, given))
        count = min(self.weight_bytes, _BEYOND_CACHES) // sum(x.nbytes for x in results)
        aligned = [_copies(array, 1)[0] for array in given]
        turns = zip(*(_copies(x, min(max(count, 1), _MAX_COPIES)) for x in results), strict=True)
        return [after_prologue(prologue, aligned, copies) for copies in turns]

    def _results(self, kernel: Loaded, arguments: Arrays) -> Arrays:
        return kernel.run(arguments)[self.inputs - len(self.signature) :]

    def reference(self, kernel: Loaded) -> tuple[Arrays, Arrays]:
        """Arguments, and what a call makes of them. That is finite if any arguments allow it."""
        usable, refusal = None, None
        for before in _guesses(self.signature):
            try:
                after = self._results(kernel, self._arguments(before)[0])
            except (ValueError, tvm.error.RPCError) as error:
                refusal = error
                continue
            if all(np.isfinite(array).all() for array in after):
                return before, after
            usable = usable or (before, after)
        if usable is None:
            raise InvalidValueError(f"it refuses random arguments: {refusal}")
        return usable

    def checked(self, kernel: Loaded, reference: tuple[Arrays, Arrays]) -> Timer:
        """A timer of `kernel`, once it has given the reference's answers."""
        before, after = reference
        calls = self._arguments(before)
        if not all(map(agree, self._results(kernel, calls[0]), after)):
            raise InvalidValueError(DIFFERS)
        return kernel.timer(calls)


def _copies(array: np.ndarray, count: int) -> list[np.ndarray]:
    """Copies that are each aligned as in a compiled model."""
    stride = ceil_div(array.nbytes, _LINE) * _LINE
    memory = np.from_dlpack(tvm.runtime.empty((count, stride), "uint8"))[:, : array.nbytes]
    memory[:] = np.ascontiguousarray(array).reshape(-1).view("uint8")
    return [row.view(array.dtype).reshape(array.shape) for row in memory]


def _is_float(dtype: object) -> bool:
    return "float" in str(dtype)


def _guesses(signature: Signature) -> Iterator[Arrays]:
    """Arguments to try, as a kernel does not say which values it accepts.

    Floats are signed, or else positive. Integers are below every extent, so that they may be
    indices, or else each 1-D tensor of them is a `lod` over some argument's rows.
    """
    shapes = [shape for shape, _ in signature]
    bound = min([_MAX_INTEGER, *(dim for shape in shapes for dim in shape if dim > 1)])
    for rows in [None, *dict.fromkeys(shape[0] for shape in shapes if shape)]:
        for least in (-1, 0.25):
            rng, arrays = np.random.default_rng(0), []
            for shape, dtype in signature:
                values: np.ndarray
                if _is_float(dtype):
                    values = least + 2 * rng.random(shape)
                elif rows is not None and len(shape) == 1:
                    values = np.linspace(0, rows, shape[0])
                else:
                    values = rng.integers(0, 2 if dtype == "bool" else bound, shape)
                arrays.append(np.array(values).astype(dtype))
            yield arrays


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


class Built(NamedTuple):
    candidate: Candidate
    artifact: str | None = None  # a builder's file

    def code(self) -> Code:
        return Code(self.candidate.function()[0], self.artifact)


_references: dict[Hashable, Any] = {}  # of the last default


def measure(
    site: Site, default: Built, field: Sequence[Built], rounds: int, timeout: float
) -> list[float]:
    """The median seconds of each of `field`, which take turns and must give `default`'s answers.

    With no rounds it only checks them.
    """
    key = site, default.candidate
    if key not in _references:
        _references.clear()
        _references[key] = _reference(site, default, timeout)
    with site.loaded([built.code() for built in field], timeout) as kernels:
        pairs = zip(field, kernels, strict=True)
        timers = [built.candidate.checked(kernel, _references[key]) for built, kernel in pairs]
        times = [[timer() for timer in timers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def _reference(site: Site, default: Built, timeout: float) -> Any:
    """A function of its own, as a server is free only when nothing refers to its kernels."""
    with site.loaded([default.code()], timeout) as [kernel]:
        return default.candidate.reference(kernel)


def export(site: Site, candidate: Candidate, folder: str) -> str:
    return site.export(candidate.function()[0], folder)
