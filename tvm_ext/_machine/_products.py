"""A register tile of float32, for the kernels that are written as loops and not scheduled."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tvm import tirx

from .._tirkit import Buffer, Index, Variable, let, load, loop, prefetch, static
from ._microkernels import FMA
from ._tile import Tile

Sums: TypeAlias = Sequence[Sequence[Variable]]  # by row, and then by vector

_UNROLL = 4  # steps of the sum in one iteration of its loop


def accumulators(tile: Tile, initial: Callable[[int], tirx.Expr]) -> list[list[Variable]]:
    values = [let(initial(v)) for v in range(tile.vectors)]
    return [[Variable(value) for value in values] for _ in range(tile.rows)]


def accumulate(
    tile: Tile,
    sums: Sums,
    data: Buffer,
    rows: Sequence[tirx.Expr],
    weights: Buffer,
    first: tirx.Expr,
    depth: Index,
    strides: tuple[Index, Index] | None = None,
    ahead: tirx.Expr | None = None,
) -> None:
    """Add `depth` elements of `data` from each of `rows` on, times the weights from `first` on.

    `strides` are those of the data and the weights along the sum, unless the first is contiguous
    and the second packed. With `ahead`, a line of the weights that much further on is fetched every
    few steps.
    """
    data_stride, weight_stride = strides or (1, tile.block)

    def step(k: tirx.Expr | int, lane: int, loaded: Sequence[tirx.Expr]) -> None:
        at = first + k * weight_stride
        vectors = [let(load(weights, at + v * tile.width, tile.width)) for v in range(tile.vectors)]
        for n, (row, own) in enumerate(zip(rows, sums, strict=True)):
            x = let(
                tirx.Shuffle([loaded[n]], [lane]) if loaded else load(data, row + k * data_stride)
            )
            for total, weight in zip(own, vectors, strict=True):
                total.value = FMA.add(total.value, x, weight)

    unroll = next((n for n in (_UNROLL, 3) if (static(depth) or 1) % n == 0), 1)
    with loop(depth // unroll) as k:
        if ahead is not None:
            prefetch(weights, first + k * (unroll * weight_stride) + ahead)
        by_lane = unroll == tile.steps > 1 and static(data_stride) == 1
        loaded = [let(load(data, row + k * unroll, unroll)) for row in rows if by_lane]
        for i in range(unroll):
            step(k * unroll + i, i, loaded)
