"""Stock kernels' exp, log, erf, tanh and sigmoid as vector code."""

from collections.abc import Callable

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir.transform import PassContext

from .. import _vmath
from .._tirkit import dtype_of
from .._vmath import nesting

_FORMULAS: dict[str, Callable[[tirx.Expr], tirx.Expr]] = {
    "tirx.erf": _vmath.erf,
    "tirx.exp": _vmath.exp,
    "tirx.log": _vmath.log,
    "tirx.sigmoid": _vmath.sigmoid,
    "tirx.tanh": _vmath.tanh,
}


def _replace(call: tvm.ir.Call) -> tirx.Expr:
    formula = _FORMULAS.get(getattr(call.op, "name", ""))
    if formula is None or dtype_of(call) != "float32" or nesting(call):
        return call
    return formula(call.args[0])


@tirx.transform.prim_func_pass(opt_level=0, name="tvm_ext.VectorMath")
def vector_math(func: tirx.PrimFunc, _mod: tvm.IRModule, _context: PassContext) -> tirx.PrimFunc:
    """Use our formulas, which are within 4 ulp, where TVM would call libm for each lane."""
    if "tirx.is_scheduled" in func.attrs:
        return func
    return tvm_ffi.structural_map(func, (tvm.ir.Call, _replace))
