"""Operators that TVM leaves to NumPy, whose results a GPU's next kernel could not read."""

import tvm
import tvm_ffi
from tvm import relax

from ...graph import operator_of
from ...ops import ON_HOST, needs_host_memory


def _through_host(call: relax.Call) -> relax.Expr:
    is_pure = operator_of(call) == "call_pure_packed"
    callee, *arguments = call.args if is_pure else [call.op, *call.args]
    if not isinstance(callee, relax.ExternFunc) or not needs_host_memory(callee.global_symbol):
        return call
    name = tvm.ir.StringImm(callee.global_symbol)
    return relax.op.call_pure_packed(ON_HOST, name, *arguments, ty_args=list(call.ty_args))


def with_results_on_device(mod: tvm.IRModule) -> tvm.IRModule:
    """`mod` with the results of `nonzero` and `unique` on the device of their operands."""
    mod = mod.clone()
    for name, func in list(mod.functions_items()):
        if isinstance(func, relax.Function):
            made = tvm_ffi.structural_map(func, (relax.Call, _through_host))
            if not made.same_as(func):
                mod[name] = relax.BlockBuilder(mod).normalize(made)
    return mod
