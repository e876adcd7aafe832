"""Activations that have attributes or several steps. The plain ones are in `elementwise`."""

import math

import ml_dtypes
import numpy as np
from tvm import relax, tirx

from ..._tirkit import equal
from ...graph import constant
from .context import Context, check_choice
from .elementwise import scalar
from .registry import register_converter


def _clip(ctx: Context, x: relax.Expr, low: float, high: float) -> relax.Expr:
    x = ctx.emit(x)
    return relax.op.clip(x, tirx.const(low, ctx.dtype(x)), tirx.const(high, ctx.dtype(x)))


def _bound(ctx: Context, bound: relax.Expr, dtype: str) -> relax.Expr:
    """A missing bound is saved as the limit of a type that may be wider than `dtype`."""
    array = ctx.constant(scalar(ctx, bound, ctx.dtype(bound)))
    if array is None or ("int" not in dtype and np.isinf(array)):
        return scalar(ctx, bound, dtype)
    limits = np.iinfo(dtype) if "int" in dtype else ml_dtypes.finfo(dtype)
    kind = int if "int" in dtype else float
    return constant(kind(min(max(array.item(), kind(limits.min)), kind(limits.max))), dtype)


@register_converter("pd_op.clip")
def clip(ctx: Context, x: relax.Expr, low: relax.Expr, high: relax.Expr) -> relax.Expr:
    dtype = ctx.dtype(x)
    low, high = (_bound(ctx, bound, dtype) for bound in (low, high))
    least, most = ctx.constant(low), ctx.constant(high)
    if least is not None and most is not None:
        ctx.require(not least > most, f"min is {least}, which is above max, {most}")
    # Not Relax's clip, whose bounds cannot be tensors.
    raised = relax.op.where(relax.op.less(x, low), low, x)
    return relax.op.where(relax.op.greater(x, high), high, raised)


@register_converter("pd_op.relu6")
def relu6(ctx: Context, x: relax.Expr, *, threshold: float = 6.0) -> relax.Expr:
    return _clip(ctx, x, 0, threshold)


@register_converter("pd_op.hardsigmoid")
def hardsigmoid(ctx: Context, x: relax.Expr, *, slope: float, offset: float) -> relax.Expr:
    dtype = ctx.dtype(x)
    return _clip(ctx, x * constant(slope, dtype) + constant(offset, dtype), 0, 1)


@register_converter("pd_op.hardswish")
def hardswish(
    ctx: Context, x: relax.Expr, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> relax.Expr:
    dtype = ctx.dtype(x)
    return x * _clip(ctx, x + constant(offset, dtype), 0, threshold) * constant(1 / scale, dtype)


@register_converter("pd_op.swish")
def swish(ctx: Context, x: relax.Expr, *, beta: float = 1.0) -> relax.Expr:
    if beta == 1:
        return relax.op.nn.silu(x)
    return x * relax.op.sigmoid(x * constant(beta, ctx.dtype(x)))


@register_converter("pd_op.gelu")
def gelu(ctx: Context, x: relax.Expr, *, approximate: bool = False) -> relax.Expr:
    return relax.op.nn.gelu_tanh(x) if approximate else relax.op.nn.gelu(x)


def _leak(ctx: Context, x: relax.Expr, slope: relax.Expr) -> relax.Expr:
    return relax.op.where(relax.op.greater(x, constant(0, ctx.dtype(x))), x, x * slope)


@register_converter("pd_op.leaky_relu")
def leaky_relu(ctx: Context, x: relax.Expr, *, negative_slope: float) -> relax.Expr:
    return _leak(ctx, x, constant(negative_slope, ctx.dtype(x)))


@register_converter("pd_op.prelu")
def prelu(
    ctx: Context, x: relax.Expr, alpha: relax.Expr, *, mode: str, data_format: str = "NCHW"
) -> relax.Expr:
    check_choice("mode", mode, "all", "channel", "element")
    check_choice("data_format", data_format, "NCHW", "NHWC")
    shape, count = ctx.shape(x), math.prod(ctx.shape(alpha))
    if mode == "all":
        return _leak(ctx, x, scalar(ctx, alpha, ctx.dtype(x)))
    if mode == "element":
        slopes = shape[1:]
    else:
        axis = 1 if data_format == "NCHW" else len(shape) - 1
        slopes, shape[axis] = [count] + [1] * (len(shape) - 1 - axis), count
        x = ctx.require_shape(x, shape, "x")
    ctx.require(equal(count, math.prod(slopes)), "alpha must have an item for each element")
    return _leak(ctx, x, relax.op.reshape(alpha, slopes))
