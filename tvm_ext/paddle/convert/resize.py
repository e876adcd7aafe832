"""Resizing along one, two or three axes.

Paddle places its samples in float32, and with a scale it keeps that scale even where the size was
rounded down. Relax's resize2d serves where that makes no difference, and `resize_axes` elsewhere.
"""

import math
from collections.abc import Sequence

import numpy as np
from tvm import relax

from ..._tirkit import Extent, same_extent
from ...errors import InvalidValueError
from ...graph import constant
from ...ops import resize_axes
from ...relax import RESIZE_IMAGE
from . import windows
from .context import Context, Operand, check_choice
from .registry import register_converter


def _stock_agrees(method: str, sampling: str, old: Extent, new: Extent) -> bool:
    """Whether resize2d reads the same inputs as Paddle along one axis."""
    if method == "linear":  # TVM cannot compile this one for a dynamic dimension
        return isinstance(old, int) and isinstance(new, int) and new > 1
    # Only a power of two has an exact reciprocal.
    doubled = any(same_extent(old * 2**k, new) for k in range(1, 7))
    return doubled and (method, sampling) == ("nearest", "asymmetric")


def _scales(ctx: Context, given: relax.Expr, count: int) -> relax.Expr:
    """A factor for each axis."""
    length = math.prod(ctx.shape(given))
    if not isinstance(length, int) or length not in (1, count):
        raise InvalidValueError(f"scale must have 1 or {count} items")
    flat = ctx.emit(relax.op.reshape(given, [length]))
    flat = flat if ctx.dtype(flat) == "float64" else ctx.emit(flat.astype("float32"))
    return flat if length == count else ctx.emit(relax.op.concat([flat] * count))


def _scaled(ctx: Context, old: list[Extent], scales: relax.Expr) -> list[Extent]:
    if (factors := ctx.constant(scales)) is not None:
        ctx.require(bool(np.all((factors > 0) & np.isfinite(factors))), "scale must be positive")
        if not any(factors % 1):
            return [n * int(factor) for n, factor in zip(old, factors, strict=True)]
    sizes = relax.op.shape_to_tensor(relax.ShapeExpr(old)).astype(ctx.dtype(scales)) * scales
    return ctx.extents(ctx.emit(sizes.astype("int64")), "the size")


def _register_resize(name: str, method: str, count: int) -> None:
    @register_converter(f"pd_op.{name}_interp")
    def resize(
        ctx: Context,
        x: relax.Expr,
        out_size: relax.Expr | None,
        size_tensor: Operand | None,
        scale_tensor: relax.Expr | None,
        *,
        data_format: str,
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        scale: Sequence[float] = (),
        interp_method: str,
        align_corners: bool,
        align_mode: int = 1,
        centre_single: bool = name in ("linear", "trilinear"),
    ) -> relax.Expr:
        """The size comes from the first of `size_tensor`, `out_size`, a scale, and `out_*`.

        `centre_single` is our own: whether an axis cut to one sample takes it from the middle,
        as two of Paddle 3.3's kernels do, or from the start, as the rest and Paddle 2's do.
        """
        check_choice("interp_method", interp_method, name)
        shape = ctx.shape(x)
        spatial = 3 if method == "nearest" and len(shape) == 5 else count
        layout, axes = windows.spatial_axes(shape, data_format, spatial)
        old, scales = [shape[axis] for axis in axes], None
        if size_tensor is None and (scale_tensor is not None or scale):
            # Paddle 3.3 widened the attribute, and the product with a size, to float64.
            narrow = all(float(np.float32(factor)) == factor for factor in scale)
            listed = constant(scale, "float32" if narrow else "float64")
            given = listed if scale_tensor is None else scale_tensor
            scales = _scales(ctx, given, spatial)
        if (explicit := out_size if size_tensor is None else size_tensor) is not None:
            new = ctx.extents(explicit, "the size")
        else:
            new = [out_d, out_h, out_w][-spatial:] if scales is None else _scaled(ctx, old, scales)
        ctx.require(len(new) == spatial, f"the size must have {spatial} items")
        new = ctx.new_shape(new, "the size")
        for n in old + new:
            ctx.require(n > 0, "the image is empty, before or after resizing")

        centred = method == "cubic" or (method == "linear" and align_mode == 0)
        sampling = "align_corners" if align_corners else "half_pixel" if centred else "asymmetric"
        factors = None if scales is None else ctx.constant(scales)
        whole = scales is None or (
            explicit is None and factors is not None and not any(factors % 1)
        )
        if (spatial, ctx.dtype(x), whole) == (2, "float32", True) and all(
            _stock_agrees(method, sampling, a, b) for a, b in zip(old, new, strict=True)
        ):
            stock = "linear" if method == "linear" else "nearest_neighbor"
            return relax.op.image.resize2d(x, new, None, layout, stock, sampling, "floor")
        if scales is not None:
            scales = ctx.emit((constant(1, ctx.dtype(scales)) / scales).astype("float32"))
        how = {"method": method, "placement": sampling, "centre_single": centre_single}
        if (layout, ctx.dtype(x)) == ("NCHW", "float32") and (
            scales is None or factors is not None
        ):
            known = None if scales is None else ctx.constant(scales)
            inverses = None if known is None else known.tolist()
            return RESIZE_IMAGE.call(x, relax.ShapeExpr(new), **how, inverses=inverses)
        return ctx.builder.emit_te(resize_axes, x, axes, new, *how.values(), scales)


_register_resize("nearest", "nearest", 2)
_register_resize("linear", "linear", 1)
_register_resize("bilinear", "linear", 2)
_register_resize("trilinear", "linear", 3)
_register_resize("bicubic", "cubic", 2)
