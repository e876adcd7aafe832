"""Rules for LLVM targets."""

from tvm import s_tir, tirx
from tvm.s_tir.dlight import ScheduleRule
from tvm.target import Target

from ..._machine import Machine
from ..._tirkit import has_stages, is_cpu, tir, with_root
from .._runs import run_by_run
from .._stages import with_bounded_regions, with_trace
from ._complete import IN_BOUNDS, completed, with_wide_indices
from ._constants import PROLOGUE, after_prologue, prologue_inputs
from ._default import schedule_stages
from ._explanation import note_loops, note_nests
from ._prepare import prepared
from ._reshapes import without_symbolic_quotients
from ._rows import has_only_rows
from ._spatial import can_vectorize
from ._variation import NO_VARIATION, VARIATIONS, Variation, decisions
from ._words import in_words
from .finish import FINISH, FINISHED, Elementwise, is_marked, lanes_for
from .winograd import patches_of

__all__ = ["Stages"]


def traced_schedule(
    func: tir.PrimFunc, target: Target, variation: Variation = NO_VARIATION
) -> s_tir.Schedule:
    """The default schedule, made of primitives. `finish` carries out what it only marks."""
    sch = s_tir.Schedule(with_bounded_regions(func))
    if has_stages(func) and func.body.block.name_hint == "root":
        schedule_stages(sch, Machine.of(target), variation)
    else:
        note_nests(with_root(func))
    return sch


class Stages(ScheduleRule):
    """Inline what pays, then tile, vectorize and thread each stage that is left.

    It takes any function. A loop nest that is no stage keeps its loops, and gets our arithmetic.
    The schedule has the trace of `default_schedule`, and its module is finished.
    """

    def is_target_available(self, target: Target) -> bool:
        return is_cpu(target)

    def apply(self, func: tir.PrimFunc, target: Target, tunable: bool) -> s_tir.Schedule | None:
        if not self.is_target_available(target):
            return None
        machine, traces = Machine.of(target), []

        def traced(run: tir.PrimFunc) -> tir.PrimFunc:
            sch = traced_schedule(in_words(run, machine), target)
            traces.append(sch.trace)
            return sch.mod["main"]

        def schedule(func: tir.PrimFunc) -> tir.PrimFunc:
            return run_by_run(prepared(without_symbolic_quotients(func)), traced)

        return with_trace(completed(func, machine, schedule), *traces)
