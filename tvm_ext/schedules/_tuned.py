"""From a function to its tuned form."""

from typing import Any

import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from .._tirkit import Machine, is_cpu
from .._vmath import with_intrinsics
from ..errors import InvalidValueError
from ..records import Winners
from ._stages import has_stages, inlined
from .cpu.finish import finish
from .inline import replay_trace

# An annotation such as `pragma_import_llvm` would make the compiler take a record's text for code.
_PRAGMAS = ("pragma_auto_unroll_max_step", "pragma_unroll_explicit")
_MARKS = ("meta_schedule.", "tvm_ext.")


def replay_record(workload: tvm.IRModule, trace: Any) -> s_tir.Schedule:
    """The schedule that a record's trace, in its JSON form, makes of its workload."""
    for kind, _, attrs, _ in trace[0]:
        if kind == "Annotate" and attrs[0] not in _PRAGMAS and not attrs[0].startswith(_MARKS):
            raise InvalidValueError(f"its annotation {attrs[0]!r} is not one that tune writes")
        if kind in ("ReverseComputeInline", "FuseReductionEpilogue"):
            raise InvalidValueError(f"it uses TVM's unchecked {kind}")
    sch = s_tir.Schedule(workload, error_render_level="fast")
    replay_trace(trace, sch)
    return sch


def searched_function(sch: s_tir.Schedule, target: Target) -> tirx.PrimFunc:
    """A searched function. Its sequential kernels, which no trace reaches, get their default."""
    func = finish(sch.mod["main"], Machine.of(target))
    return func.with_attr("tirx.is_scheduled", True)


def is_schedulable(func: Any) -> bool:
    """Whether `func` is a PrimFunc whose schedule is still ours to choose."""
    return has_stages(func) and not func.attrs.get("tirx.is_scheduled")


def workload_of(func: tirx.PrimFunc, intrinsics: bool = True) -> tvm.IRModule:
    """What is searched for `func`: inlined, and free of its name and attributes."""
    bare = inlined(with_intrinsics(func) if intrinsics else func)
    for key in list(bare.attrs.keys()):
        if key != "s_tir":
            bare = bare.without_attr(key)
    return tvm.IRModule({"main": bare.with_attr({"global_symbol": "main", "tirx.noalias": True})})


def tuned_function(winners: Winners, func: Any, target: Target) -> tirx.PrimFunc | None:
    """`func` with its winning schedule, or None if it has none for `target`."""
    if not winners or not is_cpu(target) or not is_schedulable(func):
        return None

    def use(workload: tvm.IRModule, trace: Any) -> tirx.PrimFunc:
        return searched_function(replay_record(workload, trace), target)

    tuned = winners.apply(workload_of(func), target, use)
    if tuned is None and not with_intrinsics(func).same_as(func):
        # The first release searched a function from TE with TVM's own `exp` and its kin.
        tuned = winners.apply(workload_of(func, intrinsics=False), target, use)
    if tuned is None:
        return None
    tuned = tuned.without_attr("global_symbol").without_attr("tirx.noalias")
    return tuned.with_attr({**dict(func.attrs.items()), "tirx.is_scheduled": True})
