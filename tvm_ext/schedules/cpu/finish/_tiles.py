"""The code of a tile: unrolled loops and one vector loop around a leaf."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tvm import tirx

from ...._tirkit import (
    NARROW_FLOATS,
    Index,
    Poly,
    T,
    accesses,
    cast,
    ceil_div,
    dtype_of,
    find,
    int64,
    loop,
    next_power_of_two,
    splat,
    static,
    structural_key,
    tir,
    uses,
    when,
    working_dtype,
)
from ...._vmath import has_formula
from ..._folds import Fold
from ._cost import lanes_for
from ._expressions import Context, Piece
from ._lanes import Cell, converted, kept
from ._marks import NEXT_ROW, ONE_ROW
from ._products import as_product
from ._step import Step
from ._term import Term
from ._tree import Kind, Leaf, Loop, step_of
from ._values import Values

# The positions of the unrolled loops that a result depends on, and the first lane of its vector.
_Key: TypeAlias = tuple[tuple[int, ...], int]
Accumulators: TypeAlias = dict[_Key, list[Cell]]
_WORTH_A_TEST = 16  # steps of a sum, for which it pays to test whether all their terms are 0


@dataclass(frozen=True)
class State:
    """What holds at a point of the code that is being written."""

    positions: Mapping[int, tirx.Expr] = field(default_factory=dict)
    known: frozenset[Poly] = frozenset()  # the guards that need no test
    tested: frozenset[Poly] = frozenset()  # those that are known to hold for some of a tile
    accumulators: Accumulators | None = None
    # For an unrolled loop whose last iterations are past the end, a valid position for each.
    clamped: Mapping[int, Sequence[tirx.Expr]] = field(default_factory=dict)
    staged: Mapping[tirx.Expr, tirx.Expr] = field(default_factory=dict)
    staged_width: int = 0
    summed: Sequence[Loop] = ()  # the loops that the accumulators are for
    overwrites: bool = False  # a reduction's totals take the place of what is in memory
    is_in_order: bool = False  # an argmax's accumulators meet their indices in rising order

    def at(self, symbol: int, position: tirx.Expr) -> State:
        return dataclasses.replace(self, positions={**self.positions, symbol: position})

    def knowing(self, guards: Iterable[Poly]) -> State:
        return dataclasses.replace(self, known=self.known.union(guards))


class TileWriter:
    def __init__(self, context: Context, loops: Sequence[Loop], leaf: Leaf) -> None:
        self._context, self._algebra, self.loops, self.leaf = context, context.algebra, loops, leaf
        self.vector = loops[-1] if loops and loops[-1].kind is Kind.VECTOR else None
        self._unrolled = [own for own in loops if own.kind is Kind.UNROLLED]
        self.reduces_lanes = self.vector is not None and self.vector.symbol not in leaf.written
        # Set only in a tile that finishes a reduction, to what stands in for its terms.
        self._totals: Accumulators | None = None
        self._lanes = 1 if self.vector is None else lanes_for(leaf.stores, context.machine)
        has_columns = self.vector is not None and not self.reduces_lanes
        self._term = Term(context, loops, leaf)
        self.product = as_product(context, loops, leaf) if has_columns else None

    def pending(self, state: State) -> list[Poly]:
        return [guard for guard in self.leaf.guards if guard not in state.known]

    def at_last(self, guard: Poly) -> Poly | None:
        """The guard at its greatest within the tile, if it is linear there."""
        for own in self.loops:
            if (step := step_of(self._algebra, guard, own.symbol)) is None:
                return None
            guard += (Poly.of(own.count - 1) - Poly.symbol(own.symbol)) * step
        return guard

    def _pieces(self, state: State) -> list[tuple[int, int]]:
        """The first lane and the width of each vector. A width is a power of two."""
        if self.vector is None:
            return [(0, 1)]
        if state.staged_width:
            return [(0, state.staged_width)]
        count = self.vector.count
        unit = min(self._lanes, next_power_of_two(count))
        unit = (self.product and self.product.kernel.n) or unit
        rounded = ceil_div(count, unit) * unit
        if self.leaf.conditional_loads or (self.product and self.product.kernel.n):
            # LLVM 22 splits a wider masked load for AVX2. If a half then proves to have no lane,
            # it loads that half whole, or aborts.
            return [(first, unit) for first in range(0, rounded, unit)]
        widths = [1 << bit for bit in reversed(range(rounded.bit_length())) if rounded >> bit & 1]
        return list(zip(itertools.accumulate(widths, initial=0), widths, strict=False))

    def _points(self) -> Iterator[dict[int, int]]:
        for point in itertools.product(*(range(own.count) for own in self._unrolled)):
            yield {own.symbol: n for own, n in zip(self._unrolled, point, strict=True)}

    def _key(self, point: Mapping[int, int], first: int) -> _Key:
        return tuple(n for symbol, n in point.items() if symbol in self.leaf.written), first

    def _at(self, state: State, point: Mapping[int, int]) -> State:
        """At the first lane of one iteration of the unrolled loops."""
        positions = {
            symbol: state.clamped[symbol][n] if symbol in state.clamped else int64(n)
            for symbol, n in point.items()
        }
        lanes = {} if self.vector is None else {self.vector.symbol: int64(0)}
        return dataclasses.replace(state, positions={**state.positions, **positions, **lanes})

    def masks_freely(self, guards: Sequence[Poly]) -> bool:
        """Whether a sum's tile loses nothing by masks for `guards`, and so needs no other code."""
        unrolled = {own.symbol for own in self._unrolled}
        return (
            self._context.machine.has_free_masks
            and self.leaf.fold is not None
            and not self.reduces_lanes
            and all(unrolled.isdisjoint(self._algebra.variables(guard)) for guard in guards)
        )

    def write(self, state: State, tests_fullness: bool = True, behind: Index = 0) -> None:
        """With `tests_fullness`, a tile that is whole gets code without tests or masks.

        `behind` is how many lanes the loop just outside the tile has done.
        """
        guards = self.pending(state)
        greatest = [self.at_last(guard) for guard in guards]
        if not (tests_fullness and guards and self.loops) or None in greatest:
            self._write_tail(state, behind)
            return
        values = Values(self._context, state.positions)
        with T.If(tirx.all(*(values.first(g) < 0 for g in greatest if g is not None))):
            with T.Then():
                self._write(state.knowing(guards))
            with T.Else():
                self._write_tail(state, behind)

    def _write_tail(self, state: State, behind: Index) -> None:
        """A last vector is moved back to overlap the one before it, where masks cost more."""
        guards, lanes = self.pending(state), self._lanes
        if self._context.machine.has_free_masks or len(guards) != 1 or not self._may_overlap():
            self._write(state)
            return
        assert self.vector is not None
        lane, count = self.vector.symbol, self.vector.count
        if count % lanes or step_of(self._algebra, guards[0], lane) != 1:
            self._write(state)
            return
        valid = kept(-Values(self._context, state.at(lane, int64(0)).positions).first(guards[0]))
        with T.If(valid + behind >= lanes):
            with T.Then(), loop(tirx.truncdiv(tirx.min(valid, count) + (lanes - 1), lanes)) as i:
                at = state.at(lane, kept(tirx.min(i * lanes, valid - lanes)))
                self._compute(at, Values(self._context, at.positions, Piece(lane, lanes)), ((), 0))
            with T.Else():
                self._write(state)

    def _may_overlap(self) -> bool:
        """Whether lanes may be computed twice, and at positions before the vector's first."""
        leaf = self.leaf
        if self.vector is None or self._unrolled or leaf.fold or leaf.conditional_loads:
            return False
        # A quotient may have been simplified on the grounds that no lane is negative.
        divisions = find(leaf.stores, (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod))
        whole = [division for division in divisions if "int" in dtype_of(division)]
        results = {store.buffer for store in leaf.stores}
        return not uses(whole, self._algebra.atoms[self.vector.symbol]) and results.isdisjoint(
            load.source for load in leaf.loads
        )

    def _write(self, state: State) -> None:
        lane = None if self.vector is None else self.vector.symbol
        guards = self.pending(state)
        if not guards and (step := self._step(state)) is not None:
            step.write()
            return
        limits = [guard for guard in guards if lane in self._algebra.variables(guard)]
        # A guard on the lanes alone holds for their first, as the loops outside have tested it.
        unrolled = {own.symbol for own in self._unrolled}
        guards = [g for g in guards if g not in limits or unrolled & self._algebra.variables(g)]
        shared: dict[Hashable, tirx.Expr] = {}
        for point in self._points():
            here = self._at(state, point)
            values = Values(self._context, here.positions)
            tests = [values.first(guard) < 0 for guard in guards]
            tests += map(values.value, self.leaf.conditions)
            with when(tirx.all(*tests)) if tests else contextlib.nullcontext():
                room = [-values.first(guard) for guard in limits]
                for first, width in self._pieces(state):
                    key = self._key(point, first)
                    self._write_piece(here, key, width, room, {} if tests else shared)

    def _step(self, state: State) -> Step | None:
        """A step of its sum, if the tile is a product with accumulators."""
        product, accumulators = self.product, state.accumulators
        if product is None or accumulators is None or self.vector is None:
            return None
        points = [p for p in self._points() if not any(p[own.symbol] for own in product.within)]
        pieces, count = self._pieces(state), self.vector.count
        vectors = {
            first: Piece(
                self.vector.symbol, width, None if first + width <= count else int64(count - first)
            )
            for first, width in pieces
        }
        rows = [self._at(state, point).positions for point in points]
        sums = [[accumulators[self._key(p, first)][0] for first in vectors] for p in points]
        is_clamped = any(own.symbol in state.clamped for own in product.rows)
        return Step(
            self._context, product, self.leaf, state.summed, rows, vectors, sums, is_clamped
        )

    def write_by_lane(self, state: State, node: Loop, count: tirx.Expr) -> tirx.Expr:
        """Write those of `count` steps of the sum `node` that go in groups, and say how many."""
        step = self._step(state) if self._context.machine.steps_per_load > 1 else None
        return int64(0) if step is None else step.write_in_groups(node, count)

    def _write_piece(
        self,
        state: State,
        key: _Key,
        width: int,
        room: list[tirx.Expr],
        shared: dict[Hashable, tirx.Expr],
    ) -> None:
        piece, first, whole = None, key[1], True
        if self.vector is not None:
            whole = first + width <= self.vector.count
            room = room if whole else [*room, int64(self.vector.count)]
            valid = functools.reduce(tirx.min, room) - first if room else None
            state, piece = (
                state.at(self.vector.symbol, int64(first)),
                Piece(self.vector.symbol, width, valid),
            )
        staged = dict(state.staged)
        values = Values(self._context, state.positions, piece, staged, state.known)
        for factor, polys in self._term.guarded_loads.items():
            positions = {own.symbol: static(state.positions[own.symbol]) for own in self._unrolled}
            if None not in positions.values():
                fixed = {symbol: Poly.of(n or 0) for symbol, n in positions.items()}
                name = factor, first, *(self._algebra.substitute(poly, fixed) for poly in polys)
                if name not in shared:
                    shared[name] = values.value(factor)
                staged[factor] = shared[name]
        self._compute(state, values, key, whole)

    def _compute(self, state: State, values: Values, key: _Key, whole: bool = True) -> None:
        stores, fold = self.leaf.stores, self.leaf.fold
        by_row = NEXT_ROW in self.leaf.annotations
        # A formula is so long that the processor does not see the next loads early enough.
        if values.tail is None and (fold is None or by_row) and has_formula(stores):
            for access in {a.buffer: a for a in accesses(stores)}.values():
                values.look_ahead(access, by_row)
        if values.tail is None and self._totals is None and not self.leaf.conditional_loads:
            for source in self.leaf.gathers:
                values.look_ahead_by_index(source)
        if fold is None:
            results = [values.vector(self._unrounded(store)) for store in stores]
        else:
            terms = self._terms(fold, values, key, state)
            if state.accumulators is not None:
                mask = values.tail if self.reduces_lanes else None
                _fold_into(fold, state.accumulators[key], terms, mask, state.is_in_order)
                return
            old = (values.vector(tirx.BufferLoad(store.buffer, store.indices)) for store in stores)
            results = terms if state.overwrites else fold.combine(list(map(kept, old)), terms)
        results = results if len(results) == 1 else list(map(kept, results))
        for store, result in zip(stores, results, strict=True):
            values.store(store, result, whole)

    def _unrounded(self, store: tir.BufferStore) -> tirx.Expr:
        """What it stores, without a cast that the store makes anyway."""
        value, stored = store.value, self._context.storage[store.buffer].dtype
        is_idle = isinstance(value, tirx.Cast) and stored in NARROW_FLOATS
        return value.value if is_idle and dtype_of(value.value) == "float32" else value

    def _terms(self, fold: Fold, values: Values, key: _Key, state: State) -> list[tirx.Expr]:
        if self._totals is not None:
            pairs = zip(self._totals[key], fold.terms, strict=True)
            return [converted(cell.get(), working_dtype(dtype_of(term))) for cell, term in pairs]
        terms = list(fold.terms)
        if fold.argument is not None and state.accumulators and self._term.has_short_index(fold):
            terms[fold.argument] = cast(terms[fold.argument], "int32")
        found = [values.vector(term) for term in terms]
        return found if fold.operations == [tirx.Add] else list(map(kept, found))

    def start_reduction(self, state: State, summed: Sequence[Loop]) -> State:
        """Give each result an accumulator, for the loops `summed`."""
        fold, reduced = self.leaf.fold, frozenset(own.symbol for own in summed)
        assert fold is not None
        dtypes = [working_dtype(dtype_of(term)) for term in fold.terms]
        if fold.argument is not None and self._term.has_short_index(fold):
            dtypes[fold.argument] = "int32"
        widths = {
            self._key(p, first): w for p in self._points() for first, w in self._pieces(state)
        }
        cells = {
            key: [Cell.of(splat(fold.identity(i, dtype), width)) for i, dtype in enumerate(dtypes)]
            for key, width in widths.items()
        }
        state = dataclasses.replace(
            state, accumulators=cells, summed=summed, is_in_order=self._term.is_in_order(summed)
        )
        for guard in self.pending(state):
            if reduced.isdisjoint(self._algebra.variables(guard)):
                state = self._past_the_end(state, guard)
        return state

    def second_row(self, state: State) -> tuple[Loop, Poly] | None:
        """For a block marked `ONE_ROW`, its loop over rows, and the guard on the second."""
        if ONE_ROW not in self.leaf.annotations or state.accumulators or not self.product:
            return None
        for own, guard in itertools.product(self.product.rows[-1:], self.pending(state)):
            inside = self._algebra.variables(guard) & {loop.symbol for loop in self.loops}
            if inside == {own.symbol} and step_of(self._algebra, guard, own.symbol) == 1:
                return own, guard.substitute({own.symbol: Poly.of(1)})
        return None

    def end_of_run(self, state: State) -> Poly | None:
        """A guard on a window's run of outputs, if they share their loads only where it holds."""
        taps = [own for own in self._unrolled if own.symbol not in self.leaf.written]
        runs = [own for own in self._unrolled if own not in taps]
        if (
            not taps
            or self.product
            or len(runs) != 1
            or self._term.loads_are_guarded(runs[0].symbol)
        ):
            return None
        inside = {own.symbol for own in self.loops}
        for guard in self.pending(state):
            variables = self._algebra.variables(guard)
            if variables & inside == {runs[0].symbol} and self.at_last(guard) is not None:
                return guard
        return None

    def _past_the_end(self, state: State, guard: Poly) -> State:
        """Drop a guard on the results if the loads stay in bounds: accumulators take anything."""
        loops = [own for own in self.loops if own.symbol in self._algebra.variables(guard)]
        if len(loops) != 1 or step_of(self._algebra, guard, loops[0].symbol) != 1:
            return state
        [own] = loops
        if own is self.vector:
            return state.knowing([guard]) if self._term.loads_have_slack(own.symbol) else state
        if self._term.loads_are_guarded(own.symbol):
            return state.knowing([guard])
        values = Values(self._context, state.positions)
        last = -values.first(guard - Poly.symbol(own.symbol)) - 1
        places = state.clamped.get(own.symbol) or [int64(n) for n in range(own.count)]
        clamped = {**state.clamped, own.symbol: [kept(tirx.min(n, last)) for n in places]}
        return dataclasses.replace(state.knowing([guard]), clamped=clamped)

    @contextlib.contextmanager
    def unless_left_out(self, inside: Sequence[Loop], state: State) -> Iterator[State]:
        """A scope for the loops `inside` of a sum, which runs if any of their terms counts."""
        variables = self._algebra.variables
        unrolled = {own.symbol for own in self._unrolled}
        later = {own.symbol for own in inside} - unrolled
        guards = [*self.leaf.mask, *filter(self._term.is_on_taps, self.leaf.padding)]
        guards = [g for g in guards if not later & variables(g) and g not in state.tested]
        uniform = [guard for guard in guards if unrolled.isdisjoint(variables(guard))]
        steps = math.prod(own.extent.constant or _WORTH_A_TEST for own in inside if not own.in_tile)
        if steps < _WORTH_A_TEST:  # unless the term makes the same test anyway
            guards = uniform if self.leaf.conditional_loads else []
        if not guards:
            yield state
            return
        tests = {}
        for point in itertools.islice(self._points(), 1 if guards == uniform else None):
            values = Values(self._context, self._at(state, point).positions)
            test = tirx.all(*(values.first(guard) < 0 for guard in guards))
            tests[structural_key(test)] = test
        with when(kept(tirx.any(*tests.values()))):
            yield dataclasses.replace(state.knowing(uniform), tested=state.tested.union(guards))

    def end_reduction(self, state: State, totals: Accumulators, summed: Sequence[Loop]) -> None:
        """Add `totals` to the accumulators of `state`, or to the results in memory."""
        fold, reduced = self.leaf.fold, frozenset(own.symbol for own in summed)
        assert fold is not None
        if state.accumulators is not None:
            for key, cells in totals.items():
                _fold_into(fold, state.accumulators[key], [cell.get() for cell in cells])
            return
        if self.reduces_lanes:
            points = dict.fromkeys(point for point, _ in totals)
            totals = {
                (point, 0): _across_lanes(fold, [c for (p, _), c in totals.items() if p == point])
                for point in points
            }
        guards = [g for g in self.leaf.guards if reduced.isdisjoint(self._algebra.variables(g))]
        # With a test around their stores, LLVM moves accumulators from register to register.
        has_room, stores = self._context.storage.has_room, self.leaf.stores
        guards = [g for g in guards if not all(has_room(store, g) for store in stores)]
        loops = [own for own in self.loops if own.symbol not in reduced]
        last = TileWriter(self._context, loops, dataclasses.replace(self.leaf, guards=guards))
        last._totals, last.product = totals, self.product
        last.write(state)


def _fold_into(
    fold: Fold,
    cells: Sequence[Cell],
    terms: Sequence[tirx.Expr],
    mask: tirx.Expr | None = None,
    is_later: bool = False,
) -> None:
    old = [cell.get() for cell in cells]
    new = fold.combine(old, terms, is_later)
    if mask is not None:
        new = [tirx.Select(mask, a, b) for a, b in zip(new, old, strict=True)]
    for cell, value in zip(cells, new if len(new) == 1 else list(map(kept, new)), strict=True):
        cell.set(value)


def _across_lanes(fold: Fold, pieces: list[list[Cell]]) -> list[Cell]:
    """Combine the lanes of all the pieces, widest first, by halves."""
    [cells, *others] = pieces
    while True:
        while others and others[0][0].width == cells[0].width:
            _fold_into(fold, cells, [cell.get() for cell in others.pop(0)])
        if (width := cells[0].width // 2) == 0:
            return cells
        low, high = (
            [kept(tirx.Shuffle([cell.get()], list(range(start, start + width)))) for cell in cells]
            for start in (0, width)
        )
        cells = [Cell.of(value) for value in fold.combine(low, high)]
