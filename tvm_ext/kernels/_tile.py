"""The code of a register tile: a few pixels by a block of output channels."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from tvm import tirx

from .._tirkit import (
    FLOAT_DOT,
    Buffer,
    Dot,
    Index,
    Machine,
    Tile,
    Variable,
    load,
    loop,
    prefetch,
    ranked_tiles,
    splat,
    static,
)
from ._vectors import let

Sums: TypeAlias = Sequence[Sequence[Variable]]  # by row, and then by vector

_UNROLL = 4  # steps of the sum in one turn of its loop
_SUMMED = 512  # steps in a partial sum
_SEARCHED = 6  # tiles in a search space


def best_tiles(machine: Machine, pixels: int | None, channels: int) -> list[Tile]:
    """The few that are worth a trial, the default first."""
    return ranked_tiles(machine, pixels, channels, machine.width(channels))[:_SEARCHED]


def pack_blocks(tile: Tile, matrix: np.ndarray) -> np.ndarray:
    """`[..., depth, channels]` as `[..., blocks, depth, block]`. The last block may overlap."""
    channels = matrix.shape[-1]
    starts = np.minimum(np.arange(0, channels, tile.block), channels - tile.block)
    return np.stack([matrix[..., start : start + tile.block] for start in starts], axis=-3)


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
    *,
    ahead: tirx.Expr | None = None,
    dot: Dot = FLOAT_DOT,
) -> None:
    """Add `depth` words of `data` from each of `rows` on, times the weights from `first` on.

    `strides` are those of the data and the weights along the sum, unless the first is contiguous
    and the second packed. With `ahead`, a line of the weights that much further on is fetched every
    few steps.
    """
    data_stride, weight_stride = strides or (dot.group, tile.block)

    def step(k: tirx.Expr | int) -> None:
        at = first + k * weight_stride
        vectors = [let(load(weights, at + v * tile.width, tile.width)) for v in range(tile.vectors)]
        for row, own in zip(rows, sums, strict=True):
            x = let(dot.word(data, row + k * data_stride, tile.width))
            for total, weight in zip(own, vectors, strict=True):
                total.value = dot.add(total.value, x, weight)

    unroll = next((n for n in (_UNROLL, 3) if (static(depth) or 1) % n == 0), 1)
    with loop(depth // unroll) as k:
        if ahead is not None:
            prefetch(weights, first + k * (unroll * weight_stride) + ahead)
        for i in range(unroll):
            step(k * unroll + i)


def accumulate_in_blocks(
    tile: Tile,
    sums: Sums,
    data: Buffer,
    rows: Sequence[tirx.Expr],
    weights: Buffer,
    first: tirx.Expr,
    depth: int,
    **options: Any,
) -> None:
    """`accumulate` for floats, by way of partial sums, which keep a long one accurate."""

    def add(start: Index, count: int) -> None:
        partial = accumulators(tile, lambda _: splat(0, tile.width))
        at, starts = first + start * tile.block, [row + start for row in rows]
        accumulate(tile, partial, data, starts, weights, at, count, **options)
        for total, part in zip(itertools.chain(*sums), itertools.chain(*partial), strict=True):
            total.value += part.value

    if depth >= _SUMMED:
        with loop(depth // _SUMMED) as i:
            add(i * _SUMMED, _SUMMED)
    if rest := depth % _SUMMED:
        add(depth - rest, rest)
