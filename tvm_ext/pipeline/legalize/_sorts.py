"""Relax's sorts and running totals, as the same kernels on every target.

TVM's own for a GPU do not order NaN, and its running sum races unless a warp runs in lockstep.
"""

import operator

import tvm
from tvm import relax, te
from tvm.ir.transform import PassContext, module_pass
from tvm.target import Target

from ..._tirkit import is_gpu, size
from ...graph import Block, calls_any, dims, each_call, is_shaped, operator_of, rewrite_blocks
from ...ops import scan

_SCANS = {"cumsum": (operator.add, 0), "cumprod": (operator.mul, 1)}


def _running(call: relax.Call, block: Block) -> relax.Expr | None:
    """TOPI's loops, which integers keep on the CPU, would get one thread of a GPU."""
    name, x = operator_of(call), call.args[0] if call.args else None
    if name not in _SCANS or not is_shaped(x):
        return None
    shape = dims(call)
    axis = int(call.attrs.axis or 0) % len(shape)
    lines = [size(shape[:axis]), shape[axis], size(shape[axis + 1 :])]
    terms = block.emit(relax.op.reshape(relax.op.astype(x, call.ty.dtype), lines))

    def totals(terms: te.Tensor) -> te.Tensor:
        return scan(terms, *_SCANS[name], bool(call.attrs.exclusive), False)

    made = block.emit(block.builder.call_te(totals, terms, primfunc_name_hint=name))
    return relax.op.reshape(made, shape)


@module_pass(opt_level=0, name="tvm_ext.DispatchSorts")
def dispatch_sorts(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    if not is_gpu(Target.current()):
        return relax.backend.DispatchSortScan()(mod)
    if calls_any(mod, [*_SCANS]):
        mod = rewrite_blocks(mod, each_call(_running), relax.BindingBlock)
    with Target("llvm"):
        return relax.backend.DispatchSortScan()(mod)
