"""Our arithmetic in a nest that is left to TVM's own lowering, an expression at a time.

Its loops stay as they are, and so does the order of its sums.
"""

import tvm
import tvm_ffi
from tvm import tirx

from ...._tirkit import (
    NARROW_FLOATS,
    callee_of,
    cast,
    dtype_of,
    find,
    opaque,
    tir,
)
from ...._vmath import nesting, tanh
from ...checks import IndexFlag, with_checked_accesses
from ._arithmetic import COMPARISONS, DIVISIONS, SHIFTS, binary

_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max, *DIVISIONS, *SHIFTS)
_EXTREMA = {tirx.Min: "llvm.minimum", tirx.Max: "llvm.maximum"}


def with_our_arithmetic(stmt: tir.Stmt, flag: IndexFlag) -> tir.Stmt:
    unrounded: dict[tirx.Expr, tirx.Expr] = {}  # of each rounding that is ours, its operand

    def wide(x: tirx.Expr) -> tirx.Expr:
        return unrounded.get(x, x.astype("float32")) if dtype_of(x) in NARROW_FLOATS else x

    def operation(node: tirx.Expr) -> tirx.Expr:
        dtype = dtype_of(node.a)
        if "x" in dtype or ("float" not in dtype and not find(node, tvm.ir.TensorLoad)):
            return node  # on the user's own vectors, or on positions
        a, b = wide(node.a), wide(node.b)
        if "float" in dtype and isinstance(node, (tirx.Sub, *COMPARISONS)):
            b = _hidden(b)  # two operands that are hidden alike would still be the same to TVM
        if "float" in dtype and type(node) in _EXTREMA and not any(map(_is_number, (a, b))):
            # `binary` would repeat an operand, and nested ones would take TVM minutes.
            result = tirx.call_llvm_pure_intrin(dtype_of(a), _EXTREMA[type(node)], a, b)
        else:
            result = binary(type(node), a, b, _hidden)
        if isinstance(node, COMPARISONS):
            return opaque(result) if "float" in dtype else result
        if dtype in NARROW_FLOATS:
            unrounded[rounding := tirx.Cast(dtype, result)] = result
            return rounding
        return result

    def to_bool(node: tirx.Cast) -> tirx.Expr:
        if dtype_of(node) != "bool" or "float" not in dtype_of(node.value):
            return node
        return operation(tirx.NE(node.value, tirx.const(0, dtype_of(node.value))))

    def function(call: tvm.ir.Call) -> tirx.Expr:
        """TVM's `tanh` is a short formula of its own. The others are the C library's."""
        if callee_of(call) != "tirx.tanh" or nesting(call) > 1 or "x" in dtype_of(call):
            return call
        return cast(tanh(wide(call.args[0])), dtype_of(call))

    changes = [
        ((*_ARITHMETIC, *COMPARISONS), operation),
        (tirx.Cast, to_bool),
        (tvm.ir.Call, function),
    ]
    return with_checked_accesses(tvm_ffi.structural_map(stmt, changes), flag.setting)


def _is_number(value: tirx.Expr) -> bool:
    return isinstance(value, tirx.IntImm | tirx.FloatImm)


def _hidden(value: tirx.Expr) -> tirx.Expr:
    return value if _is_number(value) else opaque(value)
