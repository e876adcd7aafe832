"""Intersection over union."""

from tvm import te, tirx

from .._tirkit import WIDE_FLOATS, dtype_of
from .._vmath import at_least, at_most, real
from ._arguments import Arguments
from ._boxes import side
from ._table import operator

_check = Arguments("iou_similarity")


@operator(WIDE_FLOATS, vision=True)
def iou_similarity(x: te.Tensor, y: te.Tensor, box_normalized: bool = True) -> te.Tensor:
    """The intersection over union of each box of `x` (`[N, 4]`) with each of `y` (`[M, 4]`).

    The result is `[N, M]`. Unless `box_normalized`, coordinates are pixels and a side is
    `x2 - x1 + 1`. Two boxes of no area give 0.
    """
    _check.tensor("x", x, WIDE_FLOATS, ("N", 4))
    _check.tensor("y", y, [dtype_of(x)], ("M", 4))
    pixel = int(not _check.flag("box_normalized", box_normalized))

    def iou(i: tirx.Var, j: tirx.Var) -> tirx.Expr:
        def overlap(axis: int) -> tirx.Expr:
            low, high = at_least(x(i, axis), y(j, axis)), at_most(x(i, axis + 2), y(j, axis + 2))
            length = high - low + real(1, low) if pixel else high - low
            return at_least(length, real(0, length))

        common = overlap(0) * overlap(1)
        areas = side(x, i, 0, pixel) * side(x, i, 1, pixel)
        areas += side(y, j, 0, pixel) * side(y, j, 1, pixel)
        return common / (areas - common + real(1e-10, common))

    return te.compute((x.shape[0], y.shape[0]), iou, name="iou_similarity")
