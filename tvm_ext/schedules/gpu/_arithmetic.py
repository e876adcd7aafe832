"""Our arithmetic on a GPU, where C's and TVM's would give another answer."""

import itertools
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ..._tirkit import (
    INDEX_DTYPES,
    INTEGERS,
    NARROW_FLOATS,
    Buffer,
    callee_of,
    dtype_of,
    find,
    renewed,
    sequence,
    static,
    structural_key,
    substitute,
    tir,
    top_level,
    uses,
    with_fields,
    working_dtype,
)
from .._folds import ON_BOOLS
from .._stages import Stage, as_stage
from .._totals import wide_buffer, widened

_MOST_REPEATED = 8  # selections in the operands. Each level of nesting triples them
_COMPARISONS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE)
_DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
_SHIFTS = (tirx.LShift, tirx.RShift)
_WRAPPING = (tirx.Add, tirx.Sub, tirx.Mul)
_BINARY = (*_WRAPPING, *_DIVISIONS, *_COMPARISONS, tirx.Min, tirx.Max)
_FUNCTIONS = frozenset(
    {
        *("exp", "exp2", "exp10", "log", "log2", "log10", "log1p", "pow", "sqrt", "rsqrt", "erf"),
        *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot", "sigmoid", "fmod"),
        *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "copysign", "fabs", "isnan"),
        *("round", "nearbyint", "floor", "ceil", "trunc"),
    }
)
_C_TYPES = {"float32": "float", "float64": "double", "bool": "bool"}


def c_cast(value: tirx.Expr, dtype: str) -> tirx.Expr:
    """A cast in the generated C, which TVM's simplifier can neither drop nor see through."""
    return tirx.call_pure_extern(dtype, _C_TYPES.get(dtype, f"{dtype}_t"), value)


def in_float32(root: Any, only_functions: bool = False) -> Any:
    """`root` with its arithmetic on 16-bit floats in float32, rounded where it is cast or stored.

    CUDA has only some functions in 16 bits, and TVM calls the others all the same.
    """
    unrounded: dict[tirx.Expr, tirx.Expr] = {}  # of each rounding that is ours, its operand

    def is_narrow(x: tirx.Expr) -> bool:
        return dtype_of(x) in NARROW_FLOATS

    def wide(x: tirx.Expr) -> tirx.Expr:
        if not is_narrow(x):
            return x
        if isinstance(x, tirx.FloatImm):
            with np.errstate(over="ignore"):
                return tirx.const(float(np.array(x.value).astype(dtype_of(x))), "float32")
        return unrounded[x] if x in unrounded else tirx.Cast("float32", x)

    def rounded(value: tirx.Expr, like: tirx.Expr) -> tirx.Expr:
        if not is_narrow(like):
            return value
        unrounded[rounding := tirx.Cast(dtype_of(like), value)] = value
        return rounding

    def call(node: tvm.ir.Call) -> tirx.Expr:
        name = callee_of(node).partition(".")[2]
        is_known = name in _FUNCTIONS or (name == "if_then_else" and not only_functions)
        if not is_known or not any(map(is_narrow, node.args)):
            return node
        dtype = working_dtype(dtype_of(node))
        return rounded(tirx.call_intrin(dtype, callee_of(node), *map(wide, node.args)), node)

    def operation(node: tirx.Expr) -> tirx.Expr:
        if isinstance(node, tirx.Cast):
            is_ours = node.value in unrounded and node not in unrounded
            return tirx.Cast(dtype_of(node), unrounded[node.value]) if is_ours else node
        if isinstance(node, tirx.Select):
            sides = map(wide, (node.true_value, node.false_value))
            return rounded(tirx.Select(node.condition, *sides), node) if is_narrow(node) else node
        return rounded(type(node)(wide(node.a), wide(node.b)), node) if is_narrow(node.a) else node

    others = [] if only_functions else [((*_BINARY, tirx.Cast, tirx.Select), operation)]
    return tvm_ffi.structural_map(root, [(tvm.ir.Call, call), *others])


def _registers_of_positions(stmt: tir.Stmt) -> set[Buffer]:
    """The local buffers whose values depend on no data."""
    stores = [x for x in find(stmt, tir.BufferStore) if x.buffer.scope() == "local"]
    sources = [(x.buffer, {y.source for y in find(x.value, tvm.ir.TensorLoad)}) for x in stores]
    plain = {x.buffer for x in stores if str(x.buffer.dtype) in INDEX_DTYPES}
    while tainted := {buffer for buffer, read in sources if buffer in plain and not read <= plain}:
        plain -= tainted
    return plain


def _wrapped(kind: type, a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    """C computes narrow integers in `int`, and takes signed ones never to overflow."""
    unsigned = "uint64" if dtype_of(a).endswith("64") else "uint32"
    return c_cast(kind(c_cast(a, unsigned), c_cast(b, unsigned)), dtype_of(a))


def _on_integers(node: tirx.Expr) -> tirx.Expr:
    kind, a, b, dtype = type(node), node.a, node.b, dtype_of(node)
    zero, one, bits = tirx.const(0, dtype), tirx.const(1, dtype), tvm.DataType(dtype).bits
    is_signed = not dtype.startswith("u")
    if kind in _WRAPPING:
        return _wrapped(kind, a, b)
    if kind in _SHIFTS:
        last = tirx.const(bits - 1, dtype)
        shifted = _wrapped(kind, a, b & last) if kind is tirx.LShift else kind(a, b & last)
        shifted_out = kind(a, last) if kind is tirx.RShift and is_signed else zero
        return tirx.Select(tirx.EQ(b & last, b), shifted, shifted_out)
    if static(b) not in (None, -1, 0):
        return node
    b = c_cast(b, dtype)
    is_special = tirx.any(*(tirx.EQ(b, tirx.const(n, dtype)) for n in (0, -1)[: 1 + is_signed]))
    result = kind(a, c_cast(tirx.Select(is_special, one, b), dtype))
    is_quotient = kind in (tirx.Div, tirx.FloorDiv)
    return tirx.Select(is_special, _wrapped(tirx.Mul, a, b), result) if is_quotient else result


def _on_floats(node: tirx.Expr) -> tirx.Expr:
    """TVM would cancel `(x + y) - y` and `x == x`, and make `not x < y` into `x >= y`."""
    left, right = ({*map(structural_key, find(x, tvm.ir.TensorLoad))} for x in (node.a, node.b))
    if isinstance(node, (tirx.Sub, tirx.Div, *_COMPARISONS)) and left & right:
        dtype = dtype_of(node.a)
        node = type(node)(c_cast(node.a, dtype), c_cast(c_cast(node.b, dtype), dtype))
    return c_cast(node, "bool") if isinstance(node, _COMPARISONS) else node


def with_our_arithmetic(stmt: tir.Stmt) -> tir.Stmt:
    """`stmt` with NumPy's answers for what it computes of data. Its positions stay as they are."""
    positions = _registers_of_positions(stmt)

    def is_data(node: tirx.Expr) -> bool:
        loads = find(node, tvm.ir.TensorLoad) if dtype_of(node) in INDEX_DTYPES else None
        return loads is None or any(load.source not in positions for load in loads)

    def operation(node: tirx.Expr) -> tirx.Expr:
        dtype, kind = dtype_of(node.a), type(node)
        if dtype in ("float32", "float64"):
            return _on_floats(node)
        if dtype == "bool" and kind in (*ON_BOOLS, tirx.Sub):
            return ON_BOOLS.get(kind, tirx.NE)(node.a, node.b)
        is_inexact = dtype in INTEGERS and kind in (*_WRAPPING, *_DIVISIONS, *_SHIFTS)
        return _on_integers(node) if is_inexact and is_data(node) else node

    def inverted(node: tirx.BitwiseNot) -> tirx.Expr:
        if dtype_of(node) == "bool":
            return c_cast(tirx.Not(node.a), "bool")
        is_narrow = dtype_of(node) in ("uint8", "uint16")
        return c_cast(node, dtype_of(node)) if is_narrow else node

    changes = [((*_BINARY, *_SHIFTS), operation), (tirx.BitwiseNot, inverted)]
    return keeping_nan(tvm_ffi.structural_map(in_float32(stmt), changes))


def keeping_nan(root: Any) -> Any:
    """`root` with each minimum and maximum of floats NaN if an operand is. CUDA's is not."""

    def keep(node: tirx.Min | tirx.Max) -> tirx.Expr:
        if "float" not in dtype_of(node):
            return node
        # TVM's elimination of common subexpressions can fail on a `Let`, so operands are repeated.
        is_deep = len(find(node, tirx.Select)) > _MOST_REPEATED
        a, b = (tirx.Var(name, dtype_of(node)) for name in "ab") if is_deep else (node.a, node.b)
        wins = a > b if isinstance(node, tirx.Max) else a < b
        choice = tirx.Select(tirx.any(wins, tirx.isnan(a.astype(working_dtype(dtype_of(a))))), a, b)
        return tirx.Let(a, node.a, tirx.Let(b, node.b, choice)) if is_deep else choice

    return tvm_ffi.structural_map(root, ((tirx.Min, tirx.Max), keep))


def _narrow_totals(stage: Stage | None) -> list[tirx.Var]:
    if stage is None or stage.block.init is None:
        return []
    stores = find(stage.block.body, tir.BufferStore)
    sums = [store for store in stores if isinstance(store.value, tirx.Add | tirx.Mul)]
    if len(stores) != 1 or not isinstance(stage.block.body, tir.BufferStore):
        return []
    return [store.buffer for store in sums if str(store.buffer.dtype) in NARROW_FLOATS]


def with_wide_totals(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` with each 16-bit sum or product in float32, and the arithmetic around it too."""
    stmts = top_level(func)
    totals = [_narrow_totals(as_stage(stmt)) for stmt in stmts]
    wide = {old: wide_buffer(old) for old in itertools.chain(*totals)}
    if not wide or not all(map(as_stage, stmts)):
        return func
    made = []
    for stmt, own in zip(stmts, totals, strict=True):
        made.append(widened(stmt, wide))
        made += [_rounding(stmt, old, wide[old]) for old in own if old in set(func.params)]
    kept = [buffer for buffer in func.body.block.alloc_buffers if buffer not in wide]
    body = with_fields(func.body, body=sequence(made), alloc_buffers=[*kept, *wide.values()])
    return func.with_body(body)


def _rounding(stmt: tir.Stmt, result: tirx.Var, total: tirx.Var) -> tir.Stmt:
    """A stage that copies `total` to `result`, over the spatial loops of the reduction `stmt`."""
    loops, [realize] = find(stmt, tir.For), find(stmt, s_tir.SBlockRealize)
    block = realize.block
    pairs = zip(block.iter_vars, realize.iter_values, strict=True)
    spatial = [(axis, value) for axis, value in pairs if axis.iter_type == tirx.IterVar.DataPar]
    axes, values = [axis for axis, _ in spatial], [value for _, value in spatial]
    at = block.body.indices
    body = tir.store(result, tirx.BufferLoad(total, at).astype(str(result.dtype)), at)
    if not axes:
        axes, values = [tirx.IterVar((0, 1), "unit", tirx.IterVar.DataPar)], [tirx.const(0)]
    reads = substitute(block.writes, {result: total})
    copy = s_tir.SBlock(axes, reads, block.writes, f"{block.name_hint}_rounded", body)
    nest: tir.Stmt = s_tir.SBlockRealize(values, True, copy)
    for loop in loops:  # from the innermost
        if uses(values, loop.loop_var):
            nest = tir.For(loop.loop_var, loop.min, loop.extent, tir.ForKind.SERIAL, nest)
    return renewed(nest)
