"""Tuning one kernel: its trials, and the verdict between the best of them and the default."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace

from .._log import LOG, first_line
from .._refusals import is_from_tvm
from ..records import FAILED, UNREADABLE, Record, named_like, stored_trace
from ..schedules import replay_record
from ._kernels import Kernel
from ._measure import Measurer
from ._methods import Methods
from ._report import KernelResult, Trial
from ._rules import rules_in
from ._search import Search, space_digest
from ._store import Store
from ._trial import MARGIN, Candidate
from ._worker import TrialError

_VERDICT_ROUNDS = 5
_CHALLENGERS = 2  # of a batch's best, as one short timing may flatter a candidate
_HOPELESS = 1.25  # times the standing best; a slower trial is not timed again
_COMPILE_SECONDS = 30
_DEFAULT_SECONDS = 600
_CALLS_ALLOWED = 50  # a function is stopped after the time of this many calls of the default


class _Proposal(NamedTuple):
    trace: Trace
    candidate: Candidate
    key: int  # equal for traces that give the same module
    search: Search | None = None  # None for the default's trace
    proposed: ms.MeasureCandidate | None = None


class Task:
    def __init__(
        self, kernel: Kernel, methods: Methods, store: Store, measurer: Measurer, seed: int
    ) -> None:
        self.kernel, self._store, self._measurer = kernel, store, measurer
        self._methods, self._seed = methods, seed
        self._entry, form = store.entry(kernel.name, kernel.forms, methods.target)
        self._workload = named_like(form, store.workload(self._entry))
        self._method = methods.of(kernel, self._workload)
        self._sized = kernel.sized(self._workload)
        self._arguments = ms.arg_info.ArgInfo.from_entry_func(self._sized)
        shapes = [list(argument.shape) for argument in self._arguments]
        self.records = [r for r in store.records(self._entry) if r.shapes in (shapes, None)]
        self._times: dict[int, float | None] = {}  # by key; None until it is measured
        self._searches: list[Search] = []
        self._first = None if self._method.first is None else self._proposal(self._method.first)
        parts, self._space = methods.parts, None  # the digest of a space that is the user's
        if parts.rules or parts.space:
            self._space = space_digest(self._sized, methods.target, self._method.spaces[0])
        self.stale = 0
        self.is_done = False
        self._note = ""

    @property
    def seconds(self) -> float:
        """The time of a call as `build` would schedule it now."""
        return self._entry.winner_seconds or self._entry.default_seconds or math.inf

    @property
    def spent(self) -> int:
        """The stored trials that count. With the user's rules or space, only theirs do."""
        return self._store.spent_in(self._space, self.records) if self._space else len(self.records)

    def start(self) -> None:
        """Take up the stored records, and bring the verdict up to date with them."""
        entry, standing, earlier = self._entry, None, []
        for record in self.records:
            try:
                sch = replay_record(self._workload, record.trace)
            except UNREADABLE:
                self.stale += 1
                continue
            earlier.append((sch.trace, record.seconds))
            self._times[tvm_ffi.structural_hash(sch.mod)] = record.seconds
            standing = record.digest if record.digest == entry.winner else standing
        # The verdict on a symbolic kernel may be from other sizes.
        if entry.tvm_version != tvm.__version__ or standing != entry.winner or self.kernel.sizes:
            entry.tvm_version, entry.judged = tvm.__version__, 0
            entry.winner = entry.winner_seconds = entry.default_seconds = None
        target, strategy = self._methods.target, self._methods.parts.strategy
        seed = [self._seed, len(self.records)]
        self._searches = [
            Search(self._sized, target, space, strategy, seed, earlier)
            for space in self._method.spaces
        ]
        default = self._method.default
        try:
            if entry.default_seconds is None:
                [entry.default_seconds] = self._measurer.in_turns(
                    default, [default], _VERDICT_ROUNDS, _DEFAULT_SECONDS
                )
        except TrialError as error:
            self._stop(f"not searched: {error}")
        else:
            self.judge()

    def _stop(self, note: str) -> None:
        self.is_done, self._note = True, note

    def run(self, count: int) -> Iterator[Trial]:
        """Make up to `count` trials, and yield each as it is stored."""
        proposals = self._proposals(count)
        if not proposals and not self.is_done:
            self._stop(self._note or "its search space is exhausted")
        candidates = [proposal.candidate for proposal in proposals]
        outcomes = self._measurer.each(self._method.default, candidates, self._timeout(1))
        for proposal, outcome in zip(proposals, outcomes, strict=True):
            seconds = FAILED if isinstance(outcome, TrialError) else outcome
            self._times[proposal.key] = seconds
            self.records.append(
                self._store.add(self._entry, proposal.trace, seconds, self._arguments)
            )
            if self._space:
                self._store.charge(self._space, self.records[-1])
            if proposal.search is not None:
                proposal.search.report(proposal.proposed, seconds)
            source = proposal.search.space.name if proposal.search else "default"
            if makers := rules_in(self.records[-1].trace):
                source += f": {makers}"
            yield Trial(self.kernel.name, len(self.records), source, outcome)
        for search in list(self._searches):
            with self._surviving(search):
                search.learn()

    def close(self) -> None:
        for search in self._searches:
            search.close()

    @contextlib.contextmanager
    def _surviving(self, search: Search) -> Iterator[None]:
        """One of MetaSchedule's internal checks ends that search alone."""
        try:
            yield
        except UNREADABLE as error:
            parts = self._methods.parts
            if not is_from_tvm(error) or parts.rules or parts.space or parts.strategy:
                raise
            self._searches.remove(search)
            self._note = f"MetaSchedule failed: {first_line(error)}"

    def _proposals(self, count: int) -> list[_Proposal]:
        """The default's trace at first, and then one from each space in turn."""
        proposals, idle = [], 0
        if self._first is not None and self._first.key not in self._times:
            self._times[self._first.key] = None
            proposals.append(self._first)
        while len(proposals) < count and idle < len(self._searches):
            search, proposal = self._searches.pop(0), None
            self._searches.append(search)
            with self._surviving(search):
                proposal = self._next_from(search)
                idle = 0 if proposal else idle + 1
            proposals += [proposal] if proposal else []
        return proposals

    def _next_from(self, search: Search) -> _Proposal | None:
        while (proposed := search.propose()) is not None:
            trace = search.space.complete(proposed.sch)
            proposal = None if trace is None else self._proposal(trace)
            if proposal is None or proposal.key in self._times:
                search.reject(proposed, FAILED if proposal is None else self._times[proposal.key])
                continue
            self._times[proposal.key] = None
            return proposal._replace(search=search, proposed=proposed)
        return None

    def _proposal(self, trace: Trace) -> _Proposal | None:
        """What `build` will make of the trace once it is stored, and not the search's own copy."""
        rebuilt = self._rebuilt(stored_trace(trace))
        return None if rebuilt is None else _Proposal(trace, *rebuilt)

    def _rebuilt(self, trace: Any) -> tuple[Candidate, int] | None:
        try:
            sch = replay_record(self._workload, trace)
            return self._method.candidate(sch), tvm_ffi.structural_hash(sch.mod)
        except UNREADABLE as error:
            LOG.info("%s: a trace is passed over, as %s", self.kernel.name, first_line(error))
            return None

    def _timeout(self, rounds: int) -> float:
        """For each candidate."""
        return _COMPILE_SECONDS + _CALLS_ALLOWED * rounds * (self._entry.default_seconds or 0)

    def judge(self) -> None:
        """Time the best new records again, in turns with the default and the standing winner."""
        entry = self._entry
        new = sorted(self.records[entry.judged :], key=lambda record: record.seconds)
        hopeful = [record for record in new if record.seconds < _HOPELESS * self.seconds]
        field = [pair for _, pair in zip(range(_CHALLENGERS), self._rivals(hopeful), strict=False)]
        if field:
            field += self._rivals([r for r in self.records if r.digest == entry.winner])
            with contextlib.suppress(TrialError):  # the verdict stays as it was
                self._decide(field)
        entry.judged = len(self.records)
        self._store.save()

    def _rivals(self, records: list[Record]) -> Iterator[tuple[Record, Candidate]]:
        """Those that replay, and are not the default schedule itself."""
        default = self._first and self._first.key
        for record in records:
            if (rebuilt := self._rebuilt(record.trace)) and rebuilt[1] != default:
                yield record, rebuilt[0]

    def _decide(self, field: list[tuple[Record, Candidate]]) -> None:
        candidates = [self._method.default, *(candidate for _, candidate in field)]
        timeout = len(candidates) * self._timeout(_VERDICT_ROUNDS)
        default, *times = self._measurer.in_turns(
            self._method.default, candidates, _VERDICT_ROUNDS, timeout
        )
        best = min(times)
        wins = best < MARGIN * default
        self._entry.default_seconds = default
        self._entry.winner = field[times.index(best)][0].digest if wins else None
        self._entry.winner_seconds = best if wins else None

    def result(self) -> KernelResult:
        unchecked = "" if self._measurer.checks_answers else "no answers were checked"
        winners = (record for record in self.records if record.digest == self._entry.winner)
        makers = next((rules_in(record.trace) for record in winners), "")
        return KernelResult(
            self.kernel.name,
            self.kernel.calls,
            tuple(None if record.seconds == FAILED else record.seconds for record in self.records),
            self._entry.default_seconds,
            self._entry.winner_seconds,
            "; ".join(filter(None, [makers and f"made by {makers}", self._note, unchecked])),
        )
