"""Arrays whose rows are hard as a whole: tiny, huge, far from 0, of one sign, or all equal.

A kind changes a whole array, so its rows are hard along whichever axis an operator reduces.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

_TERMS = 2**24  # that a sum of huge values may have before it overflows


class Bounds(NamedTuple):
    """Of the values that one array may get."""

    low: float
    high: float
    eps: float
    tiny: float  # a product of four such values is still normal
    huge: float  # no product or sum that a sound formula makes of such values overflows

    @staticmethod
    def of(dtype: np.dtype, within: tuple[float, float], multiplies: bool) -> "Bounds":
        info = ml_dtypes.finfo(dtype)
        most = float(info.max)
        huge = most**0.2 if multiplies else max(most**0.2, most / _TERMS)
        return Bounds(*within, float(info.eps), float(info.smallest_normal) ** 0.2, huge)

    def inside(self, value: float) -> float:
        return min(max(value, self.low), self.high)


# From values of at most 1 in size to those of a kind.
_Make = Callable[[np.ndarray, Bounds], np.ndarray]


def _folded(values: np.ndarray, bounds: Bounds) -> np.ndarray:
    """With the sign that the domain asks for, if it has only one."""
    return np.abs(values) if bounds.low >= 0 else -np.abs(values) if bounds.high <= 0 else values


def _scaled(size: Callable[[Bounds], float]) -> _Make:
    return lambda unit, bounds: _folded(unit, bounds) * size(bounds)


def _of_one_sign(sign: int, size: Callable[[Bounds], float]) -> _Make:
    """None is near 0, so a reduction that starts from 0 is far off."""
    return lambda unit, b: b.inside(sign * size(b)) * (1 + 3 * np.abs(unit)) / 4


def _shifted(*signs: int) -> _Make:
    """So far that the squares of a row round its variance away. Rows take `signs` in turn."""

    def make(unit: np.ndarray, bounds: Bounds) -> np.ndarray:
        ratio = bounds.eps**-0.5 / 2  # of a row's mean to its width
        far = min(4 * ratio, bounds.huge)
        centres = np.resize([bounds.inside(sign * far) for sign in signs], (*unit.shape[:-1], 1))
        return centres * (1 - (unit + 1) / (2 * ratio))

    return make


def _equal(*values: float) -> _Make:
    """Any sum of them is exact, so that the reference's answer is no accident of rounding."""
    return lambda unit, b: np.resize(list(map(b.inside, values)), (*unit.shape[:-1], 1)) + 0 * unit


class RowKind(NamedTuple):
    name: str
    make: _Make
    alone: bool = False  # in one argument at a time
    together: bool = True  # in all at once

    def values(self, array: np.ndarray, bounds: Bounds, rng: np.random.Generator) -> np.ndarray:
        """An array like `array`, which is itself if the bounds have no room for the kind."""
        made = self.make(rng.uniform(-1, 1, array.shape), bounds).astype(array.dtype)
        exact = made.astype(np.float64)
        fits = bounds.low <= exact.min() and exact.max() <= bounds.high
        return made if fits else array


ROW_KINDS = (
    RowKind("tiny rows", _scaled(lambda b: math.sqrt(b.eps)), alone=True, together=False),
    RowKind("tiny rows", _scaled(lambda b: b.tiny), alone=True, together=False),
    RowKind("huge rows", _scaled(lambda b: b.huge), alone=True, together=False),
    RowKind("huge rows", _of_one_sign(-1, lambda b: b.huge), alone=True, together=False),
    RowKind("huge rows", _of_one_sign(1, lambda b: b.huge), alone=True, together=False),
    RowKind("negative rows", _of_one_sign(-1, lambda _: 4), alone=True),
    RowKind("positive rows", _of_one_sign(1, lambda _: 4)),
    RowKind("rows far from 0", _shifted(1)),
    RowKind("rows far from 0", _shifted(-1, 1)),
    RowKind("equal rows", _equal(0)),
    RowKind("equal rows", _equal(1.5, -2, 0)),
)
