"""TVM's `ffi.List`, in which a model keeps tensors across the iterations of a loop."""

from collections.abc import Callable
from typing import Any

from ..errors import UnsupportedError
from ._values import Handle, Scalar, Tensor
from ._writer import Writer


def _kept(c: Writer, kind: str, data: str = "NULL", size: str = "0") -> Handle:
    made = Handle(f"v[{c.variables(1)[0]}].p")
    c.line(f"TVM_TRY(!({made.code} = tvm_keep(call, sizeof(tvm_{kind}), {data}, {size})));")
    return made


def _list(x: Handle) -> str:
    return f"((tvm_list *){x.code})"


def _size(x: Handle) -> Scalar:
    return Scalar(f"{_list(x)}->length")


def item_as_tensor(x: Handle, rank: int, dtype: str) -> Tensor:
    item = f"((tvm_item *){x.code})"
    return Tensor(f"({item} + 1)", tuple(f"{item}->shape[{i}]" for i in range(rank)), dtype)


def _item(c: Writer, x: Any) -> Handle:
    if x is None or isinstance(x, Handle):
        return c.copy(x or Handle("NULL"))
    if not isinstance(x, Tensor):
        raise UnsupportedError("it has a list that holds more than tensors")
    c.use(x)
    item = _kept(c, "item", x.data, x.bytes)
    for axis, extent in enumerate(x.extents):
        c.line(f"((tvm_item *){item.code})->shape[{axis}] = {extent};")
    return item


def _splice(c: Writer, x: Handle, start: str, stop: str, items: str, count: str) -> None:
    c.line(f"TVM_TRY(tvm_splice(call, {_list(x)}, {start}, {stop}, {items}, {count}));")


def _append(c: Writer, x: Handle, value: Any) -> None:
    _splice(c, x, _size(x).code, _size(x).code, f"&{_item(c, value).code}", "1")


def _new(c: Writer, *values: Any) -> Handle:
    made = _kept(c, "list")
    for value in values:
        _append(c, made, value)
    return made


def _get(c: Writer, x: Handle, i: Scalar) -> Handle:
    c.require(f"0 <= {i.code} && {i.code} < {_size(x).code}", "a list has no such index")
    return c.copy(Handle(f"{_list(x)}->items[{i.code}]"))


def _contains(c: Writer, x: Handle, value: Any) -> Scalar:
    if value is not None:
        raise UnsupportedError("it searches a list for a value")
    return c.copy(Scalar(f"tvm_has_gap({_list(x)})"))


LIST_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ffi.List": _new,
    "ffi.ListAppend": _append,
    "ffi.ListContains": _contains,
    "ffi.ListErase": lambda c, x, i: _splice(c, x, i.code, f"{i.code} + 1", "NULL", "0"),
    "ffi.ListEraseRange": lambda c, x, i, j: _splice(c, x, i.code, j.code, "NULL", "0"),
    "ffi.ListGetItem": _get,
    "ffi.ListReplaceSlice": lambda c, x, i, j, other: _splice(
        c, x, i.code, j.code, f"{_list(other)}->items", _size(other).code
    ),
    "ffi.ListSetItem": lambda c, x, i, value: _splice(
        c, x, i.code, f"{i.code} + 1", f"&{_item(c, value).code}", "1"
    ),
    "ffi.ListSize": lambda c, x: c.copy(_size(x)),
}
