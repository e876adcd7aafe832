"""Constants, lists of tensors, and changes of shape."""

import math
from collections.abc import Sequence

import numpy as np
from tvm import relax

from ...errors import InvalidValueError
from ..ir.types import check_extents
from .context import Context, Extent, check_dtype, normalize_axis
from .registry import register_converter

# Shapes, axes and scalars must be readable by other converters. Larger fills stay operations.
_MAX_FOLDED_ELEMENTS = 1024


@register_converter("builtin.combine")
def combine(ctx: Context, *items: relax.Expr) -> list[relax.Expr]:
    return list(items)


@register_converter("builtin.split")
def split(ctx: Context, items: list[relax.Expr]) -> tuple[relax.Expr, ...]:
    if not isinstance(items, list):
        raise InvalidValueError("the operand must be a list of tensors")
    return tuple(items)


def _array(values: Sequence[float], dtype: str) -> np.ndarray:
    """`values` as `dtype`. A fraction is dropped, and a value out of range is refused."""
    try:
        with np.errstate(over="raise"):
            return np.array([int(v) if "int" in dtype else v for v in values], check_dtype(dtype))
    except (ArithmeticError, ValueError):
        raise InvalidValueError(f"value {list(values)} does not fit {dtype}") from None


@register_converter("pd_op.full")
def full(
    ctx: Context, *, shape: Sequence[int], value: float, dtype: str, place: str = ""
) -> relax.Expr:
    check_extents(shape)
    if -1 in shape:
        raise InvalidValueError(f"the shape {list(shape)} has a negative extent")
    scalar = _array([value], dtype).reshape(())
    if math.prod(shape) <= _MAX_FOLDED_ELEMENTS:
        return relax.const(np.full(shape, scalar), str(dtype))
    return relax.op.full(list(shape), relax.const(scalar, str(dtype)))


@register_converter("pd_op.full_int_array")
def full_int_array(
    ctx: Context, *, value: Sequence[int], dtype: str, place: str = ""
) -> relax.Expr:
    return relax.const(_array(value, dtype), str(dtype))


@register_converter("pd_op.assign")
def assign(ctx: Context, x: relax.Expr) -> relax.Expr:
    return x


@register_converter("pd_op.flatten")
def flatten(ctx: Context, x: relax.Expr, *, start_axis: int, stop_axis: int) -> relax.Expr:
    shape = ctx.shape(x) or [1]
    start = normalize_axis(start_axis, len(shape), "start_axis")
    stop = normalize_axis(stop_axis, len(shape), "stop_axis") + 1
    if start >= stop:
        raise InvalidValueError(f"start_axis {start_axis} is after stop_axis {stop_axis}")
    return relax.op.reshape(x, [*shape[:start], math.prod(shape[start:stop]), *shape[stop:]])


@register_converter("pd_op.reshape")
def reshape(ctx: Context, x: relax.Expr, shape: relax.Expr) -> relax.Expr:
    old, wanted = ctx.shape(x), ctx.integers(shape, "shape")
    check_extents(wanted)
    mismatch = InvalidValueError(f"cannot reshape {old} to {wanted}")
    # A 0 copies the input's extent, and one -1 takes what is left.
    if wanted.count(-1) > 1 or 0 in wanted[len(old) :]:
        raise mismatch
    new: list[Extent] = [old[axis] if n == 0 else n for axis, n in enumerate(wanted)]
    size = math.prod(n for axis, n in enumerate(old) if wanted[axis : axis + 1] != [0])
    given = math.prod(n for n in wanted if n > 0)
    if -1 in wanted:
        new[wanted.index(-1)] = size // given
        given *= size // given
    if isinstance(size, int):
        if size != given:
            raise mismatch
        return relax.op.reshape(x, new)
    # Relax would trust sizes that it cannot compare, so have them checked when the model runs.
    flat = ctx.builder.emit(relax.op.reshape(x, [math.prod(old)]))
    checked = ctx.require_shape(flat, [math.prod(new)], "x")
    return relax.op.reshape(x if checked is flat else checked, new)


@register_converter("pd_op.unsqueeze")
def unsqueeze(ctx: Context, x: relax.Expr, axis: relax.Expr) -> relax.Expr:
    shape = ctx.shape(x)
    # Each axis counts in the shape that the earlier ones have made.
    for position in ctx.integers(axis, "axis"):
        shape.insert(normalize_axis(position, len(shape) + 1, "axis"), 1)
    return relax.op.reshape(x, shape)


@register_converter("pd_op.transpose")
def transpose(ctx: Context, x: relax.Expr, *, perm: Sequence[int]) -> relax.Expr:
    rank = len(ctx.shape(x))
    axes = [normalize_axis(axis, rank, "perm") for axis in perm]
    if sorted(axes) != list(range(rank)):
        raise InvalidValueError(f"perm {list(perm)} is not an order of {rank} axes")
    return relax.op.permute_dims(x, axes) if rank > 1 else x
