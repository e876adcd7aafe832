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

from .._tirkit import INDEX_DTYPES, NARROW_FLOATS, Extent, greatest, least
from ._interpreter import FUNCTIONS, interpret
from ._reading import array_of

# Shapes, axes and scalars are far smaller. A larger fill is cheaper to compute than to store.
MAX_FILLED_ELEMENTS = 1024
# Any other result may outgrow its operands up to this, or a few constants could fill the memory.
_MAX_GROWN_ELEMENTS = 2**18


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
        return x if dtype in INDEX_DTYPES else None
    return x.astype(dtype)


def _slice(call: relax.Call, x: np.ndarray) -> np.ndarray:
    index = [slice(None)] * x.ndim
    for axis, *bounds in zip(*(map(int, arg.fields) for arg in call.args[1:]), strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _permute_dims(call: relax.Call, x: np.ndarray) -> np.ndarray:
    return x.transpose(call.attrs.axes and [int(axis) for axis in call.attrs.axes])


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *xs: None if xs[0].dtype == object else function(*xs)


def _reduction(function: Callable[..., Any], takes_extents: bool) -> Callable[..., Any]:
    def rule(call: relax.Call, x: np.ndarray) -> Any:
        if not x.size or x.dtype.name in NARROW_FLOATS or (x.dtype == object and not takes_extents):
            return None
        axes = None if call.attrs.axis is None else tuple(map(int, call.attrs.axis))
        # NumPy adds one term at a time along any axis but the last.
        wide = x.astype("float64") if x.dtype.kind == "f" and function is not np.prod else x
        result = np.reshape(function(wide, axes, keepdims=True), _shape(call))
        return result if x.dtype == object else result.astype(x.dtype)

    return rule


def _take(call: relax.Call, x: np.ndarray, indices: np.ndarray) -> Any:
    axis, mode = call.attrs.axis, call.attrs.mode
    if (
        mode not in ("wrap", "clip")
        or not x.size
        or not all(isinstance(i, int) for i in indices.ravel().tolist())
    ):
        return None
    return x.take(indices.astype(np.intp), None if axis is None else int(axis), mode=mode)


def _matmul(call: relax.Call, x: np.ndarray, y: np.ndarray) -> Any:
    is_plain = x.dtype.name == str(call.ty.dtype) and x.dtype.name not in NARROW_FLOATS
    return x @ y if is_plain else None


def _shape(call: relax.Call) -> list[int]:
    return [int(n) for n in call.ty.shape.values]


_UFUNCS = {
    name: getattr(np, name)
    for name in (
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isinf"),
        *("isfinite", "logical_and", "logical_or", "logical_xor", "logical_not", "square"),
    )
} | {"power": np.float_power}
# For each operator: how many of its arguments are tensors, and its value given the call and those.
_RULES: dict[str, tuple[int, Callable[..., Any]]] = {
    "relax.add": (2, lambda _, x, y: x + y),
    "relax.subtract": (2, lambda _, x, y: None if x.dtype == bool else x - y),
    "relax.multiply": (2, lambda _, x, y: x * y),
    "relax.divide": (2, lambda _, x, y: x / y if x.dtype.kind == "f" else None),
    "relax.floor_divide": (2, lambda _, x, y: x // y),
    "relax.floor_mod": (2, lambda _, x, y: x % y),
    "relax.minimum": (2, _extremum(np.minimum, least)),
    "relax.maximum": (2, _extremum(np.maximum, greatest)),
    "relax.astype": (1, _astype),
    "relax.negative": (1, lambda _, x: None if x.dtype == bool else -x),
    **{
        f"relax.{name}": (1 + (name in ("bitwise_and", "bitwise_or", "bitwise_xor")), _numeric(f))
        for name, f in FUNCTIONS.items()
    },
    **{f"relax.{name}": (f.nin, _numeric(f)) for name, f in _UFUNCS.items()},
    "relax.where": (3, _numeric(np.where)),
    "relax.nn.relu": (1, _numeric(lambda x: np.maximum(x, 0))),
    **{f"relax.{name}": (1, _reduction(getattr(np, name), True)) for name in ("sum", "prod")},
    **{f"relax.{n}": (1, _reduction(getattr(np, n), False)) for n in ("max", "min", "mean")},
    "relax.matmul": (2, _matmul),
    "relax.take": (2, _take),
    "relax.broadcast_to": (1, lambda call, x: np.broadcast_to(x, _shape(call))),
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
    has_extents = any(array.dtype == object for array in arrays)
    if not _is_worth_storing(call, arrays, has_extents or call.op.name == "relax.broadcast_to"):
        return None
    if has_extents:
        arrays = [array.astype(object) for array in arrays]
    with np.errstate(all="ignore"):  # constants overflow silently, as kernels do
        value = rule(call, *arrays)
    if tvm.ir.is_prim_expr(value):  # NumPy unwraps a 0-D result
        return extents_array([value]).reshape(())
    return None if value is None else np.asarray(value)


def evaluate_kernel(call: relax.Call, func: tvm.ir.BaseFunc) -> np.ndarray | None:
    """The value of a `call_tir` of `func` with one result, if its operands are constants."""
    if not isinstance(call.ty, relax.TensorType) or not _is_static(call.ty.shape):
        return None
    operands = call.args[1].fields if isinstance(call.args[1], relax.Tuple) else [call.args[1]]
    if not all(isinstance(x, tvm.ir.GenericConst) for x in operands):
        return None
    arrays: list[Any] = list(map(array_of, operands))
    if not _is_worth_storing(call, arrays, is_fill=False):
        return None
    results = interpret(func, arrays)
    return None if results is None else results[0]


def _is_worth_storing(call: relax.Call, operands: Sequence[np.ndarray], is_fill: bool) -> bool:
    limit = MAX_FILLED_ELEMENTS if is_fill else _MAX_GROWN_ELEMENTS
    return math.prod(_shape(call)) <= max([limit, *(array.size for array in operands)])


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
