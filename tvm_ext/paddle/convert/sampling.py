"""Operators that read an image between its pixels."""

from collections.abc import Sequence

from tvm import relax, te

from ... import ops
from ... import relax as ours
from ..._tirkit import int64
from ...errors import InvalidValueError
from .context import Context, check_choice
from .registry import register_converter

# With this many channels, vectors run along them, and not along the grid.
_MANY_CHANNELS = 8


def channels_last(ctx: Context, x: relax.Expr) -> relax.Expr:
    """An NCHW `x` as NHWC, by a transpose that the pipeline can cancel."""
    if (rank := len(ctx.shape(x))) != 4:
        raise InvalidValueError(f"x must have 4 axes, not {rank}")
    return ctx.emit(relax.op.permute_dims(x, [0, 2, 3, 1]))


@register_converter("pd_op.grid_sample")
def grid_sample(
    ctx: Context,
    x: relax.Expr,
    grid: relax.Expr,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    halves_to_even: bool = True,
) -> relax.Expr:
    """`halves_to_even` is ours. Paddle 2 takes the pixel farther from 0 if two are as near."""
    check_choice("mode", mode, "bilinear", "nearest")
    check_choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    shape, options = ctx.shape(x), (mode, padding_mode, align_corners)
    if len(shape) not in (4, 5):
        raise InvalidValueError(f"x must have 4 or 5 axes, not {len(shape)}")
    grid = ctx.require_shape(grid, [shape[0], *ctx.shape(grid)[1:-1], len(shape) - 2], "grid")
    is_last = len(shape) == 4 and isinstance(shape[1], int) and shape[1] >= _MANY_CHANNELS
    if halves_to_even and not is_last:
        return ours.grid_sample(x, grid, *options)
    x = channels_last(ctx, x) if is_last else x
    y = ctx.builder.emit_te(ops.sample_grid, x, grid, *options, is_last, halves_to_even)
    return relax.op.permute_dims(y, [0, 3, 1, 2]) if is_last else y


@register_converter("pd_op.deformable_conv")
def deformable_conv(
    ctx: Context,
    x: relax.Expr,
    offset: relax.Expr,
    weight: relax.Expr,
    mask: relax.Expr | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    deformable_groups: int,
    groups: int,
    im2col_step: int = 1,
) -> relax.Expr:
    """The samples become the channels of a 1 x 1 convolution, whose weight is packed once.

    `im2col_step` only says how many images Paddle takes at a time.
    """
    shape, filters = ctx.shape(x), ctx.shape(weight)
    if len(filters) != 4 or not all(isinstance(n, int) for n in filters):
        raise InvalidValueError(f"the filter must have 4 known extents, not {filters}")
    x = ctx.require_shape(x, [*shape[:1], filters[1] * groups, *shape[2:]], "x")
    options = strides, paddings, dilations, deformable_groups, groups

    def columns(x: te.Tensor, offset: te.Tensor, mask: te.Tensor | None = None) -> te.Tensor:
        return ops.Deformation(x, offset, mask, list(map(int64, filters)), *options).columns()

    operands = channels_last(ctx, x), offset, *([] if mask is None else [mask])
    samples = ctx.builder.emit_te(columns, *operands, primfunc_name_hint="deformed_columns")
    depth = filters[1] * filters[2] * filters[3]
    samples = ctx.emit(relax.op.reshape(samples, [*ctx.shape(samples)[:3], groups * depth]))
    weight = ctx.emit(relax.op.permute_dims(weight, [0, 2, 3, 1]))
    weight = ctx.emit(relax.op.reshape(weight, [filters[0], depth, 1, 1]))
    image = ctx.emit(relax.op.permute_dims(samples, [0, 3, 1, 2]))
    return relax.op.nn.conv2d(image, weight, groups=groups)
