"""A repair between `FuseOps` and `FuseTIR`."""

import tvm
from tvm import relax
from tvm.ir.transform import PassContext, module_pass

from .._tirkit import find


@module_pass(opt_level=0, name="tvm_ext.ReleaseEmptyGroups")
def release_empty_groups(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Make a plain function of each group that has no kernel, on which `FuseTIR` would fail.

    `FuseOps` makes one of `t[1][0]`, which is how a gradient is taken from an adjoint's result.
    """
    mod = mod.clone()
    for name, func in list(mod.functions_items()):
        is_group = isinstance(func, relax.Function) and func.attrs.get("Primitive")
        if is_group and not find(func, relax.Call):
            mod[name] = func.without_attr("Primitive")
    return mod
