"""One of MetaSchedule's strategies at work on one search space."""

import contextlib
import importlib
import json
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tvm
from tvm import s_tir
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace
from tvm.target import Target

from .._tirkit import is_cpu, top_level, tune_context
from ..records import UNREADABLE, digest, stored_trace

_T = TypeVar("_T")
# TVM's 512 schedules for 4 generations suit batches of 64 on a server. These keep the time spent
# choosing a batch near the time spent measuring it.
_POPULATION = 64
_GPU_POPULATION = 512  # nine in ten tilings of each product break a GPU's limits
_GENERATIONS = 3
_NO_LIMIT = 2**30
_BARREN = 48  # candidates in a row of no use, after which a space counts as exhausted


class Space(NamedTuple):
    name: str
    generators: Callable[[], list[ms.SpaceGenerator]]  # ever wider ones, to search in turn
    model: ms.CostModel
    batch: int
    # The whole trace of a candidate, or None if it is not allowed. As a postprocessor this would
    # run on every member of every generation, and take several times as long as the trials.
    complete: Callable[[s_tir.Schedule], Trace | None]
    # A whole trace as the strategy and the cost model see it, or None if it is another space's.
    recall: Callable[[Trace], Trace | None]
    population: int = _POPULATION  # on the CPU


def cost_model(warm_up: int, **options: Any) -> ms.CostModel:
    # TVM's default scores at random for the first 100 trials, which may be all that there are.
    return ms.cost_model.XGBModel(num_warmup_samples=warm_up, num_tuning_cores=1, **options)


@contextlib.contextmanager
def _calling_back(seed: int) -> Iterator[None]:
    """For a call into the search, which calls Python in turn.

    The search takes an exception for a bad candidate, so Ctrl-C must wait until it returns. And
    the cost model draws from NumPy's global generator, which is the user's.
    """
    state, pending = np.random.get_state(), []
    np.random.seed(seed)
    defers = threading.current_thread() is threading.main_thread()
    defers = defers and callable(signal.getsignal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, lambda *_: pending.append(True)) if defers else None
    try:
        yield
    finally:
        np.random.set_state(state)
        if defers:
            signal.signal(signal.SIGINT, previous)
        if pending:
            signal.raise_signal(signal.SIGINT)


def _with_intrinsics(start: Callable[[], _T]) -> _T:
    """`start()`, once more if it asks for TVM's tensor intrinsics, which are slow to import."""
    try:
        return start()
    except ValueError as error:
        if "TensorIntrin" not in str(error):
            raise
    importlib.import_module("tvm.s_tir.tensor_intrin")
    return start()


def space_digest(workload: tvm.IRModule, target: Target, space: Space) -> str:
    """Of the steps that a space offers for a workload. A rule that was edited has another."""
    generator, _held = space.generators()[0], top_level(workload["main"])  # as in `replay_record`

    def design() -> list[s_tir.Schedule]:
        strategy = ms.search_strategy.ReplayTrace()
        return tune_context(
            workload, target, generator.clone(), strategy, 1
        ).generate_design_space()

    with _calling_back(1):
        steps = [stored_trace(sch.trace)[0] for sch in _with_intrinsics(design)]
    return digest(json.dumps(steps).encode())


class Search:
    """Proposes schedules of one workload, and learns from their times."""

    def __init__(
        self,
        workload: tvm.IRModule,
        target: Target,
        space: Space,
        strategy: ms.SearchStrategy | None,
        seed: Sequence[int],
        earlier: Sequence[tuple[Trace, float]] = (),
    ) -> None:
        self.space, self._module, self._target = space, workload, target
        self._held = top_level(workload["main"])  # as in `replay_record`
        self._strategy = strategy or ms.search_strategy.EvolutionarySearch(
            population_size=space.population if is_cpu(target) else _GPU_POPULATION,
            init_min_unmeasured=space.batch,
            genetic_num_iters=_GENERATIONS,
        )
        self._rng = np.random.default_rng(seed)
        recalled = ((space.recall(trace), seconds) for trace, seconds in earlier)
        self._history = [(trace, seconds) for trace, seconds in recalled if trace is not None]
        self._generators: list[ms.SpaceGenerator] | None = None
        self._context: Any = None
        self._waiting: list[ms.MeasureCandidate] = []
        self._results: list[tuple[ms.MeasureCandidate, float]] = []
        self._unanswered = self._barren = 0
        self.is_exhausted = False

    def _seed(self) -> int:
        return int(self._rng.integers(1, 2**30))

    def propose(self) -> ms.MeasureCandidate | None:
        """The next candidate, to `report` or `reject`.

        There is none if the space is exhausted, or if the last batch still waits for its times.
        """
        while not self._waiting and not self._unanswered and not self.is_exhausted:
            self.learn()
            if self._context is None or self._barren >= _BARREN:
                self._widen()
                continue
            with _calling_back(self._seed()):
                self._waiting = list(self._context.generate_measure_candidates() or ())
            self._barren += 0 if self._waiting else _BARREN // 3
        if not self._waiting:
            return None
        self._unanswered += 1
        return self._waiting.pop(0)

    def report(self, candidate: ms.MeasureCandidate, seconds: float) -> None:
        self._results.append((candidate, seconds))
        self._unanswered -= 1
        self._barren = 0

    def reject(self, candidate: ms.MeasureCandidate, seconds: float | None) -> None:
        """It needs no trial. `seconds` is its time, if that is known already."""
        self._results += [] if seconds is None else [(candidate, seconds)]
        self._unanswered -= 1
        self._barren += 1

    def learn(self) -> None:
        """Tell the strategy and the cost model what was reported since the last call."""
        results, self._results = self._results, []
        if results:
            trials = [(candidate.sch.trace, seconds) for candidate, seconds in results]
            self._history += trials
            candidates = [candidate for candidate, _ in results]
            with _calling_back(self._seed()):
                self._context.notify_runner_results(candidates, _as_results(trials))
            self._take_in(trials)

    def close(self) -> None:
        if self._context is not None:
            self._context.post_tuning()
            self._context = None

    def _widen(self) -> None:
        is_first = self._generators is None
        if self._generators is None:
            self._generators = self.space.generators()
        self.close()
        self._barren, self.is_exhausted = 0, not self._generators
        if self.is_exhausted:
            return
        generator = self._generators.pop(0)
        self._best = ms.database.MemoryDatabase()
        self._workload = self._best.commit_workload(self._module)
        with _calling_back(self._seed()):
            _with_intrinsics(lambda: self._start(generator))
        self._take_in(self._history, is_first)

    def _start(self, generator: ms.SpaceGenerator) -> None:
        # One thread, as several would draw their random numbers in no fixed order.
        parts = self._module, self._target, generator.clone(), self._strategy.clone()
        context = tune_context(*parts, self._seed())
        model = self.space.model
        context.pre_tuning(_NO_LIMIT, self.space.batch, database=self._best, cost_model=model)
        self._context = context

    def _take_in(self, trials: Sequence[tuple[Trace, float]], are_new: bool = True) -> None:
        arguments = ms.arg_info.ArgInfo.from_entry_func(self._module)
        candidates, usable = [], []
        for trace, seconds in trials:
            record = ms.database.TuningRecord(
                trace, self._workload, [seconds], self._target, arguments
            )
            with contextlib.suppress(*UNREADABLE):
                # TVM's replay leaves out our inlining: the model learns from what it will be shown.
                candidates.append(record.as_measure_candidate())
                usable.append((trace, seconds))
                if self._is_member(trace):
                    self._best.commit_tuning_record(record)
        if candidates and are_new:
            with _calling_back(self._seed()):
                self.space.model.update(self._context, candidates, _as_results(usable))

    def _is_member(self, trace: Trace) -> bool:
        """The strategy fails on a record that the space's postprocessors refuse."""
        sch = s_tir.Schedule(self._module, error_render_level="none")
        trace.apply_to_schedule(sch, remove_postproc=True)
        sch.enter_postproc()
        with _calling_back(self._seed()):
            return all(step.apply(sch) for step in self._context.space_generator.postprocs or ())


def _as_results(trials: Sequence[tuple[Trace, float]]) -> list[ms.runner.RunnerResult]:
    return [ms.runner.RunnerResult([seconds], None) for _, seconds in trials]
