"""Timing the winners of several runs again, in turns, and saying who won."""

import contextlib
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import tvm

from .._log import first_line
from .._tirkit import resolve_target
from ..errors import Error
from ..records import CONSTANTS, UNREADABLE, Record
from ..schedules import schedule
from ._measure import Measurer
from ._parts import Parts
from ._trial import MARGIN, Candidate

# Where code and arrays happen to lie changes a time by more than one round differs from the next.
# So each winner is built and loaded several times, and the spread of those is the noise.
_COPIES, _ROUNDS = 4, 3
_SECONDS = 600  # for each copy


class Entrant(NamedTuple):
    folder: Path
    workload: tvm.IRModule
    record: Record  # any of the kernel's, for its target and its shapes


class Outcome(NamedTuple):
    seconds: float | None
    verdict: str


def rematch(entrants: Sequence[Entrant]) -> list[Outcome]:
    """For the runs of one kernel. Each runs what `build` makes of its folder."""
    if len({entrant.record.machine for entrant in entrants} - {None}) > 1:
        return [Outcome(None, "not timed again: the runs have different targets")] * len(entrants)
    try:
        field = [_candidate(entrant, entrant.folder) for entrant in entrants]
        distinct = list(dict.fromkeys(field))
        target = resolve_target(entrants[0].record.target or "llvm")
        with contextlib.closing(Measurer(target, Parts())) as measurer:
            copies = distinct * _COPIES
            default = _candidate(entrants[0], None)
            times = measurer.in_turns(default, copies, _ROUNDS, _SECONDS * len(copies))
    except (Error, *UNREADABLE) as error:
        return [Outcome(None, f"not timed again: {first_line(error)}")] * len(entrants)
    return verdicts([times[distinct.index(own) :: len(distinct)] for own in field])


def verdicts(times: Sequence[Sequence[float]]) -> list[Outcome]:
    """From several times of each run. One is slower if all of its are, and by a margin."""
    medians = list(map(statistics.median, times))
    best = min(medians)
    worst_of_best = max(times[medians.index(best)])
    are_slower = [
        min(own) > worst_of_best and best < MARGIN * median
        for own, median in zip(times, medians, strict=True)
    ]
    lead = "fastest" if are_slower.count(False) == 1 else "within the noise"
    pairs = zip(medians, are_slower, strict=True)
    return [Outcome(median, "slower" if is_slower else lead) for median, is_slower in pairs]


def _candidate(entrant: Entrant, database: Path | None) -> Candidate:
    func, record = entrant.workload["main"], entrant.record
    shapes = record.shapes or [param.shape for param in func.params]
    pairs = zip(shapes, func.params, strict=True)
    signature = tuple((tuple(map(int, shape)), str(param.dtype)) for shape, param in pairs)
    scheduled = schedule(func, record.target or "llvm", database=database)
    return Candidate.of(scheduled, signature, len(func.attrs.get(CONSTANTS, ())))
