"""Sizes of allocations that let a pool of blocks stay bounded."""

import tvm
from tvm import relax, tirx
from tvm.ir.transform import PassContext, module_pass

from ..._tirkit import int64, static
from ...graph import Block, each_call, operator_of, rewrite_blocks


def _rounded(call: relax.Call, _: Block) -> relax.Call | None:
    is_allocation = operator_of(call) in ("memory.alloc_storage", "vm.alloc_storage")
    if not is_allocation or not isinstance(call.args[0], relax.ShapeExpr):
        return None
    count, *more = call.args[0].values
    if more or static(count) is not None:
        return None
    bits = int64(64) - int64(tirx.clz(tirx.max(count, int64(2)) - 1))
    shape = relax.ShapeExpr([tirx.shift_left(int64(1), bits)])
    return relax.Call(call.op, [shape, *call.args[1:]], call.attrs, call.ty_args)


@module_pass(opt_level=0, name="tvm_ext.RoundAllocations")
def round_allocations(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Round each dynamic size up to a power of two. Pages that are never touched cost nothing.

    TVM's pooled allocator keeps a block of every size that it was ever asked for, and the number
    of a detector's boxes, or a tensor that grows in a loop, can ask for thousands.
    """
    return rewrite_blocks(mod, each_call(_rounded), relax.BindingBlock)
