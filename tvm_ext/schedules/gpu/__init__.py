"""Rules for CUDA."""

from collections.abc import Sequence

import tvm
import tvm_ffi
from tvm import s_tir, tirx
from tvm.s_tir.dlight import ScheduleRule
from tvm.target import Target

from ..._tirkit import (
    Buffer,
    built,
    callee_of,
    find,
    has_stages,
    keep_shape,
    sequence,
    substitute,
    tir,
    top_level,
    with_fields,
    with_root,
)
from ...ops import HOST, ON_HOST, needs_host_memory
from .._notes import note_inlining, note_rule, note_together, note_unscheduled
from .._runs import DEFINITIONS
from .._stages import as_stage, inlined, is_empty, is_kernel
from .._steps import Steps, Timeline, as_stages, as_timeline
from ..checks import check_bounds
from ._alignment import without_vectors_on_arguments
from ._arithmetic import in_float32, with_our_arithmetic, with_wide_totals
from ._checks import emit_checked, with_index_checks
from ._combining import from_infinity
from ._dlight import Dlight, spatial_keeping_nan, suits_tvms_reductions
from ._fusion import Kernel, fused
from ._kernels import emit_kernel
from ._launch import MULTIPROCESSORS, blocks, share
from ._limits import is_sm80_or_later, launch_fault, shared_budget
from ._literals import exact_doubles
from ._multipliers import RUN, SIDE, Registers
from ._nests import emit_nest, outer_axes
from ._products import as_product
from ._reduction import emit_reduction, emit_rows
from ._slices import SliceLayout, Slices, allocate_slices, own_barriers
from ._spatial import emit_spatial
from ._thread_groups import barrier, reduce
from ._tiling import emit_product
from ._time_loops import in_one_kernel, repeated
from ._vectors import each_lane

__all__ = ["Dlight", "Stages"]


class Stages(ScheduleRule):
    """Inline what pays, fuse what surrounds each reduction into it, and make kernels of the rest.

    It takes any function from TE or from Relax's fusion. Any other loop nest gets a thread for each
    iteration of its independent outer loops. One that binds threads itself, or calls a packed
    function, stays as it is.
    """

    def is_target_available(self, target: Target) -> bool:
        return target.kind.name == "cuda"

    def apply(self, func: tir.PrimFunc, target: Target, tunable: bool) -> s_tir.Schedule | None:
        is_left = not has_stages(func) and (_is_placed(func.body) or not find(func.body, tir.For))
        if not self.is_target_available(target) or is_left or func.attrs.get("tirx.is_host_func"):
            return None
        func, checks = check_bounds(with_root(func))
        func, is_sm80 = from_infinity(func), is_sm80_or_later(target)
        timeline = as_timeline(func, _is_placed)
        if timeline is None:
            func = _prepared(func)
            stmts, buffers = _kernels(func, is_sm80), func.body.block.alloc_buffers
        else:
            stmts, buffers = _in_time(timeline, is_sm80)
        body = exact_doubles(with_index_checks(sequence(stmts)))
        func = _with_statements(func, [*checks, body], buffers)
        return s_tir.Schedule(func.with_attr("tirx.is_scheduled", True))


def _prepared(written: tir.PrimFunc) -> tir.PrimFunc:
    note_inlining(written, func := inlined(written))
    func = with_wide_totals(func)
    note_rule(func.body, "inlined", log=False)  # which holds for those that no kernel names
    return func


def _kernels(func: tir.PrimFunc, is_sm80: bool) -> list[tir.Stmt]:
    whole = func.body.block.body
    if any(map(_is_for_one_thread, top_level(func))) and not _is_placed(whole):
        return [_schedule(whole, is_sm80)]
    return [_schedule(item, is_sm80) for item in fused(func)]


def _is_for_one_thread(stmt: tir.Stmt) -> bool:
    """Whether it defines, for all later statements, what the host cannot hold."""
    if isinstance(stmt, tir.AllocBuffer):
        return bool(stmt.buffer.scope() != "global")
    return isinstance(stmt, tir.Bind) and bool(find(stmt.value, tvm.ir.TensorLoad))


def _in_time(timeline: Timeline, is_sm80: bool) -> tuple[list[tir.Stmt], list[Buffer]]:
    """The statements and temporaries of a function with loops over time, such as `te.scan`'s.

    Where the elements of a step depend on one another, the host launches each step's kernels.
    """
    stmts, buffers = [], list(timeline.shared)
    for part in timeline.parts:
        if isinstance(part, Steps):
            loop, (nests, meanings) = part.loop, as_stages(part)
            func = _prepared(timeline.function(nests, [loop.loop_var, *meanings]))
            if (whole := in_one_kernel(loop, top_level(func), meanings)) is not None:
                note_rule(func.body, "a thread for each column, through all steps")
                stmts.append(with_our_arithmetic(whole))
            else:
                step = sequence(_kernels(func, is_sm80))
                stmts.append(repeated(loop, step, meanings))
        else:
            func = _prepared(timeline.function(part))
            stmts += _kernels(func, is_sm80)
        buffers += func.body.block.alloc_buffers
    return stmts, buffers


def finish(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` after a search: what the search has not put on threads gets its default."""
    func = from_infinity(without_vectors_on_arguments(func))
    stmts = top_level(func)
    used = set(find([stmt for stmt in stmts if not _is_placed(stmt)], tirx.Var))
    made = [keep_shape(buffer) for buffer in func.body.block.alloc_buffers if buffer in used]
    for item in fused(func):
        is_searched = not isinstance(item, Kernel) and _is_placed(item)
        made.append(spatial_keeping_nan(item) if is_searched else _schedule(item, False))
    return func.with_body(with_fields(func.body, body=exact_doubles(sequence(made))))


def _emit_fused(kernel: Kernel, is_sm80: bool) -> None:
    total = kernel.totals[0]
    product = as_product(total.stage, total.term, kernel.rows) if kernel.is_product else None
    stages = [*(total.stage for total in kernel.totals), kernel.root]
    note_together([stage.block for stage in stages])
    for stage in stages:
        note_rule(stage, "a kernel over rows" if product is None else "a tiled product")
    if product is None:
        emit_rows(kernel)
    else:
        emit_product(kernel, product, is_sm80)


def _schedule(stmt: Kernel | tir.Stmt, is_sm80: bool) -> tir.Stmt:
    if isinstance(stmt, Kernel):
        return with_our_arithmetic(built(lambda: _emit_fused(stmt, is_sm80)))
    if isinstance(stmt, DEFINITIONS):
        return stmt
    if _is_placed(stmt):
        note_rule(stmt, "its own loops")
        return tvm_ffi.structural_map(stmt, (tvm.ir.Call, _through_host))
    if is_kernel(stmt):
        note_rule(stmt, "a sequential kernel")
        return with_fields(stmt, body=built(lambda: emit_kernel(stmt.block)))
    stage = as_stage(stmt)
    if stage is None:
        if outer_axes(stmt)[0]:
            note_rule(stmt, "a thread for each iteration of its outer loops")
        else:
            note_unscheduled(stmt)
        return with_our_arithmetic(built(lambda: emit_checked(stmt, emit_nest)))
    note_rule(stage, "elementwise" if stage.block.init is None else "a reduction")
    if is_empty(stage):
        return sequence([])
    emit = emit_spatial if stage.block.init is None else emit_reduction
    return with_our_arithmetic(built(lambda: emit(stage)))


def _through_host(call: tvm.ir.Call) -> tirx.Expr:
    """A call of TVM's runtime that would read device memory, on copies instead."""
    is_packed = callee_of(call) == "tirx.tvm_call_packed"
    if is_packed and needs_host_memory(getattr(call.args[0], "value", "")):
        return tirx.call_packed(ON_HOST, *call.args)
    return call


def _is_placed(stmt: tir.Stmt) -> bool:
    """Whether `stmt` launches its own kernels, or is for the host."""
    return (
        any(block.annotations.get(HOST) for block in find(stmt, s_tir.SBlock))
        or any(loop.thread_binding is not None for loop in find(stmt, tir.For))
        or any(attr.attr_key == "thread_extent" for attr in find(stmt, tir.AttrStmt))
        or any(callee_of(call) == "tirx.tvm_call_packed" for call in find(stmt, tvm.ir.Call))
    )


def _with_statements(
    func: tir.PrimFunc, stmts: list[tir.Stmt], temporary: Sequence[Buffer]
) -> tir.PrimFunc:
    used = set(find(stmts, tirx.Var))
    buffers = [buffer for buffer in temporary if buffer in used]
    body = sequence([*map(keep_shape, buffers), *stmts])
    return func.with_body(with_fields(func.body, body=body, alloc_buffers=buffers))
