"""The code of the loops around tiles."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tvm_ffi
from tvm import tirx

from ...._tirkit import (
    Poly,
    T,
    accesses,
    allocate,
    dtype_of,
    find,
    int64,
    is_constant,
    load,
    loop,
    when,
)
from ..._starts import START
from ._cost import either, steps, threads_pay
from ._expressions import Context
from ._hoisting import with_checks_before
from ._lanes import kept
from ._marks import IN_BLOCKS, MAX_SIDE, PARTIAL, SUMMED, THREADS, TRANSPOSE
from ._storage import keep_whole
from ._tiles import State, TileWriter
from ._transpose import stage_transposed, tile_side
from ._tree import Kind, Leaf, Loop, Node, at_start, step_of, with_one_iteration
from ._values import Values

_BLOCKS = (SUMMED**2, SUMMED)


class LoopWriter:
    """Writes a tree through TVM's IR builder."""

    def __init__(self, context: Context) -> None:
        self._context, self._algebra = context, context.algebra
        self._tiles: dict[tuple[Node, ...], TileWriter] = {}

    def write(self, node: Node, state: State) -> None:
        fixed = node.bounds
        if isinstance(node, Loop):
            fixed = at_start(self._algebra, fixed, node.symbol)
            fixed = fixed if node.in_tile else fixed & node.bounds
        tests = self._open(fixed, state)
        condition = tirx.all(*(self._value(g, state) < 0 for g in tests)) if tests else None
        with contextlib.nullcontext() if condition is None else when(condition):
            self._with_accumulators(node, state.knowing(fixed))

    def _value(self, poly: Poly, state: State) -> tirx.Expr:
        return Values(self._context, state.positions).first(poly)

    def _open(self, guards: Iterable[Poly], state: State) -> list[Poly]:
        """The guards that may fail, in a fixed order."""

        def always_holds(guard: Poly) -> bool:
            constant = guard.terms.get((), 0)
            return self._algebra.largest(guard - constant) + constant < 0

        left = [guard for guard in guards if guard not in state.known and not always_holds(guard)]
        return sorted(left, key=lambda guard: sorted(guard.terms.items()))

    def _tile(self, node: Node) -> TileWriter:
        loops = [own for own in node.chain if own.in_tile] if isinstance(node, Loop) else []
        key: tuple[Loop | Leaf, ...] = (node.leaves[0], *loops)
        if key not in self._tiles:
            self._tiles[key] = TileWriter(self._context, loops, node.leaves[0])
        return self._tiles[key]

    def _step(self, node: Loop, state: State) -> contextlib.AbstractContextManager[State]:
        """A scope for one iteration of `node`."""
        if state.accumulators is None:
            return contextlib.nullcontext(state)
        return self._tile(node).unless_left_out(node.chain[1:], state)

    def _with_accumulators(self, node: Node, state: State) -> None:
        if not self._summed(node) or (state.accumulators is not None and not _is_partial(node)):
            self._write(node, state)
            return
        tile = self._tile(node)
        if isinstance(node, Loop) and (found := tile.second_row(state)) is not None:
            with T.If(self._value(found[1], state) < 0):
                with T.Then():
                    self._accumulated(node, state)
                with T.Else():
                    self._accumulated(with_one_iteration(node, found[0]), state)
            return
        if (guard := tile.end_of_run(state)) is None:
            self._accumulated(node, state)
            return
        last = tile.at_last(guard)
        assert last is not None
        with T.If(self._value(last, state) < 0):
            with T.Then():
                self._accumulated(node, state.knowing([guard]))
            with T.Else():
                self._accumulated(node, state)

    def _accumulated(self, node: Node, state: State) -> None:
        with contextlib.ExitStack() as frames:
            if isinstance(node, Loop) and not state.overwrites and not node.in_tile:
                state = frames.enter_context(self._tile(node).unless_left_out(node.chain, state))
            self._write(node, frames.enter_context(self._from_zero(node, state)))

    @contextlib.contextmanager
    def _from_zero(self, node: Node, state: State) -> Iterator[State]:
        """New accumulators, which are added to the old ones, or to memory, at the end."""
        tile, summed = self._tile(node), self._summed(node)
        with tile.product.kernel.scope() if tile.product else contextlib.nullcontext():
            yield (inner := tile.start_reduction(state, summed))
            tile.end_reduction(state, inner.accumulators or {}, summed)

    def _summed(self, node: Node) -> list[Loop]:
        """The loops that `node` sums over, if one tile holds all of its results."""
        [leaf, *others] = node.leaves
        if isinstance(node, Leaf) or others or leaf.fold is None or leaf.conditions:
            return []
        if any(not own.in_tile and own.symbol in leaf.written for own in node.chain):
            return []
        return [own for own in node.chain if own.symbol not in leaf.written]

    def _write(self, node: Node, state: State) -> None:
        if isinstance(node, Leaf) or node.in_tile:
            self._tile(node).write(state)
        elif node.kind is Kind.PARALLEL:
            self._threaded(node, state)
        else:
            self._serial(node, state)

    def _body(self, node: Loop, state: State) -> None:
        for place in self._context.storage.made_in(node):
            place.buffer = allocate(int64(place.count), place.bits, "local")
            T.add_to_parent(keep_whole(place.buffer))
        is_first = False
        for inner, following in itertools.zip_longest(node.body, node.body[1:]):
            if not (is_needless := following is not None and self._only_starts(inner, following)):
                self.write(inner, dataclasses.replace(state, overwrites=is_first))
            is_first = is_needless

    def _only_starts(self, start: Node, node: Node) -> bool:
        """Whether `start` gives memory what the accumulators of `node` begin with anyway."""
        (first, *others), leaf, summed = start.leaves, node.leaves[0], self._summed(node)
        if others or START not in first.annotations or not summed or len(leaf.stores) > 1:
            return False
        assert leaf.fold is not None
        [store], symbols = first.stores, {own.symbol for own in summed}
        # A guard on the sum's loops may skip it all, and its store with it.
        guards = [guard for guard in leaf.guards if symbols & self._algebra.variables(guard)]
        return (
            store.buffer.same_as(leaf.stores[0].buffer)
            and tvm_ffi.structural_equal(store.value, leaf.fold.identity(0, dtype_of(store.value)))
            and all(
                self._algebra.variables(g) <= symbols and g.terms.get((), 0) < 0 for g in guards
            )
        )

    def _threaded(self, node: Loop, state: State) -> None:
        def write(frame: Any) -> None:
            with frame(int64(0), self._value(node.extent, state)) as i:
                self._body(node, state.at(node.symbol, i))

        work = self._work(node)
        is_known = self._algebra.variables(work).isdisjoint(_symbols(node))
        # A second copy of a product would double the time to compile, to save microseconds.
        if THREADS not in node.marks or not is_known or _has_register_tile(node):
            write(T.parallel)
            return
        pays = tirx.all(
            self._value(node.extent, state) > 1, threads_pay(self._value(work, state), 1)
        )
        either(pays, write)

    def _work(self, node: Node) -> Poly:
        if isinstance(node, Leaf):
            return Poly.of(steps(node.stores))
        return node.extent * sum(map(self._work, node.body), Poly())

    def _iterations(self, node: Loop, guards: Iterable[Poly], most: Any, state: State) -> Any:
        """How many of the first `most` iterations meet all of `guards`."""
        for guard in guards:
            step = step_of(self._algebra, guard, node.symbol) or 0
            room = -self._value(guard - Poly.symbol(node.symbol) * step, state)
            # A negative number is rounded the wrong way, but then means no iteration either way.
            allowed = (
                tirx.truncdiv(room + (step - 1), step)
                if step
                else tirx.Select(room > 0, most, int64(0))
            )
            most = tirx.min(most, tirx.max(allowed, 0))
        return kept(most)

    def _serial(self, node: Loop, state: State) -> None:
        limits = [
            g for g in self._open(node.bounds, state) if step_of(self._algebra, g, node.symbol)
        ]
        count = self._value(node.extent, state)
        count = self._iterations(node, limits, count, state) if limits else count
        state = state.knowing(g for g in node.bounds if g in limits or not self._open([g], state))
        [first, *others] = node.body
        fold = node.leaves[0].fold
        is_sum = state.accumulators is not None and fold is not None and fold.is_float_sum
        has_blocks = is_sum and IN_BLOCKS in node.marks
        if not others and isinstance(first, Loop) and first.in_tile and not has_blocks:
            self._innermost(node, count, bool(limits), state)
            return
        if (
            not others
            and isinstance(first, Leaf)
            and not first.conditions
            and not self._open(first.guards, state)
        ):
            node, count = with_checks_before(self._context, node, first, count, state.positions)
        if not has_blocks:
            self._in_blocks(node, count, [], state)
        elif node.extent.constant is not None:
            self._in_blocks(node, count, [n for n in _BLOCKS if node.count > 2 * n], state)
        else:
            with T.If(count > 2 * SUMMED):
                with T.Then():
                    self._in_blocks(node, count, _BLOCKS, state)
                with T.Else():
                    self._in_blocks(node, count, [], state)

    def _in_blocks(self, node: Loop, count: tirx.Expr, sizes: Sequence[int], state: State) -> None:
        """The loop, with a partial sum for each block of each of `sizes` iterations."""
        with contextlib.ExitStack() as frames:
            first = int64(0)
            for size in sizes:
                start = frames.enter_context(loop(tirx.truncdiv(count + (size - 1), size))) * size
                first, count = first + start, kept(tirx.min(count - start, size))
                state = frames.enter_context(self._from_zero(node, state))
            state = state.at(node.symbol, first + frames.enter_context(loop(count)))
            self._body(node, frames.enter_context(self._step(node, state)))

    def _innermost(self, node: Loop, count: tirx.Expr, is_cut: bool, state: State) -> None:
        """A loop over whole tiles, which need no test, and then one over the rest."""
        tile, squares = self._tile(node), {}
        guards = self._open(tile.pending(state), state)
        state = state.knowing(set(tile.leaf.guards) - set(guards))
        if state.accumulators is not None and self._by_mask(node, count, state):
            return
        if TRANSPOSE in node.marks and self._can_transpose(node, tile, guards, state):
            lane = node.chain[-1].symbol
            room = [-self._value(guard - Poly.symbol(lane), state) for guard in guards]
            columns = kept(functools.reduce(tirx.min, room)) if room else None
            rows = count if is_cut else None
            squares = stage_transposed(self._context, state.positions, node, rows, columns)

        def at(i: tirx.Expr, state: State) -> State:
            if not squares:
                return state.at(node.symbol, i)
            side = tile_side(node)
            staged = {source: load(square, i * side, side) for source, square in squares.items()}
            return dataclasses.replace(state.at(node.symbol, i), staged=staged, staged_width=side)

        greatest = [tile.at_last(guard) for guard in guards]
        steps = [None if g is None else step_of(self._algebra, g, node.symbol) for g in greatest]
        whole = int64(0)
        if None not in steps and not (tile.masks_freely(guards) and not any(steps)):
            whole = self._iterations(node, [g for g in greatest if g is not None], count, state)
        if not guards or not is_constant(whole, 0):
            whole = whole if guards else count
            done = tile.write_by_lane(state.knowing(guards), node, whole)
            with (
                loop(whole - done) as i,
                self._step(node, at(i + done, state.knowing(guards))) as inner,
            ):
                tile.write(inner)
        if guards:
            with loop(count - whole) as i, self._step(node, at(i + whole, state)) as inner:
                behind = (i + whole) * self._lanes_each(node, tile)
                tile.write(inner, tests_fullness=False, behind=behind)

    def _by_mask(self, node: Loop, count: tirx.Expr, state: State) -> bool:
        """The steps of a sum in which a mask keeps every term, and those in which it keeps some.

        It writes nothing, and says so, unless the mask is a diagonal, as a triangle's is.
        """
        tile, algebra = self._tile(node), self._algebra
        guards = [guard for guard in tile.leaf.mask if node.symbol in algebra.variables(guard)]
        if len(guards) != 1 or (step := algebra.stride(guards[0], node.symbol)) not in (1, -1):
            return False
        least = greatest = guards[0].substitute({node.symbol: Poly()})
        for own in tile.loops:
            if (slope := algebra.stride(least, own.symbol)) is None or slope.constant is None:
                return False
            ends = [Poly(), Poly.of(own.count - 1)][:: -1 if slope.constant < 0 else 1]
            least, greatest = (
                g.substitute({own.symbol: n}) for g, n in zip((least, greatest), ends, strict=True)
            )
        edges = [-greatest, -least] if step == 1 else [least + 1, greatest + 1]
        first, last = (kept(tirx.min(tirx.max(self._value(x, state), 0), count)) for x in edges)
        start, end = (int64(0), first) if step == 1 else (last, count)
        with loop(end - start) as i:
            tile.write(state.at(node.symbol, start + i).knowing(guards), tests_fullness=False)
        with loop(last - first) as i:
            tile.write(state.at(node.symbol, first + i), tests_fullness=False)
        return True

    def _lanes_each(self, node: Loop, tile: TileWriter) -> int:
        """The lanes of a vector, if the loop walks on from one to the next, and otherwise 0."""
        if tile.vector is None or TRANSPOSE in node.marks:
            return 0
        algebra, stores, count = self._algebra, tile.leaf.stores, tile.vector.count
        offsets = [self._context.storage.offset(*access) for access in accesses(stores)]
        strides = [[algebra.stride(x, own.symbol) for own in (node, tile.vector)] for x in offsets]
        is_one_axis = all(a is not None and b is not None and a == b * count for a, b in strides)
        in_indices = find([access.indices for access in accesses(stores)], tirx.Var)
        is_only_index = len(find(stores, tirx.Var)) == len(in_indices) + len(offsets)
        return count if is_one_axis and is_only_index else 0

    def _can_transpose(
        self, node: Loop, tile: TileWriter, guards: list[Poly], state: State
    ) -> bool:
        if tile.vector is None or len(tile.loops) > 1 or state.accumulators is not None:
            return False
        lane, variables = tile.vector.symbol, self._algebra.variables
        return (
            0 < node.count <= MAX_SIDE
            and tile.vector.count <= MAX_SIDE
            and tile.leaf.fold is None
            and all(lane in variables(g) and node.symbol not in variables(g) for g in guards)
        )


def _symbols(node: Node) -> set[int]:
    return set() if isinstance(node, Leaf) else {node.symbol}.union(*map(_symbols, node.body))


def _is_partial(node: Node) -> bool:
    return isinstance(node, Loop) and PARTIAL in node.marks


def _has_register_tile(node: Node) -> bool:
    if isinstance(node, Leaf):
        return False
    is_tile = node.kind is Kind.UNROLLED and node.leaves[0].fold is not None
    return is_tile or any(map(_has_register_tile, node.body))
