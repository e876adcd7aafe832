"""Rows as CSV, and a search's progress as a plot."""

import csv
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._files import PathLike, as_path
from ..errors import SetupError
from ._store import write_whole


def as_csv(rows: Sequence[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def new_figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise SetupError("a plot needs matplotlib. Run: pip install 'tvm-ext[tune]'") from None
    return Figure(figsize=(width, height), layout="constrained")


def plain(text: str) -> str:
    """Matplotlib would parse what stands between two $ as a formula, and hide a leading _."""
    return text.replace("$", r"\$").replace("_", " _", text.startswith("_"))


def draw_progress(
    axes: Any, label: str, colour: int, trials: Sequence[float | None], default: float | None
) -> None:
    """The best time against the number of trials, and the default's time as a dashed line."""
    from matplotlib.ticker import MaxNLocator

    best = np.fmin.accumulate(np.array(trials, float)) * 1e3
    numbers = range(1, len(best) + 1)
    axes.step(numbers, best, ".-", where="post", label=plain(label), color=f"C{colour}")
    if default:
        axes.axhline(default * 1e3, color=f"C{colour}", ls="--", lw=1)
    axes.set(xlabel="trials", ylabel="best time (ms)", yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def save_figure(figure: Any, path: PathLike) -> None:
    image = io.BytesIO()
    figure.savefig(image, format="png")
    write_whole(as_path("path", path), image.getvalue())
