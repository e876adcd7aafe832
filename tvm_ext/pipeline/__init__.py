"""What happens to a Relax module, listed once, in order."""

import tvm
from tvm import relax
from tvm.ir.transform import Pass, PassContext, Sequential, module_pass
from tvm.target import Target

from ..relax import IsolateCollectives
from ..schedules._apply import schedule_module
from ..schedules._database import DatabaseLike
from ..schedules._targets import TargetLike, is_cpu, resolve_target
from ..schedules._tuned import Winners
from ._channels_last import channels_last
from ._constants import fold_weights
from ._fusion import release_empty_groups
from ._layers import Chooser
from ._lowering import ensure_code, finish_host_functions, keep_tuple_fields
from ._vector_math import vector_math

__all__ = ["get_pipeline"]


def _to_kernels(target: Target, choose: Chooser) -> list[Pass]:
    """From operators to fused kernels."""
    # A network's layers become our own kernels, and all that is left is legalized by TVM.
    layers = [
        relax.transform.ConvertToDataflow(1),
        fold_weights,
        relax.transform.CanonicalizeBindings(),
        relax.transform.DeadCodeElimination(),
        channels_last(target, choose),
        relax.transform.CanonicalizeBindings(),
        relax.transform.DeadCodeElimination(),
    ]
    return [
        IsolateCollectives(),
        *(layers if is_cpu(target) else []),
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        relax.transform.LegalizeOps(),
        relax.transform.AnnotateTIROpPattern(),
        relax.transform.FoldConstant(),
        relax.transform.FuseOps(),
        release_empty_groups,
        relax.transform.FuseTIR(),
        # A reshape becomes a view. TVM recognises one only while it has no schedule.
        relax.transform.RewriteDataflowReshape(),
        relax.transform.DeadCodeElimination(),
        *([vector_math] if is_cpu(target) else []),
    ]


def _passes(target: Target, database: DatabaseLike | None) -> list[Pass]:
    winners = None if database is None else Winners(database)

    def schedule_kernels(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
        return schedule_module(mod, target, winners)

    return [
        *_to_kernels(target, lambda layer: winners.choices(layer, target) if winners else {}),
        module_pass(schedule_kernels, opt_level=0, name="tvm_ext.Schedule"),
        # Memory planning, and lowering for the virtual machine.
        relax.get_pipeline("default_build"),
        keep_tuple_fields,
        ensure_code,
        finish_host_functions,
    ]


def fused_kernels(mod: tvm.IRModule, target: Target, choose: Chooser) -> tvm.IRModule:
    """`mod` as it stands just before its kernels are scheduled, which is what `tune` searches."""
    with target:
        return Sequential(_to_kernels(target, choose))(mod)


def get_pipeline(target: TargetLike = "llvm", *, database: DatabaseLike | None = None) -> Pass:
    """Our passes for any Relax module: legalize, fuse, schedule for `target`, and lower.

    Give it to `tvm.compile` as `relax_pipeline`, or compile the module that it returns.
    `database` is a folder that `tune` wrote.
    """
    resolved = resolve_target(target)

    def run(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
        with resolved:
            return Sequential(_passes(resolved, database))(mod)

    return module_pass(run, opt_level=0, name="tvm_ext.Pipeline")
