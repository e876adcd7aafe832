"""Bringing a factor's slices from global to shared memory.

From `sm_80` on, a factor that is an array, padded with zeros or not, is copied by `cp.async`: 128
bits at a time where its elements are neighbours. Any other is computed into registers before the
block multiplies, and stored after that.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import tvm
from tvm import tirx

from ..._tirkit import (
    Algebra,
    Bindings,
    Poly,
    T,
    allocate,
    callee_of,
    dtype_of,
    find,
    loop,
    simplify,
    snapshot,
    static,
    store,
    substitute,
    uses,
    when,
)
from .._stages import Axis
from ._launch import THREADS
from ._products import Side
from ._slices import SliceLayout, Slices
from ._spatial import iterations, short_position
from ._vectors import VECTOR_BYTES, each_lane, is_aligned, is_dense, item_bytes

_LEAST_COPY = 4  # bytes


class Copy(NamedTuple):
    """A factor that is `load` where `condition` holds, and 0 elsewhere."""

    load: tvm.ir.TensorLoad
    condition: tirx.Expr
    lanes: int
    has_runs: tirx.Expr  # whether the sizes divide into runs of `lanes` neighbours


def _neighbours(load: tvm.ir.TensorLoad, condition: tirx.Expr, axes: Sequence[Axis]) -> tirx.Expr:
    """How many iterations over the last of `axes` read one stretch of memory."""
    algebra, tail, span = Algebra(), list[Axis](), Poly.of(1)
    symbols = [algebra.declare(var, static(extent)) for var, extent in axes]
    offset = algebra.offset(
        *([algebra.of(n) for n in x] for x in (load.indices, load.source.shape))
    )
    for axis, symbol in zip(reversed(axes), reversed(symbols), strict=True):
        if uses(condition, axis.var) or algebra.stride(offset, symbol) != span:
            break
        tail, span = [axis, *tail], span * algebra.of(axis.extent)
    return iterations(tail)


def as_copy(side: Side, reduction: Sequence[Axis], layout: SliceLayout) -> Copy | None:
    load, condition = side.value, tirx.const(True)
    if callee_of(load).endswith("if_then_else"):
        condition, load, padding = load.args
        if not isinstance(padding, tirx.IntImm | tirx.FloatImm) or padding.value != 0:
            return None
    if not isinstance(load, tvm.ir.TensorLoad) or not is_dense(load.source):
        return None
    if find([condition, load.indices], tvm.ir.TensorLoad) or find(load.indices, tvm.ir.Call):
        return None
    count = _neighbours(load, condition, reduction if layout.along_the_sum else side.axes)
    has_runs = simplify((count % layout.lanes).equal(0))
    if static(has_runs) != 0 and layout.line % layout.lanes == 0:
        return Copy(load, condition, layout.lanes, has_runs)
    return Copy(load, condition, 1, has_runs) if item_bytes(load.source) >= _LEAST_COPY else None


def commit_copies() -> None:
    T.evaluate(T.ptx["cp.async.commit_group"]())


def wait_for_copies(pending: int) -> None:
    """Until all of this thread's groups of copies have landed, but for the last `pending`."""
    T.evaluate(T.ptx["cp.async.wait_group"](pending))


class Fetcher:
    """One thread's share of each slice of a factor. Neighbouring threads read neighbours."""

    def __init__(
        self,
        side: Side,
        reduction: Sequence[Axis],
        copy: Copy | None,
        slices: Slices,
        first: tirx.Expr,
        thread: tirx.Expr,
    ) -> None:
        """`first` is the tile's first row or column."""
        self._side, self._reduction, self._copy, self._slices = side, reduction, copy, slices
        self._first, self._thread, layout = first, thread, slices.layout
        self._lanes = 1 if copy is None else copy.lanes
        self._runs = layout.extent * layout.depth // self._lanes
        self._count = math.ceil(self._runs / THREADS)
        self._held = allocate(self._count, layout.dtype, "local") if copy is None else None
        # The divisions that find a place are made once, for all slices.
        places = self._count if layout.along_the_sum else 1
        is_short = (static(iterations(side.axes)) or math.inf) < 2**31
        dtype = "int32" if is_short else "int64"
        self._places = {var: allocate(places, dtype, "local") for var, _ in side.axes}
        with each_lane(places) as i:
            width = 1 if layout.along_the_sum else self._lanes
            for var, index in self._place(self._run(i)[0], width).items():
                store(self._places[var], [i], index)

    def _run(self, i: tirx.Expr) -> tuple[tirx.Expr, tirx.Expr]:
        """The place and the step at which this thread's run number `i` begins."""
        layout = self._slices.layout
        across = layout.line // self._lanes
        line = self._thread // across + i * (THREADS // across)
        within = self._thread % across * self._lanes
        return (line, within) if layout.along_the_sum else (within, line)

    def _place(self, place: tirx.Expr, width: int = 1) -> Bindings:
        """Past the end, the last places are read again."""
        last = iterations(self._side.axes) - width
        return short_position(tirx.min(self._first + place, last), self._side.axes)

    @contextmanager
    def _each_run(self) -> Iterator[tuple[tirx.Expr, tirx.Expr, tirx.Expr]]:
        with each_lane(self._count) as i, when(i * THREADS + self._thread < self._runs):
            yield i, *self._run(i)

    def fetch(self, batch: Bindings, start: tirx.Expr, end: tirx.Expr, slot: tirx.Expr) -> None:
        """Begin to fetch the slice from step `start` on. Steps from `end` on are 0."""
        along = self._slices.layout.along_the_sum

        def where(places: Bindings, step: tirx.Expr) -> tuple[Bindings, tirx.Expr]:
            at = {**batch, **places, **short_position(start + step, self._reduction)}
            return at, start + step < end

        with self._each_run() as (i, place, step):
            places = {var: cells[i if along else 0] for var, cells in self._places.items()}
            (at, is_inside), to = where(places, step), self._slices.offset(slot, place, step)
            if self._copy is None:
                store(self._held, [i], self._element(at, is_inside))
                return
            if self._lanes == 1:
                self._start_copy(self._copy, to, at, is_inside, 1)
                return
            source = tirx.address_of(substitute(self._copy.load, at))
            with T.If(tirx.all(self._copy.has_runs, is_aligned([source]))):
                with T.Then():
                    self._start_copy(self._copy, to, at, is_inside, self._lanes)
                with T.Else(), loop(self._lanes) as lane:
                    own = (places, step + lane) if along else (self._place(place + lane), step)
                    if item_bytes(self._slices.buffer) >= _LEAST_COPY:
                        self._start_copy(self._copy, to + lane, *where(*own), 1)
                    else:
                        store(self._slices.buffer, [to + lane], self._element(*where(*own)))

    def _element(self, at: Bindings, is_inside: tirx.Expr) -> tirx.Expr:
        value = substitute(self._side.value, at)
        return tirx.if_then_else(is_inside, value, tirx.const(0, dtype_of(value)))

    def _start_copy(
        self, copy: Copy, to: tirx.Expr, at: Bindings, is_inside: tirx.Expr, lanes: int
    ) -> None:
        """With a source of 0 bytes, nothing is read and zeros are written."""
        count = lanes * item_bytes(self._slices.buffer)
        load, condition = substitute([copy.load, copy.condition], at)
        sizes = (tirx.const(n, "uint32") for n in (count, 0))
        given = snapshot(tirx.Select(tirx.all(is_inside, condition), *sizes))
        cache = "cg" if count == VECTOR_BYTES else "ca"
        addresses = map(tirx.address_of, (self._slices.buffer[to], load))
        T.evaluate(T.ptx[f"cp.async.{cache}.shared.global"](*addresses, count, given))

    def publish(self, slot: tirx.Expr) -> None:
        """Store what `fetch` has computed."""
        if self._held is not None:
            with self._each_run() as (i, place, step):
                store(self._slices.buffer, [self._slices.offset(slot, place, step)], self._held[i])
