"""Sharing trials among the kernels of a program."""

import contextlib
import importlib.util
import math
import numbers
import warnings
from collections.abc import Sequence

from tqdm import tqdm
from tvm.target import Target, codegen

from .._threads import default_thread_count
from .._tirkit import TargetLike
from ..errors import InvalidTypeError, InvalidValueError, SetupError, UnsupportedError
from ..records import DatabaseLike, as_folder
from ..runtime import Buildable, as_program
from ..schedules import StaleRecordWarning
from ._kernels import Kernel, distinct, kernels_of
from ._layer_space import LayerFeatures
from ._report import KernelResult, Report
from ._rules import cpu_target
from ._search import BATCH, cost_model
from ._store import open_store
from ._task import Session, Task
from ._worker import Worker

_PACKAGES = ("filelock", "matplotlib", "xgboost")


def tune(
    what: Buildable,
    target: TargetLike = "llvm",
    *,
    trials: int,
    database: DatabaseLike,
    seed: int = 0,
    progress: bool = True,
) -> Report:
    """Search for faster schedules of `what`, and keep them in the folder `database`.

    `what` is anything that `build` takes. `trials` is the total over its kernels, and counts those
    that the database holds already, so the same call resumes an interrupted search. A schedule
    wins only if it gives the default's answers and beats it when the two are timed in turns. Pass
    the folder as `database=` to `build`, `schedule`, `jit` or `compile_model` to use the winners.

    The report lists every kernel, with the reason for any that cannot be searched. It is also
    written to the folder, as `results.csv` and `results.png`. Progress goes to stderr.
    """
    resolved = local_target(target)
    program = as_program(what)
    for name, value, least in (("trials", trials, 1), ("seed", seed, 0)):
        if not isinstance(value, numbers.Integral) or isinstance(value, bool):
            raise InvalidTypeError(f"{name} must be an integer, not {type(value).__name__}")
        if value < least:
            raise InvalidValueError(f"{name} must be at least {least}, not {value}")
    kernels = kernels_of(program, resolved)
    return tune_kernels(kernels, resolved, int(trials), database, int(seed), progress)


def local_target(target: TargetLike) -> Target:
    resolved = cpu_target(target)
    host = codegen.llvm_get_system_triple()
    triple = str(resolved.attrs.get("mtriple", host))
    if triple.partition("-")[0] != host.partition("-")[0]:
        raise UnsupportedError(f"target is for {triple}, but trials run on this host, a {host}")
    return resolved


def tune_kernels(
    kernels: Sequence[Kernel],
    target: Target,
    trials: int,
    database: DatabaseLike,
    seed: int = 0,
    progress: bool = True,
) -> Report:
    """`tune`, for checked arguments."""
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        raise SetupError(f"tuning needs {', '.join(missing)}. Run: pip install 'tvm-ext[tune]'")
    folder, kernels = as_folder(database), distinct(kernels)
    weight_bytes = sum(4 * k.calls * math.prod(k.layer.weight) for k in kernels if k.layer)
    target = Target({"num-cores": default_thread_count(), **target.export()})
    with open_store(folder) as store, contextlib.closing(Worker(target)) as worker:
        models = cost_model(), cost_model(extractor=LayerFeatures())
        session = Session(target, store, worker, *models, seed, weight_bytes)
        tasks = [Task(kernel, session) for kernel in kernels if not kernel.obstacle]
        done = sum(len(task.records) for task in tasks)
        hidden = not progress or not tasks
        with tqdm(total=max(trials, done), initial=done, unit="trial", disable=hidden) as bar:
            _spend(tasks, trials - done, bar)
        stale = [f"{task.stale} of {task.kernel.name!r}" for task in tasks if task.stale]
        if stale := store.unreadable + stale:
            message = f"database {folder}: records that no longer apply are kept: "
            warnings.warn(message + ", ".join(stale), StaleRecordWarning, stacklevel=3)
        skipped = [
            KernelResult(kernel.name, kernel.calls, note=f"not searched: {kernel.obstacle}")
            for kernel in kernels
            if kernel.obstacle
        ]
        report = Report((*(task.result() for task in tasks), *skipped))
        report.save_csv(folder / "results.csv")
        report.save_plot(folder / "results.png")
    return report


def _spend(tasks: list[Task], trials: int, bar: tqdm) -> None:
    """Give each kernel a share of the trials that follows its share of the program's time."""
    for task in tasks:
        bar.set_description(task.kernel.name)
        task.start()
    # With few trials, whole batches would all go to the first few kernels.
    turn = min(BATCH, max(trials // max(len(tasks), 1), 1))
    while trials > 0 and (active := [task for task in tasks if not task.is_done]):
        task = max(active, key=lambda t: t.kernel.calls * t.seconds / (len(t.records) + turn))
        bar.set_description(task.kernel.name)
        for _ in task.run(min(turn, trials)):
            trials -= 1
            bar.update()
        task.judge()
        bar.set_postfix_str(f"best {task.seconds * 1e3:.4g} ms")
