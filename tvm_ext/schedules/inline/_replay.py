"""Replays a trace, and carries out the inlinings that it records."""

from collections.abc import Mapping, Sequence
from typing import Any

from tvm import ir, s_tir, tirx
from tvm.ir import Var
from tvm.s_tir.schedule import Instruction, InstructionKind, LoopRV, SBlockRV, Trace

from ..._tirkit import substitute
from ..._tirkit.solver import collect
from ...errors import InvalidValueError, UnsupportedError
from ._errors import InlineError
from ._later import check_instruction
from ._primitive import checked_reverse_compute_inline
from ._record import KEY, STOCK, VERSION, is_record, mark, needs_our_replay
from ._state import trace_length, truncate_trace

# The attribute that holds a serialized index map, for the instructions that have one.
_INDEX_MAP_ATTRIBUTE = {"TransformLayout": 2, "TransformBlockLayout": 0}


def replay_trace(
    trace: Trace | Sequence[Any], sch: s_tir.Schedule, *, remove_postproc: bool = False
) -> None:
    """Apply a trace, or what its `as_json()` returned, to a schedule.

    It is `Trace.apply_to_schedule`, except that each reverse compute inline, ours or TVM's, goes
    through `checked_reverse_compute_inline`. If one is not legal in `sch`, `InlineError` is raised
    and the instructions before it stay applied.
    """
    if not isinstance(trace, Trace):
        trace = _from_json(trace, _sizes_of(sch))
    insts = [mark(inst.inputs[0]) if inst.kind.name == STOCK else inst for inst in trace.insts]
    trace = Trace(insts, trace.decisions)
    for inst in filter(is_record, trace.insts):
        if _plain(inst.inputs[1]) != VERSION:
            raise UnsupportedError(
                f"the trace has version {inst.inputs[1]} of {KEY}, and this tvm_ext reads {VERSION}"
            )
    has_records = needs_our_replay(trace)
    marked: list[tuple[SBlockRV, int]] = []
    refusals: list[InlineError] = []

    def inline_marked() -> None:
        while marked:
            block, length = marked.pop()
            sch.unannotate(block, KEY)
            truncate_trace(sch, length)
            checked_reverse_compute_inline(sch, block)

    # TVM calls this before each instruction, with the handles translated to those of `sch`.
    def before(inst: Instruction, inputs: Any, _attrs: Any, decision: Any) -> Any:
        try:
            inline_marked()
            if has_records:
                check_instruction(sch, inst, inputs)
        except InlineError as refusal:
            refusals.append(refusal)  # its class would not survive the way out through C++
            raise
        if is_record(inst):
            marked.append((inputs[0], trace_length(sch)))
        return decision

    try:
        trace.apply_to_schedule(sch, remove_postproc, before)
    except RuntimeError:
        if refusals:
            raise refusals[0] from None
        raise
    inline_marked()


def _plain(value: Any) -> Any:
    if isinstance(value, tirx.IntImm):
        return value.value
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(item) for item in value]
    return value


def _sizes_of(sch: s_tir.Schedule) -> dict[str, Var]:
    """The variables in its arguments' shapes, by which an index map may join axes."""
    params = [param for func in sch.mod.functions.values() for param in func.params]
    shapes = [param.shape for param in params if tirx.is_buffer_var(param)]
    sizes = set(collect(shapes, Var))
    return {var.name: var for var in sizes if sum(x.name == var.name for x in sizes) == 1}


def _from_json(record: Any, sizes: Mapping[str, Var]) -> Trace:
    """TVM parses a trace only while it applies it, with no pause between instructions."""
    named: dict[str, Any] = {"None": None}

    def bound(index_map: Any) -> Any:
        own, known = set(index_map.initial_indices), {**named, **sizes}
        free = [var for var in collect(index_map, Var) if var not in own]
        return substitute(index_map, {var: known[var.name] for var in free})

    def argument(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [argument(item) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith('"'):
            return value[1:-1]
        if value.startswith("{"):
            return bound(ir.load_json(value))
        return named[value]

    def result(name: str) -> Any:
        kinds: Mapping[str, Any] = {"b": SBlockRV, "l": LoopRV, "v": lambda: Var(name, "int32")}
        named[name] = kinds[name[0]]()
        return named[name]

    try:
        entries, decisions = record
        insts = []
        for kind, inputs, attrs, outputs in entries:
            attrs = _plain(attrs)
            place = _INDEX_MAP_ATTRIBUTE.get(kind)
            if place is not None and attrs[place] is not None:
                attrs[place] = bound(ir.load_json(attrs[place]))
            arguments, results = argument(inputs), [result(name) for name in outputs]
            insts.append(Instruction(InstructionKind.get(kind), arguments, attrs, results))
        return Trace(insts, {insts[_plain(n)]: _plain(decision) for n, decision in decisions})
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidValueError(f"not a trace, nor the JSON form of one: {error!r}") from error
