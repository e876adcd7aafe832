"""What a search found, as a table, as CSV and as a plot."""

import csv
import io
import os
from dataclasses import dataclass

import numpy as np

from .._files import as_path
from ..errors import SetupError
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
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def save_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the table as CSV."""
        text = io.StringIO()
        csv.writer(text).writerows(self._rows())
        write_whole(as_path("path", path), text.getvalue().encode())

    def save_plot(self, path: str | os.PathLike[str]) -> None:
        """Write a PNG of best time against trials, for the ten kernels that take the most time."""
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise SetupError("a plot needs matplotlib. Run: pip install 'tvm-ext[tune]'") from None
        figure = Figure(figsize=(9, 5), layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel="trials", ylabel="best time (ms)", title="Dashed: the default schedule")
        timed = [kernel for kernel in self.kernels if kernel.seconds and any(kernel.trials)]
        timed.sort(key=lambda kernel: -kernel.calls * (kernel.seconds or 0))
        for kernel in timed[:_PLOTTED]:
            best = np.fmin.accumulate(np.array(kernel.trials, float)) * 1e3
            label = kernel.name.replace("$", r"\$")  # or Matplotlib would parse it as a formula
            (line,) = axes.step(range(1, len(best) + 1), best, ".-", where="post", label=label)
            axes.axhline((kernel.default_seconds or 0) * 1e3, color=line.get_color(), ls="--")
        if timed:
            axes.set_yscale("log")
            figure.legend(loc="outside lower center", ncols=2, fontsize="small")
        image = io.BytesIO()
        figure.savefig(image, format="png")
        write_whole(as_path("path", path), image.getvalue())
