"""The generic checks."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from .._tirkit import TargetLike, resolve_target
from ..errors import InvalidTypeError, SetupError, UnsupportedError
from ..runtime import Pattern, Trace, as_program, trace
from ..schedules import schedule
from ._compare import CheckError, difference
from ._emulator import EMULATED, EMULATED_TARGET
from ._run import Kernel, compile_kernel, emulate_kernel, run
from ._samples import Sample, is_float, samples, with_nonfinite
from ._spec import OpSpec


def check_op(spec: OpSpec, target: TargetLike = "llvm", *, seed: int = 0) -> None:
    """Run every check on `spec`, and raise `CheckError` (an `AssertionError`) at the first fault.

    For each dtype and sample, the unscheduled compute must match the reference, and the kernel
    scheduled for `target` must match both, also on NaN and infinities. A kernel with symbolic
    extents must match too. No kernel may change an input or store outside its results.

    The target "cuda-emulated" schedules for CUDA and runs the kernels on the CPU, with their
    threads in both orders.
    """
    __tracebackhide__ = True
    if not isinstance(spec, OpSpec):
        raise InvalidTypeError(f"spec must be an OpSpec, not {type(spec).__name__}")
    for dtype in spec.dtypes:
        _Checker(spec, target, dtype, seed).check()


class _Checker:
    def __init__(self, spec: OpSpec, target: TargetLike, dtype: str, seed: int) -> None:
        self.emulated = isinstance(target, str) and target == EMULATED
        self.spec, self.target = spec, resolve_target(EMULATED_TARGET if self.emulated else target)
        self.rng = np.random.default_rng(seed)
        self.samples = [s for s in samples(spec, dtype, self.rng) if self._is_defined(s)]
        where = EMULATED if self.emulated else self.target.kind.name
        self.title = f"{spec.name} on {where}, {dtype}, seed {seed}"

    def check(self) -> None:
        for sample in self.samples:
            self._check_static(sample)
        if self.spec.symbolic:
            self._check_symbolic()

    def _is_defined(self, sample: Sample) -> bool:
        if sample.optional:
            try:
                self._expected(sample)
                self._trace(sample, Pattern(_shapes(sample), set()))
            except Exception:
                return False
        return True

    def _expected(self, sample: Sample) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            want = sample.call(self.spec.reference, [array.copy() for array in sample.arrays()])
        return [np.asarray(x) for x in (want if isinstance(want, tuple | list) else [want])]

    def _trace(self, sample: Sample, pattern: Pattern) -> Trace:
        dtypes = [array.dtype.name for array in sample.arrays()]
        return trace(self.spec.compute, sample.args, sample.kwargs, pattern, dtypes)

    def _scheduled(self, traced: Trace) -> dict[str, Kernel]:
        made: Any = (self.spec.schedule or schedule)(_function(traced), self.target)
        made = made.mod if isinstance(made, s_tir.Schedule) else made
        func = made["main"] if isinstance(made, tvm.IRModule) else made
        return emulate_kernel(func) if self.emulated else {"": compile_kernel(func, self.target)}

    @contextlib.contextmanager
    def _step(self, check: str, sample: Sample) -> Iterator[None]:
        """Report whatever goes wrong inside as a failure of `check`."""
        try:
            yield
        except (SetupError, UnsupportedError):
            raise
        except Exception as error:
            shapes = ", ".join(str(list(shape)) for shape in _shapes(sample)) or "none"
            ours = isinstance(error, CheckError)
            cause = error if ours else f"{type(error).__name__}: {error}"
            message = f"{self.title}, input shapes {shapes}\n{check}: {cause}"
            raise CheckError(message) from (None if ours else error)

    def _compare(self, got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> None:
        if len(got) != len(want):
            raise CheckError(f"there are {len(got)} results, and should be {len(want)}")
        for number, pair in enumerate(zip(got, want, strict=True)):
            fault = difference(*pair, self.spec.tolerance, self.spec.ulps)
            if fault is not None:
                raise CheckError(f"result {number} {fault}")

    def _check_static(self, sample: Sample) -> None:
        with self._step("building the compute", sample):
            traced = self._trace(sample, Pattern(_shapes(sample), set()))
            types = traced.output_types(_shapes(sample)) or []
            # A stock sum over nothing leaves its result unwritten until it is scheduled.
            trusted = all(array.size for array in sample.arrays())
            plain = compile_kernel(_function(traced), Target("llvm")) if trusted else None
        with self._step("scheduling", sample):
            scheduled = self._scheduled(traced)
        variants = {"": sample}
        if self.spec.nonfinite and any(is_float(a) and a.size for a in sample.arrays()):
            variants["non-finite values, "] = with_nonfinite(sample, self.rng)
        for label, variant in variants.items():
            want = self._expected(variant)
            if plain is not None:
                with self._step(f"{label}unscheduled against the reference", sample):
                    self._compare(run(plain, variant.arrays(), types), want)
            against = "the reference" if plain is None else "unscheduled and the reference"
            for order, kernel in scheduled.items():
                with self._step(f"{label}scheduled against {against}{order}", sample):
                    self._compare(run(kernel, variant.arrays(), types), want)

    def _most_symbolic(self, sample: Sample) -> Trace:
        """A trace with as many symbolic extents as the compute accepts."""
        shapes = _shapes(sample)
        places = {(i, axis): n for i, shape in enumerate(shapes) for axis, n in enumerate(shape)}
        symbolic: set[tuple[int, int]] = set()
        traced, refusal = None, None
        for extent in sorted({n for n in places.values() if n > 1}, reverse=True):
            more = symbolic | {place for place, n in places.items() if n == extent}
            try:
                traced, symbolic = self._trace(sample, Pattern(shapes, more)), more
            except Exception as error:
                refusal = refusal or error
        if traced is None:
            raise CheckError(f"no extent may be symbolic ({refusal}); if so, pass symbolic=False")
        return traced

    def _check_symbolic(self) -> None:
        largest = max(self.samples, key=lambda sample: sum(a.size for a in sample.arrays()))
        if all(array.size <= 1 for array in largest.arrays()):
            return
        with self._step("symbolic shapes", largest):
            traced = self._most_symbolic(largest)
            kernels = self._scheduled(traced)
        for sample in self.samples:
            if sample.kinds() == largest.kinds():
                types = traced.output_types(_shapes(sample), special=True)
                if types is None:
                    continue
                for order, kernel in kernels.items():
                    with self._step(f"symbolic shapes{order}", sample):
                        self._compare(run(kernel, sample.arrays(), types), self._expected(sample))


def _shapes(sample: Sample) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape for array in sample.arrays())


def _function(traced: Trace) -> tirx.PrimFunc:
    return as_program(traced.inputs + traced.outputs)
