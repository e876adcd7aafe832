"""An operator's checks as separate cases, and the words for one that fails."""

import contextlib
import itertools
import operator
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .._tirkit import TargetLike, resolve_target
from ..errors import InvalidTypeError, InvalidValueError
from ._check import Built, Failure, check_refusal, check_symbolic
from ._compare import CheckError, Mismatch
from ._emulator import EMULATED
from ._reference import answer
from ._samples import Sample, as_sample, is_defined, samples
from ._shrink import Checker, smallest_failure
from ._spec import OpSpec
from ._traits import traits_of
from ._values import variants

_PRINTED = 48  # elements of an array


@dataclass(frozen=True)
class Case:
    """On one target: a dtype and sample, its gradient, the symbolic kernel, or an error."""

    spec: OpSpec
    target: TargetLike
    dtype: str
    seed: int
    id: str  # such as "float32-5x3x7"; `check_op` or `check_grad` takes it as `only`
    _run: Callable[[], None] = field(repr=False)
    _build: Callable[[Sample], Checker] | None = field(default=None, repr=False)  # to shrink with
    _function: str = field(default="check_op", repr=False)  # which repeats it

    def check(self, *, shrink: bool = True) -> None:
        """Raise `CheckError` if the operator is wrong in this case."""
        __tracebackhide__ = True
        try:
            self._run()
        except Failure as failure:
            lines = explained(self.spec, self.target, self.dtype, self.seed, failure)
            if shrink and self._build and "against" in failure.step:
                smallest = smallest_failure(self.spec, self._build, failure)
                lines.append(
                    f"smallest failing input: {_shown(self.spec, smallest.variant.sample)}"
                )
                lines += [f"  where {smallest.error}"] * (smallest is not failure)
            target = self.target if isinstance(self.target, str | dict) else str(self.target)
            lines.append(
                f"to repeat: {self._function}(spec, {target!r}, seed={self.seed}, only={self.id!r})"
            )
            cause = None if isinstance(failure.error, Mismatch) else failure.error
            raise CheckError("\n".join(lines)) from cause


def target_name(target: TargetLike) -> str:
    return EMULATED if target == EMULATED else resolve_target(target).kind.name


def explained(
    spec: OpSpec, target: TargetLike, dtype: str, seed: int, failure: Failure
) -> list[str]:
    sample = failure.variant.sample
    shapes = ", ".join(str(list(shape)) for shape in sample.shapes()) or "none"
    title = f"{spec.name} on {target_name(target)}, {dtype}, seed {seed}, input shapes {shapes}"
    names = dict(enumerate(sample.names(spec.compute)))  # after which come a gradient's heads
    cause = re.sub(r"\binput(\d+)", lambda x: names.get(int(x[1]), "dy"), str(failure))
    return [title, cause, f"sample: {_shown(spec, sample)}"]


class _Shown(str):
    def __repr__(self) -> str:
        return self


def _shown(spec: OpSpec, sample: Sample) -> str:
    """The call, with arrays as Python where they are small."""

    def shown(array: np.ndarray) -> _Shown:
        if not 0 < array.size <= _PRINTED:
            return _Shown(f"{array.dtype}{list(array.shape)}")
        values = np.array2string(array, 10**6, separator=", ", formatter={"all": str})
        return _Shown(f"np.array({' '.join(values.split())}, {array.dtype.name!r})")

    def call(*args: Any, **kwargs: Any) -> str:
        parts = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        return f"{spec.name}({', '.join(parts)})"

    return str(sample.call(call, [shown(array) for array in sample.arrays()]))


def require_spec(spec: Any) -> None:
    if not isinstance(spec, OpSpec):
        raise InvalidTypeError(f"spec must be an OpSpec, not {type(spec).__name__}")


def _has_answer(spec: OpSpec, sample: Sample) -> bool:
    with contextlib.suppress(Exception):  # whatever the user's reference raises
        return bool(answer(spec.reference, sample))
    return False


def defined_samples(spec: OpSpec, dtype: str, seed: int) -> list[Sample]:
    """The spec's own samples, and those of ours that suit the operator."""
    made = samples(spec, dtype, np.random.default_rng(seed))
    ours = [spec.samples is None or sample.optional for sample in made]
    if not any(ours):
        return made
    taken = [is_defined(spec, sample) for sample in made]
    answered = [not is_ours or _has_answer(spec, x) for x, is_ours in zip(made, ours, strict=True)]
    usable = list(itertools.compress(made, map(operator.and_, taken, answered)))
    ranks = {_rank(sample) for sample in usable}
    # TOPI and NumPy let an axis of -1 pass on a 0-D array, and mean different things by it.
    if any(traits_of(sample.traced(spec.compute)).reduces for sample in usable):
        ranks.discard(0)
    kept = [
        sample
        for sample, is_ours, is_taken, has_answer in zip(made, ours, taken, answered, strict=True)
        if not is_ours
        or (_rank(sample) in ranks and has_answer and (is_taken or not sample.optional))
    ]
    return kept or made  # whose failure says what is wrong


def _rank(sample: Sample) -> int:
    return max(map(len, sample.shapes()), default=0)


def labelled_samples(
    spec: OpSpec, dtype: str, seed: int
) -> Iterator[tuple[Sample, str, Sequence[int]]]:
    """Each sample with its part of a case's id, and with a seed for its variants."""
    given = defined_samples(spec, dtype, seed)
    for sample, label in zip(given, _labels(given), strict=True):
        yield sample, label, (seed, zlib.crc32(label.encode()))


def _labels(given: Sequence[Sample]) -> Iterator[str]:
    seen: list[str] = []
    for sample in given:
        shapes = [shape for shape, _ in itertools.groupby(sample.shapes())]
        label = ",".join("x".join(map(str, shape)) or "0d" for shape in shapes) or "constants"
        seen.append(label)
        yield label + (f"#{seen.count(label)}" if seen.count(label) > 1 else "")


def _check_sample(spec: OpSpec, target: TargetLike, sample: Sample, seed: Sequence[int]) -> None:
    built = Built(spec, target, sample)
    for variant in variants(spec, sample, built.traits, np.random.default_rng(seed)):
        built.check(variant)


def cases(spec: OpSpec, target: TargetLike, seed: int) -> Iterator[Case]:
    for dtype in spec.dtypes:
        case, given = partial(Case, spec, target, dtype, seed), []
        for sample, label, own_seed in labelled_samples(spec, dtype, seed):
            given.append(sample)
            check = partial(_check_sample, spec, target, sample, own_seed)
            yield case(f"{dtype}-{label}", check, partial(Built, spec, target))
        if spec.symbolic and any(a.size > 1 for sample in given for a in sample.arrays()):
            yield case(f"{dtype}-symbolic", partial(check_symbolic, spec, target, given))
    for number, expected in enumerate(spec.errors, 1):
        sample = as_sample(spec, expected.sample, spec.dtypes[0], np.random.default_rng(seed))
        run = partial(check_refusal, spec, target, sample, expected)
        yield Case(spec, target, spec.dtypes[0], seed, f"error-{number}", run)


def check_op(
    spec: OpSpec,
    target: TargetLike = "llvm",
    *,
    seed: int = 0,
    only: str | None = None,
    shrink: bool = True,
) -> None:
    """Run every check on `spec`, and raise `CheckError` (an `AssertionError`) at the first fault.

    For each dtype and sample, the unscheduled compute and the kernel scheduled for `target` must
    match the reference, also on zeros, ties, and tiny, huge and non-finite values, and on whole
    rows that are hard. A kernel with symbolic extents must match too. No kernel may go out of
    bounds or change an input. Gradients are left to `check_grad`.

    The target "cuda-emulated" schedules for CUDA and runs the kernels on the CPU, with their
    threads in both orders. `only` is the id of one case, as a failure gives it. `shrink=False`
    saves the search for the smallest input that fails.
    """
    __tracebackhide__ = True
    require_spec(spec)
    target_name(target)
    check_cases(cases(spec, target, seed), only, shrink)


def check_cases(every: Iterable[Case], only: str | None, shrink: bool) -> None:
    __tracebackhide__ = True
    ids = []
    for case in every:
        ids.append(case.id)
        if only in (None, case.id):
            case.check(shrink=shrink)
    if only is not None and only not in ids:
        raise InvalidValueError(f"only must be one of {ids}, not {only!r}")
