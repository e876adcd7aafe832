"""MetaSchedule's search space for CPUs, with our rules added."""

import contextlib
from collections.abc import Callable
from typing import Any

from tvm import s_tir, tirx
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import SBlockRV
from tvm.target import Target

from .._tirkit import OPERATOR, Machine, TargetLike, find, is_cpu, resolve_target, static
from ..errors import UnsupportedError
from ..schedules import as_stage, product, top_level
from ..schedules.cpu import can_vectorize
from ..schedules.cpu.finish import lanes_for
from ..schedules.inline import InlineError, checked_reverse_compute_inline, prepare, untraced

# Not the primitive's own record, which `replay_trace` would act on before the loops are final.
_MARK = "tvm_ext.inline_last"
_FINAL = "tvm_ext.final"  # TVM's postprocessor leaves alone a loop that has any annotation
_TILED = "meta_schedule.tiling_structure"
_REGISTERS = (1, 2, 4)  # that one vector may fill
# TVM also tries 512, at which a candidate may take 20 s to compile, and again in every `build`.
_UNROLLED_STEPS = [0, 16, 64]
# `inline_all` has done their work before the search, and checks what they do not.
_STOCK_INLINERS = (ms.schedule_rule.AutoInline, ms.schedule_rule.InlineConstantScalars)


@derived_object
class _Rule(ms.schedule_rule.PyScheduleRule):
    """A function from a schedule and a block to the schedules that follow from them."""

    def __init__(self, apply: Callable[[s_tir.Schedule, SBlockRV], list[s_tir.Schedule]]) -> None:
        self._apply = apply

    def _initialize_with_tune_context(self, context: ms.TuneContext) -> None:
        pass

    def apply(self, sch: s_tir.Schedule, block: SBlockRV) -> list[s_tir.Schedule]:
        return self._apply(sch, block)

    def clone(self) -> Any:
        return _Rule(self._apply)


def _own_nest(sch: s_tir.Schedule, block: s_tir.SBlock) -> tirx.Stmt | None:
    """The top-level loops that hold `block` and no other block."""
    for stmt in top_level(sch.mod["main"]):
        inside = find(stmt, s_tir.SBlock)
        if len(inside) == 1 and inside[0].same_as(block):
            return stmt
    return None


def _mark_epilogue(sch: s_tir.Schedule, block: SBlockRV) -> list[s_tir.Schedule]:
    """Mark the consumer of a reduction, unless it would bring loops of its own along."""
    plan = None
    with untraced(sch), contextlib.suppress(InlineError):
        plan = prepare(sch, block).plan
    if plan is not None and plan.producer.reduction is not None and not plan.free:
        sch.annotate(block, _MARK, 1)
    return [sch]


def inline_marked(sch: s_tir.Schedule) -> bool:
    """Inline the marked blocks, and say whether this tiling allows it.

    It comes last, as a reduction that is inlined first can no longer be tiled or vectorized.
    """
    blocks = find(sch.mod["main"].body, s_tir.SBlock)
    for name in [block.name_hint for block in blocks if _MARK in block.annotations]:
        handle = sch.get_sblock(name)
        sch.unannotate(handle, _MARK)
        # Where TVM has moved the block into its producer's tiles, the buffer is one tile.
        if _own_nest(sch, sch.get(handle)) is not None:
            try:
                checked_reverse_compute_inline(sch, handle)
            except InlineError:
                return False
    return True


def _has_whole_vectors(sch: s_tir.Schedule, machine: Machine) -> bool:
    """Whether each tiled reduction whose rows could fill whole registers does so.

    Most random tilings do not, and trials on them teach the cost model little.
    """
    body = sch.mod["main"].body
    vectors = [loop for loop in find(body, tirx.For) if loop.kind == tirx.ForKind.VECTORIZED]
    widths = {b.name_hint: int(loop.extent) for loop in vectors for b in find(loop, s_tir.SBlock)}
    for block in find(body, s_tir.SBlock):
        if _TILED in block.annotations and isinstance(block.body, tirx.BufferStore):
            register, shape = lanes_for(block.body, machine), block.body.buffer.shape
            if (
                shape
                and int(shape[-1]) % register == 0
                and widths.get(block.name_hint, 1) % register
            ):
                return False
    return True


@derived_object
class _Postproc(ms.postproc.PyPostproc):
    """A function that may change a candidate, and says whether to keep it."""

    def __init__(self, apply: Callable[[s_tir.Schedule], bool]) -> None:
        self._apply = apply

    def _initialize_with_tune_context(self, context: ms.TuneContext) -> None:
        pass

    def apply(self, sch: s_tir.Schedule) -> bool:
        return self._apply(sch)

    def clone(self) -> Any:
        return _Postproc(self._apply)


def _vector_candidates(
    sch: s_tir.Schedule, root: SBlockRV, machine: Machine
) -> list[s_tir.Schedule]:
    """Also offer the elementwise blocks in vectors of a few registers, with and without threads.

    TVM has one schedule for them: threads, and vectors of 64, which spill in a long formula.
    """
    if not sch.get(root).same_as(sch.mod["main"].body.block):
        return [sch]
    candidates = [sch]
    for threads in (False, True):
        candidate = sch.copy()
        changed = [
            _vectorize(candidate, b, machine, threads) for b in candidate.get_child_blocks(root)
        ]
        candidates += [candidate] if any(changed) else []
    return candidates


def _vectorize(sch: s_tir.Schedule, block: SBlockRV, machine: Machine, threads: bool) -> bool:
    nest = _own_nest(sch, sch.get(block))
    stage = None if nest is None or _MARK in sch.get(block).annotations else as_stage(nest)
    if stage is None or stage.reduction or not stage.spatial or not can_vectorize(stage):
        return False
    run, register = stage.run(stage.spatial), lanes_for(stage.body, machine)
    length = static(product(run)) or 1
    # A width that does not divide the length would put a bounds test in every vector.
    widths = [register * count for count in _REGISTERS if length % (register * count) == 0]
    if not widths or not stage.is_contiguous(run[-1]):
        return False
    loops = sch.get_loops(block)
    first = next(i for i, loop in enumerate(loops) if sch.get(loop).loop_var.same_as(run[0].var))
    width = sch.sample_categorical(widths, [1 / len(widths)] * len(widths))
    vectors, vector = sch.split(sch.fuse(*loops[first:]), [None, width])
    outer = sch.fuse(*loops[:first], vectors)
    if threads:
        sch.parallel(outer)
    sch.vectorize(vector)
    for loop in (outer, vector):
        sch.annotate(loop, _FINAL, 1)
    return True


def cpu_target(target: TargetLike) -> Target:
    resolved = resolve_target(target)
    if not is_cpu(resolved):
        raise UnsupportedError(f"target must be llvm for tuning, not {resolved.kind.name}")
    return resolved


def _space(target: Target, epilogues: bool, *last: ms.Postproc) -> ms.SpaceGenerator:
    machine = Machine.of(target)
    rules = [_Rule(_mark_epilogue)] if epilogues else []
    rules.append(_Rule(lambda sch, block: _vector_candidates(sch, block, machine)))
    for rule in ms.ScheduleRule.create("llvm"):
        if isinstance(rule, ms.schedule_rule.ParallelizeVectorizeUnroll):
            rules.append(
                type(rule)(rule.max_jobs_per_core, rule.max_vectorize_extent, _UNROLLED_STEPS)
            )
        elif not isinstance(rule, _STOCK_INLINERS):
            rules.append(rule)
    # A new layout would change the function's arguments.
    postprocs = [
        p for p in ms.Postproc.create("llvm") if not isinstance(p, ms.postproc.RewriteLayout)
    ]
    return ms.space_generator.PostOrderApply(
        f_block_filter=lambda block: OPERATOR not in block.annotations,
        sch_rules=rules,
        postprocs=[*postprocs, *last],
        mutator_probs=ms.Mutator.create("llvm"),
    )


def spaces(target: Target) -> list[ms.SpaceGenerator]:
    """Ever wider spaces, to search in turn. Their candidates have yet to meet `inline_marked`."""
    machine = Machine.of(target)
    in_vectors = _Postproc(lambda sch: _has_whole_vectors(sch, machine))
    return [_space(target, True, in_vectors), _space(target, True), _space(target, False)]


def space_generator(target: TargetLike = "llvm") -> ms.SpaceGenerator:
    """TVM's space with our rules, for use as `space=` in MetaSchedule's own functions.

    It is TVM's default for LLVM without its inlining rules, so give it a function that has been
    through `InlineAll(epilogues=False)`. In every candidate the consumers of reductions are inlined
    or fused, where that is legal. Rebuild a record with `replay_trace`.
    """
    return _space(cpu_target(target), True, _Postproc(inline_marked))
