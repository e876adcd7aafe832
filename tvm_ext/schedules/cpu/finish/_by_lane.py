"""Several steps of a product on Arm, for which each row's data is the lanes of one vector."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from tvm import tirx

from ...._machine import MicroKernel
from ...._tirkit import lanes_of
from ._lanes import Cell, kept

_Sums: TypeAlias = Sequence[Sequence[Cell]]  # by row, and then by vector
_Weights: TypeAlias = Callable[[int], list[tirx.Expr]]  # loads the vectors of one of the steps

# Of two vectors of four: the first halves and the second, side by side or interleaved.
_HALVES = [0, 1, 4, 5], [2, 3, 6, 7]
_INTERLEAVED = [0, 4, 1, 5], [2, 6, 3, 7]


@contextlib.contextmanager
def in_blocks(
    kernel: MicroKernel, sums: _Sums
) -> Iterator[Callable[[Sequence[tirx.Expr], _Weights], None]]:
    """A scope for a loop, and the function that writes its body from the data and the weights.

    If the micro-kernel takes 2 x 2 blocks, each pair of rows holds its sums so meanwhile.
    """
    paired = len(sums) // 2 * 2 if kernel.m == 2 else 0
    _exchange_halves(sums[:paired])
    yield functools.partial(_multiply, kernel, sums, paired)
    _exchange_halves(sums[:paired])


def _exchange_halves(sums: _Sums) -> None:
    """Two rows of four sums become two blocks, and the other way round."""
    for upper, lower in zip(sums[::2], sums[1::2], strict=True):
        for pair in zip(upper, lower, strict=True):
            made = [kept(tirx.Shuffle([cell.get() for cell in pair], half)) for half in _HALVES]
            for cell, value in zip(pair, made, strict=True):
                cell.set(value)


def _multiply(
    kernel: MicroKernel, sums: _Sums, paired: int, data: Sequence[tirx.Expr], load: _Weights
) -> None:
    def by_rows(step: int, weights: list[tirx.Expr]) -> None:
        for cells, words in zip(sums[paired:], data[paired:], strict=True):
            for cell, vector in zip(cells, weights, strict=True):
                cell.set(kernel.add(cell.get(), tirx.Shuffle([words], [step]), vector))

    if not paired:
        for step in range(lanes_of(data[0])):
            by_rows(step, load(step))
        return
    for step, half in zip((0, 2), _HALVES, strict=True):
        first, second = load(step), load(step + 1)
        by_rows(step, first)
        by_rows(step + 1, second)
        rows = [kept(tirx.Shuffle(data[row : row + 2], half)) for row in range(0, paired, 2)]
        for number, pair in enumerate(zip(first, second, strict=True)):
            for side, lanes in enumerate(_INTERLEAVED):
                columns = kept(tirx.Shuffle(list(pair), lanes))
                for cells, block in zip(sums[side:paired:2], rows, strict=True):
                    cells[number].set(kernel.add_block(cells[number].get(), block, columns))
