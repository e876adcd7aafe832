"""Arithmetic on the sizes of tensors, done while importing.

Exporters spell a shape as Shape, Gather, Mul, Unsqueeze and Concat. TVM's converters follow only
some of those steps, lose a value's rank, and fail on the rest. Here a small integer tensor that
holds a symbolic size is a NumPy array of objects.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax, te, tirx

from ..._tirkit import int64, same_extent, simplify, static
from ...graph import array_of

_MAX_ELEMENTS = 64
# The operands that TVM's converter takes as shapes.
_SHAPE_OPERANDS = {
    "ConstantOfShape": [0],
    "Expand": [1],
    "Reshape": [1],
    "Resize": [3],
    "Slice": [1, 2],
}


class _UnknownError(Exception):
    """The result depends on a size's value, so a kernel must compute it."""


def _known(x: Any) -> np.ndarray:
    if isinstance(x, np.ndarray):
        return x
    if isinstance(x, relax.ShapeExpr):
        return _objects(list(x.values))
    array = array_of(x) if isinstance(x, tvm.ir.GenericConst) else None
    if array is None or array.dtype.kind not in "ib" or array.size > _MAX_ELEMENTS:
        raise _UnknownError
    return array


def _objects(items: Sequence[Any], shape: Sequence[int] = (-1,)) -> np.ndarray:
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item if isinstance(item, int | np.bool_) else simplify(int64(item))
        if not isinstance(item, int | np.bool_) and static(array[index]) is not None:
            array[index] = int(array[index])
    return array.reshape(shape)


def _numbers(x: Any) -> list[int]:
    if (array := _known(x)).dtype == object:
        raise _UnknownError
    return array.reshape(-1).tolist()


def _each(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
    def apply(*operands: Any) -> np.ndarray:
        arrays = np.broadcast_arrays(*map(_known, operands))
        rows = zip(*(array.reshape(-1).tolist() for array in arrays), strict=True)
        return _objects([function(*row) for row in rows], arrays[0].shape)

    return apply


def _divide(a: Any, b: Any) -> Any:
    if isinstance(b, int) and b == 0:
        raise _UnknownError
    is_size = tvm.ir.is_prim_var(a) and isinstance(b, int) and b > 0
    return a // b if is_size else tirx.truncdiv(int64(a), int64(b))


def _equal(a: Any, b: Any) -> np.bool_:
    """Exporters ask whether a size is -1, and mean the placeholder."""
    if isinstance(a, int) and isinstance(b, int):
        return np.bool_(a == b)
    if any(isinstance(x, int) and x == -1 for x in (a, b)) and any(map(tvm.ir.is_prim_var, (a, b))):
        return np.bool_(False)
    if same_extent(int64(a), int64(b)):
        return np.bool_(True)
    raise _UnknownError


def _shape(x: Any, start: int = 0, end: int | None = None) -> np.ndarray:
    dims = x.shape if isinstance(x, np.ndarray) else getattr(x.ty.shape, "values", None)
    if dims is None:
        raise _UnknownError
    return _objects(list(dims)[start:end])


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> np.ndarray:
    if _known(x).ndim != 1 or (steps is not None and _numbers(steps) != [1]):
        raise _UnknownError
    return _known(x)[_numbers(starts)[0] : _numbers(ends)[0]]


def _cast(x: Any, to: int, **_: Any) -> np.ndarray:
    """Its other attributes concern only 8-bit floats."""
    if to != onnx.TensorProto.INT64 or _known(x).dtype != object:
        raise _UnknownError
    return _known(x)


def _reshape(x: Any, shape: Any, allowzero: int = 0) -> np.ndarray:
    if 0 in _numbers(shape):
        raise _UnknownError
    return _known(x).reshape(_numbers(shape))


def _axes(axes: Any) -> tuple[int, ...] | None:
    return axes if axes is None or isinstance(axes, tuple) else tuple(_numbers(axes))


def _product(
    x: Any, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> np.ndarray:
    if noop_with_empty_axes and not _axes(axes):
        return _known(x)
    if _known(x).ndim != 1 or (axes is not None and not _axes(axes)):
        raise _UnknownError
    total = functools.reduce(lambda a, b: a * b, _known(x).tolist(), 1)
    return _objects([total], [1] * keepdims)


_FOLDS: dict[str, Callable[..., Any]] = {
    "Add": _each(lambda a, b: a + b),
    "Sub": _each(lambda a, b: a - b),
    "Mul": _each(lambda a, b: a * b),
    "Neg": _each(lambda a: -a),
    "Div": _each(_divide),
    "Min": _each(lambda *sizes: functools.reduce(tirx.min, map(int64, sizes))),
    "Max": _each(lambda *sizes: functools.reduce(tirx.max, map(int64, sizes))),
    "Equal": _each(_equal),
    "Where": _each(lambda condition, a, b: a if condition else b),
    "Cast": _cast,
    "Concat": lambda *parts, axis: np.concatenate(list(map(_known, parts)), axis, dtype=object),
    "Gather": lambda x, indices, axis=0: np.take(
        _known(x), np.reshape(_numbers(indices), (-1,)), axis
    ).reshape(_gathered(_known(x).shape, _known(indices).shape, axis)),
    "Identity": _known,
    "ReduceProd": _product,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: np.squeeze(_known(x), _axes(axes)),
    "Unsqueeze": lambda x, axes: np.expand_dims(_known(x), _axes(axes) or ()),
}


def _gathered(data: tuple[int, ...], indices: tuple[int, ...], axis: int) -> tuple[int, ...]:
    axis %= len(data)
    return (*data[:axis], *indices, *data[axis + 1 :])


def fold_sizes(operator: str, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
    """A node's value if it is one of sizes: an array, or a constant once none is symbolic."""
    try:
        if operator == "Shape":
            result = _shape(operands[0], **attributes)
        elif operator == "Size":
            result = _product(_shape(operands[0]), keepdims=0)
        elif operator in _FOLDS and any(isinstance(x, np.ndarray) for x in operands):
            result = _FOLDS[operator](*operands, **attributes)
        else:
            return None
    except _UnknownError:
        return None
    items = result.reshape(-1).tolist()
    if not all(isinstance(item, int | np.bool_) for item in items):
        return result.astype(object)
    dtype = "bool" if operator == "Equal" else "int64"
    return relax.const(np.array(items, dtype).reshape(result.shape), dtype)


def as_tensor(builder: relax.BlockBuilder, x: Any) -> Any:
    """A value of the graph as a Relax tensor, if it is one of sizes."""
    if isinstance(x, relax.Expr) and isinstance(x.ty, relax.ShapeType):
        return builder.emit(relax.op.shape_to_tensor(x))
    if not isinstance(x, np.ndarray):
        return x
    items = [int64(item) for item in x.reshape(-1).tolist()]

    def element(*index: Any) -> Any:
        flat = functools.reduce(lambda at, i: at * i[0] + i[1], zip(x.shape, index, strict=True), 0)
        value = items[0]
        for position, item in enumerate(items[1:], 1):
            value = tirx.Select(int64(flat) == position, item, value)
        return value

    def compute(sizes: Sequence[Any]) -> te.Tensor:
        items[:] = sizes  # in the kernel's own variables
        return te.compute([int64(n) for n in x.shape], element, name="sizes")

    return builder.emit_te(compute, list(items), primfunc_name_hint="sizes")


def for_converter(builder: relax.BlockBuilder, operator: str, position: int, x: Any) -> Any:
    """An operand as TVM's converter for `operator` takes it."""
    if not isinstance(x, np.ndarray):
        return x
    sizes = [int64(item) for item in x.reshape(-1).tolist()]
    if position in _SHAPE_OPERANDS.get(operator, ()):
        return builder.normalize(relax.ShapeExpr(sizes))
    return sizes[0] if operator == "Range" else as_tensor(builder, x)
