"""The choice of a register tile."""

import functools
from typing import NamedTuple

from .._tirkit import ceil_div
from ._cpu import Machine

_MAX_ROWS = 8  # each needs a general register for its address
_MAX_VECTORS = 8
# Accumulators needed to keep the multiply-add units busy. x86 has two with a latency of four
# cycles. A Cortex-A72 has two with seven, and a Neoverse V1 four with four.
_BUSY, _BUSY_BY_LANE = 8, 16
_STREAMED = 3  # multiply-adds in the time that a vector takes from the second-level cache
ANY_ROWS = 840  # stands for a symbolic number: every tile's height divides it


class Tile(NamedTuple):
    """Accumulators for a few rows by a few vectors of columns."""

    rows: int
    vectors: int
    width: int  # of a vector
    steps: int = 1  # of the sum, whose data is one load for each row

    def __repr__(self) -> str:
        """As `explain` shows it. The steps are the machine's, and no choice."""
        return f"Tile(rows={self.rows}, vectors={self.vectors}, width={self.width})"

    @property
    def block(self) -> int:
        return self.vectors * self.width

    @property
    def registers(self) -> int:
        """For its sums, for weights that several rows use, and for the data."""
        data = self.rows if self.steps > 1 else 1
        return self.rows * self.vectors + self.vectors * (self.rows > 1) + data

    def cost(self, rows: int | None, columns: int) -> float:
        """The time of one step of a whole product's sum, in vector multiply-adds."""
        sums, loads = self.rows * self.vectors, self.rows / self.steps + self.vectors
        busy = _BUSY_BY_LANE if self.steps > 1 else _BUSY
        # The last term stands for all that competes with the arithmetic, per load.
        step = max(sums, busy, loads, _STREAMED * self.vectors) + loads / 4
        return float(ceil_div(rows or ANY_ROWS, self.rows) * ceil_div(columns, self.block) * step)


@functools.lru_cache(1024)
def ranked_tiles(machine: Machine, rows: int | None, columns: int, width: int) -> tuple[Tile, ...]:
    """The tiles that fit the registers and `columns`, the cheapest first."""
    tiles = [
        Tile(height, vectors, width, machine.steps_per_load)
        for vectors in range(1, min(columns // width, _MAX_VECTORS) + 1)
        for height in range(1, _MAX_ROWS + 1)
    ]
    fitting = (tile for tile in tiles if tile.registers <= machine.registers)
    return tuple(sorted(fitting, key=lambda tile: tile.cost(rows, columns)))
