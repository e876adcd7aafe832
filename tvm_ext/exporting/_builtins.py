"""The functions of Relax's virtual machine that a lowered module calls, as C."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import UnsupportedError
from ._lists import LIST_FUNCTIONS, item_as_tensor
from ._values import Handle, Scalar, Shape, Tensor, as_number, literal
from ._writer import Writer

# TVM's `MatchShapeCode` and `MakeShapeCode`, each of which says what the number after it is.
_NUMBER, _STORE, _NOTHING = 0, 1, 2
_C_INTEGERS = {"int16", "int32", "int64"}


@dataclasses.dataclass(frozen=True)
class _Heap(Tensor):
    """A function's symbolic sizes. Kernels that `VMShapeLower` writes compute one from another."""

    places: range = range(0)


def _number(x: Scalar) -> int:
    if (number := as_number(x.code)) is None:
        raise UnsupportedError("it computes a tuple's index, or a rank, when it runs")
    return number


def _new_heap(c: Writer, size: Scalar) -> _Heap:
    places = c.variables(_number(size))
    return _Heap(f"v + {places.start}", (size.code,), "int64", places=places)


def _extent(heap: _Heap, code: Scalar, number: Scalar) -> str:
    return number.code if _number(code) == _NUMBER else f"v[{heap.places[_number(number)]}].i"


def _match(c: Writer, given: str, heap: _Heap, code: Scalar, number: Scalar) -> None:
    if _number(code) == _STORE:
        c.line(f"{_extent(heap, code, number)} = {given};")
    elif _number(code) != _NOTHING and given != (wanted := _extent(heap, code, number)):
        c.require(f"{given} == {wanted}", "an extent is %ld, but must be %ld", given, wanted)


def _match_shape(c: Writer, x: Tensor | Shape, heap: _Heap, rank: Scalar, *codes: Any) -> Any:
    if len(x.extents) != _number(rank):
        raise UnsupportedError(f"it takes a shape of rank {len(x.extents)} for one of another")
    known = []
    for extent, code, number in zip(x.extents, codes[::2], codes[1::2], strict=False):
        _match(c, extent, heap, code, number)
        known.append(number.code if _number(code) == _NUMBER else extent)
    return dataclasses.replace(x, extents=tuple(known))


def _check_tensor(c: Writer, x: Any, rank: Scalar, dtype: Any, *_: Any) -> Any:
    return item_as_tensor(x, _number(rank), str(dtype)) if isinstance(x, Handle) else x


def _make_shape(c: Writer, heap: _Heap, _rank: Scalar, *codes: Scalar) -> Shape:
    return Shape(tuple(_extent(heap, *pair) for pair in zip(codes[::2], codes[1::2], strict=True)))


def _tensor_to_shape(c: Writer, x: Tensor) -> Shape:
    count = as_number(x.extents[0])
    if count is None or x.dtype not in _C_INTEGERS:
        raise UnsupportedError("it has a shape whose rank depends on the data")
    shape = c.copy(Shape(tuple(f"((const {x.dtype}_t *)({x.data}))[{i}]" for i in range(count))))
    c.use(x)
    return shape


def _view(x: Tensor, extents: Sequence[str], dtype: Any, offset: Scalar) -> Tensor:
    data = x.data if offset.code == literal(0) else f"(const char *)({x.data}) + {offset.code}"
    return Tensor(data, tuple(extents), str(dtype), x.storages)


def _checked_view(c: Writer, x: Tensor, shape: Shape, dtype: Any, offset: Scalar) -> Tensor:
    view = _view(x, shape.extents, dtype, offset)
    if None in map(as_number, (*x.extents, *view.extents, offset.code)):
        c.require(f"{offset.code} + {view.bytes} <= {x.bytes}", "a view exceeds its tensor")
    return view


def _allocate(c: Writer, shape: Shape, _device: Any, dtype: Any, _scope: Any) -> Tensor:
    size = Tensor("", shape.extents, str(dtype))
    return c.allocate(size.extents[0] if size.bytes == f"1L * {size.extents[0]}" else size.bytes)


def _nothing(*_: Any) -> None:
    """What frees memory, which is planned here, or checks a type, which is known."""


# Each gives its first argument, with what it has found out about that.
CASTS: dict[str, Callable[..., Any]] = {
    "vm.builtin.check_tensor_info": _check_tensor,
    "vm.builtin.match_shape": _match_shape,
}
# Each takes the writer, and then the function's own arguments.
BUILTINS: dict[str, Callable[..., Any]] = {
    **CASTS,
    **LIST_FUNCTIONS,
    "ffi.Shape": lambda c, *extents: Shape(tuple(n.code for n in extents)),
    "null_value": _nothing,
    "runtime.TVMTensorCreateView": _checked_view,
    "vm.alloc_storage": _allocate,
    "vm.alloc_tensor": lambda c, x, at, shape, dtype, *_: _view(x, shape.extents, dtype, at),
    "vm.builtin.alloc_shape_heap": _new_heap,
    "vm.builtin.check_prim_value_info": _nothing,
    "vm.builtin.check_shape_info": _nothing,
    "vm.builtin.check_tuple_info": _nothing,
    "vm.builtin.copy": lambda c, x: x,
    "vm.builtin.ensure_zero_offset": lambda c, x: x,
    "vm.builtin.make_prim_value": lambda c, *place: Scalar(_extent(*place)),
    "vm.builtin.make_shape": _make_shape,
    "vm.builtin.make_tuple": lambda c, *fields: fields,
    "vm.builtin.match_prim_value": lambda c, x, *place: _match(c, x.code, *place[:3]),
    "vm.builtin.reshape": lambda c, x, shape: _checked_view(c, x, shape, x.dtype, Scalar("0L")),
    "vm.builtin.shape_of": lambda c, x: Shape(x.extents),
    "vm.builtin.tensor_to_shape": _tensor_to_shape,
    "vm.builtin.tuple_getitem": lambda c, fields, index: fields[_number(index)],
    "vm.builtin.tuple_reset_item": _nothing,
    "vm.kill_object": _nothing,
}
