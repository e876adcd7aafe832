"""Building an operator for one target, and running it on one call."""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import s_tir
from tvm.target import Target

from .._log import first_line
from .._tirkit import TargetLike, is_cpu, resolve_target, tir
from ..errors import SetupError, UnsupportedError
from ..runtime import Pattern, Trace, as_program
from ..schedules import schedule
from ._bounds_checks import (
    BAD_DIVISION,
    OUT_OF_BOUNDS,
    as_written,
    can_run_serially,
    with_bounds_checks,
    with_lazy_selects,
)
from ._compare import Mismatch
from ._emulator import EMULATED, EMULATED_TARGET
from ._judge import Judge
from ._rounding import with_noise
from ._run import Kernel, compile_kernel, emulate_kernel, run
from ._samples import Arrays, Sample
from ._spec import Expected, OpSpec
from ._traits import traits_of
from ._values import Variant

_BUILDING = "building the compute"


class Failure(Exception):
    """What went wrong in which step. Its `__cause__` is the exception."""

    def __init__(self, step: str, variant: Variant, error: Exception) -> None:
        cause = error if isinstance(error, Mismatch) else f"{type(error).__name__}: {error}"
        super().__init__(f"{variant.kind}{', ' * bool(variant.kind)}{step}: {cause}")
        self.step, self.variant, self.error = step, variant, error

    def is_like(self, other: "Failure") -> bool:
        def kind(error: Exception) -> tuple[type, str]:
            return type(error), re.split(r"[\d\[]", first_line(error).removeprefix("result "))[0]

        return (self.step, kind(self.error)) == (other.step, kind(other.error))


@contextlib.contextmanager
def step(name: str, variant: Variant) -> Iterator[None]:
    """Report whatever goes wrong inside as a failure of the step `name`."""
    try:
        yield
    except (Failure, SetupError):
        raise
    except Exception as error:
        if isinstance(error, UnsupportedError) and name != _BUILDING:
            raise
        raise Failure(name, variant, error) from error


def function_of(traced: Trace) -> tir.PrimFunc:
    return as_program(traced.inputs + traced.outputs)


def written_function(traced: Trace) -> tir.PrimFunc:
    return as_program(traced.inputs + as_written(traced.outputs))


def scheduling_target(target: TargetLike) -> Target:
    return resolve_target(EMULATED_TARGET if target == EMULATED else target)


def scheduled_function(spec: OpSpec, traced: Trace, target: TargetLike) -> tir.PrimFunc:
    made: Any = (spec.schedule or schedule)(function_of(traced), scheduling_target(target))
    made = made.mod if isinstance(made, s_tir.Schedule) else made
    return made["main"] if isinstance(made, tvm.IRModule) else made


def kernels_of(func: tir.PrimFunc, target: TargetLike) -> dict[str, Kernel]:
    """By the words for each way of running a scheduled function."""
    if target == EMULATED:
        return emulate_kernel(func)
    return {"": compile_kernel(func, resolve_target(target))}


def checked_kernel(func: tir.PrimFunc) -> Kernel:
    return compile_kernel(with_bounds_checks(func), Target("llvm"))


class Built:
    """An operator at one sample's shapes. Each kernel is compiled when it is first run."""

    def __init__(self, spec: OpSpec, target: TargetLike, sample: Sample) -> None:
        self._spec, self._target = spec, target
        with step(_BUILDING, Variant(sample)):
            self._traced = sample.traced(spec.compute)
            self._types = self._traced.output_types(sample.shapes()) or []
            self._func = written_function(self._traced)
        self.traits = traits_of(self._traced)
        self._retries: dict[tir.PrimFunc, Kernel] = {}

    @functools.cached_property
    def _plain(self) -> Kernel:
        return checked_kernel(self._func)

    @functools.cached_property
    def _noisy(self) -> Kernel | None:
        func = with_noise(self._func)
        return None if func is None else checked_kernel(func)

    @functools.cached_property
    def _scheduled_function(self) -> tir.PrimFunc:
        return scheduled_function(self._spec, self._traced, self._target)

    @functools.cached_property
    def _scheduled(self) -> dict[str, Kernel]:
        func = self._scheduled_function
        kernels = kernels_of(func, self._target)
        if self._spec.schedule is not None and can_run_serially(func):
            kernels[", with bounds checks"] = checked_kernel(with_lazy_selects(func))
        return kernels

    def judge(self, variant: Variant) -> Judge:
        def noisy(noise: np.ndarray) -> Sequence[np.ndarray]:
            if self._noisy is None:
                raise UnsupportedError("the compute has a loop that noise could keep from ending")
            return run(self._noisy, [noise, *variant.sample.arrays()], self._types)

        with step("calling the reference", variant):
            return Judge(self._spec, variant, noisy, self.traits.is_elementwise)

    def _require(
        self, judge: Judge, results: Arrays, arrays: Arrays, stock: tir.PrimFunc | None
    ) -> None:
        """Judge a kernel's results. `stock` is its function, if it has TVM's arithmetic.

        That drops NaN from a maximum, for one. So before such a kernel fails, its loops run again
        with our arithmetic, as `build` would run them.
        """
        try:
            judge.check(results)
        except Mismatch:
            if stock is None:
                raise
            if stock not in self._retries:
                ours = schedule(stock.with_attr("tirx.is_scheduled", True))
                self._retries[stock] = compile_kernel(ours, resolve_target("llvm"))
        else:
            return
        judge.check(run(self._retries[stock], arrays, self._types))

    def check(self, variant: Variant, scheduled: bool = True) -> None:
        """Raise `Failure` unless the kernels give the reference's results."""
        arrays = variant.sample.arrays()
        try:
            judge = self.judge(variant)
        except Failure:
            if variant.is_hard:  # the reference is not defined for these values of ours
                return
            raise
        # A stock sum over nothing leaves its result unwritten until it is scheduled.
        trusted = all(array.size for array in arrays)
        with step("unscheduled against the reference", variant):
            try:
                results = run(self._plain, arrays, self._types)
            except IndexError as error:
                if variant.is_hard and judge.signals and BAD_DIVISION in str(error):
                    return
                raise
            if trusted:
                self._require(judge, results, arrays, self._func)
        if not scheduled:
            return
        with step("scheduling", variant):
            kernels = self._scheduled
        against = "unscheduled and the reference" if trusted else "the reference"
        is_stock = self._spec.schedule is not None and is_cpu(scheduling_target(self._target))
        stock = self._scheduled_function if is_stock else None
        for way, kernel in kernels.items():
            with step(f"scheduled against {against}{way}", variant):
                self._require(judge, run(kernel, arrays, self._types), arrays, stock)


def _most_symbolic(spec: OpSpec, sample: Sample) -> Trace:
    """A trace with as many symbolic extents as the compute accepts."""
    shapes = sample.shapes()
    places = {(i, axis): n for i, shape in enumerate(shapes) for axis, n in enumerate(shape)}
    symbolic: set[tuple[int, int]] = set()
    traced, refusal = None, None
    for extent in sorted({n for n in places.values() if n > 1}, reverse=True):
        more = symbolic | {place for place, n in places.items() if n == extent}
        try:
            traced, symbolic = sample.traced(spec.compute, Pattern(shapes, more)), more
        except Exception as error:
            refusal = refusal or error
    if traced is None:
        raise Mismatch(f"no extent may be symbolic ({refusal}); if so, pass symbolic=False")
    return traced


def check_symbolic(spec: OpSpec, target: TargetLike, samples: Sequence[Sample]) -> None:
    """One kernel with symbolic extents must be right for each sample that fits it."""
    largest = max(samples, key=lambda sample: sum(array.size for array in sample.arrays()))
    with step("symbolic shapes", Variant(largest)):
        traced = _most_symbolic(spec, largest)
        kernels = kernels_of(scheduled_function(spec, traced, target), target)
    for sample in (sample for sample in samples if sample.kinds() == largest.kinds()):
        if (types := traced.output_types(sample.shapes(), special=True)) is not None:
            judge = Built(spec, target, sample).judge(Variant(sample))
            for way, kernel in kernels.items():
                with step(f"symbolic shapes{way}", Variant(sample)):
                    judge.check(run(kernel, sample.arrays(), types))


def check_refusal(spec: OpSpec, target: TargetLike, sample: Sample, expected: Expected) -> None:
    """The compute must raise as expected, or else each of its kernels."""
    wanted = expected.kind.__name__ + (f" with {expected.pattern!r}" if expected.pattern else "")

    def require(error: Exception | None) -> None:
        if error is None:
            raise Mismatch(f"it should raise {wanted}, and raises nothing")
        is_ours = str(error).startswith((OUT_OF_BOUNDS, BAD_DIVISION))
        matches = isinstance(error, expected.kind) and re.search(expected.pattern, str(error))
        if is_ours or not matches:
            raise Mismatch(f"it should raise {wanted}, not {type(error).__name__}: {error}")

    def raised_by(kernel: Kernel) -> Exception | None:
        try:
            run(kernel, sample.arrays(), traced.output_types(sample.shapes()) or [])
        except Exception as error:
            return error
        return None

    with step("an expected error", Variant(sample)):
        try:
            traced = sample.traced(spec.compute)
        except Exception as error:
            require(error)
            return
        # This one first, as an operator that lacks its check might crash the others.
        require(raised_by(checked_kernel(written_function(traced))))
        for kernel in kernels_of(scheduled_function(spec, traced, target), target).values():
            require(raised_by(kernel))
