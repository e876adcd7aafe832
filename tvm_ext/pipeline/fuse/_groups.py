"""Groups that go on past a reduction."""

import tvm
from tvm.ir.transform import PassContext, module_pass

from ..._tirkit import has_stages, tir
from ...schedules.cpu import IN_BOUNDS, has_only_rows

_INJECTIVE = 2  # Relax's code for a kernel that may be fused on either side


@module_pass(opt_level=0, name="tvm_ext.FuseAcrossReductions")
def fuse_across_reductions(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Let `FuseOps` put sums, softmax and the norms in one kernel with what surrounds them.

    It would end a group at each, as TVM's schedules take one reduction. Ours run a chain of them
    row by row, while a row is in the cache.
    """
    mod = mod.clone()
    for name, func in list(mod.functions_items()):
        is_free = (
            isinstance(func, tir.PrimFunc)
            and has_stages(func)
            and func.attrs.get("op_pattern", 0) > _INJECTIVE
        )
        is_given = is_free and {"global_symbol", "tirx.is_scheduled", IN_BOUNDS} & {
            *func.attrs.keys()
        }
        if is_free and not is_given and has_only_rows(func):
            mod[name] = func.with_attr("op_pattern", _INJECTIVE)
    return mod
