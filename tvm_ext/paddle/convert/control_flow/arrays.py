"""Tensor arrays: lists that are changed in place, and whose tensors may differ in their extents."""

from collections.abc import Sequence
from typing import Any

from tvm import relax

from ...._tirkit import Extent, equal, greatest, int64, select
from ....errors import InvalidValueError
from ....graph import call_impure
from ...ir import Value
from .. import tensors, terms
from ..context import Context, Operand, normalize_axis, scope_of
from ..indexing import OUT_OF_RANGE, span_of
from ..registry import TensorArray, register_converter
from ..scattering import with_part
from ..scope import Kind
from ..terms import Term
from . import kinds
from .building import branch, repeat

# A write past the end leaves a gap, whose places are filled one by one.
_MAX_GAP = 2**20


def _call(ctx: Context, function: str, *arguments: Any) -> relax.Var:
    """Impure, so that the calls on a list keep their order."""
    return ctx.builder.emit(call_impure(function, *arguments))


def _number(ctx: Context, function: str, *arguments: Any) -> Extent:
    answer = _call(ctx, function, *arguments)
    return ctx.variables_of(call_impure("ffi.Shape", answer, kind=relax.ShapeType(ndim=1)), 1)[0]


def _admit(ctx: Context, array: Value, x: relax.Expr) -> None:
    scope, kind = scope_of(ctx), Kind(ctx.dtype(x), tuple(ctx.shape(x)))
    family = scope.facts.family(array)
    scope.elements[family] = kinds.join(scope.elements.get(family), kind) or kind


def stored(ctx: Context, array: Value) -> TensorArray:
    """The array as a run-time list, which it is from here on."""
    scope = scope_of(ctx)
    if scope[array].stored is None:
        for item in scope[array].items:
            _admit(ctx, array, item)
        scope[array] = TensorArray(stored=_call(ctx, "ffi.List", *scope[array].items))
    return scope[array]


def _operand(ctx: Context) -> Value:
    """The array that the operation works on."""
    array = ctx.operation.operands[0]
    assert array is not None
    return array


def _list(ctx: Context) -> relax.Expr:
    return stored(ctx, _operand(ctx)).stored


def _element(ctx: Context) -> Kind:
    scope = scope_of(ctx)
    if (kind := scope.elements.get(scope.facts.family(_operand(ctx)))) is None:
        raise InvalidValueError("the array is empty")
    return kind


def _length(ctx: Context, array: TensorArray) -> Extent:
    if array.stored is None:
        return len(array.items)
    return _number(ctx, "ffi.ListSize", array.stored)


def _index(ctx: Context, x: Operand, name: str) -> Extent:
    numbers = ctx.extents(x, name)
    ctx.require(len(numbers) == 1, f"{name} must be one integer")
    return numbers[0]


def _require_written(ctx: Context, items: relax.Expr) -> None:
    gaps = _number(ctx, "ffi.ListContains", items, relax.op.null_value())
    ctx.require(equal(gaps, 0), "a place in the array has not been written")


def _item(ctx: Context, array: TensorArray, index: Extent) -> relax.Expr:
    length = _length(ctx, array)
    for inside in (index >= 0, index < length):
        ctx.require(inside, OUT_OF_RANGE)
    if array.stored is None and isinstance(index, int):
        return array.items[index]
    item = _call(ctx, "ffi.ListGetItem", _list(ctx), int64(index))
    _require_written(ctx, _call(ctx, "ffi.List", item))
    return kinds.typed(ctx, item, _element(ctx))


def _from_end(ctx: Context, array: TensorArray, index: Extent) -> Extent:
    return select(index >= 0, index, index + _length(ctx, array))


def _each(ctx: Context, count: Extent, initial: list[Any], step: Any) -> list[Any]:
    """`values = step(ctx, index, values)` for each index under `count`."""

    def turn(ctx: Context, carried: list[Any]) -> list[Any]:
        index = Term(ctx, carried[0])
        [number] = ctx.variables_of(relax.op.tensor_to_shape(index.expr), 1)
        return [(index + 1 < count).expr, (index + 1).expr, *step(ctx, number, carried[1:])]

    zero = terms.full(ctx, [1], 0, "int64")
    return branch(
        ctx,
        (zero < count).expr,
        lambda ctx: repeat(ctx, [zero.expr, *initial], turn)[1:],
        lambda _: initial,
    )


@register_converter("pd_op.create_array")
def create_array(ctx: Context, *, dtype: str = "") -> TensorArray:
    return TensorArray()


@register_converter("pd_op.array_length")
def array_length(ctx: Context, array: TensorArray) -> relax.Expr:
    return terms.number(ctx, _length(ctx, array), "int64").reshape([1]).expr


@register_converter("pd_op.array_write_")
def array_write(ctx: Context, array: TensorArray, x: relax.Expr, i: relax.Expr) -> TensorArray:
    index = _index(ctx, i, "i")
    if array.stored is None and isinstance(index, int) and 0 <= index <= len(array.items):
        return TensorArray((*array.items[:index], x, *array.items[index + 1 :]))
    items = _list(ctx)
    _admit(ctx, _operand(ctx), x)
    if ctx.operation in scope_of(ctx).facts.appends:
        _call(ctx, "ffi.ListAppend", items, x)
        return TensorArray(stored=items)

    def lengthen(ctx: Context, *_: Any) -> list[Any]:
        _call(ctx, "ffi.ListAppend", items, relax.op.null_value())
        return []

    missing = greatest(index + 1 - _number(ctx, "ffi.ListSize", items), 0)
    ctx.require(index >= 0, OUT_OF_RANGE)
    ctx.require(missing <= _MAX_GAP, f"i is over {_MAX_GAP} places past the end")
    _each(ctx, missing, [], lengthen)
    _call(ctx, "ffi.ListSetItem", items, int64(index), x)
    return TensorArray(stored=items)


@register_converter("pd_op.array_read")
def array_read(ctx: Context, array: TensorArray, i: relax.Expr) -> relax.Expr:
    return _item(ctx, array, _index(ctx, i, "i"))


@register_converter("pd_op.slice_array_dense")
def slice_array_dense(ctx: Context, array: TensorArray, starts: Operand) -> relax.Expr:
    return _item(ctx, array, _from_end(ctx, array, _index(ctx, starts, "starts")))


@register_converter("pd_op.array_pop")
def array_pop(ctx: Context, array: TensorArray, *, index: int) -> tuple[TensorArray, relax.Expr]:
    place = _from_end(ctx, array, index)
    item = _item(ctx, array, place)
    if array.stored is None:
        return TensorArray(array.items[:place] + array.items[place + 1 :]), item
    _call(ctx, "ffi.ListErase", array.stored, int64(place))
    return array, item


@register_converter("pd_op.assign_array")
def assign_array(ctx: Context, array: TensorArray) -> TensorArray:
    if array.stored is None:
        return array
    copy = _call(ctx, "ffi.List")
    _call(ctx, "ffi.ListReplaceSlice", copy, int64(0), int64(0), array.stored)
    return TensorArray(stored=copy)


@register_converter("pd_op.slice_array")
def slice_array(ctx: Context, array: TensorArray, starts: Operand, ends: Operand) -> TensorArray:
    bounds, length = (_index(ctx, starts, "starts"), _index(ctx, ends, "ends")), _length(ctx, array)
    start, count, _ = span_of(length, *bounds, 1, False)
    if array.stored is None and isinstance(start, int) and isinstance(count, int):
        return TensorArray(array.items[start : start + count])
    part = assign_array(ctx, stored(ctx, _operand(ctx)))
    _call(ctx, "ffi.ListEraseRange", part.stored, int64(start + count), int64(length))
    _call(ctx, "ffi.ListEraseRange", part.stored, int64(0), int64(start))
    return part


def _joined(ctx: Context, items: relax.Expr, axis: int, stacks: bool) -> tuple[Term, Term]:
    """One loop measures the tensors, unless their extents are known, and another copies them."""
    kind, count = _element(ctx), _number(ctx, "ffi.ListSize", items)
    ctx.require(count > 0, "the array is empty")
    _require_written(ctx, items)

    def part(ctx: Context, index: Extent) -> Term:
        x = Term(ctx, kinds.typed(ctx, _call(ctx, "ffi.ListGetItem", items, int64(index)), kind))
        return x.unsqueeze(axis) if stacks else x

    def measure(ctx: Context, index: Extent, carried: list[Any]) -> list[Any]:
        length = terms.full(ctx, [1], part(ctx, index).shape[along], "int64")
        return [with_part(Term(ctx, carried[0]), length, [index], [1]).expr]

    def copy(ctx: Context, index: Extent, carried: list[Any]) -> list[Any]:
        whole, start, x = Term(ctx, carried[0]), Term(ctx, carried[1]), part(ctx, index)
        x = x.require(
            [*shape[:along], x.shape[along], *shape[along + 1 :]], "a tensor in the array"
        )
        firsts = [0] * x.rank
        [firsts[along]] = ctx.variables_of(relax.op.tensor_to_shape(start.expr), 1)
        return [with_part(whole, x, firsts, [1] * x.rank).expr, (start + x.shape[along]).expr]

    shape = part(ctx, 0).shape
    along = normalize_axis(axis, len(shape), "axis")
    lengths = terms.full(ctx, [count], shape[along], "int64")
    if stacks or kind.shape[along] is not None:
        total = count * shape[along]
    else:
        lengths = Term(ctx, _each(ctx, count, [lengths.expr], measure)[0])
        total = terms.extent(lengths.sum(), "the length")
    shape = ctx.new_shape([*shape[:along], total, *shape[along + 1 :]], "the result")
    initial = [terms.full(ctx, shape, 0, kind.dtype).expr, terms.full(ctx, [1], 0, "int64").expr]
    return Term(ctx, _each(ctx, count, initial, copy)[0]), lengths


def _lengths(ctx: Context, items: Sequence[relax.Expr], axis: int) -> Term:
    extents = [int64(ctx.shape(item)[axis]) for item in items]
    return Term(ctx, relax.op.shape_to_tensor(relax.ShapeExpr(extents)))


@register_converter("pd_op.array_to_tensor")
def array_to_tensor(
    ctx: Context, array: TensorArray, *, axis: int, use_stack: bool = False
) -> tuple[relax.Expr, relax.Expr]:
    """The tensors concatenated or stacked, and the extent that each takes along `axis`."""
    if array.stored is not None:
        whole, lengths = _joined(ctx, array.stored, axis, use_stack)
        return whole.expr, lengths.astype("int32").expr
    ctx.require(bool(array.items), "the array is empty")
    items = [Term(ctx, x).unsqueeze(axis).expr if use_stack else x for x in array.items]
    return tensors.join(ctx, items, axis), _lengths(ctx, items, axis).astype("int32").expr
