"""Attention as one CUDA kernel, whose scores never leave the chip.

A block takes a tile of queries through the keys, a chunk at a time, and rescales its sums as on
the CPU. Both products are the GPU's tiles in registers. The 16 threads that share a query find its
largest score by shuffles, and the weights pass to the second product through shared memory.
"""

import math
from collections.abc import Sequence

import numpy as np
from tvm import tirx

from .._tirkit import (
    Buffer,
    T,
    Variable,
    allocate,
    built,
    ceil_div,
    divide,
    int64,
    load,
    loop,
    next_power_of_two,
    put,
    snapshot,
    static,
    store,
    substitute,
    tir,
    when,
)
from ..schedules import gpu
from ._spec import Attention, as_function

_TILES = (64, 32, 16)  # of queries, and of keys
_MAX_WIDTH = 256  # of a head's values. With more, a thread's sums would not fit its registers
_LOWEST = float(np.finfo("float32").min)


def _layouts(rows: int, chunk: int, key_width: int, value_width: int) -> list[gpu.SliceLayout]:
    """Of Q and K, and of the weights and V. Padding is 0."""
    depth = ceil_div(key_width, gpu.RUN) * gpu.RUN
    columns = max(next_power_of_two(value_width), gpu.SIDE)
    shapes = (rows, depth, True), (chunk, depth, True), (rows, chunk, True), (columns, chunk, False)
    return [gpu.SliceLayout("float32", *shape) for shape in shapes]


def _fits(layouts: Sequence[gpu.SliceLayout], budget: int) -> bool:
    return sum(layout.bytes for layout in layouts) <= budget


def fits_on_chip(key_width: int, value_width: int, budget: int) -> bool:
    """Whether heads of these widths can take the kernel, with `budget` bytes of shared memory."""
    least = _layouts(_TILES[-1], _TILES[-1], key_width, value_width)
    return value_width <= _MAX_WIDTH and _fits(least, budget)


def _plan(spec: Attention, budget: int) -> list[gpu.SliceLayout]:
    """The most queries that leave each multiprocessor a block, and then the most keys."""
    batch, queries = static(spec.batch) or 1, static(spec.queries) or 1
    for rows in _TILES:
        fills = batch * ceil_div(queries, rows) >= gpu.MULTIPROCESSORS and queries > rows // 2
        for chunk in _TILES if fills or rows == _TILES[-1] else ():
            layouts = _layouts(rows, chunk, spec.key_width, spec.value_width)
            if _fits(layouts, budget):
                return layouts
    raise AssertionError("the heads do not fit")


class _Block:
    """One tile of queries of one matrix."""

    def __init__(
        self,
        spec: Attention,
        layouts: Sequence[gpu.SliceLayout],
        buffers: Sequence[Buffer],
        block: tirx.Expr,
        thread: tirx.Expr,
    ) -> None:
        self.spec, self.thread, self.rows = spec, thread, layouts[0].extent
        *self.inputs, self.out = buffers
        self.q, self.k, self.weights, self.v = gpu.allocate_slices(layouts)
        matrix, number = divide(block, ceil_div(int64(spec.queries), self.rows))
        self.first = snapshot(number * self.rows)
        self.starts = [x.first(matrix) for x in (*spec.tensors, *spec.operands)]
        self.sums = gpu.Registers([self.weights, self.v], thread)
        # For each of this thread's queries: the largest score, and its own part of the total.
        self.tops, self.totals = (allocate(self.sums.counts[0], "float32", "local") for _ in "tt")

    def _at(self, tensor: int, row: tirx.Expr, column: tirx.Expr) -> tirx.Expr:
        return self.starts[tensor] + row * self.spec.tensors[tensor].row_stride + column

    def _fetch(self, tensor: int, to: gpu.Slices, first: tirx.Expr, end: tirx.Expr) -> None:
        """Rows of Q, K or V, each of which is a line of its slice."""
        layout, spec = to.layout, self.spec
        width = spec.key_width if layout.along_the_sum else spec.value_width
        with gpu.share(layout.extent * layout.depth, self.thread) as number:
            row, column = number // layout.line, number % layout.line
            value = load(self.inputs[tensor], self._at(tensor, first + row, column))
            value = value * tirx.const(spec.scale, "float32") if to is self.q else value
            is_inside = tirx.all(first + row < end, column < width)
            value = tirx.if_then_else(is_inside, value, tirx.const(0, "float32"))
            store(to.buffer, [to.start + row * layout.stride + column], value)

    def _score(self, product: tirx.Expr, query: tirx.Expr, key: tirx.Expr) -> tirx.Expr:
        spec, values = self.spec, [product]
        for x, start, by_query in zip(self.inputs[3:], self.starts[4:], spec.by_query, strict=True):
            at = query * spec.keys + key if by_query else 0 if static(x.shape[-1]) == 1 else key
            values.append(load(x, start + at))
        is_seen = tirx.all(query < spec.queries, key < spec.keys)
        is_seen = is_seen if spec.ahead is None else tirx.all(is_seen, key <= query + spec.ahead)
        score = substitute(spec.score, dict(zip(spec.variables, values, strict=True)))
        return tirx.if_then_else(is_seen, score, tirx.const(-math.inf, "float32"))

    def _of_query(self, own: tirx.Expr, kind: type) -> tirx.Expr:
        return gpu.reduce([own], lambda a, b: [kind(*a, *b)], self.thread, gpu.SIDE)[0]

    def _weigh(self, start: tirx.Expr) -> None:
        scores = gpu.Registers([self.q, self.k], self.thread)
        scores.multiply()
        with gpu.each_lane(scores.counts[0]) as i:
            row, top = scores.place(0, i), Variable(self.tops[i])
            with gpu.each_lane(scores.counts[1]) as j:
                key = start + scores.place(1, j)
                scores[i, j] = self._score(scores[i, j], self.first + row, key)
                top.value = tirx.Max(top.value, scores[i, j])
            top.value = self._of_query(top.value, tirx.Max)
            factor = snapshot(tirx.exp(self.tops[i] - top.value))
            store(self.tops, [i], top.value)
            store(self.totals, [i], self.totals[i] * factor)
            with gpu.each_lane(self.sums.counts[1]) as j:
                self.sums[i, j] *= factor
            with gpu.each_lane(scores.counts[1]) as j:
                weight = snapshot(tirx.exp(scores[i, j] - top.value))
                store(
                    self.weights.buffer, [self.weights.offset(0, row, scores.place(1, j))], weight
                )
                store(self.totals, [i], self.totals[i] + weight)

    def _finish(self) -> None:
        spec = self.spec
        with gpu.each_lane(self.sums.counts[0]) as i:
            query, total = (
                self.first + self.sums.place(0, i),
                self._of_query(self.totals[i], tirx.Add),
            )
            # Any weights add up to 1 or more.
            is_zero = tirx.all(total < 1, tirx.any(int64(spec.keys) < 1, spec.zeroes_masked_rows))
            is_zero = tirx.any(is_zero, tirx.isnan(total)) if spec.zeroes_nan_rows else is_zero
            with gpu.each_lane(self.sums.counts[1]) as j:
                column = self.sums.place(1, j)
                value = tirx.Select(is_zero, tirx.const(0, "float32"), self.sums[i, j] / total)
                with when(tirx.all(query < spec.queries, column < spec.value_width)):
                    put(self.out, self._at(3, query, column), value)

    def run(self) -> None:
        spec, keys, chunk = self.spec, int64(self.spec.keys), self.k.layout.extent
        with gpu.each_lane(self.sums.counts[0]) as i:
            store(self.tops, [i], _LOWEST)  # finite, so that a chunk of -inf has weights of 0
            store(self.totals, [i], 0)
        if spec.ahead is not None:
            keys = snapshot(tirx.max(tirx.min(keys, self.first + self.rows + spec.ahead), 0))
        with gpu.own_barriers():
            self._fetch(0, self.q, self.first, int64(spec.queries))
            with loop(ceil_div(keys, chunk)) as turn:
                self._fetch(1, self.k, turn * chunk, keys)
                self._fetch(2, self.v, turn * chunk, keys)
                gpu.barrier()
                self._weigh(turn * chunk)
                gpu.barrier()
                self.sums.multiply()
                gpu.barrier()
        self._finish()


def gpu_attention(budget: int, spec: Attention, scalars: Sequence[tirx.Var]) -> tir.PrimFunc:
    """As `attention`, for heads that `fits_on_chip`. Its operands' blocks have one query each."""
    layouts = _plan(spec, budget)

    def emit(buffers: Sequence[Buffer]) -> None:
        with gpu.blocks(spec.batch * ceil_div(int64(spec.queries), layouts[0].extent)) as place:
            _Block(spec, layouts, buffers, *place).run()

    def body(*buffers: Buffer) -> None:
        T.add_to_parent(gpu.with_our_arithmetic(built(lambda: emit(buffers))))

    return as_function(spec, scalars, body)
