"""Repairs to a GPU's kernels, once TVM has split them from the host's code."""

import math

import tvm
import tvm_ffi
from tvm import tirx

from ..._tirkit import callee_of, find, tir
from ...schedules.gpu import in_float32


def _without_restrict(kernel: tir.PrimFunc) -> tir.PrimFunc:
    """Threads may talk through global memory, and `restrict` lets a load cross their barrier."""
    calls = find(kernel.body, tvm.ir.Call)
    if not any(callee_of(call).endswith("storage_sync") for call in calls):
        return kernel
    written = {store.buffer for store in find(kernel.body, tir.BufferStore)}
    read = {load.source for load in find(kernel.body, tvm.ir.TensorLoad)}
    talks = any(buffer.scope() == "global" for buffer in written & read)
    return kernel.without_attr("tirx.noalias") if talks else kernel


def _printable(constant: tirx.FloatImm) -> tirx.Expr:
    """TVM prints an infinite bfloat16 as `inff`, and a NaN as `nanf`."""
    if str(constant.ty) != "bfloat16" or math.isfinite(constant.value):
        return constant
    return tirx.call_pure_extern("bfloat16", "nv_bfloat16", tirx.const(constant.value, "float32"))


def _repaired(kernel: tir.PrimFunc, *_: object) -> tir.PrimFunc:
    body = in_float32(kernel.body, only_functions=True)
    return _without_restrict(
        kernel.with_body(tvm_ffi.structural_map(body, (tirx.FloatImm, _printable)))
    )


repair_kernels = tirx.transform.prim_func_pass(_repaired, opt_level=0, name="tvm_ext.RepairKernels")
