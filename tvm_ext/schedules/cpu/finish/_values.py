"""A leaf's loads and stores, for one scalar or for one vector of lanes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import tvm
from tvm import tirx
from tvm.tirx.op import masked_load, masked_store

from ...._tirkit import (
    Access,
    Poly,
    T,
    any_lane,
    ceil_div,
    element_type,
    find,
    flat_index,
    in_last_axis,
    int64,
    lanes_of,
    load,
    next_power_of_two,
    prefetch,
    size,
    splat,
    static,
    structural_key,
    tir,
    vector_type,
    working_dtype,
)
from ...checks import checked_parts
from ._arithmetic import compare
from ._expressions import Expressions, both
from ._lanes import (
    Cell,
    converted,
    each_lane,
    from_bfloat16_bits,
    from_narrow,
    kept,
    to_bfloat16_bits,
    to_narrow,
    widened,
)
from ._storage import Placement

_MAX_PICKED = 4  # whole vectors that are loaded, to pick the lanes of one out of them
LINE_BYTES, _AHEAD_BYTES = 64, 2048
_AHEAD_ROWS = 12  # of a gather. From 8 to 24 took about the same time


class Values(Expressions):
    def _address(self, offset: Poly) -> tirx.Expr:
        """TVM's analysis of regions fails on most vectors of indices, so it must not see them."""
        stride = self._stride(offset)
        if stride is None or stride.constant is None:
            return kept(self.index(offset))
        first = self.first(offset)
        return tirx.Ramp(first, int64(stride.constant), self.width) if stride else first

    def _can_mask(self, dtype: str) -> bool:
        narrowest = self._machine.masked_bits or math.inf
        return dtype != "bool" and tvm.DataType(dtype).bits >= narrowest

    def _pattern(self, offset: Poly) -> tuple[Poly, list[int]] | None:
        """The least offset of a lane, and how far beyond it each lies, if those are few numbers."""
        moving = Poly(item for item in offset.terms.items() if self._moves(Poly([item])))
        first = static(self._positions[self._lane])
        if first is None or self._algebra.variables(moving) != {self._lane}:
            return None
        lanes = ({self._lane: Poly.of(first + lane)} for lane in range(self.width))
        places: list[Any] = [self._algebra.substitute(moving, lane).constant for lane in lanes]
        if None in places or places != sorted(places):
            return None
        if places[-1] - places[0] >= _MAX_PICKED * self.width:
            return None
        return offset - moving + places[0], [place - places[0] for place in places]

    def _is_whole(self, pattern: list[int]) -> bool:
        """Whether the lanes span a whole vector, which needs no mask."""
        return self._valid is None and pattern[-1] > 0 and (pattern[-1] + 1).bit_count() == 1

    def _picked(self, place: Placement, start: Poly, pattern: list[int]) -> tirx.Expr:
        """Load all that the lanes span, and pick them out."""
        first, span = self.first(start), max(next_power_of_two(pattern[-1] + 1), self.width)
        count = int64(pattern[-1] + 1)
        if self._is_whole(pattern):
            at = flat_index(place.buffer, first, pattern[-1] + 1)
            copies = ceil_div(
                self.width, pattern[-1] + 1
            )  # TVM takes no more lanes than it is given
            whole = kept(_value(place, tirx.BufferLoad(place.buffer, at)))
            return tirx.Shuffle([whole] * copies, pattern)
        if self._valid is not None:
            count = tirx.min(count, size(place.buffer.shape) - first)
        whole = _masked(
            place, flat_index(place.buffer, first, span), self._is_negative(-count, 1, span)
        )
        return tirx.Shuffle([whole], pattern)

    def words(self, source: tvm.ir.TensorLoad, k: int, count: int, skip: int) -> tirx.Expr:
        """`count` words, from `skip` after `source` on. A word is an element, or `k` in int32."""
        if k == count == 1 and not skip:
            return self.load(source)
        first = self.first(self._storage.offset(source.source, source.indices) + k * skip)
        place = self._storage[source.source]
        loaded = load(place.buffer, first, k * count)
        if k == 1:
            return _value(place, loaded)
        return tirx.reinterpret(vector_type("int32", count), loaded)

    @contextlib.contextmanager
    def _if_in_range(self, indices: Sequence[tirx.Expr]) -> Iterator[Values]:
        """A scope that runs unless one of the marked `indices` is out of range in any lane."""
        with contextlib.ExitStack() as frames:
            inner, active = self._branch(), both(self.tail, self._condition)
            for index in checked_parts(indices):
                # As unsigned, a negative index is too large.
                at, extent = (
                    converted(converted(inner.value(x), "int64"), "uint64") for x in index[:2]
                )
                is_bad = compare(tirx.GE, kept(at), kept(extent))
                frames.enter_context(T.If(any_lane(both(active, is_bad))))
                with T.Then():
                    self._flag.set(index)
                frames.enter_context(T.Else())
            yield inner

    def load(self, source: tvm.ir.TensorLoad) -> tirx.Expr:
        if not checked_parts(source.indices):
            return self._load(source)
        moves = self._moves(self._storage.offset(source.source, source.indices))
        zero = tirx.const(0, working_dtype(self._storage[source.source].dtype))
        result = Cell.of(splat(zero, self.width if moves else 1))
        with self._if_in_range(source.indices) as inner:
            result.set(widened(inner._load(source), result.width))
        return result.get()

    def _load(self, source: tvm.ir.TensorLoad) -> tirx.Expr:
        place = self._storage[source.source]
        offset = self._storage.offset(source.source, source.indices)
        may_pick = self._condition is None and self._stride(offset) not in (0, 1)
        found = self._pattern(offset) if may_pick and place.dtype != "bool" else None
        if found and (self._can_mask(place.dtype) or self._is_whole(found[1])):
            return self._picked(place, *found)
        at, zero = self._address(offset), tirx.const(0, working_dtype(place.dtype))

        def read(at: tirx.Expr) -> tirx.Expr:
            return _value(place, tirx.BufferLoad(place.buffer, in_last_axis(place.buffer, at)))

        if lanes_of(at) == 1:
            if self._condition is None:
                return read(at)
            return tirx.if_then_else(any_lane(both(self.tail, self._condition)), read(at), zero)
        first = static(self._positions[self._lane])
        last = None if first is None else first + self.width - 1
        has_slack = self._stride(offset) == 1 and self._storage.has_slack(source, self._lane, last)
        mask = both(None if has_slack and self._condition is None else self.tail, self._condition)
        if mask is None:
            return self._gathered(place, offset) if self._may_be_near(source) else read(at)
        # LLVM takes this apart itself if the CPU has no masks. Given the lanes' own loads, LLVM 22
        # can replace the first with that of a whole vector in an earlier turn of the loop.
        if place.dtype != "bool" and self._stride(offset) == 1:
            return _masked(place, in_last_axis(place.buffer, at), mask)
        result = Cell.of(splat(zero, self.width), is_indexed=True)
        each_lane([at], self.width, mask, lambda lane, own: result.set(read(*own), lane))
        return result.get()

    def _may_be_near(self, source: tvm.ir.TensorLoad) -> bool:
        """Whether the lanes compute places within one line, as those of a resize do."""
        *outer, last = map(self._algebra.of, source.indices)
        place, machine = self._storage[source.source], self._machine
        is_computed = self._stride(last) is None and not find(source.indices, tvm.ir.TensorLoad)
        fits = place.dtype == "float32" and self.width == machine.lanes and place.scope is None
        return (
            is_computed and fits and bool(machine.permutation) and not any(map(self._moves, outer))
        )

    def _gathered(self, place: Placement, offset: Poly) -> tirx.Expr:
        """One load and a permutation if the places prove to be near, as a gather is far slower."""
        moving = Poly(item for item in offset.terms.items() if self._moves(Poly([item])))
        places, width = kept(self.index(moving)), self.width
        first = kept(tirx.Shuffle([places], [0]))
        start = kept(self.first(offset - moving) + first)
        gaps = kept(converted(places, "int32") - splat(first.astype("int32"), width))
        is_far = compare(tirx.GE, converted(gaps, "uint32"), tirx.const(width, "uint32"))
        fits = tirx.all(
            start + width <= size(place.buffer.shape), place.buffer.shape[-1] < 2**31 - 1
        )
        result = Cell("float32", width)
        with T.If(tirx.all(fits, tirx.Not(any_lane(is_far)))):
            with T.Then():
                line = tirx.BufferLoad(place.buffer, flat_index(place.buffer, start, width))
                name = self._machine.permutation
                result.set(tirx.call_llvm_pure_intrin(line.ty, name, line, gaps))
            with T.Else():
                at = in_last_axis(place.buffer, self._address(offset))
                result.set(tirx.BufferLoad(place.buffer, at))
        return result.get()

    def look_ahead(self, access: Access, by_row: bool = False) -> None:
        """Prefetch what a later vector will touch, if the lanes walk along a whole buffer."""
        place, offset = self._storage[access.buffer], self._storage.offset(*access)
        if place.scope is None and self._stride(offset) == 1:
            itemsize = tvm.DataType(place.dtype).itemsize
            ahead = offset + (place.shape[-1] if by_row else _AHEAD_BYTES // itemsize)
            for start in range(0, self.width * itemsize, LINE_BYTES):
                prefetch(place.buffer, self.first(ahead + start // itemsize))

    def look_ahead_by_index(self, source: tvm.ir.TensorLoad) -> None:
        """Prefetch the row that a later element of its array of indices will choose."""
        place, offset = (
            self._storage[source.source],
            self._storage.offset(source.source, source.indices),
        )
        count, itemsize = static(size(place.buffer.shape)), tvm.DataType(place.dtype).itemsize
        is_cached = count is not None and count * itemsize <= self._machine.cache_bytes
        if (
            is_cached
            or place.scope
            or self._stride(offset) != 1
            or self.width * itemsize < LINE_BYTES // 2
        ):
            return
        reads = find(source.indices, tvm.ir.TensorLoad)
        if len({*map(structural_key, reads)}) != 1 or checked_parts(reads):
            return
        indices, at = (
            self._storage[reads[0].source],
            self._storage.offset(reads[0].source, reads[0].indices),
        )
        rows = [n for n, index in enumerate(source.indices) if find(index, tvm.ir.TensorLoad)]
        if indices.scope or "int" not in indices.dtype or len(rows) > 1 or self._moves(at):
            return
        later = tirx.min(self.first(at) + _AHEAD_ROWS, size(indices.buffer.shape) - 1)
        others = [int64(0) if n in rows else index for n, index in enumerate(source.indices)]
        row = int64(load(indices.buffer, later)) * size(place.buffer.shape[rows[0] + 1 :])
        first = kept(row + self.first(self._storage.offset(source.source, others)))
        for start in range(0, self.width * itemsize, LINE_BYTES):
            prefetch(place.buffer, first + start // itemsize)

    def store(self, target: tir.BufferStore, value: tirx.Expr, whole: bool = False) -> None:
        """With `whole`, the piece has no lanes beyond its loop's extent."""
        with self._if_in_range(target.indices) as inner:
            inner._store(target, value, whole)

    def _store(self, target: tir.BufferStore, value: tirx.Expr, whole: bool) -> None:
        place = self._storage[target.buffer]
        offset = self._storage.offset(target.buffer, target.indices)
        at = self._address(offset)

        def write(at: tirx.Expr, value: tirx.Expr) -> None:
            T.buffer_store(place.buffer, _stored(place, value), in_last_axis(place.buffer, at))

        value = widened(value, lanes_of(at))
        if self.tail is None or (whole and place.padded and self._stride(offset) == 1):
            write(at, value)
        elif self._can_mask(place.dtype) and self._stride(offset) == 1:
            indices = in_last_axis(place.buffer, at)
            T.evaluate(masked_store(place.buffer, _stored(place, value), *indices, self.tail))
        else:
            each_lane([at, value], self.width, self.tail, lambda _, own: write(*own))


def _masked(place: Placement, indices: Sequence[tirx.Expr], mask: tirx.Expr) -> tirx.Expr:
    """A load with 0 in its other lanes, at no cost. TVM's has poison there, and LLVM deletes the
    code that would branch on that."""
    width = lanes_of(mask)
    loaded = masked_load(vector_type(str(place.buffer.dtype), width), place.buffer, *indices, mask)
    loaded = _value(place, loaded)
    return tirx.Select(mask, loaded, splat(tirx.const(0, element_type(loaded)), width))


def _value(place: Placement, stored: tirx.Expr) -> tirx.Expr:
    """The number that elements of `place` stand for."""
    is_bits = element_type(stored) != place.dtype
    return from_bfloat16_bits(stored) if is_bits else from_narrow(stored)


def _stored(place: Placement, value: tirx.Expr) -> tirx.Expr:
    is_bits = str(place.buffer.dtype) != place.dtype
    return to_bfloat16_bits(value) if is_bits else to_narrow(value, place.dtype)
