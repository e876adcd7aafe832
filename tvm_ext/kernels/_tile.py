"""The register tile: a few pixels by a block of output channels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx

from .._tirkit import Buffer, Machine, Variable, ceil_div, loop
from ._vectors import let, load, prefetch, splat

_UNROLL = 4
_MAX_PIXELS = 8  # each needs a general register for its address
_MAX_VECTORS = 8
# Accumulators needed to keep two multiply-add units busy, at a latency of four cycles.
_BUSY = 8
_SEARCHED = 6


class Tile(NamedTuple):
    pixels: int
    vectors: int
    width: int  # of a vector

    @property
    def block(self) -> int:
        return self.vectors * self.width

    def __int__(self) -> int:
        """The number that stands for this tile in a tuning record."""
        return 10 * self.pixels + self.vectors

    @staticmethod
    def best(machine: Machine, pixels: int | None, channels: int) -> list["Tile"]:
        """The few tiles with the fewest estimated cycles, counting overlaps at the ends."""
        width = machine.width(channels)
        pixels = pixels or 840  # every tile height divides it

        def cycles(tile: Tile) -> float:
            sums, loads = tile.pixels * tile.vectors, tile.pixels + tile.vectors
            # The last term stands for all that competes with the arithmetic, per load.
            step = max(sums, _BUSY, loads) + loads / 4
            return float(ceil_div(pixels, tile.pixels) * ceil_div(channels, tile.block) * step)

        fitting = [
            Tile(rows, vectors, width)
            for vectors in range(1, min(channels // width, _MAX_VECTORS) + 1)
            for rows in range(1, _MAX_PIXELS + 1)
            if rows * vectors + (vectors if rows > 1 else 0) + 1 <= machine.registers
        ]
        return sorted(fitting, key=cycles)[:_SEARCHED]

    def pack(self, matrix: np.ndarray) -> np.ndarray:
        """`[..., depth, channels]` as `[..., blocks, depth, block]`. The last block may overlap."""
        channels = matrix.shape[-1]
        starts = np.minimum(np.arange(0, channels, self.block), channels - self.block)
        return np.stack([matrix[..., start : start + self.block] for start in starts], axis=-3)

    def accumulators(self, initial: Callable[[int], tirx.Expr]) -> list[list[Variable]]:
        return [[Variable(initial(v)) for v in range(self.vectors)] for _ in range(self.pixels)]

    def accumulate(
        self,
        sums: Sequence[Sequence[Variable]],
        data: Buffer,
        rows: Sequence[tirx.Expr],
        weights: Buffer,
        first: tirx.Expr,
        depth: int,
        ahead: tirx.Expr | None = None,
    ) -> None:
        """Add `data[row : row + depth]` times the packed weights from `first` on, for each row.

        With `ahead`, a line of the weights that much further on is fetched every few steps.
        """

        def step(k: tirx.Expr | int) -> None:
            at = first + k * self.block
            vectors = [
                let(load(weights, at + v * self.width, self.width)) for v in range(self.vectors)
            ]
            for row, own in zip(rows, sums, strict=True):
                x = let(splat(load(data, row + k), self.width))
                for total, weight in zip(own, vectors, strict=True):
                    total.value = x * weight + total.value

        unroll = next((n for n in (_UNROLL, 3) if depth % n == 0), 1)
        with loop(depth // unroll) as k:
            if ahead is not None:
                prefetch(weights, first + k * (unroll * self.block) + ahead)
            for i in range(unroll):
                step(k * unroll + i)
