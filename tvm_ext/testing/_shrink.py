"""The smallest input that fails as another did, found with Hypothesis."""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ._check import Failure
from ._samples import Sample, is_float
from ._spec import OpSpec
from ._values import Variant, limits

_SECONDS = 15  # after which the smallest so far is reported
_EXAMPLES = 40
_FEW = 32  # elements, whose values are worth simplifying one by one


class Checker(Protocol):
    """An operator or its gradient, built at one sample's shapes."""

    def check(self, variant: Variant, scheduled: bool = True) -> object: ...


class _Shrinker:
    def __init__(self, spec: OpSpec, build: Callable[[Sample], Checker], failure: Failure) -> None:
        self._spec, self._build, self.failure = spec, build, failure
        self._deadline = time.monotonic() + _SECONDS
        self._built: dict[Any, Checker] = {}

    def _failure_of(self, sample: Sample) -> Failure | None:
        if time.monotonic() > self._deadline:
            return None
        try:
            if sample.shapes() not in self._built:
                self._built[sample.shapes()] = self._build(sample)
            variant = self.failure.variant._replace(sample=sample)
            self._built[sample.shapes()].check(variant, not self.failure.step.startswith("unsched"))
        except Failure as failure:
            return failure if failure.is_like(self.failure) else None
        return None

    def _simplest(self, strategy: Any, make: Callable[[Any], Sample]) -> None:
        """Go on from the simplest value of `strategy` whose sample fails, if one does."""
        import hypothesis

        outcome = functools.cache(lambda value: self._failure_of(make(value)))
        settings = hypothesis.settings(
            max_examples=_EXAMPLES, database=None, derandomize=True, deadline=None
        )
        with contextlib.suppress(hypothesis.errors.NoSuchExample):
            value = hypothesis.find(strategy, lambda v: outcome(v) is not None, settings=settings)
            self.failure = outcome(value) or self.failure

    def shapes(self) -> None:
        """Cut all axes of one extent at once, as an operator may need them equal."""
        from hypothesis import strategies

        given = self.failure.variant.sample
        axes: dict[int, set[tuple[int, int]]] = {}
        for number, shape in enumerate(given.shapes()):
            for axis, extent in enumerate(shape):
                axes.setdefault(extent, set()).add((number, axis))
        for extent in sorted((n for n in axes if n > 1), reverse=True):
            sample = self.failure.variant.sample
            worst = getattr(self.failure.error, "place", {}).get(extent, 0)
            # Few lengths, as each costs a compile. One more than a power of two leaves a tail.
            lengths = [1, *(2**power + 1 for power in range(extent.bit_length()))]
            cuts = [
                (start, start + length)
                for length in lengths
                for start in sorted({min(max(worst - length // 2, 0), extent - length), 0})
                if length < extent
            ]
            make = functools.partial(_cut, sample, axes[extent])
            self._simplest(strategies.sampled_from(cuts), make)

    def values(self) -> None:
        from hypothesis import strategies

        sample = self.failure.variant.sample
        if sum(array.size for array in sample.arrays()) > _FEW:
            return
        ranges = limits(self._spec, sample)
        for number, (array, within) in enumerate(zip(sample.arrays(), ranges, strict=True)):
            if within is None:
                continue
            for position, value in enumerate(array.ravel().tolist()):
                near = min(max(within[0], 0), within[1])  # the value nearest to 0
                sign = math.copysign(1, value if value == value else 1)
                if not math.isfinite(value):
                    sizes = strategies.just(abs(near))
                elif abs(value) <= abs(near):
                    continue
                elif is_float(array):
                    sizes = strategies.floats(abs(near), abs(value))
                else:
                    sizes = strategies.integers(math.ceil(abs(near)), abs(int(value)))
                current = self.failure.variant.sample
                self._simplest(sizes, functools.partial(_put, current, number, position, int(sign)))


def _cut(sample: Sample, axes: set[tuple[int, int]], ends: tuple[int, int]) -> Sample:
    def cut(number: int, array: np.ndarray) -> np.ndarray:
        index = [slice(*ends) if (number, a) in axes else slice(None) for a in range(array.ndim)]
        return np.array(array[tuple(index)])

    return sample.with_arrays([cut(*pair) for pair in enumerate(sample.arrays())])


def _put(sample: Sample, number: int, position: int, sign: int, size: Any) -> Sample:
    arrays = [array.copy() for array in sample.arrays()]
    arrays[number].flat[position] = sign * size
    return sample.with_arrays(arrays)


def smallest_failure(spec: OpSpec, build: Callable[[Sample], Checker], failure: Failure) -> Failure:
    shrinker = _Shrinker(spec, build, failure)
    shrinker.shapes()
    shrinker.values()
    return shrinker.failure
