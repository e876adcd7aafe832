"""A stable sort of int32 keys in vectors.

Each key and its place become one int64, so no two are equal. A sorting network orders each block
of a few vectors in registers. Then runs of blocks are merged, by a network for two blocks.
"""

from collections.abc import Sequence

import tvm
from tvm import tirx

from ...._machine import Machine
from ...._tirkit import (
    Buffer,
    T,
    built,
    ceil_div,
    extreme,
    int64,
    load,
    loop,
    put,
    scratch,
    static,
    store,
    tir,
)
from ._lanes import Cell, kept, with_cells_apart

_VECTORS = 4  # in a block: their steps overlap, and two blocks still fit 16 registers
_LEAST = 16  # items in a row, for which the network takes less time than merging one by one


def _exchanged(vectors: Sequence[tirx.Expr], width: int, mask: int) -> list[tirx.Expr]:
    """Item `i` meets item `i ^ mask`, and the lesser takes the earlier place."""
    across, within = divmod(mask, width)
    made, partners = list(vectors), [lane ^ within for lane in range(width)]

    def facing(vector: tirx.Expr) -> tirx.Expr:
        return kept(tirx.Shuffle([vector], partners)) if within else vector

    for number, own in enumerate(vectors):
        if (other := number ^ across) < number:
            continue
        theirs = facing(vectors[other])
        low, high = tirx.Min(own, theirs), tirx.Max(own, theirs)
        if across:
            made[number], made[other] = kept(low), facing(kept(high))
        else:
            lanes = [lane + width * (lane > partners[lane]) for lane in range(width)]
            made[number] = kept(tirx.Shuffle([low, high], lanes))
    return made


def _merged(vectors: list[tirx.Expr], width: int, length: int) -> list[tirx.Expr]:
    """Each `length` items in order, if both of their halves are: Batcher's bitonic merge."""
    halves = (1 << bit for bit in reversed(range(length.bit_length() - 2)))
    for mask in (length - 1, *halves):
        vectors = _exchanged(vectors, width, mask)
    return vectors


class _Blocks:
    """Two sides of int64 items, of which each pass reads one and writes the other."""

    def __init__(self, items: Buffer, width: int, count: tirx.Expr) -> None:
        self._items, self._width, self.size = items, width, _VECTORS * width
        self.count = kept(ceil_div(count, self.size))

    def _load(self, block: tirx.Expr) -> list[tirx.Expr]:
        starts = (block * self.size + n * self._width for n in range(_VECTORS))
        return [kept(load(self._items, start, self._width)) for start in starts]

    def _store(self, block: tirx.Expr, vectors: Sequence[tirx.Expr]) -> None:
        for n, vector in enumerate(vectors):
            put(self._items, block * self.size + n * self._width, vector)

    def sort(self) -> tirx.Expr:
        """Sort the first side, and give the item at which the sorted side begins."""
        with loop(self.count) as block:
            vectors = self._load(block)
            for bit in range(1, self.size.bit_length()):
                vectors = _merged(vectors, self._width, 1 << bit)
            self._store(block, vectors)
        run, source = Cell.of(int64(1)), Cell.of(int64(0))
        with T.While(run.get() < self.count):
            length = kept(run.get())
            with loop(tirx.truncdiv(self.count + 2 * length - 1, 2 * length)) as pair:
                start = pair * 2 * length
                ends = (tirx.min(start + n * length, self.count) for n in (0, 1, 2))
                first, middle, end = (kept(source.get() + n) for n in ends)
                self._merge(first, middle, end, kept(self.count - source.get() + start))
            run.set(length * 2)
            source.set(self.count - source.get())
        return source.get() * self.size

    def _merge(
        self, start: tirx.Expr, middle: tirx.Expr, end: tirx.Expr, target: tirx.Expr
    ) -> None:
        """The greater half of each two blocks stays, and meets the block that begins lower."""
        a, b, left = Cell.of(start + 1), Cell.of(middle), list(map(Cell.of, self._load(start)))
        with loop(end - start - 1) as i:
            heads = [load(self._items, at.get() * self.size) for at in (a, b)]
            # In arithmetic, as a branch here is mispredicted half the time.
            is_lower = int64(a.get() < middle) & int64(heads[0] < heads[1])
            from_a = kept(int64(b.get() >= end) | is_lower)
            taken = self._load(kept(b.get() + (a.get() - b.get()) * from_a))
            both = _merged([*(x.get() for x in left), *taken], self._width, 2 * self.size)
            self._store(target + i, both[:_VECTORS])
            for cell, vector in zip(left, both[_VECTORS:], strict=True):
                cell.set(vector)
            a.set(a.get() + from_a)
            b.set(b.get() + 1 - from_a)
        self._store(target + end - start - 1, [cell.get() for cell in left])


def sorted_in_vectors(marked: tir.For, machine: Machine) -> tir.Stmt:
    """What stands for a `SORT` loop."""
    reads: list[tvm.ir.TensorLoad] = [stmt.value for stmt in marked.body.seq[:2]]
    (keys, places), (*row, count) = (x.source for x in reads), reads[0].indices
    width = machine.vector_bits // 64
    if width < 4 or (static(keys.shape[-1]) or _LEAST + 1) <= _LEAST:
        return marked

    def sort(items: Buffer) -> None:
        blocks = _Blocks(items, width, count)
        with loop(count) as i:
            put(items, i, int64(keys[(*row, i)]) << 32 | int64(places[(*row, i)]))
        with loop(blocks.count * blocks.size - count) as i:
            put(items, count + i, extreme("int64", largest=True))
        first = kept(blocks.sort())
        with loop(count) as i:
            store(places, [*row, i], load(items, first + i))

    def with_items() -> None:
        # A merge looks at the block past its runs.
        items = scratch(2 * int64(keys.shape[-1]) + 3 * _VECTORS * width, "int64")
        T.add_to_parent(with_cells_apart(built(lambda: sort(items))))

    return built(with_items)
