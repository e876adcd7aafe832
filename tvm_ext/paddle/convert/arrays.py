"""Tensor arrays: lists that are changed in place, and whose tensors may differ in their extents."""

from typing import Any

from tvm import relax

from ... import lowering
from ..._tirkit import Extent, greatest, int64, select
from ...lowering import (
    OUT_OF_RANGE,
    TensorArray,
    TensorList,
    Term,
    Terms,
    concat,
    extents,
    number,
    span_of,
    vector,
)
from ..ir import Value
from .context import Context
from .dialect import movement

# A write past the end leaves a gap, whose places are filled one by one.
_MAX_GAP = 2**20


def stored(ctx: Context, array: Value) -> TensorArray:
    """The array as a run-time list, which it is from here on."""
    scope = ctx.scope
    if scope[array].stored is None:
        made = TensorList.of(ctx, scope[array].items, scope.facts.family(array))
        scope[array] = TensorArray(stored=made.handle)
    return scope[array]


def _list(ctx: Context) -> TensorList:
    """The array that the operation works on, as a run-time list."""
    array = ctx.operation.operands[0]
    assert array is not None
    return TensorList(ctx, stored(ctx, array).stored, ctx.scope.facts.family(array))


def _length(ctx: Context, array: TensorArray) -> Extent:
    return len(array.items) if array.stored is None else _list(ctx).length()


def _index(ctx: Context, x: Terms, name: str) -> Extent:
    numbers = extents(x, name)
    ctx.require(len(numbers) == 1, f"{name} must be one integer")
    return numbers[0]


def _item(ctx: Context, array: TensorArray, index: Extent) -> Term:
    length = _length(ctx, array)
    for inside in (index >= 0, index < length):
        ctx.require(inside, OUT_OF_RANGE)
    is_known = array.stored is None and isinstance(index, int)
    return array.items[index] if is_known else _list(ctx).item(index)


def _from_end(ctx: Context, array: TensorArray, index: Extent) -> Extent:
    return select(index >= 0, index, index + _length(ctx, array))


@movement("create_array")
def create_array(ctx: Context, *, dtype: str = "") -> TensorArray:
    return TensorArray()


@movement("array_length")
def array_length(ctx: Context, array: TensorArray) -> Term:
    return number(ctx, _length(ctx, array), "int64").reshape([1])


@movement("array_write_")
def array_write(ctx: Context, array: TensorArray, x: Term, i: Term) -> TensorArray:
    index = _index(ctx, i, "i")
    if array.stored is None and isinstance(index, int) and 0 <= index <= len(array.items):
        return TensorArray((*array.items[:index], x, *array.items[index + 1 :]))
    items = _list(ctx)
    if ctx.operation in ctx.scope.facts.appends:
        items.append(x)
        return TensorArray(stored=items.handle)

    def lengthen(*_: Any) -> list[Any]:
        items.call("Append", relax.op.null_value())
        return []

    items.admit(x)
    missing = greatest(index + 1 - items.length(), 0)
    ctx.require(index >= 0, OUT_OF_RANGE)
    ctx.require(missing <= _MAX_GAP, f"i is over {_MAX_GAP} places past the end")
    lowering.for_each(ctx, missing, [], lengthen)
    items.call("SetItem", int64(index), x.expr)
    return TensorArray(stored=items.handle)


@movement("array_read")
def array_read(ctx: Context, array: TensorArray, i: Term) -> Term:
    return _item(ctx, array, _index(ctx, i, "i"))


@movement("slice_array_dense")
def slice_array_dense(ctx: Context, array: TensorArray, starts: Terms) -> Term:
    return _item(ctx, array, _from_end(ctx, array, _index(ctx, starts, "starts")))


@movement("array_pop")
def array_pop(ctx: Context, array: TensorArray, *, index: int) -> tuple[TensorArray, Term]:
    place = _from_end(ctx, array, index)
    item = _item(ctx, array, place)
    if array.stored is None:
        return TensorArray(array.items[:place] + array.items[place + 1 :]), item
    _list(ctx).call("Erase", int64(place))
    return array, item


@movement("assign_array")
def assign_array(ctx: Context, array: TensorArray) -> TensorArray:
    return array if array.stored is None else TensorArray(stored=_list(ctx).copy().handle)


@movement("slice_array")
def slice_array(ctx: Context, array: TensorArray, starts: Terms, ends: Terms) -> TensorArray:
    bounds, length = (_index(ctx, starts, "starts"), _index(ctx, ends, "ends")), _length(ctx, array)
    start, count, _ = span_of(length, *bounds, 1)
    if array.stored is None and isinstance(start, int) and isinstance(count, int):
        return TensorArray(array.items[start : start + count])
    part = _list(ctx).copy()
    part.call("EraseRange", int64(start + count), int64(length))
    part.call("EraseRange", int64(0), int64(start))
    return TensorArray(stored=part.handle)


@movement("array_to_tensor")
def array_to_tensor(
    ctx: Context, array: TensorArray, *, axis: int, use_stack: bool = False
) -> tuple[Term, Term]:
    """The tensors concatenated or stacked, and the extent that each takes along `axis`."""
    if array.stored is not None:
        whole, lengths = _list(ctx).joined(axis, use_stack)
        return whole, lengths.astype("int32")
    ctx.require(bool(array.items), "the array is empty")
    items = [x.unsqueeze(axis) if use_stack else x for x in array.items]
    return concat(items, axis), vector(ctx, [x.shape[axis] for x in items]).astype("int32")
