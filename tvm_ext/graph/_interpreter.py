"""The results of a TE kernel on known arguments, by NumPy, which is quicker than to compile it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import s_tir, tirx

from .._tirkit import (
    NARROW_FLOATS,
    callee_of,
    dtype_of,
    has_stages,
    is_choice,
    is_constant,
    parts_of,
    static,
    tir,
    top_level,
)

_MAX_STEPS = 2**22  # of one loop nest, each of whose values may take an array of that size
_SAME_NAME = "abs ceil cos cosh exp floor isnan log log10 log1p log2 sin sinh sqrt tan tanh trunc"
# By the names that TIR and Relax share.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{f"bitwise_{name}": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    **{f"a{name}h": getattr(np, f"arc{name}h") for name in ("sin", "cos", "tan")},
    "erf": np.vectorize(math.erf, [float]),
    "round": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_CALLS: dict[str, Any] = FUNCTIONS | {
    "atan2": np.arctan2,
    "fabs": np.abs,
    "fmod": np.fmod,
    "nearbyint": np.rint,
    "pow": np.power,
}
_REDUCERS = {
    tirx.Add: np.add,
    tirx.Mul: np.multiply,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
    tirx.And: np.logical_and,
    tirx.Or: np.logical_or,
}
_DIVISIONS = {
    tirx.FloorDiv: np.floor_divide,
    tirx.FloorMod: np.mod,
    tirx.Mod: np.fmod,
    tirx.Div: lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
}
_BINARY: dict[type, Any] = {
    **_REDUCERS,
    **_DIVISIONS,
    tirx.Sub: lambda a, b: a != b if a.dtype == bool else a - b,
    tirx.BitwiseAnd: np.bitwise_and,
    tirx.BitwiseOr: np.bitwise_or,
    tirx.LShift: np.left_shift,
    tirx.EQ: np.equal,
    tirx.NE: np.not_equal,
    tirx.LT: np.less,
    tirx.LE: np.less_equal,
    tirx.GT: np.greater,
    tirx.GE: np.greater_equal,
}

_Values = dict[tirx.Var, np.ndarray]


class _NotInterpreted(Exception):
    """The kernel has something that is left to the compiler."""


def interpret(func: tir.PrimFunc, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """The rest of `func`'s arguments after a call. None for a sequential or a very long kernel."""
    if not has_stages(func) or not all(map(tirx.is_buffer_var, func.params)):
        return None
    values, results = dict(zip(func.params, inputs, strict=False)), func.params[len(inputs) :]
    try:
        for buffer in (*results, *func.body.block.alloc_buffers):
            values[buffer] = np.zeros(_extents(buffer.shape), str(buffer.dtype))
        with np.errstate(all="ignore"):
            for nest in top_level(func):
                _run(nest, values)
    except _NotInterpreted:
        return None
    return [values[buffer] for buffer in results]


def evaluate(expr: tirx.Expr, values: _Values) -> np.ndarray | None:
    """The values of `expr` for arrays of its variables, or None if it is left to the compiler."""
    try:
        with np.errstate(all="ignore"):
            return _value(expr, values)
    except _NotInterpreted:
        return None


def _extents(given: Sequence[tirx.Expr]) -> list[int]:
    extents = [n for n in map(static, given) if n is not None]
    if len(extents) < len(given) or not 0 < math.prod(extents) <= _MAX_STEPS:
        raise _NotInterpreted
    return extents


def _run(stmt: tir.Stmt, values: _Values) -> None:
    """All of a loop nest at once: each loop's variable is an array along an axis of its own."""
    loops = []
    while isinstance(stmt, tir.For) and is_constant(stmt.min, 0):
        loops.append(stmt)
        stmt = stmt.body
    if not isinstance(stmt, s_tir.SBlockRealize) or not is_constant(stmt.predicate, 1):
        raise _NotInterpreted
    block, extents = stmt.block, _extents([loop.extent for loop in loops])
    if not isinstance(store := block.body, tir.BufferStore) or block.match_buffers:
        raise _NotInterpreted
    values |= zip((loop.loop_var for loop in loops), np.indices(extents, sparse=True), strict=True)
    for axis, value in zip(block.iter_vars, stmt.iter_values, strict=True):
        values[axis.var] = _value(value, values)
    places = [_value(index, values) for index in store.indices]
    at = np.broadcast_arrays(0, *places)[0]
    if block.init is None:
        if store.buffer in (region.source for region in block.reads):
            raise _NotInterpreted
        result = _value(store.value, values)
    else:
        reducer, total = _REDUCERS.get(type(store.value)), getattr(store.value, "a", None)
        if dtype_of(store.value) in NARROW_FLOATS:
            raise _NotInterpreted
        if reducer is None or not store.buffer.same_as(getattr(total, "source", None)):
            raise _NotInterpreted
        terms = np.broadcast_to(_value(store.value.b, values), extents)
        kept = (1,) * (len(extents) - at.ndim) + at.shape
        summed = tuple(axis for axis, extent in enumerate(kept) if extent == 1)
        # NumPy adds one term at a time along any axis but the last.
        dtype = "float64" if reducer is np.add and terms.dtype.kind == "f" else terms.dtype
        result = reducer.reduce(terms, summed, dtype, keepdims=True).reshape(at.shape)
        result = reducer(_value(block.init.value, values), result)
    if result.size > at.size:
        raise _NotInterpreted
    if not at.ndim:
        values[store.buffer][tuple(places)] = result.reshape(())
        return
    target, index, order = _with_slices(values[store.buffer], places, at.ndim)
    target[index] = np.broadcast_to(result, at.shape).transpose(order)


def _with_slices(
    array: np.ndarray, indices: Sequence[np.ndarray], loops: int
) -> tuple[np.ndarray, tuple[Any, ...], list[int]]:
    """A view and an index for `array[indices]`, which then has its loops in the order given last.

    An axis that one loop walks whole is a slice, which is far quicker than an array of indices.
    """
    indices = [i.reshape((1,) * (loops - i.ndim) + i.shape) for i in indices]
    users = np.sum([np.array(i.shape) > 1 for i in indices], axis=0)
    whole = {
        i.shape.index(n): axis
        for axis, (i, n) in enumerate(zip(indices, array.shape, strict=True))
        if n > 1 and i.size == n == max(i.shape) and users[i.shape.index(n)] == 1
        if (i.ravel() == np.arange(n)).all()
    }
    rest = [axis for axis in range(array.ndim) if axis not in whole.values()]
    others = [loop for loop in range(loops) if loop not in whole]
    index = tuple(indices[axis].squeeze(tuple(whole)) for axis in rest)
    view = array.transpose([*rest, *whole.values()])
    return view, index or (None,) * len(others), [*others, *whole]


def _value(expr: Any, values: _Values, where: Any = True) -> np.ndarray:
    """`where` says at which positions the value is used."""
    dtype = dtype_of(expr)
    is_moved = isinstance(expr, tvm.ir.TensorLoad | tirx.FloatImm) or is_choice(expr)
    if "x" in dtype or (dtype in NARROW_FLOATS and not is_moved):  # kernels compute in float32
        raise _NotInterpreted
    return np.asarray(_untyped_value(expr, values, where)).astype(dtype, copy=False)


def _untyped_value(expr: Any, values: _Values, where: Any) -> Any:
    value = functools.partial(_value, values=values, where=where)
    if isinstance(expr, tirx.IntImm | tirx.FloatImm):
        return expr.value
    if isinstance(expr, tirx.Var) and expr in values:
        return values[expr]
    if isinstance(expr, tirx.Cast):
        return value(expr.value)
    if isinstance(expr, tirx.Not):
        return ~value(expr.a)
    if is_choice(expr):
        condition, yes, no = parts_of(expr)
        holds = value(condition)
        return np.where(holds, value(yes, where=where & holds), value(no, where=where & ~holds))
    if isinstance(expr, tvm.ir.TensorLoad) and expr.source in values:
        # A branch that is not taken may be out of bounds. The kernel refuses any other such read.
        array = values[expr.source]
        pairs = list(zip(map(value, expr.indices), array.shape, strict=True))
        outside = ((i < 0) | (i >= n) for i, n in pairs)
        if array.size and not any(own.any() and (own & where).any() for own in outside):
            indices = [np.asarray(i.astype(np.intp).clip(0, n - 1)) for i, n in pairs]
            if not (loops := max((i.ndim for i in indices), default=0)):
                return array[tuple(indices)]
            view, index, order = _with_slices(array, indices, loops)
            return view[index].transpose(np.argsort(order))
    elif type(expr) in _BINARY:
        a, b = value(expr.a), value(expr.b)
        if type(expr) not in _DIVISIONS or b.dtype.kind == "f" or b.all():
            return _BINARY[type(expr)](a, b)
    elif isinstance(expr, tvm.ir.Call):
        name = callee_of(expr).rpartition(".")[2]
        if name == "reinterpret":
            return value(expr.args[0]).view(dtype_of(expr))
        if name in _CALLS:
            return _CALLS[name](*map(value, expr.args))
    raise _NotInterpreted
