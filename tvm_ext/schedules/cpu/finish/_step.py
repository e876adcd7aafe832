"""The code of one step of a product's tile, or on Arm, of several at once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tvm import tirx

from ...._tirkit import int64, loop
from ._by_lane import in_blocks
from ._expressions import Context, Piece
from ._lanes import Cell, converted, kept
from ._products import Product, prefetch_weights
from ._tree import Leaf, Loop
from ._values import Values

_Positions: TypeAlias = Mapping[int, tirx.Expr]


class Step(NamedTuple):
    context: Context
    product: Product
    leaf: Leaf
    summed: Sequence[Loop]
    rows: Sequence[_Positions]  # each at its first lane
    vectors: Mapping[int, Piece]  # by their first lanes
    sums: Sequence[Sequence[Cell]]  # by row, and then by vector
    is_clamped: bool  # the last rows may stand for one and the same

    def write(self) -> None:
        weights = self._weights()
        self._prefetch()
        for cells, word in zip(self.sums, self._word_of_each_row(), strict=True):
            word = word if len(weights) == 1 else kept(word)
            for cell, vector in zip(cells, weights, strict=True):
                cell.set(self.product.kernel.add(cell.get(), word, vector))

    def write_in_groups(self, node: Loop, count: tirx.Expr) -> tirx.Expr:
        """Write as many as it can of `count` steps of the sum `node`, and say how many that is.

        A row's data for several steps is one load, and each step multiplies by one of its lanes.
        """
        kernel, lanes = self.product.kernel, self.context.machine.steps_per_load
        if (node.extent.constant or lanes) < lanes or self._words_apart(node) != 1:
            return int64(0)
        groups = tirx.truncdiv(count, lanes)
        with in_blocks(kernel, self.sums) as multiply, loop(groups) as i:
            steps = [self._at(node.symbol, i * lanes + lane) for lane in range(lanes)]
            steps[0]._prefetch()
            data = [kept(kernel.for_lanes(self._data(row, lanes))) for row in steps[0].rows]
            multiply(data, lambda lane: steps[lane]._weights())
        return groups * lanes

    def _at(self, symbol: int, position: tirx.Expr) -> "Step":
        return self._replace(rows=[{**row, symbol: position} for row in self.rows])

    def _word_of_each_row(self) -> Iterator[tirx.Expr]:
        """On Arm, rows that lie close together share a load, as an NCHW image's pixels do."""
        lanes, loops = self.context.machine.steps_per_load, self.product.rows
        is_run = len(self.rows) >= lanes > 1 and len(loops) == 1 and not self.is_clamped
        if (gap := self._words_apart(loops[0]) if is_run else 0) not in (1, 2):
            yield from map(self._data, self.rows)
            return
        places, loaded = range(0, len(self.rows) * gap, gap), {}
        for place in places:
            start = min(place - place % lanes, places[-1] + 1 - lanes)  # none goes past the last
            if start not in loaded:
                loaded[start] = kept(self._data(self.rows[0], lanes, start))
            yield tirx.Shuffle([loaded[start]], [place - start])

    def _words_apart(self, along: Loop) -> int:
        """How far the data moves from one iteration to the next, or 0 if not by whole words."""
        data = self.product.data
        offset = self.context.storage.offset(data.source, data.indices)
        stride = self.context.algebra.stride(offset, along.symbol)
        words, rest = divmod(0 if stride is None else stride.constant or 0, self.product.kernel.k)
        return 0 if rest else words

    def _data(self, row: _Positions, count: int = 1, skip: int = 0) -> tirx.Expr:
        data, k = self.product.data, self.product.kernel.k
        return converted(
            Values(self.context, row).words(data, k, count, skip), self.product.operand
        )

    def _weights(self) -> list[tirx.Expr]:
        weights = []
        for first, piece in self.vectors.items():
            values = Values(self.context, {**self.rows[0], piece.symbol: int64(first)}, piece)
            weights.append(
                kept(converted(values.vector(self.product.weights), self.product.operand))
            )
        return weights

    def _prefetch(self) -> None:
        values = Values(self.context, self.rows[0])
        prefetch_weights(self.context, values, self.product, self.leaf, self.summed)
