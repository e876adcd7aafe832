"""Running totals along the last axis, with a row in each lane.

A square of elements is turned in registers, so that each step of the totals is one vector
operation, and is turned back. Every row's terms keep their order.
"""

import operator

import tvm
from tvm import s_tir, tirx

from ...._machine import Machine
from ...._tirkit import (
    RUNNING,
    Buffer,
    built,
    ceil_div,
    find,
    int64,
    load,
    loop,
    put,
    size,
    splat,
    static,
    tir,
    transposed,
)
from ._cost import either, threads_pay
from ._lanes import Cell, converted, kept, with_cells_apart

_STEPS_PER_ELEMENT = 6


class _Rows:
    """As many as a vector has lanes. The last of a matrix stands for any beyond it."""

    def __init__(
        self, source: Buffer, results: Buffer, how: str, side: int, task: tirx.Expr
    ) -> None:
        name, *flags = how.split()
        self._is_exclusive, self._is_reversed = (flag in flags for flag in ("exclusive", "reverse"))
        self._source, self._results, self._side = source, results, side
        self._length, last = int64(source.shape[-1]), size(source.shape[:-1]) - 1
        self._starts = [kept(tirx.min(task * side + n, last) * self._length) for n in range(side)]
        self._combine = getattr(operator, name)
        self._total = Cell.of(splat(tirx.const(name == "mul", "float64"), side))

    def _step(self, terms: tirx.Expr) -> tirx.Expr:
        before = kept(self._total.get())
        self._total.set(self._combine(before, converted(terms, "float64")))
        return kept(converted(before if self._is_exclusive else self._total.get(), "float32"))

    def _place(self, done: tirx.Expr, count: int) -> tirx.Expr:
        return self._length - done - count if self._is_reversed else done

    def run(self) -> None:
        side, order = self._side, -1 if self._is_reversed else 1
        squares = tirx.truncdiv(self._length, side)
        with loop(squares) as square:
            places = [start + self._place(square * side, side) for start in self._starts]
            columns = transposed([kept(load(self._source, at, side)) for at in places])
            totals = [self._step(column) for column in columns[::order]][::order]
            for at, line in zip(places, transposed(totals), strict=True):
                put(self._results, at, line)
        with loop(self._length - squares * side) as i:
            places = [start + self._place(squares * side + i, 1) for start in self._starts]
            terms = tirx.Shuffle([load(self._source, at) for at in places], list(range(side)))
            column = self._step(terms)
            for lane, at in enumerate(places):
                put(self._results, at, tirx.Shuffle([column], [lane]))


def running_in_vectors(block: s_tir.SBlock, by_rows: tir.Stmt, machine: Machine) -> tir.Stmt:
    """The body of a `RUNNING` kernel. `by_rows` serves where the rows would leave lanes idle."""
    loads = [x.source for x in find(block.body, tvm.ir.TensorLoad)]
    stores = [x.buffer for x in find(block.body, tir.BufferStore)]
    source, results = (next(x for x in own if x.scope() == "global") for own in (loads, stores))
    side, rows, how = machine.lanes, size(source.shape[:-1]), str(block.annotations[RUNNING])
    fills = tirx.all(rows >= side // 2, int64(source.shape[-1]) >= side)
    if static(fills) == 0:
        return by_rows

    def write(frame: type) -> None:
        with frame(int64(0), ceil_div(rows, side)) as task:
            _Rows(source, results, how, side, task).run()

    pays = tirx.all(rows > side, threads_pay(size(source.shape), _STEPS_PER_ELEMENT))
    made = with_cells_apart(built(lambda: either(pays, write)))
    return made if static(fills) else tir.IfThenElse(fills, made, by_rows)
