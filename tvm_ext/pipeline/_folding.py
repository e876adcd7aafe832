"""The values of Relax calls whose arguments are known, computed in NumPy.

Relax's own FoldConstant compiles a kernel for every step, and knows nothing of dynamic dimensions.
Here an array that depends on one holds extents, as objects.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from .._tirkit import Extent, greatest, least
from ._graph import array_of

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


def _permute_dims(call: relax.Call, x: np.ndarray) -> np.ndarray:
    return x.transpose(call.attrs.axes and [int(axis) for axis in call.attrs.axes])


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
    "relax.negative": (1, lambda _, x: -x),
    "relax.sqrt": (1, lambda _, x: np.sqrt(x)),
    **dict.fromkeys(
        ("relax.reshape", "relax.expand_dims", "relax.squeeze", "relax.flatten"),
        (1, lambda call, x: x.reshape(_shape(call))),
    ),
    "relax.permute_dims": (1, _permute_dims),
    "relax.concat": (1, lambda call, *items: np.concatenate(items, int(call.attrs.axis or 0))),
    "relax.strided_slice": (1, _slice),
}


def evaluate_call(
    call: relax.Call, known: Callable[[relax.Expr], np.ndarray | None]
) -> np.ndarray | None:
    """The value of a normalized `call`, if it has a rule and `known` gives each of its tensors."""
    if call.op.name == "relax.shape_to_tensor" and isinstance(call.args[0], relax.ShapeExpr):
        return extents_array(list(call.args[0].values))
    if call.op.name not in _RULES or not _is_static(call.ty.shape):
        return None
    count, rule = _RULES[call.op.name]
    first = call.args[0]
    tensors = list(first.fields if isinstance(first, relax.Tuple) else call.args[:count])
    arrays: list[Any] = [known(x) for x in tensors]
    if any(array is None for array in arrays) or not all(map(_is_static, call.args[count:])):
        return None
    # By broadcasting or joining, a few small constants could fill the memory.
    if math.prod(_shape(call)) > max(MAX_FILLED_ELEMENTS, *(array.size for array in arrays)):
        return None
    if any(array.dtype == object for array in arrays):
        arrays = [array.astype(object) for array in arrays]
    with np.errstate(all="ignore"):  # constants overflow silently, as kernels do
        value = rule(call, *arrays)
    if tvm.ir.is_prim_expr(value):  # NumPy unwraps a 0-D result
        return extents_array([value]).reshape(())
    return None if value is None else np.asarray(value)


def _is_static(numbers: relax.Expr | None) -> bool:
    """Whether a shape, or a tuple of bounds, is known in full."""
    if not isinstance(numbers, relax.ShapeExpr | relax.Tuple):
        return False
    items = numbers.values if isinstance(numbers, relax.ShapeExpr) else numbers.fields
    return all(isinstance(item, tirx.IntImm) for item in items)


def batch_norm_affine(
    x: relax.Expr,
    statistics: Sequence[relax.Expr],
    epsilon: float,
    along_axis: Sequence[Extent],
    dtype: str,
) -> relax.Expr:
    """An inference batch norm as a product and a sum, which a layer before it can absorb.

    `statistics` are the vectors gamma, beta, mean and variance, and `along_axis` is the shape in
    which one broadcasts over `x`.
    """
    arrays = [array for array in map(array_of, statistics) if array is not None]
    if len(arrays) < len(statistics):
        gamma, beta, mean, variance = (relax.op.reshape(v, list(along_axis)) for v in statistics)
        return (x - mean) * (gamma / relax.op.sqrt(variance + constant(epsilon, dtype))) + beta
    layout = [-1, *along_axis[1:]]
    gamma, beta, mean, variance = (array.astype("float64").reshape(layout) for array in arrays)
    scale = gamma / np.sqrt(variance + epsilon)
    return x * constant(scale, dtype) + constant(beta - mean * scale, dtype)
