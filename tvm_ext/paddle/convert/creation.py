"""Tensors made from nothing: fills, literal values, masks and ranges."""

from collections.abc import Sequence

from ... import lowering
from ..._tirkit import equal
from ...lowering import (
    Term,
    Terms,
    arange,
    check_dtype,
    extent,
    extents,
    fill_value,
    filled_with,
    fitting,
    full,
    normalize_axis,
    tensor,
)
from .context import Context
from .dialect import movement


@movement("full")
def full_(ctx: Context, *, shape: Sequence[int], value: float, dtype: str, place: str = "") -> Term:
    return filled_with(
        tensor(ctx, fitting([value], dtype)[0], dtype), ctx.new_shape(shape, "shape")
    )


@movement("full_with_tensor")
def full_with_tensor(value: Term, shape: Terms, *, dtype: str) -> Term:
    new = value.ctx.new_shape(extents(shape, "shape"), "shape")
    return filled_with(fill_value(value, dtype), new)


@movement("full_like")
def full_like(x: Term, value: Term, *, dtype: str = "Undefined", place: str = "") -> Term:
    return filled_with(fill_value(value, x.dtype if dtype == "Undefined" else dtype), x.shape)


@movement("full_batch_size_like")
def full_batch_size_like(
    ctx: Context,
    x: Term,
    *,
    shape: Sequence[int],
    value: float,
    dtype: str,
    input_dim_idx: int,
    output_dim_idx: int,
    place: str = "",
) -> Term:
    """One extent of `shape` is replaced by one of `x`, whose rows count by sequence under a LoD."""
    old, new = x.shape, list(shape)
    if (lod := ctx.lod(0)) is not None:
        old[0] = ctx.shape(lod)[0] - 1
    extent = old[normalize_axis(input_dim_idx, len(old), "input_dim_idx")]
    new[normalize_axis(output_dim_idx, len(new), "output_dim_idx")] = extent
    return full_(ctx, shape=new, value=value, dtype=dtype)


@movement("full_int_array")
def full_int_array(ctx: Context, *, value: Sequence[int], dtype: str, place: str = "") -> Term:
    return tensor(ctx, fitting(value, dtype), dtype)


@movement("assign_value", "assign_value_")
def assign_value(
    ctx: Context,
    output: Term | None = None,
    *,
    shape: Sequence[int],
    dtype: str,
    values: Sequence[float],
    place: str = "",
) -> Term:
    return tensor(ctx, fitting(values, dtype).reshape(shape), dtype)


@movement("arange")
def arange_(start: Term, end: Term, step: Term, *, dtype: str, place: str = "") -> Term:
    return lowering.range_between(*(x.item(check_dtype(dtype)) for x in (start, end, step)))


@movement("sequence_mask")
def sequence_mask(x: Term, max_len: Term, *, out_dtype: str) -> Term:
    count = extent(max_len, "max_len")
    if isinstance(count, int) and count < 0:
        count = extent(x.reduce("max"), "the longest length")
    [count] = x.ctx.new_shape([count], "max_len")
    return (arange(x.ctx, count) < x.astype("int64").unsqueeze(-1)).astype(out_dtype)


@movement("empty")
def empty(ctx: Context, shape: Terms, *, dtype: str = "float32", place: str = "") -> Term:
    """Zeros."""
    return full(ctx, ctx.new_shape(extents(shape, "shape"), "shape"), 0, dtype)


@movement("empty_like")
def empty_like(x: Term, *, dtype: str = "Undefined", place: str = "") -> Term:
    return full(x.ctx, x.shape, 0, x.dtype if dtype == "Undefined" else dtype)


@movement("fill")
def fill(x: Term, value: Term) -> Term:
    return value.item(x.dtype).expand(x.shape, "value")


@movement("linspace")
def linspace(start: Term, stop: Term, num: Term, *, dtype: str, place: str = "") -> Term:
    [count] = start.ctx.new_shape([extent(num, "num")], "num")
    first, last = (end.item(dtype).astype("float64") for end in (start, stop))
    return lowering.linspace(first, last, count).astype(dtype)


@movement("eye")
def eye(ctx: Context, num_rows: Term, num_columns: Term, *, dtype: str, place: str = "") -> Term:
    rows, columns = extent(num_rows, "num_rows"), extent(num_columns, "num_columns")
    shape = ctx.new_shape([rows, rows if equal(columns, -1) is True else columns], "the shape")
    return lowering.diagonal_numbers(ctx, *shape).equals(0).astype(dtype)
