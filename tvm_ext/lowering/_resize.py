"""Resizing along one, two or three axes.

Samples are placed in float32, and a scale is kept even where the size was rounded down. Relax's
resize2d serves where that makes no difference, and `resize_axes` elsewhere.
"""

from collections.abc import Sequence

import numpy as np
from tvm import relax

from .._tirkit import Extent, same_extent
from ..ops import resize_axes
from ..relax import RESIZE_IMAGE
from ._terms import Term, extents, vector
from ._windows import spatial_axes


def _stock_agrees(method: str, sampling: str, old: Extent, new: Extent) -> bool:
    """Whether resize2d reads the same inputs as `resize_axes` along one axis."""
    if method == "linear":  # TVM cannot compile this one for a dynamic dimension
        return isinstance(old, int) and isinstance(new, int) and new > 1
    # Only a power of two has an exact reciprocal.
    doubled = any(same_extent(old * 2**k, new) for k in range(1, 7))
    return doubled and (method, sampling) == ("nearest", "asymmetric")


def scaled_sizes(old: Sequence[Extent], scales: Term) -> list[Extent]:
    """Each of `old` times its item of `scales`, rounded down."""
    if (factors := scales.value) is not None:
        is_positive = bool(np.all((factors > 0) & np.isfinite(factors)))
        scales.ctx.require(is_positive, "scale must be positive")
        if not any(factors % 1):
            return [n * int(factor) for n, factor in zip(old, factors, strict=True)]
    sizes = vector(scales.ctx, old).astype(scales.dtype) * scales
    return extents(sizes.astype("int64"), "the size")


def resize(
    x: Term,
    sizes: Sequence[Extent],
    method: str,
    placement: str,
    scales: Term | None = None,
    centre_single: bool = True,
    channels_last: bool = False,
) -> Term:
    """A batch of images at new `sizes`.

    `method` is "nearest", "linear" or "cubic", and `placement` is "asymmetric", "half_pixel" or
    "align_corners". `scales`, if given, space the samples in place of the sizes' ratios.
    `centre_single` says whether an axis cut to one sample takes it from the middle or the start.
    """
    layout, axes = spatial_axes(x, len(sizes), channels_last)
    old, new = [x.shape[axis] for axis in axes], x.ctx.new_shape(sizes, "the size")
    for n in old + new:
        x.ctx.require(n > 0, "the image is empty, before or after resizing")
    factors = None if scales is None else scales.value
    is_whole = scales is None or (
        factors is not None
        and not any(factors % 1)
        and all(map(same_extent, scaled_sizes(old, scales), new))
    )
    if (len(new), x.dtype, is_whole) == (2, "float32", True) and all(
        _stock_agrees(method, placement, a, b) for a, b in zip(old, new, strict=True)
    ):
        stock = "linear" if method == "linear" else "nearest_neighbor"
        return x.apply(relax.op.image.resize2d, new, None, layout, stock, placement, "floor")
    inverses = None if scales is None else (1 / scales).astype("float32")
    how = {"method": method, "placement": placement, "centre_single": centre_single}
    known = None if inverses is None else inverses.value
    if (layout, x.dtype) == ("NCHW", "float32") and (inverses is None or known is not None):
        listed = None if known is None else known.tolist()
        return Term(x.ctx, RESIZE_IMAGE.call(x.expr, relax.ShapeExpr(new), **how, inverses=listed))
    return x.compute(resize_axes, axes, new, *how.values(), inverses)
