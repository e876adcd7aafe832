"""Batch and layer normalization, and softmax."""

import math

from tvm import relax

from ...errors import InvalidValueError
from ...graph import batch_norm_affine, constant
from .context import Context, check_choice, normalize_axis
from .creation import filled
from .registry import register_converter


@register_converter("pd_op.sync_batch_norm_")
@register_converter("pd_op.batch_norm", "pd_op.batch_norm_")
def batch_norm(
    ctx: Context,
    x: relax.Expr,
    mean: relax.Expr,
    variance: relax.Expr,
    scale: relax.Expr | None,
    bias: relax.Expr | None,
    *,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[relax.Expr, ...]:
    """`momentum` only moves the running statistics, which a compiled model does not keep."""
    check_choice("data_format", data_format, "NCHW", "NHWC", "AnyLayout")
    shape, dtype = ctx.shape(x), ctx.dtype(x)
    if len(shape) < 2:
        raise InvalidValueError(f"x must have rank 2 or more, not shape {shape}")
    axis = len(shape) - 1 if data_format == "NHWC" else 1
    # A float16 x has float32 statistics.
    wide, shape[axis] = ctx.dtype(mean), ctx.shape(mean)[0]
    x, channels = ctx.require_shape(x, shape, "x"), shape[axis]
    scale = filled([channels], constant(1, wide)) if scale is None else scale
    bias = filled([channels], constant(0, wide)) if bias is None else bias
    named = {"mean": mean, "variance": variance, "scale": scale, "bias": bias}
    vectors = [ctx.require_shape(vector, [channels], name) for name, vector in named.items()]
    along_axis = [channels] + [1] * (len(shape) - 1 - axis)
    saved_statistics = use_global_stats or (is_test and not trainable_statistics)
    y = x if wide == dtype else relax.op.astype(x, wide)

    if saved_statistics:
        statistics = [*vectors[2:], *vectors[:2]]
    else:
        others = [other for other in range(len(shape)) if other != axis]
        centre = ctx.emit(relax.op.mean(y, others))
        squares = relax.op.square(y - relax.op.reshape(centre, along_axis))
        statistics = [*vectors[2:], centre, relax.op.mean(squares, others)]
    y = batch_norm_affine(y, statistics, epsilon, along_axis, wide)
    y = y if wide == dtype else relax.op.astype(y, dtype)
    return (y, mean, variance) if saved_statistics else (y,)


@register_converter("pd_op.layer_norm")
def layer_norm(
    ctx: Context,
    x: relax.Expr,
    scale: relax.Expr | None,
    bias: relax.Expr | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
) -> relax.Expr:
    shape, dtype = ctx.shape(x), ctx.dtype(x)
    first = normalize_axis(begin_norm_axis, len(shape), "begin_norm_axis")
    wide = "float64" if dtype == "float64" else "float32"
    axes, inner = list(range(first, len(shape))), shape[first:]
    y = x if wide == dtype else relax.op.astype(x, wide)

    def parameter(given: relax.Expr | None, name: str, neutral: float) -> relax.Expr:
        if given is None:
            return filled(inner, constant(neutral, wide))
        flat = relax.op.reshape(given, [math.prod(ctx.shape(given))])
        flat = ctx.require_shape(ctx.emit(flat), [math.prod(inner)], name)
        return relax.op.astype(relax.op.reshape(flat, inner), wide)

    if len(axes) == 1 and (known := bias if scale is None else scale) is not None:
        inner = [math.prod(ctx.shape(known))]
        y = ctx.require_shape(ctx.emit(y), shape[:first] + inner, "x")
    gain, offset = parameter(scale, "scale", 1), parameter(bias, "bias", 0)
    if wide == "float32":
        y = relax.op.nn.layer_norm(y, gain, offset, axes, epsilon)
    else:  # TVM's kernel has no float64
        y = ctx.emit(y - relax.op.mean(y, axes, keepdims=True))
        variation = relax.op.mean(relax.op.square(y), axes, keepdims=True) + constant(epsilon, wide)
        y = y / relax.op.sqrt(variation) * gain + offset
    return y if wide == dtype else relax.op.astype(y, dtype)


@register_converter("pd_op.softmax")
def softmax(ctx: Context, x: relax.Expr, *, axis: int) -> relax.Expr:
    rank = len(ctx.shape(x))
    axis = normalize_axis(axis, max(rank, 1), "axis")
    return relax.op.nn.softmax(x, axis) if rank else relax.op.ones_like(x)
