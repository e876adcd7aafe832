"""The gradient that a reference has, by finite differences in float64."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ._reference import answer
from ._samples import Arrays, Sample, is_float
from ._spec import OpSpec, domain_of

_STEP = 1e-6  # of an element's size
_LEAST_SIZE = 1e-2
_RTOL = 1e-6
_ROUNDINGS = 16  # ulps by which the reference's results may be off
_FINER = 8  # times shorter is the step that confirms a slope
_AGREEMENT = 1e-3


class Slopes(NamedTuple):
    """Of each element. NaN is unchecked."""

    low: np.ndarray
    high: np.ndarray
    central: np.ndarray


def in_float64(sample: Sample) -> Sample:
    return sample.map(lambda array: array.astype(np.float64) if is_float(array) else array)


def step_at(x: np.ndarray, value: float) -> float:
    """How far an element of `x` is moved. An array that is tiny throughout gets tiny steps."""
    return _STEP * max(abs(value), min(float(np.abs(x).max()), _LEAST_SIZE) or _LEAST_SIZE)


class Differences:
    """Of the sum of a call's results `ys`, each times its `dy`. The sample is in float64.

    At values of ours, which `is_hard` says, the reference may bend or jump within one step. A slope
    then counts only if a shorter step confirms it.
    """

    def __init__(
        self, spec: OpSpec, sample: Sample, ys: Arrays, dys: Arrays, is_hard: bool
    ) -> None:
        self._spec, self._sample, self._is_hard = spec, sample, is_hard
        self._arrays = [array.copy() for array in sample.arrays()]
        self._floats = [number for number, y in enumerate(ys) if is_float(y)]
        self._y, self._dy = self._joined(ys), self._joined(dys)
        self._largest = np.abs(self._y[np.isfinite(self._y)]).max(initial=0)

    def _joined(self, results: Arrays) -> np.ndarray:
        return np.concatenate([[], *(results[n].astype(np.float64).ravel() for n in self._floats)])

    def _slope(self, x: np.ndarray, position: int, move: float, size: float) -> tuple[float, float]:
        """From one side, with the rounding error that results of `size` give it."""
        value, y, dy = x.flat[position], self._y, self._dy
        x.flat[position] = value + move
        try:
            results = answer(self._spec.reference, self._sample.with_arrays(self._arrays)).results
        finally:
            x.flat[position] = value
        moved = self._joined(results)
        changed = (moved != y) & ~(np.isnan(moved) & np.isnan(y))
        weight = max(np.abs(dy[changed]).sum(), np.abs(dy).max(initial=0))
        total = (dy[changed] * (moved[changed] - y[changed])).sum()
        noise = _ROUNDINGS * np.finfo(np.float64).eps * size
        return total / (value + move - value), noise * weight / abs(move)

    def _bracket(
        self, x: np.ndarray, position: int, move: float, size: float
    ) -> tuple[float, float, float] | None:
        """The slopes to the left and to the right, and how far off they may be."""
        (left, a), (right, b) = (self._slope(x, position, m, size) for m in (-move, move))
        steepest = max(abs(left), abs(right))
        # Where the reference has no value it has no slope, though nothing changes.
        if not np.isfinite([left, right]).all() or not (steepest or np.isfinite(self._y).all()):
            return None
        slack = max(a, b) + _RTOL * steepest
        if not self._is_hard:
            return left, right, slack
        finer = [self._slope(x, position, m / _FINER, size) for m in (-move, move)]
        change = max(abs(left - finer[0][0]), abs(right - finer[1][0]))
        is_confirmed = change <= _AGREEMENT * steepest + max(finer[0][1], finer[1][1]) + slack
        return (left, right, slack + 2 * change) if is_confirmed else None

    def slopes(self, number: int, positions: Iterable[int], is_elementwise: bool) -> Slopes:
        """By the array of that number, at some of its flat positions."""
        x, name = self._arrays[number], self._sample.names(self._spec.compute)[number]
        least, greatest = domain_of(self._spec, name) or (-np.inf, np.inf)
        found = Slopes(*(np.full(x.shape, np.nan) for _ in range(3)))
        with np.errstate(all="ignore"):
            for position in positions:
                value, size = float(x.flat[position]), self._largest
                move = step_at(x, value)
                if is_elementwise and self._is_hard:  # a huge neighbour does not round this one
                    own = np.abs(self._y[position :: x.size]).max()
                    size = max(own, min(size, max(abs(value), 1)))
                is_inside = least < value - move and value + move < greatest
                if is_inside and (bracket := self._bracket(x, position, move, size)) is not None:
                    left, right, slack = bracket
                    found.low.flat[position] = min(left, right) - slack
                    found.high.flat[position] = max(left, right) + slack
                    found.central.flat[position] = (left + right) / 2
        return found
