"""What a search found, as a table, as CSV and as a plot."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._files import PathLike, as_path
from .._log import as_table
from ..records import read_lines
from ._display import as_csv, draw_progress, new_figure, save_figure
from ._store import write_whole

_PLOTTED = 10  # kernels: as many as Matplotlib has colours


@dataclass(frozen=True)
class KernelResult:
    """One kernel. Times are seconds for one call."""

    name: str
    calls: int  # how often the program calls it
    trials: tuple[float | None, ...] = ()  # oldest first; None for one that failed
    default_seconds: float | None = None  # None if it was not searched
    tuned_seconds: float | None = None  # None unless a trial beat the default
    note: str = ""

    @property
    def seconds(self) -> float | None:
        """The time of the schedule that the database now gives."""
        return self.tuned_seconds or self.default_seconds


class Trial(NamedTuple):
    kernel: str
    number: int  # among the kernel's, from 1
    source: str  # the space that proposed it, and the user's rules that made it
    outcome: float | Exception  # its seconds, or why it failed

    def append_to(self, path: Path, elapsed: float) -> None:
        """Add a row to a CSV file. `elapsed` is the seconds since the search began."""
        outcome = self.outcome
        ms, error = ("", str(outcome)) if isinstance(outcome, Exception) else (outcome * 1e3, "")
        row = [self.kernel, self.number, self.source, ms and f"{ms:.5g}", f"{elapsed:.1f}", error]
        lines = read_lines(path) or [b"kernel,trial,source,ms,elapsed_s,error"]
        write_whole(path, b"\r\n".join([*lines, as_csv([row])]))


@dataclass(frozen=True)
class Report:
    """What `tune` returns. It prints as a table."""

    kernels: tuple[KernelResult, ...]

    def _rows(self) -> list[list[str]]:
        header = "kernel calls trials failed default_ms best_ms speedup winner note"
        rows = [header.split()]
        for kernel in self.kernels:
            counts = kernel.calls, len(kernel.trials), kernel.trials.count(None)
            default, best = kernel.default_seconds, kernel.seconds
            times = ["", "", ""]
            if default and best:
                times = [f"{default * 1e3:.4g}", f"{best * 1e3:.4g}", f"{default / best:.2f}"]
            winner = "tuned" if kernel.tuned_seconds else "default"
            rows.append([kernel.name, *map(str, counts), *times, winner, kernel.note])
        return rows

    def __str__(self) -> str:
        return as_table(self._rows())

    def save_csv(self, path: PathLike) -> None:
        """Write the table as CSV."""
        write_whole(as_path("path", path), as_csv(self._rows()))

    def save_plot(self, path: PathLike) -> None:
        """Write a PNG of best time against trials, for the ten kernels that take the most time."""
        figure = new_figure(9, 5)
        axes = figure.subplots()
        axes.set_title("Dashed: the default schedule")
        timed = [kernel for kernel in self.kernels if kernel.seconds and any(kernel.trials)]
        timed.sort(key=lambda kernel: -kernel.calls * (kernel.seconds or 0))
        for number, kernel in enumerate(timed[:_PLOTTED]):
            draw_progress(axes, kernel.name, number, kernel.trials, kernel.default_seconds)
        if timed:
            figure.legend(loc="outside lower center", ncols=2, fontsize="small")
        save_figure(figure, path)
