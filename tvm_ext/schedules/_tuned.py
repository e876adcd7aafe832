"""From a function to its tuned form."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import tvm
from tvm import s_tir
from tvm.target import Target

from .._machine import Machine
from .._tirkit import find, has_stages, is_cpu, tir, top_level
from .._vmath import with_intrinsics
from ..errors import InvalidValueError
from ..records import CHOICE, CONSTANTS, LAYER, Winners, layer_choices, layer_workload
from . import cpu, gpu
from ._notes import note_inlining, note_rule
from ._stages import inline_stages, inlined
from .cpu import is_marked
from .inline import needs_our_replay, replay_trace

_T = TypeVar("_T")
# Another, such as `pragma_import_llvm`, may make the compiler take a record's text for code.
_PRAGMAS = ("pragma_auto_unroll_max_step", "pragma_unroll_explicit", "pragma_unroll")


def replay_record(workload: tvm.IRModule, trace: Any) -> s_tir.Schedule:
    """The schedule that a record's trace, in its JSON form, makes of its workload."""
    for kind, _, attrs, _ in trace[0]:
        if kind == "Annotate" and attrs[0].startswith("pragma") and attrs[0] not in _PRAGMAS:
            raise InvalidValueError(f"its annotation {attrs[0]!r} could bring code with it")
        if kind == "FuseReductionEpilogue":
            raise InvalidValueError(f"it uses TVM's unchecked {kind}")
        if kind == "Tensorize" and not s_tir.TensorIntrin.get(attrs[0], allow_missing=True):
            importlib.import_module("tvm.s_tir.tensor_intrin")  # which takes 40 s
    # Once the root is annotated, TVM changes in place each loop nest that nothing else holds.
    sch, _held = s_tir.Schedule(workload, error_render_level="fast"), top_level(workload["main"])
    replay_trace(trace, sch)
    return sch


def searched_function(sch: s_tir.Schedule, target: Target) -> tir.PrimFunc:
    """A searched function. Its sequential kernels, which no trace reaches, get their default."""
    func = sch.mod["main"]
    if is_cpu(target):
        # TVM's own lowering would call libm for each lane.
        func = func if is_marked(func.body) else with_intrinsics(func)
        func = cpu.completed(func, Machine.of(target))
    else:
        func = gpu.finish(func)
    return func.with_attr("tirx.is_scheduled", True)


def workloads_of(func: tir.PrimFunc, target: Target) -> Iterator[tvm.IRModule]:
    """The forms in which a database may hold `func`. A new search takes the first.

    That one is `func` as MetaSchedule looks it up, unless our schedule begins with a step that
    TVM could not replay. Then the step is done already.
    """
    if is_cpu(target):
        plain = cpu.without_symbolic_quotients(cpu.with_wide_indices(func))
        for form in [func] if plain.same_as(func) else [plain, func]:
            sch = s_tir.Schedule(ready := cpu.in_words(cpu.prepared(form), Machine.of(target)))
            inline_stages(sch)
            yield _as_workload(sch.mod["main"] if needs_our_replay(sch.trace) else ready)
    else:
        yield _as_workload(gpu.with_wide_totals(func))
    yield _as_workload(func)
    if CONSTANTS in func.attrs:  # a record for other arguments serves constants too
        yield from workloads_of(func.without_attr(CONSTANTS), target)
        return
    if is_cpu(target):  # as the first release stored it
        yield _as_workload(inlined(with_intrinsics(func)))
        if not with_intrinsics(func).same_as(func):
            yield _as_workload(inlined(func))


def _as_workload(func: tir.PrimFunc) -> tvm.IRModule:
    name = func.attrs.get("global_symbol", "main")
    return tvm.IRModule({"main": func.with_attr({"global_symbol": name, "tirx.noalias": True})})


def _by_choices(
    func: tir.PrimFunc, target: Target, workload: tvm.IRModule, trace: Any
) -> s_tir.Schedule:
    """A layer with the choices of a record that `records/_layers.py` reads, as its decisions."""
    choices = layer_choices(replay_record(workload, trace))
    sch = cpu.traced_schedule(func, target, cpu.Variation(**choices))
    marks = {
        k: v for block in find(sch.mod["main"], s_tir.SBlock) for k, v in block.annotations.items()
    }
    has_tile = any(CHOICE + name in marks for name in ("columns", "vectors"))
    taken = int(marks.get(CHOICE + "rows", 0)), has_tile, CHOICE + "batch" in marks
    if taken != (choices["rows"], bool(choices["vectors"]), bool(choices["batch"])):
        raise InvalidValueError("the layer's schedule has other choices now")
    return sch


def _with_winner(
    winners: Winners, func: tir.PrimFunc, target: Target, use: Callable[[s_tir.Schedule], _T]
) -> _T | None:
    """`use` of the winning schedule. There is none if it fails, or the record does not replay."""
    if not has_stages(func):
        return None
    made = winners.apply(workloads_of(func, target), target, lambda *x: use(replay_record(*x)))
    if made is None and LAYER in func.attrs:
        layer = layer_workload(str(func.attrs[LAYER]))
        return winners.apply([layer], target, lambda *x: use(_by_choices(func, target, *x)))
    return made


def tuned_schedule(winners: Winners, func: tir.PrimFunc, target: Target) -> s_tir.Schedule | None:
    """The winning schedule of `func`, with its trace, or None if it has none for `target`."""
    return _with_winner(winners, func, target, lambda sch: sch)


def tuned_function(winners: Winners, func: tir.PrimFunc, target: Target) -> tir.PrimFunc | None:
    """`func` with its winning schedule, or None if it has none for `target`."""

    def use(sch: s_tir.Schedule) -> tir.PrimFunc:
        finished = searched_function(sch, target)
        note_inlining(func, sch.mod["main"])
        note_rule(sch.mod["main"].body, "tuned", log=False)
        cpu.note_loops(sch.mod["main"])
        return finished

    if (tuned := _with_winner(winners, func, target, use)) is None:
        return None
    tuned = tuned.without_attr("global_symbol").without_attr("tirx.noalias")
    return tuned.with_attr({**dict(func.attrs.items()), "tirx.is_scheduled": True})
