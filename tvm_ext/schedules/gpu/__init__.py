"""Rules for CUDA and other GPU targets."""

from tvm import s_tir, tirx
from tvm.s_tir.dlight import ScheduleRule
from tvm.target import Target

from ...ops._serial import int64
from .._stages import as_stage, find, has_stages, inlined, is_empty, is_kernel, rewrite, sequence
from .._targets import is_gpu
from ._kernels import schedule_kernel
from ._launch import launch
from ._stages import schedule_stage

__all__ = ["Stages"]


class Stages(ScheduleRule):
    """Inline what pays, then make a kernel of each stage that is left.

    It takes any function from TE or from Relax's fusion. A loop nest that it does not understand
    runs in one thread.
    """

    def is_target_available(self, target: Target) -> bool:
        return is_gpu(target)

    def apply(self, func: tirx.PrimFunc, target: Target, tunable: bool) -> s_tir.Schedule | None:
        if not self.is_target_available(target) or not has_stages(func):
            return None

        def schedule(stmt: tirx.Stmt) -> tirx.Stmt:
            if is_kernel(stmt):
                return schedule_kernel(stmt, target)
            stage = as_stage(stmt)
            if stage is not None:
                return sequence([]) if is_empty(stage) else schedule_stage(stage, target)
            return stmt if _has_threads(stmt) else launch(int64(1), target, lambda _: stmt)

        return rewrite(inlined(func), schedule)


def _has_threads(stmt: tirx.Stmt) -> bool:
    return any(loop.thread_binding is not None for loop in find(stmt, tirx.For)) or any(
        attr.attr_key == "thread_extent" for attr in find(stmt, tirx.AttrStmt)
    )
