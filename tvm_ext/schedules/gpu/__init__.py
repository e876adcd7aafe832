"""Rules for CUDA and other GPU targets."""

import tvm
from tvm import s_tir, tirx
from tvm.s_tir.dlight import ScheduleRule
from tvm.target import Target

from ..._tirkit import OPERATOR, find, is_gpu, sequence, with_fields
from ...ops import HOST
from .._stages import as_stage, has_stages, inlined, is_empty, is_kernel, rewrite
from ._checks import emit_checked, emit_serial
from ._dlight import Dlight
from ._kernels import emit_kernel
from ._launch import built
from ._limits import launch_fault
from ._literals import exact_doubles

__all__ = ["Dlight", "Stages"]


class Stages(ScheduleRule):
    """Inline what pays, then make a kernel of each stage that is left.

    It takes any function from TE or from Relax's fusion. A loop nest that it does not understand
    runs in one thread. One that binds threads itself, or calls a packed function, stays as it is.
    """

    def is_target_available(self, target: Target) -> bool:
        return is_gpu(target)

    def apply(self, func: tirx.PrimFunc, target: Target, tunable: bool) -> s_tir.Schedule | None:
        if not self.is_target_available(target) or not has_stages(func):
            return None
        func = inlined(func)
        blocks = find(func.body, s_tir.SBlock)
        if any(block.annotations.get(OPERATOR) == "bipartite_match" for block in blocks):
            # Its threads talk through global memory, and `restrict` lets loads cross a barrier.
            func = func.without_attr("tirx.noalias")
        return rewrite(func, lambda stmt: exact_doubles(_schedule(stmt)))


def _schedule(stmt: tirx.Stmt) -> tirx.Stmt:
    if _is_placed(stmt):
        return stmt
    if is_kernel(stmt):
        return with_fields(stmt, body=built(lambda: emit_kernel(stmt.block)))
    stage = as_stage(stmt)
    if stage is None:
        return built(lambda: emit_checked(stmt, emit_serial))
    if is_empty(stage):
        return sequence([])
    return built(lambda: (emit_spatial if stage.block.init is None else emit_reduction)(stage))


def _is_placed(stmt: tirx.Stmt) -> bool:
    """Whether `stmt` launches its own kernels, or is for the host."""
    return (
        any(block.annotations.get(HOST) for block in find(stmt, s_tir.SBlock))
        or any(loop.thread_binding is not None for loop in find(stmt, tirx.For))
        or any(attr.attr_key == "thread_extent" for attr in find(stmt, tirx.AttrStmt))
        or any(
            getattr(call.op, "name", "") == "tirx.tvm_call_packed"
            for call in find(stmt, tvm.ir.Call)
        )
    )
