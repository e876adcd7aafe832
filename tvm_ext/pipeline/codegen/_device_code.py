"""Repairs to a GPU's kernels, once TVM has split them from the host's code."""

import tvm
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


def _repaired(kernel: tir.PrimFunc, *_: object) -> tir.PrimFunc:
    return _without_restrict(kernel.with_body(in_float32(kernel.body, only_functions=True)))


repair_kernels = tirx.transform.prim_func_pass(_repaired, opt_level=0, name="tvm_ext.RepairKernels")
