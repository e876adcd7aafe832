"""Rules for LLVM targets."""

from tvm import s_tir, tirx
from tvm.s_tir.dlight import ScheduleRule
from tvm.target import Target

from ..._tirkit import Machine, is_cpu, sequence
from .._stages import as_stage, has_stages, inlined, is_empty, is_kernel, rewrite
from ._cost import lanes
from ._kernels import schedule_kernel
from ._spatial import can_vectorize

__all__ = ["Stages"]


class Stages(ScheduleRule):
    """Inline what pays, then give each stage that is left vectors and, if it is large, threads.

    It takes any function from TE or from Relax's fusion. A loop nest that it does not understand
    stays as it is.
    """

    def is_target_available(self, target: Target) -> bool:
        return is_cpu(target)

    def apply(self, func: tirx.PrimFunc, target: Target, tunable: bool) -> s_tir.Schedule | None:
        if not self.is_target_available(target) or not has_stages(func):
            return None
        bits = Machine.of(target).vector_bits

        def schedule(stmt: tirx.Stmt) -> tirx.Stmt:
            if is_kernel(stmt):
                return schedule_kernel(stmt, bits)
            stage = as_stage(stmt)
            if stage is None:
                return stmt
            if is_empty(stage):
                return sequence([])
            if stage.block.init is None:
                return schedule_spatial(stage, bits)
            return schedule_reduction(stage, bits)

        return rewrite(inlined(func), schedule)
