"""Resizing along any axes, with samples placed in float32 as Paddle places them."""

import itertools
import math
from typing import Any

from tvm import te, tirx

from .._tirkit import Extent, equal, int64

_CUBIC_SLOPE = -0.75


def _real(n: Extent) -> tirx.Expr:
    return tirx.Cast("float32", int64(n))


def _ratio(
    old: Extent, new: Extent, inverse: tirx.Expr | None, corners: bool, centre_single: bool
) -> tirx.Expr:
    """The distance in the input between neighbours in the output."""
    if corners:
        return _real(old - 1) / _real(tirx.max(new - 1, 1))
    ratio = _real(old) / _real(new) if inverse is None else inverse
    return ratio if centre_single else tirx.Select(new > 1, ratio, _real(0))


def _taps(
    method: str, sampling: str, i: Extent, ratio: tirx.Expr, dtype: str
) -> list[tuple[Extent, Any]]:
    """The inputs that output `i` mixes along one axis: an index, maybe outside, and a weight."""
    place = ratio * (_real(i) + 0.5) - 0.5 if sampling == "half_pixel" else ratio * _real(i)
    if method == "nearest":
        return [(tirx.Cast("int64", place + 0.5 if sampling == "align_corners" else place), None)]
    below = tirx.floor(place)
    index, t = tirx.Cast("int64", below), (place - below).astype(dtype)
    if method == "linear":
        return [(index, 1 - t), (index + 1, t)]
    a = _CUBIC_SLOPE  # Keys' kernel
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (t + 1, 2 - t)]
    return [(index + k, weight) for k, weight in enumerate([far[0], *near, far[1]], -1)]


def resize_axes(
    x: te.Tensor,
    axes: list[int],
    sizes: list[Extent],
    inverses: te.Tensor | None,
    method: str,
    sampling: str,
    centre_single: bool,
) -> te.Tensor:
    """`x` with each of `axes` resized to its item of `sizes`.

    `method` is "nearest", "linear" or "cubic", and `sampling` is "asymmetric", "half_pixel" or
    "align_corners". `inverses` holds one over each axis's scale, if the sizes are not to give it.
    With `centre_single`, an axis that is cut to one sample takes it from the middle.
    """
    new = dict(zip(axes, map(int64, sizes), strict=True))
    wide = "float64" if x.dtype == "float64" else "float32"
    # Paddle copies an image whose size stays, whatever the scale.
    unchanged = tirx.all(*(equal(x.shape[axis], new[axis]) for axis in axes))

    def element(*index: Extent) -> tirx.Expr:
        by_axis = []
        for k, axis in enumerate(axes):
            inverse = None if inverses is None else inverses[k].asobject()
            corners = sampling == "align_corners"
            ratio = _ratio(x.shape[axis], new[axis], inverse, corners, centre_single)
            ratio = tirx.Select(unchanged, _real(1), ratio)
            by_axis.append(_taps(method, sampling, index[axis], ratio, wide))
        terms = []
        for taps in itertools.product(*by_axis):
            source = list(index)
            for axis, (i, _) in zip(axes, taps, strict=True):
                source[axis] = tirx.max(tirx.min(i, x.shape[axis] - 1), 0)
            if method == "nearest":
                return x(*source)
            terms.append(math.prod((w for _, w in taps), start=x(*source).astype(wide)))
        return sum(terms[1:], terms[0]).astype(x.dtype)

    return te.compute([new.get(axis, n) for axis, n in enumerate(x.shape)], element, name="resize")
