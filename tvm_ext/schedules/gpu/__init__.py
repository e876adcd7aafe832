"""Rules for CUDA and other GPU targets."""

import re

import tvm
from tvm import s_tir, tirx
from tvm.s_tir.dlight import ScheduleRule
from tvm.target import Target

from ..._tirkit import (
    built,
    callee_of,
    find,
    has_stages,
    is_gpu,
    keep_shape,
    sequence,
    tir,
    top_level,
    with_fields,
)
from ...ops import HOST
from .._notes import note_inlining, note_rule, note_together, note_unscheduled
from .._stages import as_stage, inlined, is_empty, is_kernel
from .._starts import with_starts_apart
from ..checks import check_bounds
from ._alignment import without_vectors_on_arguments
from ._arithmetic import keeping_nan, with_wide_totals
from ._checks import emit_checked, emit_serial
from ._dlight import Dlight, spatial_keeping_nan, suits_tvms_reductions
from ._fusion import Kernel, fused
from ._kernels import emit_kernel
from ._limits import launch_fault
from ._literals import exact_doubles
from ._multipliers import Registers, TensorCores, narrow_type
from ._products import as_product
from ._reduction import emit_in_memory, emit_rows
from ._spatial import emit_spatial
from ._tiling import emit_product

__all__ = ["Dlight", "Stages"]


class Stages(ScheduleRule):
    """Inline what pays, fuse what surrounds each reduction into it, and make kernels of the rest.

    It takes any function from TE or from Relax's fusion. A loop nest that it does not understand
    runs in one thread. One that binds threads itself, or calls a packed function, stays as it is.
    """

    def is_target_available(self, target: Target) -> bool:
        return is_gpu(target)

    def apply(self, func: tir.PrimFunc, target: Target, tunable: bool) -> s_tir.Schedule | None:
        if not self.is_target_available(target) or not has_stages(func):
            return None
        func, checks = check_bounds(func, marks_data=False)
        written, func = func, inlined(func)
        note_inlining(written, func)
        func = with_wide_totals(func)
        note_rule(func.body, "inlined", log=False)  # which holds for those that no kernel names
        has_tensor_cores = target.kind.name == "cuda" and _generation(target) >= 80
        made = [exact_doubles(_schedule(item, has_tensor_cores)) for item in fused(func)]
        return s_tir.Schedule(_with_statements(func, [*checks, *made]))


def finish(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` after a search: what the search has not put on threads gets its default."""
    func = without_vectors_on_arguments(func)
    stmts = top_level(func)
    used = set(find([stmt for stmt in stmts if not _is_placed(stmt)], tirx.Var))
    made = [keep_shape(buffer) for buffer in func.body.block.alloc_buffers if buffer in used]
    for item in fused(func):
        is_searched = not isinstance(item, Kernel) and _is_placed(item)
        made.append(spatial_keeping_nan(item) if is_searched else _schedule(item, False))
    return func.with_body(with_fields(func.body, body=exact_doubles(sequence(made))))


def _generation(target: Target) -> int:
    return int(re.sub(r"\D", "", str(target.attrs.get("arch", ""))) or 0)


def _emit_fused(kernel: Kernel, has_tensor_cores: bool) -> None:
    total = kernel.totals[0]
    product = as_product(total.stage, total.term, kernel.rows) if kernel.is_product else None
    stages = [*(total.stage for total in kernel.totals), kernel.root]
    note_together([stage.block for stage in stages])
    for stage in stages:
        note_rule(stage, "a kernel over rows" if product is None else "a tiled product")
    if product is None:
        emit_rows(kernel)
    else:
        is_narrow = has_tensor_cores and narrow_type(product) is not None
        emit_product(kernel, product, TensorCores if is_narrow else Registers)


def _schedule(stmt: Kernel | tir.Stmt, has_tensor_cores: bool) -> tir.Stmt:
    if isinstance(stmt, Kernel):
        return keeping_nan(built(lambda: _emit_fused(stmt, has_tensor_cores)))
    if _is_placed(stmt):
        note_rule(stmt, "its own loops")
        return stmt
    if is_kernel(stmt):
        note_rule(stmt, "a sequential kernel")
        return with_fields(stmt, body=built(lambda: emit_kernel(stmt.block)))
    stage = as_stage(stmt)
    if stage is None:
        note_unscheduled(stmt)
        return built(lambda: emit_checked(with_starts_apart(stmt), emit_serial))
    note_rule(stage, "elementwise" if stage.block.init is None else "a reduction")
    if is_empty(stage):
        return sequence([])
    emit = emit_spatial if stage.block.init is None else emit_in_memory
    return keeping_nan(built(lambda: emit(stage)))


def _is_placed(stmt: tir.Stmt) -> bool:
    """Whether `stmt` launches its own kernels, or is for the host."""
    return (
        any(block.annotations.get(HOST) for block in find(stmt, s_tir.SBlock))
        or any(loop.thread_binding is not None for loop in find(stmt, tir.For))
        or any(attr.attr_key == "thread_extent" for attr in find(stmt, tir.AttrStmt))
        or any(callee_of(call) == "tirx.tvm_call_packed" for call in find(stmt, tvm.ir.Call))
    )


def _with_statements(func: tir.PrimFunc, stmts: list[tir.Stmt]) -> tir.PrimFunc:
    used = set(find(stmts, tirx.Var))
    buffers = [buffer for buffer in func.body.block.alloc_buffers if buffer in used]
    body = sequence([*map(keep_shape, buffers), *stmts])
    return func.with_body(with_fields(func.body, body=body, alloc_buffers=buffers))
