"""MetaSchedule's evolutionary search, a batch at a time."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tvm
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.meta_schedule import _ffi_api
from tvm.s_tir.schedule import Trace
from tvm.target import Target

from ._rules import inline_marked
from ._store import FAILED

BATCH = 16
# TVM's 512 schedules for 4 generations suit batches of 64 on a server. These keep the time spent
# choosing a batch near the time spent measuring it.
_POPULATION = 64
_GENERATIONS = 3
_NO_LIMIT = 2**30


def cost_model(**options: Any) -> ms.CostModel:
    # TVM's default scores at random for the first 100 trials, which may be all that there are.
    return ms.cost_model.XGBModel(num_warmup_samples=BATCH, num_tuning_cores=1, **options)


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


class Search:
    """Proposes schedules of one workload, and learns from their times."""

    def __init__(
        self,
        workload: tvm.IRModule,
        target: Target,
        space: ms.SpaceGenerator,
        model: ms.CostModel,
        seed: Sequence[int],
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self._model = model
        self._best = ms.database.MemoryDatabase()
        self._workload = self._best.commit_workload(workload)
        strategy = ms.search_strategy.EvolutionarySearch(
            population_size=_POPULATION, init_min_unmeasured=BATCH, genetic_num_iters=_GENERATIONS
        )
        with _calling_back(self._seed()):
            # Python's constructor spends 40 s importing tensor intrinsics that no rule here uses.
            # One thread, as several would draw their random numbers in no fixed order.
            self._context = _ffi_api.TuneContext(
                workload, target, space, strategy, "main", 1, self._seed(), lambda *_log: None
            )
            _ffi_api.TuneContextInitialize(self._context)
            self._context.pre_tuning(_NO_LIMIT, BATCH, database=self._best, cost_model=model)

    def _seed(self) -> int:
        return int(self._rng.integers(1, 2**30))

    def propose(self) -> list[Trace]:
        """Up to `BATCH` traces that it has not proposed before, the most promising first."""
        with _calling_back(self._seed()):
            candidates = self._context.generate_measure_candidates()
        # As a postprocessor this would run on every member of every generation, and take several
        # times as long as the trials.
        allowed = [(c.sch, inline_marked(c.sch)) for c in candidates or ()]
        self.learn([(sch.trace, FAILED) for sch, is_allowed in allowed if not is_allowed])
        return [sch.trace for sch, is_allowed in allowed if is_allowed]

    def record(self, trace: Trace, seconds: float) -> ms.database.TuningRecord:
        arguments = ms.arg_info.ArgInfo.from_entry_func(self._workload.mod)
        target = self._context.target
        return ms.database.TuningRecord(trace, self._workload, [seconds], target, arguments)

    def learn(self, trials: Sequence[tuple[Trace, float]]) -> None:
        records = [self.record(trace, seconds) for trace, seconds in trials]
        for record in records:
            self._best.commit_tuning_record(record)
        # TVM's replay leaves out our inlining, so the model learns from what it will be shown.
        candidates = [record.as_measure_candidate() for record in records]
        results = [ms.runner.RunnerResult([seconds], None) for _, seconds in trials]
        with _calling_back(self._seed()):
            self._model.update(self._context, candidates, results)
