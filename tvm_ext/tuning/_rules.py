"""MetaSchedule's search spaces, with our rules added."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import tvm_ffi
from tvm import s_tir
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import SBlockRV
from tvm.target import Target

from .._machine import Machine
from .._threads import default_thread_count
from .._tirkit import OPERATOR, TargetLike, find, is_cpu, resolve_target, static, tir, top_level
from ..errors import UnsupportedError
from ..schedules import as_stage, inline_stages, lanes_for, product
from ..schedules.cpu import can_vectorize
from ..schedules.inline import (
    InlineError,
    checked_reverse_compute_inline,
    needs_our_replay,
    prepare,
    untraced,
)

# Not the primitive's own record, which `replay_trace` would act on before the loops are final.
_MARK = "tvm_ext.inline_last"
_DETACH = "tvm_ext.detach"
_MADE_BY = "tvm_ext.made_by."  # and the name of a rule of the user's
_FINAL = "tvm_ext.final"  # TVM's postprocessor leaves alone a loop that has any annotation
_TILED = "meta_schedule.tiling_structure"
_REGISTERS = (1, 2, 4)  # that one vector may fill
# TVM also tries 512, at which a candidate may take 20 s to compile, and again in every `build`.
_UNROLLED_STEPS = [0, 16, 64]
# `inline_all` does their work, and checks what they do not.
_STOCK_INLINERS = (ms.schedule_rule.AutoInline, ms.schedule_rule.InlineConstantScalars)
_CUDA_LIMITS = {"max_threads_per_block": 1024, "max_shared_memory_per_block": 48 * 1024}


@derived_object
class Rule(ms.schedule_rule.PyScheduleRule):
    """A function from a schedule and a block to the schedules that follow from them."""

    def __init__(self, apply: Callable[[s_tir.Schedule, SBlockRV], list[s_tir.Schedule]]) -> None:
        self._apply = apply

    def _initialize_with_tune_context(self, context: ms.TuneContext) -> None:
        pass

    def apply(self, sch: s_tir.Schedule, block: SBlockRV) -> list[s_tir.Schedule]:
        return self._apply(sch, block)

    def clone(self) -> Any:
        return Rule(self._apply)


@derived_object
class NamedRule(ms.schedule_rule.PyScheduleRule):
    """A rule of the user's, which leaves its name in the trace of each schedule that it changes."""

    def __init__(self, name: str, rule: ms.ScheduleRule) -> None:
        self._name, self._rule = name, rule

    def _initialize_with_tune_context(self, context: ms.TuneContext) -> None:
        self._rule._initialize_with_tune_context(context)

    def apply(self, sch: s_tir.Schedule, block: SBlockRV) -> list[s_tir.Schedule]:
        before = sch.mod["main"]
        made = list(self._rule.apply(sch, block))
        for own in made:
            if not tvm_ffi.structural_equal(own.mod["main"], before):
                _leave_in_trace(own, _MADE_BY + self._name)
        return made

    def clone(self) -> Any:
        return NamedRule(self._name, self._rule.clone())


def rules_in(trace: Any) -> str:
    """The names of the user's rules that made a trace, which is in its JSON form."""
    keys = (attrs[0] for kind, _, attrs, _ in trace[0] if kind == "Annotate")
    return ", ".join({key.removeprefix(_MADE_BY): 0 for key in keys if key.startswith(_MADE_BY)})


def _own_nest(sch: s_tir.Schedule, block: s_tir.SBlock) -> tir.Stmt | None:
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
    vectors = [loop for loop in find(body, tir.For) if loop.kind == tir.ForKind.VECTORIZED]
    widths = {b.name_hint: int(loop.extent) for loop in vectors for b in find(loop, s_tir.SBlock)}
    for block in find(body, s_tir.SBlock):
        if _TILED in block.annotations and isinstance(block.body, tir.BufferStore):
            register, shape = lanes_for(block.body, machine), block.body.buffer.shape
            if (
                shape
                and int(shape[-1]) % register == 0
                and widths.get(block.name_hint, 1) % register
            ):
                return False
    return True


def _has_static_loops(sch: s_tir.Schedule) -> bool:
    """TVM's `DisallowDynamicLoop`, but a sequential kernel may loop as long as its data says."""
    stages = [stmt for stmt in top_level(sch.mod["main"]) if not _holds_a_kernel(stmt)]
    return all(static(loop.extent) is not None for loop in find(stages, tir.For))


def _holds_a_kernel(stmt: tir.Stmt) -> bool:
    return any(OPERATOR in block.annotations for block in find(stmt, s_tir.SBlock))


def _has_plain_vectors(sch: s_tir.Schedule) -> bool:
    """TVM may compute a producer inside a vectorized loop, and then lowers it wrongly."""
    loops = find(sch.mod["main"].body, tir.For)
    vectors = (loop for loop in loops if loop.kind == tir.ForKind.VECTORIZED)
    return all(len(find(loop, s_tir.SBlock)) <= 1 for loop in vectors)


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
    if not _is_root(sch, root):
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


def _inline(sch: s_tir.Schedule, block: SBlockRV) -> list[s_tir.Schedule]:
    """Inline what pays, unless the search, which replays traces with TVM, would lose a step."""
    if not _is_root(sch, block):
        return [sch]
    detach(sch)
    inline_stages(inlined := sch.copy())
    return [sch if needs_our_replay(inlined.trace) else inlined]


def detach(sch: s_tir.Schedule) -> None:
    """A first step that changes nothing, but has TVM copy the list of loop nests.

    If a trace annotates the root first, its next step changes the workload in place. Then
    `JSONDatabase` cannot replay a second record.
    """
    _leave_in_trace(sch, _DETACH)


def _leave_in_trace(sch: s_tir.Schedule, key: str) -> None:
    for block in sch.get_child_blocks(sch.get_sblock("root"))[:1]:
        sch.annotate(block, key, 1)
        sch.unannotate(block, key)


def _is_root(sch: s_tir.Schedule, block: SBlockRV) -> bool:
    return bool(sch.get(block).same_as(sch.mod["main"].body.block))


def tunable_target(target: TargetLike) -> Target:
    """`target`, with the limits that MetaSchedule's rules ask for."""
    resolved = resolve_target(target)
    if resolved.kind.name not in ("llvm", "cuda"):
        raise UnsupportedError(f"target must be llvm or cuda for tuning, not {resolved.kind.name}")
    limits = {"num-cores": default_thread_count()} if is_cpu(resolved) else _CUDA_LIMITS
    return Target({**limits, **resolved.export()})


def _stock_rules(kind: str) -> Iterator[ms.ScheduleRule]:
    for rule in ms.ScheduleRule.create(kind):
        if isinstance(rule, ms.schedule_rule.ParallelizeVectorizeUnroll):
            yield type(rule)(rule.max_jobs_per_core, rule.max_vectorize_extent, _UNROLLED_STEPS)
        else:
            yield rule


def _space(
    kind: str, rules: Iterable[ms.ScheduleRule], without: type, *last: ms.Postproc
) -> ms.SpaceGenerator:
    dropped = without, ms.postproc.DisallowDynamicLoop
    stock = [step for step in ms.Postproc.create(kind) if not isinstance(step, dropped)]
    return ms.space_generator.PostOrderApply(
        f_block_filter=lambda block: OPERATOR not in block.annotations,
        sch_rules=list(rules),
        postprocs=[_Postproc(_has_static_loops), *stock, *last],
        mutator_probs=ms.Mutator.create(kind),
    )


def _cpu_space(
    target: Target, first: Sequence[ms.ScheduleRule], epilogues: bool, *last: ms.Postproc
) -> ms.SpaceGenerator:
    machine = Machine.of(target)
    rules = [*first, Rule(_inline), *([Rule(_mark_epilogue)] if epilogues else [])]
    rules.append(Rule(lambda sch, block: _vector_candidates(sch, block, machine)))
    rules += [rule for rule in _stock_rules("llvm") if not isinstance(rule, _STOCK_INLINERS)]
    # A new layout would change the function's arguments.
    return _space("llvm", rules, ms.postproc.RewriteLayout, _Postproc(_has_plain_vectors), *last)


def _cuda_space(first: Sequence[ms.ScheduleRule]) -> ms.SpaceGenerator:
    # TVM would give a sequential kernel to one thread, run-time checks and all. Its inlining rule
    # stays, as only that fuses an epilogue with a tile, and a record's replay checks each step.
    return _space("cuda", [*first, *_stock_rules("cuda")], ms.postproc.RewriteUnboundBlock)


def rule_spaces(target: Target, first: Sequence[ms.ScheduleRule] = ()) -> list[ms.SpaceGenerator]:
    """Ever wider spaces, to search in turn. Their candidates have yet to meet `inline_marked`."""
    if not is_cpu(target):
        return [_cuda_space(first)]
    machine = Machine.of(target)
    in_vectors = _Postproc(lambda sch: _has_whole_vectors(sch, machine))
    return [
        _cpu_space(target, first, True, in_vectors),
        _cpu_space(target, first, True),
        _cpu_space(target, first, False),
    ]


def space_generator(target: TargetLike = "llvm") -> ms.SpaceGenerator:
    """TVM's space with our rules, for use as `space=`, in `tune` or in MetaSchedule's functions.

    For LLVM our inlining takes the place of TVM's, and in every candidate the consumers of
    reductions are inlined or fused, where that is legal. Use the records through `database=`, as
    `compile_tir` leaves that step out.
    """
    target = tunable_target(target)
    if not is_cpu(target):
        return _cuda_space(())
    return _cpu_space(target, (), True, _Postproc(inline_marked))
