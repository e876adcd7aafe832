"""Sharing trials among the kernels of a program."""

import contextlib
import importlib.util
import numbers
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tvm
from tqdm import tqdm
from tvm import tirx
from tvm.target import Target

from .._tirkit import TargetLike
from ..errors import InvalidTypeError, InvalidValueError, SetupError
from ..frontends import Shapes, is_model, open_source
from ..pipeline import FLOAT32, checked_precision, has_relax, with_precision
from ..records import DatabaseLike, is_database_object
from ..schedules import StaleRecordWarning, as_program
from ._kernels import Kernel, distinct, kernels_of
from ._measure import Measurer
from ._methods import Methods
from ._parts import Parts, as_parts
from ._report import KernelResult, Report, Trial
from ._rules import tunable_target
from ._sizes import symbolic_names
from ._store import open_store
from ._task import Task

_PACKAGES = ("filelock", "matplotlib", "xgboost")
_TURN = 8  # trials of one kernel between two verdicts


def tune(
    what: Any,
    target: TargetLike = "llvm",
    *,
    trials: int,
    database: DatabaseLike,
    seed: int = 0,
    progress: bool = True,
    sizes: Mapping[str | tirx.Var, int] | None = None,
    shapes: Shapes | None = None,
    precision: str = FLOAT32,
    rules: Sequence[Any] = (),
    space: Any = None,
    cost_model: Any = None,
    strategy: Any = None,
    builder: Any = None,
    runner: Any = None,
) -> Report:
    """Search for faster schedules of `what`, and keep them in `database`.

    `what` is anything that `build` or `compile_model` takes, such as `f.tensors(x, w)` of a `jit`
    function, and `shapes` and `precision` are for a model, as they are there. `trials` is the
    total over its kernels, and counts those that the database holds already, so the same call
    resumes an interrupted search. With `rules` or `space` it counts only those of the same space.
    A kernel's first trial is its default schedule. Another wins only if it gives the default's
    answers and beats it when the two are timed in turns. Pass `database=` to `build`, `schedule`,
    `jit` or `compile_model` to use the winners.

    `sizes` gives each symbolic dimension, by its name or its variable, a value to be timed at.

    `rules` are MetaSchedule's `ScheduleRule`s, or functions from a schedule and a block to a list
    of schedules, and are applied before ours. `space`, `cost_model`, `strategy`, `builder` and
    `runner` are MetaSchedule's objects or names, and replace ours. With `runner="rpc"` or an
    `RPCConfig`, trials run on the servers of an RPC tracker.

    The report lists every kernel, with the reason for any that cannot be searched. A folder also
    gets it, as `results.csv` and `results.png`, and a row for each trial in `trials.csv`.
    """
    resolved = tunable_target(target)
    if callable(getattr(what, "tensors", None)):
        raise InvalidTypeError(
            "what is a jit function: give it its arguments, as in f.tensors(x, w)"
        )
    if shapes is None and (isinstance(what, tvm.IRModule) or not is_model(what)):
        program = as_program(what)
    else:
        program = open_source(what).with_shapes({} if shapes is None else shapes).to_relax()
    if checked_precision(precision) != FLOAT32:
        if not has_relax(program):
            raise InvalidValueError("precision is for a model: give a kernel tensors of that dtype")
        program = with_precision(program, precision)
    trials, seed = _integer("trials", trials, 1), _integer("seed", seed, 0)
    if not isinstance(sizes, Mapping | None):
        raise InvalidTypeError(f"sizes must be a dict, not {type(sizes).__name__}")
    named = {str(getattr(key, "name", key)): value for key, value in (sizes or {}).items()}
    named = {name: _integer(f"sizes[{name!r}]", value, 1) for name, value in named.items()}
    known = symbolic_names(program)
    if unknown := sorted(named.keys() - known):
        raise InvalidValueError(
            f"sizes names {unknown[0]!r}, but the symbolic dimensions are {sorted(known)}"
        )
    require_packages()
    parts = as_parts(rules, space, cost_model, strategy, builder, runner)
    kernels = kernels_of(program, resolved, named)
    return tune_kernels(kernels, resolved, trials, database, seed, progress, parts)


def _integer(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise InvalidTypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < least:
        raise InvalidValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def require_packages() -> None:
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise SetupError(f"tuning needs {', '.join(missing)}. Run: pip install 'tvm-ext[tune]'")


def tune_kernels(
    kernels: Sequence[Kernel],
    target: Target,
    trials: int,
    database: DatabaseLike,
    seed: int,
    progress: bool,
    parts: Parts,
) -> Report:
    """`tune`, for checked arguments."""
    start, kernels = time.perf_counter(), distinct(kernels)
    weight_bytes = sum(kernel.constant_bytes for kernel in kernels)
    with contextlib.closing(Measurer(target, parts)) as measurer, open_store(database) as store:
        methods = Methods(target, parts, weight_bytes)
        tasks = [Task(k, methods, store, measurer, seed) for k in kernels if not k.obstacle]
        done = sum(task.spent for task in tasks)
        hidden = not progress or not tasks
        with tqdm(total=max(trials, done), initial=done, unit="trial", disable=hidden) as bar:
            for trial in _spend(tasks, trials - done, max(_TURN, 2 * measurer.width), bar):
                trial.append_to(store.folder / "trials.csv", time.perf_counter() - start)
        stale = [f"{task.stale} of {task.kernel.name!r}" for task in tasks if task.stale]
        if stale := store.unreadable + stale:
            message = f"database {database}: records that no longer apply are kept: "
            warnings.warn(message + ", ".join(stale), StaleRecordWarning, stacklevel=3)
        skipped = [
            KernelResult(kernel.name, kernel.calls, note=f"not searched: {kernel.obstacle}")
            for kernel in kernels
            if kernel.obstacle
        ]
        report = Report((*(task.result() for task in tasks), *skipped))
        if not is_database_object(database):
            report.save_csv(store.folder / "results.csv")
            report.save_plot(store.folder / "results.png")
    return report


def _spend(tasks: list[Task], trials: int, turn: int, bar: tqdm) -> Iterator[Trial]:
    """Give each kernel a share of the trials that follows its share of the program's time."""
    for task in tasks:
        bar.set_description(task.kernel.name)
        task.start()
    # With few trials, whole turns would all go to the first few kernels.
    turn = min(turn, max(trials // max(len(tasks), 1), 1))
    while trials > 0 and (active := [task for task in tasks if not task.is_done]):
        task = max(active, key=lambda t: t.kernel.calls * t.seconds / (len(t.records) + turn))
        bar.set_description(task.kernel.name)
        for trial in task.run(min(turn, trials)):
            trials -= 1
            bar.update()
            yield trial
        task.judge()
        bar.set_postfix_str(f"best {task.seconds * 1e3:.4g} ms")
    for task in tasks:
        task.close()
