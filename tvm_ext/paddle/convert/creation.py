"""Tensors made from nothing: fills, literal values and ranges."""

import math
from collections.abc import Sequence

import numpy as np
import tvm
from tvm import relax, te, tirx

from ... import ops
from ..._tirkit import Extent, differ, greatest, int64, select
from ...errors import InvalidValueError
from ...graph import MAX_FILLED_ELEMENTS, constant
from .context import Context, Operand, check_dtype, normalize_axis
from .elementwise import scalar
from .registry import register_converter


def _array(values: Sequence[float], dtype: str) -> np.ndarray:
    """`values` as `dtype`. A fraction is dropped, and a value out of range is refused."""
    try:
        with np.errstate(over="raise"):
            return np.array([int(v) if "int" in dtype else v for v in values], check_dtype(dtype))
    except (ArithmeticError, ValueError):
        raise InvalidValueError(f"value {list(values)} does not fit {dtype}") from None


def filled(shape: Sequence[Extent], value: relax.Expr) -> relax.Expr:
    """A tensor of `shape` that holds the 0-D `value`, and a constant if it is small and can be."""
    known = all(isinstance(n, int) for n in shape)
    if known and math.prod(shape) <= MAX_FILLED_ELEMENTS and isinstance(value, tvm.ir.GenericConst):
        array = value.value.numpy()
        return constant(np.full(shape, array), array.dtype.name)
    if known and math.prod(shape) == 1:
        return relax.op.reshape(value, list(shape))
    # Relax's own full reads a constant through a float.
    return relax.op.broadcast_to(value, list(shape))


def _element(ctx: Context, value: relax.Expr, dtype: str) -> relax.Expr:
    """A tensor of one element as a 0-D one of `dtype`, which it must fit."""
    value = scalar(ctx, value, ctx.dtype(value))
    if (array := ctx.constant(value)) is not None:
        return constant(_array([array.item()], dtype).reshape(()), dtype)
    if ctx.dtype(value) == dtype or (ctx.dtype(value), dtype) == ("int32", "int64"):
        return scalar(ctx, value, dtype)
    return ctx.builder.emit_te(ops.fill_constant, (), check_dtype(dtype), value)


@register_converter("pd_op.full")
def full(
    ctx: Context, *, shape: Sequence[int], value: float, dtype: str, place: str = ""
) -> relax.Expr:
    return filled(ctx.new_shape(shape, "shape"), constant(_array([value], dtype)[0], dtype))


@register_converter("pd_op.full_with_tensor")
def full_with_tensor(ctx: Context, value: relax.Expr, shape: Operand, *, dtype: str) -> relax.Expr:
    return filled(ctx.new_shape(ctx.extents(shape, "shape"), "shape"), _element(ctx, value, dtype))


@register_converter("pd_op.full_like")
def full_like(
    ctx: Context, x: relax.Expr, value: relax.Expr, *, dtype: str = "Undefined", place: str = ""
) -> relax.Expr:
    dtype = ctx.dtype(x) if dtype == "Undefined" else dtype
    return filled(ctx.shape(x), _element(ctx, value, dtype))


@register_converter("pd_op.full_batch_size_like")
def full_batch_size_like(
    ctx: Context,
    x: relax.Expr,
    *,
    shape: Sequence[int],
    value: float,
    dtype: str,
    input_dim_idx: int,
    output_dim_idx: int,
    place: str = "",
) -> relax.Expr:
    """One extent of `shape` is replaced by one of `x`, whose rows count by sequence under a LoD."""
    old, new = ctx.shape(x), list(shape)
    if (lod := ctx.lod(0)) is not None:
        old[0] = ctx.shape(lod)[0] - 1
    extent = old[normalize_axis(input_dim_idx, len(old), "input_dim_idx")]
    new[normalize_axis(output_dim_idx, len(new), "output_dim_idx")] = extent
    return full(ctx, shape=new, value=value, dtype=dtype)


@register_converter("pd_op.full_int_array")
def full_int_array(
    ctx: Context, *, value: Sequence[int], dtype: str, place: str = ""
) -> relax.Expr:
    return constant(_array(value, dtype), dtype)


@register_converter("pd_op.assign_value", "pd_op.assign_value_")
def assign_value(
    ctx: Context,
    output: relax.Expr | None = None,
    *,
    shape: Sequence[int],
    dtype: str,
    values: Sequence[float],
    place: str = "",
) -> relax.Expr:
    return constant(_array(values, dtype).reshape(shape), dtype)


@register_converter("pd_op.arange")
def arange(
    ctx: Context,
    start: relax.Expr,
    end: relax.Expr,
    step: relax.Expr,
    *,
    dtype: str,
    place: str = "",
) -> relax.Expr:
    first, last, stride = (scalar(ctx, x, check_dtype(dtype)) for x in (start, end, step))
    if "int" in dtype:
        low, high, gap = ctx.extents([first, last, stride], "a bound")
        ctx.require(differ(gap, 0), "step is 0")
        distance, gap = select(gap > 0, high - low, low - high), select(gap > 0, gap, -gap)
        count = (distance + gap - 1) // greatest(gap, 1)
    else:
        steps = ((last - first) / stride).astype("float64")
        if (array := ctx.constant(steps := ctx.emit(steps))) is not None:
            ctx.require(bool(np.isfinite(array)), "step is 0, or a bound is not finite")
            count = math.ceil(array)
        else:
            whole = _element(ctx, ctx.emit(relax.op.ceil(steps)), "int64")
            [count] = ctx.extents(whole, "the length")
    [count] = ctx.new_shape([greatest(count, 0)], "the range")

    def indices(count: Extent) -> te.Tensor:
        return te.compute([int64(count)], lambda i: tirx.Cast(str(dtype), i), name="arange")

    known = isinstance(count, int) and count <= MAX_FILLED_ELEMENTS
    counting = constant(np.arange(count), dtype) if known else ctx.builder.emit_te(indices, count)
    return counting * stride + first
