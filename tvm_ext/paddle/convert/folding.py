"""Values that are known while converting: constants, and arithmetic on shapes.

They are NumPy arrays. One that depends on an open dimension holds extents, as objects.
Relax's own FoldConstant compiles a kernel for every step, and knows nothing of open dimensions.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from .extents import Extent, greatest, is_unwieldy, least, simplified

# Shapes, axes and scalars are far smaller. A larger fill is cheaper to compute than to store.
MAX_FILLED_ELEMENTS = 1024


def constant(array: Any, dtype: str) -> relax.Expr:
    """`array` as a Relax constant of `dtype`."""
    return relax.const(tvm.runtime.tensor(np.asarray(array, dtype, order="C")), str(dtype))


def extents_array(extents: Sequence[Extent]) -> np.ndarray:
    return np.fromiter(extents, object, len(extents))


def _extremum(numeric: np.ufunc, symbolic: Callable[..., Extent]) -> Callable[..., Any]:
    return lambda _, x, y: (np.frompyfunc(symbolic, 2, 1) if x.dtype == object else numeric)(x, y)


def _astype(call: relax.Call, x: np.ndarray) -> np.ndarray | None:
    dtype = str(call.attrs.dtype)
    if x.dtype == object:
        return x if dtype in ("int32", "int64") else None
    return x.astype(dtype)


def _slice(call: relax.Call, x: np.ndarray) -> np.ndarray:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(*(map(int, arg.fields) for arg in call.args[1:]), strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _shape(call: relax.Call) -> list[int]:
    return [int(n) for n in call.ty.shape.values]


# For each operator: how many of its arguments are tensors, and its value given the call and those.
_RULES: dict[str, tuple[int, Callable[..., Any]]] = {
    "relax.add": (2, lambda _, x, y: x + y),
    "relax.subtract": (2, lambda _, x, y: x - y),
    "relax.multiply": (2, lambda _, x, y: x * y),
    "relax.divide": (2, lambda _, x, y: x / y if x.dtype.kind == "f" else None),
    "relax.floor_divide": (2, lambda _, x, y: x // y),
    "relax.floor_mod": (2, lambda _, x, y: x % y),
    "relax.minimum": (2, _extremum(np.minimum, least)),
    "relax.maximum": (2, _extremum(np.maximum, greatest)),
    "relax.astype": (1, _astype),
    "relax.reshape": (1, lambda call, x: x.reshape(_shape(call))),
    "relax.permute_dims": (1, lambda call, x: x.transpose([int(a) for a in call.attrs.axes])),
    "relax.concat": (1, lambda call, *items: np.concatenate(items, int(call.attrs.axis))),
    "relax.strided_slice": (1, _slice),
}


class Folder:
    """Binds expressions, and keeps track of the values that are known."""

    def __init__(self, builder: relax.BlockBuilder) -> None:
        self._builder = builder
        self._symbolic: dict[relax.Var, np.ndarray] = {}

    def value(self, x: relax.Expr) -> np.ndarray | None:
        if isinstance(x, tvm.ir.GenericConst):
            return x.value.numpy()
        return self._symbolic.get(x)

    def emit(self, expr: relax.Expr) -> relax.Expr:
        """A constant if `expr` has a fixed value, and otherwise a variable bound to it."""
        if isinstance(expr, relax.Var | tvm.ir.GenericConst):
            return expr
        if not (isinstance(expr, relax.Call) and isinstance(expr.op, tvm.ir.Op)):
            return self._builder.emit(expr)
        arguments = [self._argument(argument) for argument in expr.args]
        call = self._builder.normalize(relax.Call(expr.op, arguments, expr.attrs, expr.ty_args))
        value = self._evaluate(call)
        if value is not None and value.dtype == object:
            if any(map(is_unwieldy, value.flat)):
                return self._builder.emit(call)
            value = extents_array([simplified(n) for n in value.flat]).reshape(value.shape)
            if not all(isinstance(n, int) for n in value.flat):
                # Unless a kernel reads this variable, it is removed at the end.
                variable = self._builder.emit(call)
                self._symbolic[variable] = value
                return variable
        return self._builder.emit(call) if value is None else constant(value, str(call.ty.dtype))

    def _argument(self, x: relax.Expr) -> relax.Expr:
        if isinstance(x, relax.Tuple):
            return relax.Tuple([self._argument(field) for field in x.fields])
        return self.emit(x) if isinstance(x, relax.Call) and not tvm.ir.is_prim_expr(x) else x

    def _evaluate(self, call: relax.Call) -> np.ndarray | None:
        if call.op.name == "relax.shape_to_tensor" and isinstance(call.args[0], relax.ShapeExpr):
            return extents_array(list(call.args[0].values))
        if call.op.name not in _RULES:
            return None
        count, rule = _RULES[call.op.name]
        first = call.args[0]
        tensors = list(first.fields if isinstance(first, relax.Tuple) else call.args[:count])
        if not all(isinstance(x, tvm.ir.GenericConst) or x in self._symbolic for x in tensors):
            return None
        if any(_is_open(argument) for argument in call.args[count:]):
            return None
        arrays: list[Any] = [self.value(x) for x in tensors]
        # By broadcasting or joining, a few small constants could fill the memory.
        if math.prod(_shape(call)) > max(MAX_FILLED_ELEMENTS, *(array.size for array in arrays)):
            return None
        if any(array.dtype == object for array in arrays):
            arrays = [array.astype(object) for array in arrays]
        value = rule(call, *arrays)
        if tvm.ir.is_prim_expr(value):  # NumPy unwraps a 0-D result
            return extents_array([value]).reshape(())
        return None if value is None else np.asarray(value)


def _is_open(argument: relax.Expr) -> bool:
    """Whether a shape, or a tuple of bounds, depends on an open dimension."""
    items = argument.values if isinstance(argument, relax.ShapeExpr) else argument.fields
    return not all(isinstance(item, tvm.tirx.IntImm) for item in items)
