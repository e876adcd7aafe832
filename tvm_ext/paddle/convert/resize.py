"""Resizing along one, two or three axes.

Paddle places its samples in float32, and with a scale it keeps that scale even where the size was
rounded down. Relax's resize2d serves where that makes no difference, and `_resize` elsewhere.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from ...errors import InvalidValueError
from ...ops._arguments import same_extent
from . import windows
from .context import Context, Operand, check_choice
from .extents import Extent, equal, expression
from .folding import constant
from .registry import register_converter

_CUBIC_SLOPE = -0.75


def _real(n: Extent) -> tirx.Expr:
    return tirx.Cast("float32", expression(n))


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


def _resize(
    x: te.Tensor,
    axes: list[int],
    sizes: list[Extent],
    inverses: te.Tensor | None,
    method: str,
    sampling: str,
    centre_single: bool,
) -> te.Tensor:
    new = dict(zip(axes, map(expression, sizes), strict=True))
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


def _stock_agrees(method: str, sampling: str, old: Extent, new: Extent) -> bool:
    """Whether resize2d reads the same inputs as Paddle along one axis."""
    if method == "linear":  # TVM cannot compile this one for an open size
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
        return ctx.builder.emit_te(_resize, x, axes, new, scales, method, sampling, centre_single)


_register_resize("nearest", "nearest", 2)
_register_resize("linear", "linear", 1)
_register_resize("bilinear", "linear", 2)
_register_resize("trilinear", "linear", 3)
_register_resize("bicubic", "cubic", 2)
