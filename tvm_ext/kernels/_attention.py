"""Attention as one kernel for the CPU: `softmax(steps(Q @ K.T)) @ V`.

A task takes a block of queries through the keys, a chunk at a time, and rescales its sums whenever
a chunk raises the largest score (Milakov and Gimelshein, 2018). The queries lie along the lanes.
So the softmax never sums across a vector, and keys and values are read where they lie.

It is written as loops, since no schedule may rescale a sum. Its products are the table's, and the
steps on a score get the arithmetic of any stage.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from tvm import tirx

from .. import _vmath
from .._machine import Machine, Tile, accumulate, accumulators, ranked_tiles
from .._tirkit import (
    Buffer,
    Variable,
    ceil_div,
    divide,
    int64,
    let,
    load,
    loop,
    put,
    scratch,
    size,
    snapshot,
    splat,
    start_of,
    static,
    tasks,
    tir,
    transposed,
    variables_on_stack,
    when,
)
from ..schedules.cpu import FINISHED, Elementwise
from ._spec import Attention, as_function

_CHUNK_BYTES = 24 * 1024  # of scores, which stay in the first-level cache
_MAX_VECTORS = 4
_NEGLIGIBLE = 1e-30
_LOWEST = float(np.finfo("float32").min)


def score_tile(machine: Machine, queries: int | None, keys: int | None) -> Tile:
    """Rows of keys by vectors of queries."""
    columns = ceil_div(queries or 2 * machine.lanes, machine.lanes) * machine.lanes
    tiles = ranked_tiles(machine, keys, columns, machine.lanes)
    return next(tile for tile in tiles if tile.vectors <= _MAX_VECTORS)


class _Task:
    """One block of queries of one matrix."""

    def __init__(
        self, machine: Machine, spec: Attention, buffers: Sequence[Buffer], task: tirx.Expr
    ) -> None:
        self.machine, self.spec, self.elementwise = machine, spec, Elementwise(machine)
        self.q, self.k, self.v, *self.operands, self.out = buffers
        self.tile = score_tile(machine, static(spec.queries), static(spec.keys))
        block = self.block = self.tile.block
        self.value_tile = ranked_tiles(
            machine, block, spec.value_width, machine.width(spec.value_width)
        )[0]
        self.chunk = _CHUNK_BYTES // (4 * block) // self.tile.rows * self.tile.rows
        self.is_whole = (keys := static(spec.keys)) is not None and keys <= 2 * self.chunk
        self.chunk = int(spec.keys) if self.is_whole else self.chunk

        blocks = ceil_div(int64(spec.queries), block)
        matrix, self.number = divide(task, blocks)
        if spec.ahead is not None:  # short and long tasks in turn, so that threads get like shares
            half, is_odd = divide(self.number, 2)
            self.number = snapshot(tirx.Select(is_odd > 0, blocks - 1 - half, half))
        self.firsts = [x.first(matrix) for x in (*spec.tensors, *spec.operands)]
        self.valid = snapshot(tirx.min(spec.queries - self.number * block, block))
        self.staged = scratch(spec.key_width * block, scope="local")
        self.scores = scratch((self.chunk + self.tile.rows) * block, scope="local")
        # For each query: what rescales its sums, and one over its total.
        self.factors = scratch(2 * block, scope="local")
        self.pieces = ceil_div(spec.value_width, self.value_tile.block)
        if not self.is_whole:
            self.partial = scratch(block * self.pieces * self.value_tile.block, scope="local")

    def _row(self, tensor: int, row: tirx.Expr) -> tirx.Expr:
        return self.firsts[tensor] + row * self.spec.tensors[tensor].row_stride

    def _stage_queries(self) -> None:
        depth = self.spec.key_width
        side = self.machine.width(depth)
        with loop(self.block // side) as group, loop(ceil_div(depth, side)) as piece:
            column = snapshot(start_of(piece, side, depth))
            own = [tirx.min(group * side + i, self.valid - 1) for i in range(side)]
            starts = [self._row(0, self.number * self.block + row) + column for row in own]
            lines = [let(load(self.q, at, side) * splat(self.spec.scale, side)) for at in starts]
            for i, line in enumerate(transposed(lines)):
                put(self.staged, (column + i) * self.block + group * side, line)

    def _operand(self, key: tirx.Expr, lane: int, number: int) -> tirx.Expr:
        x, first, width = self.operands[number], self.firsts[4 + number], self.tile.width
        if self.spec.by_query[number]:
            return load(x, first + (self.number * self.spec.keys + key) * self.block + lane, width)
        return splat(load(x, first + (0 if static(x.shape[-1]) == 1 else key)), width)

    def _score(self, start: tirx.Expr, count: tirx.Expr, tops: Sequence[Variable]) -> None:
        tile, spec = self.tile, self.spec
        with loop(ceil_div(count, tile.rows)) as number:
            slots = [number * tile.rows + i for i in range(tile.rows)]
            keys = [snapshot(start + tirx.min(slot, count - 1)) for slot in slots]
            sums = accumulators(tile, lambda _: splat(0, tile.width))
            rows = [snapshot(self._row(1, key)) for key in keys]
            accumulate(tile, sums, self.k, rows, self.staged, int64(0), spec.key_width)
            for slot, key, own in zip(slots, keys, sums, strict=True):
                for v, (total, top) in enumerate(zip(own, tops, strict=True)):
                    others = (
                        self._operand(key, v * tile.width, n) for n in range(len(self.operands))
                    )
                    given = dict(zip(spec.variables, [total.value, *others], strict=True))
                    score = let(self.elementwise.at({}, None, tile.width, given).vector(spec.score))
                    score = score if spec.ahead is None else self._if_seen(score, key, v)
                    put(self.scores, slot * self.block + v * tile.width, score)
                    top.value = tirx.Max(score, top.value)

    def _if_seen(self, score: tirx.Expr, key: tirx.Expr, vector: int) -> tirx.Expr:
        width = self.tile.width
        first = key - self.spec.ahead - self.number * self.block - vector * width
        lanes = tirx.Ramp(0, 1, width) if width > 1 else tirx.const(0)
        is_seen = lanes >= splat(tirx.max(first, 0).astype("int32"), width)
        return let(tirx.Select(is_seen, score, splat(-math.inf, width)))

    def _exponentiate(
        self, count: tirx.Expr, tops: Sequence[Variable], totals: Sequence[Variable]
    ) -> None:
        width = self.tile.width
        with loop(count) as key:
            for v, (top, total) in enumerate(zip(tops, totals, strict=True)):
                at = key * self.block + v * width
                weight = _vmath.decay(load(self.scores, at, width) - top.value, snapshot)
                put(self.scores, at, weight)
                total.value += weight

    def _gather(self, start: tirx.Expr, count: tirx.Expr, is_last: tirx.Expr) -> None:
        """Add the chunk's values, each times its weight, and store the result after the last."""
        tile, spec = self.value_tile, self.spec
        with loop(self.pieces) as piece, loop(ceil_div(self.valid, tile.rows)) as number:
            column = snapshot(start_of(piece, tile.block, spec.value_width))
            rows = [
                snapshot(tirx.min(number * tile.rows + i, self.valid - 1)) for i in range(tile.rows)
            ]
            sums = accumulators(tile, lambda _: splat(0, tile.width))
            cells = [
                (row, v * tile.width, total)
                for row, own in zip(rows, sums, strict=True)
                for v, total in enumerate(own)
            ]

            def slot(row: tirx.Expr, lane: int) -> tirx.Expr:
                return (row * self.pieces + piece) * tile.block + lane

            if not self.is_whole:
                with when(start > 0):
                    for row, lane, total in cells:
                        factor = splat(load(self.factors, row), tile.width)
                        total.value = load(self.partial, slot(row, lane), tile.width) * factor
            first, strides = snapshot(self._row(2, start) + column), spec.tensors[2].row_stride
            accumulate(tile, sums, self.scores, rows, self.v, first, count, (self.block, strides))
            if not self.is_whole:
                for row, lane, total in cells:
                    put(self.partial, slot(row, lane), total.value)
            with when(is_last):
                for row, lane, total in cells:
                    factor = load(self.factors, self.block + row)
                    value = total.value * splat(factor, tile.width)
                    if spec.zeroes_nan_rows:
                        value = tirx.Select(tirx.isnan(factor), splat(0, tile.width), value)
                    at = self._row(3, self.number * self.block + row) + column + lane
                    put(self.out, at, value)

    def run(self) -> None:
        tile, keys = self.tile, int64(self.spec.keys)
        self._stage_queries()
        # A finite start, so that a chunk of nothing but -inf has weights of 0.
        tops = [Variable(splat(_LOWEST, tile.width)) for _ in range(tile.vectors)]
        # Any weights add up to 1 or more. With none, this makes the result 0.
        least = splat(_NEGLIGIBLE, 1)
        least = least if self.spec.zeroes_masked_rows else tirx.Select(keys > 0, splat(0, 1), least)
        start = splat(least, tile.width)
        totals = [Variable(start) for _ in range(tile.vectors)]
        if self.spec.ahead is not None:
            last = self.number * self.block + self.valid + self.spec.ahead
            keys = snapshot(tirx.max(tirx.min(keys, last), 0))
        chunks = tirx.max(ceil_div(keys, self.chunk), 1)
        with loop(chunks) as turn:
            start = turn * self.chunk
            count = keys if self.is_whole else snapshot(tirx.min(keys - start, self.chunk))
            before = [] if self.is_whole else [snapshot(top.value) for top in tops]
            self._score(start, count, tops)
            for v, (old, top, total) in enumerate(zip(before, tops, totals, strict=False)):
                factor = _vmath.decay(old - top.value, snapshot)
                put(self.factors, v * tile.width, factor)
                total.value *= factor
            self._exponentiate(count, tops, totals)
            for v, total in enumerate(totals):
                put(self.factors, self.block + v * tile.width, splat(1, tile.width) / total.value)
            self._gather(start, count, turn + 1 >= chunks)


def attention(machine: Machine, spec: Attention, scalars: Sequence[tirx.Var]) -> tir.PrimFunc:
    """The kernel, with the arguments that `as_function` says."""
    block = score_tile(machine, static(spec.queries), static(spec.keys)).block
    work = size([spec.batch, spec.queries, spec.keys, spec.key_width + spec.value_width])

    def body(*buffers: Buffer) -> None:
        with tasks(spec.batch * ceil_div(int64(spec.queries), block), work) as task:
            _Task(machine, spec, buffers, task).run()

    # Symbolic extents are numbered from 0 in each kernel, so equal ones print alike.
    written = _written(repr([machine, spec]))
    if not written:
        func = as_function(spec, scalars, body)
        written.append(variables_on_stack(func).with_attr(FINISHED, True))
    return written[0]


@functools.lru_cache(16)
def _written(description: str) -> list[tir.PrimFunc]:
    """A place for a recent kernel, as a transformer's blocks are alike."""
    return []
