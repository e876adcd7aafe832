"""What happens to a Relax module, listed once, in order."""

import tvm
from tvm import relax
from tvm.ir.transform import Pass, PassContext, Sequential, module_pass
from tvm.target import Target

from ..schedules import schedule
from ..schedules._targets import TargetLike, resolve_target
from ._lowering import keep_tuple_fields

__all__ = ["get_pipeline"]


def _passes(target: Target) -> list[Pass]:
    return [
        # From operators to fused kernels.
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        relax.transform.LegalizeOps(),
        relax.transform.AnnotateTIROpPattern(),
        relax.transform.FoldConstant(),
        relax.transform.FuseOps(),
        relax.transform.FuseTIR(),
        # A reshape becomes a view. TVM recognises one only while it has no schedule.
        relax.transform.RewriteDataflowReshape(),
        relax.transform.DeadCodeElimination(),
        module_pass(lambda mod, _: schedule(mod, target), opt_level=0, name="tvm_ext.Schedule"),
        # Memory planning, and lowering for the virtual machine.
        relax.get_pipeline("default_build"),
        keep_tuple_fields,
    ]


def get_pipeline(target: TargetLike = "llvm") -> Pass:
    """Our passes for any Relax module: legalize, fuse, schedule for `target`, and lower.

    Give it to `tvm.compile` as `relax_pipeline`, or compile the module that it returns.
    """
    resolved = resolve_target(target)

    def run(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
        with resolved:
            return Sequential(_passes(resolved))(mod)

    return module_pass(run, opt_level=0, name="tvm_ext.Pipeline")
