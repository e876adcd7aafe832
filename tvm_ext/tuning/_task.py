"""Tuning one kernel: its trials, and the verdict between the best of them and the default."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import tvm
from tvm import s_tir
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace
from tvm.target import Target

from .._log import first_line
from ..errors import Error
from ..kernels import Layer
from ..pipeline import checked_choices
from ..records import UNREADABLE, named_like
from ..schedules import replay_record, schedule, searched_function
from ._kernels import Kernel
from ._layer_space import layer_space
from ._layer_trial import LayerCandidate
from ._report import KernelResult
from ._rules import spaces
from ._search import Search
from ._store import FAILED, Record, Store
from ._worker import Candidate, TrialError, Worker

# A winner must take less than this share of the default's time, so that noise does not pick it.
_MARGIN = 0.97
_VERDICT_ROUNDS = 5
_CHALLENGERS = 2  # of a batch's best, as one short timing may flatter a candidate
_HOPELESS = 1.25  # times the standing best; a slower trial is not timed again
_COMPILE_SECONDS = 30
_DEFAULT_SECONDS = 600
_CALLS_ALLOWED = 50  # a function is stopped after the time of this many calls of the default
_BARREN_BATCHES = 3  # in a row with nothing new, after which the space counts as exhausted


@dataclass
class Session:
    """What the kernels of one run share."""

    target: Target
    store: Store
    worker: Worker
    loops_model: ms.CostModel
    layers_model: ms.CostModel
    seed: int
    weight_bytes: int  # of all the program's layers


class _Method(NamedTuple):
    """How one kind of kernel is searched."""

    default: Candidate
    candidate: Callable[[s_tir.Schedule], Candidate]
    spaces: list[ms.SpaceGenerator]  # to search in turn
    model: ms.CostModel


def _for_loops(workload: tvm.IRModule, session: Session) -> _Method:
    target = session.target
    default = schedule(workload["main"], target)
    return _Method(
        default, lambda sch: searched_function(sch, target), spaces(target), session.loops_model
    )


def _for_layer(layer: Layer, session: Session) -> _Method:
    default = LayerCandidate(layer, {}, session.weight_bytes)
    return _Method(
        default,
        lambda sch: default._replace(choices=checked_choices(sch, layer)),
        [layer_space(layer)],
        session.layers_model,
    )


def _as_text(trace: Trace) -> str:
    return json.dumps(trace.as_json(), default=lambda constant: constant.value)


class Task:
    def __init__(self, kernel: Kernel, session: Session) -> None:
        self.kernel, self._session = kernel, session
        self._entry = session.store.entry(kernel.name, kernel.workload, session.target)
        self._workload = named_like(kernel.workload, session.store.workload(self._entry))
        self._default, self._candidate, self._spaces, self._model = (
            _for_layer(kernel.layer, session)
            if kernel.layer
            else _for_loops(self._workload, session)
        )
        self._search: Search | None = None
        self._waiting: list[Trace] = []
        self._usable: list[tuple[Trace, float]] = []
        self.records = session.store.records(self._entry)
        self.stale = 0
        self.is_done = False
        self._note = ""

    @property
    def seconds(self) -> float:
        """The time of a call as `build` would schedule it now."""
        return self._entry.winner_seconds or self._entry.default_seconds or math.inf

    def start(self) -> None:
        """Take up the stored records, and bring the verdict up to date with them."""
        entry, standing = self._entry, None
        for record in self.records:
            try:
                sch = replay_record(self._workload, record.trace)
            except UNREADABLE:
                self.stale += 1
                continue
            self._usable.append((sch.trace, record.seconds))
            standing = record.digest if record.digest == entry.winner else standing
        if entry.tvm_version != tvm.__version__ or standing != entry.winner:
            entry.tvm_version, entry.judged = tvm.__version__, 0
            entry.winner = entry.winner_seconds = entry.default_seconds = None
        try:
            if entry.default_seconds is None:
                worker = self._session.worker
                [entry.default_seconds] = worker.measure(
                    self._default, [self._default], _VERDICT_ROUNDS, _DEFAULT_SECONDS
                )
        except TrialError as error:
            self._stop(f"not searched: {error}")
        else:
            self.judge()

    def _stop(self, note: str) -> None:
        self.is_done, self._note = True, note

    def run(self, count: int) -> Iterator[None]:
        """Make up to `count` trials, and yield as each is stored."""
        trials: list[tuple[Trace, float]] = []
        try:
            for _ in range(count):
                if not self._waiting and (trials or not self._refill()):  # learn, then refill
                    break
                assert self._search is not None
                trace, seconds = self._waiting.pop(0), FAILED
                # Time what `build` will make of the record, and not the search's own copy.
                with contextlib.suppress(TrialError):
                    if (func := self._rebuilt(json.loads(_as_text(trace)))) is not None:
                        [seconds] = self._measure([func], 1)
                record = self._search.record(trace, seconds)
                self.records.append(self._session.store.add(self._entry, record))
                trials.append((trace, seconds))
                yield
            if self._search is not None:
                self._usable += trials
                self._search.learn(trials)
        except Error:
            raise
        except UNREADABLE as error:  # one of MetaSchedule's internal checks
            self._stop(f"MetaSchedule failed: {first_line(error)}")

    def _refill(self) -> bool:
        tried = {json.dumps(record.trace) for record in self.records}
        while self._spaces:
            if self._search is None:
                target, seed = self._session.target, [self._session.seed, len(self.records)]
                self._search = Search(self._workload, target, self._spaces[0], self._model, seed)
                self._search.learn(self._usable)
            for _ in range(_BARREN_BATCHES):
                proposed = {_as_text(trace): trace for trace in self._search.propose()}
                self._waiting = [trace for text, trace in proposed.items() if text not in tried]
                if self._waiting:
                    return True
            self._search, self._spaces = None, self._spaces[1:]
        self._stop("its search space is exhausted")
        return False

    def _rebuilt(self, trace: Any) -> Candidate | None:
        try:
            return self._candidate(replay_record(self._workload, trace))
        except UNREADABLE:
            return None

    def _measure(self, funcs: list[Candidate], rounds: int) -> list[float]:
        calls = _CALLS_ALLOWED * rounds * (self._entry.default_seconds or 0)
        timeout = len(funcs) * (_COMPILE_SECONDS + calls)
        return self._session.worker.measure(self._default, funcs, rounds, timeout)

    def judge(self) -> None:
        """Time the best new records again, in turns with the default and the standing winner."""
        entry = self._entry
        new = sorted(self.records[entry.judged :], key=lambda record: record.seconds)
        hopeful = [record for record in new if record.seconds < _HOPELESS * self.seconds]
        rebuilt = ((record, self._rebuilt(record.trace)) for record in hopeful)
        usable = (pair for pair in rebuilt if pair[1] is not None)
        field = [pair for _, pair in zip(range(_CHALLENGERS), usable, strict=False)]
        if field:
            field += [(r, self._rebuilt(r.trace)) for r in self.records if r.digest == entry.winner]
            with contextlib.suppress(TrialError):  # the verdict stays as it was
                self._decide(field)
        entry.judged = len(self.records)
        self._session.store.save()

    def _decide(self, field: list[tuple[Record, Candidate]]) -> None:
        default, *times = self._measure([self._default, *(f for _, f in field)], _VERDICT_ROUNDS)
        best = min(times)
        wins = best < _MARGIN * default
        self._entry.default_seconds = default
        self._entry.winner = field[times.index(best)][0].digest if wins else None
        self._entry.winner_seconds = best if wins else None

    def result(self) -> KernelResult:
        return KernelResult(
            self.kernel.name,
            self.kernel.calls,
            tuple(None if record.seconds == FAILED else record.seconds for record in self.records),
            self._entry.default_seconds,
            self._entry.winner_seconds,
            self._note,
        )
