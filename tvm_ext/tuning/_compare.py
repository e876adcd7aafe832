"""Several tuning runs side by side."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .._files import PathLike, as_path
from .._log import as_table
from ..errors import InvalidTypeError, InvalidValueError
from ..records import FAILED, UNREADABLE, Record, Tables, as_folder, fingerprint
from ._display import as_csv, draw_progress, new_figure, plain, save_figure
from ._rematch import Entrant, Outcome, rematch
from ._rules import rules_in
from ._store import write_whole

_PLOTTED = 9  # kernels, three to a row


class _Run(NamedTuple):
    """One kernel's trials in one folder. Times are in seconds."""

    folder: int
    name: str | None  # stock MetaSchedule keeps none
    trials: list[float | None]
    default: float | None
    best: float | None  # by the verdict, if there is one
    entrant: Entrant
    makers: str = ""  # the user's rules in the winner
    outcome: Outcome = Outcome(None, "")


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. It prints as a table."""

    _folders: list[str]
    _kernels: list[tuple[str, list[_Run]]]

    def _rows(self) -> list[list[str]]:
        def ms(seconds: float | None) -> str:
            return f"{seconds * 1e3:.4g}" if seconds else ""

        header = "kernel run trials failed best_trial default_ms best_ms speedup"
        rows = [[*header.split(), "again_ms", "verdict", "made_by"]]
        for name, runs in self._kernels:
            for run in runs:
                fastest = min(filter(None, run.trials), default=None)
                counts = [len(run.trials), run.trials.count(None)]
                cells = [name, self._folders[run.folder], *map(str, counts)]
                cells.append(str(run.trials.index(fastest) + 1) if fastest else "")
                first, own = (x.outcome.seconds or x.best for x in (runs[0], run))
                cells += [
                    ms(run.default),
                    ms(run.best),
                    f"{first / own:.2f}" if first and own else "",
                ]
                rows.append([*cells, ms(run.outcome.seconds), run.outcome.verdict, run.makers])
        return rows

    def __str__(self) -> str:
        return as_table(self._rows())

    def save_csv(self, path: PathLike) -> None:
        """Write the table as CSV."""
        write_whole(as_path("path", path), as_csv(self._rows()))

    def save_plot(self, path: PathLike) -> None:
        """Write a PNG of each run's best time against trials, for the nine slowest kernels."""
        timed = [(name, [r for r in runs if any(r.trials)]) for name, runs in self._kernels]
        timed = [(name, runs) for name, runs in timed if runs]
        timed = sorted(timed, key=lambda kernel: -(kernel[1][0].best or 0))[:_PLOTTED]
        columns = min(max(len(timed), 1), 3)
        rows = max(math.ceil(len(timed) / columns), 1)
        figure = new_figure(4 * columns + 2, 3 * rows + 1)
        figure.suptitle("Dashed: the default schedule", fontsize="medium")
        for number, (name, runs) in enumerate(timed, 1):
            axes = figure.add_subplot(rows, columns, number, title=plain(name))
            for run in runs:
                draw_progress(axes, self._folders[run.folder], run.folder, run.trials, run.default)
            axes.legend(fontsize="small")
        save_figure(figure, path)


def compare(folders: Sequence[PathLike], *, timed: bool = True) -> Comparison:
    """The trials in `folders`, which `tune` or stock MetaSchedule wrote, kernel by kernel.

    The runs' winners are timed again on this machine, in turns, and a verdict says which is the
    fastest, or that they are within the noise. A speedup is over the first folder that has the
    kernel. With `timed=False`, or if the target cannot run here, it is from the recorded times.
    """
    if isinstance(folders, str) or not isinstance(folders, Sequence):
        raise InvalidTypeError(f"folders must be a list of paths, not {type(folders).__name__}")
    if not folders:
        raise InvalidValueError("folders must not be empty")
    kernels: dict[Hashable, list[_Run]] = {}
    for number, folder in enumerate(folders):
        for key, run in _runs(number, Tables.existing(as_folder(folder))):
            kernels.setdefault(key, []).append(run)
    named: list[tuple[str, list[_Run]]] = []
    names = [next((r.name for r in runs if r.name), "main") for runs in kernels.values()]
    for number, (name, runs) in enumerate(zip(names, kernels.values(), strict=True)):
        suffix = f" #{names[: number + 1].count(name)}" if names.count(name) > 1 else ""
        if timed and len(runs) > 1:
            pairs = zip(runs, rematch([run.entrant for run in runs]), strict=True)
            runs = [run._replace(outcome=outcome) for run, outcome in pairs]
        named.append((name + suffix, runs))
    return Comparison(list(map(str, folders)), named)


def _runs(folder: int, tables: Tables) -> Iterator[tuple[Hashable, _Run]]:
    groups: dict[Hashable, list[Record]] = {}
    for record in tables.records:
        groups.setdefault((record.workload, record.machine, str(record.shapes)), []).append(record)
    digests = tables.workload_digests()
    for records in groups.values():
        first = records[0]
        try:
            entrant = Entrant(tables.folder, tables.workload(first.workload), first)
            key = fingerprint(entrant.workload), str(first.shapes)
        except UNREADABLE:
            cause = f"the workload in line {first.workload + 1} is damaged or missing"
            raise InvalidValueError(f"database {tables.folder}: {cause}") from None
        trials = [None if record.seconds == FAILED else record.seconds for record in records]
        run = _Run(folder, None, trials, None, min(filter(None, trials), default=None), entrant)
        for entry in tables.entries:
            if entry.workload == digests[first.workload] and first.is_for(entry.target):
                makers = (rules_in(r.trace) for r in records if r.digest == entry.winner)
                run = run._replace(name=entry.name, makers=next(makers, ""))
                # A verdict is for the sizes of the last search.
                *_, last = (r for r in tables.records if r.workload == first.workload)
                if entry.default_seconds and last.shapes == first.shapes:
                    best = entry.winner_seconds or entry.default_seconds
                    run = run._replace(default=entry.default_seconds, best=best)
        yield key, run
