"""A scheduled loop nest as a tree of loops, with blocks of plain stores for leaves."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ...._tirkit import (
    ALL_DTYPES,
    INDEX_DTYPES,
    Algebra,
    Bindings,
    Poly,
    accesses,
    as_guards,
    callee_of,
    conjuncts,
    dtype_of,
    find,
    is_constant,
    static,
    substitute,
    tir,
    uses,
)
from ..._folds import Fold, as_fold, plain_stores
from ..._masks import Padding, own_mask
from ._marks import IN_BLOCKS, LANES, LOOP_MARKS, PARTIAL, PIECES, THREADS
from ._pieces import in_pieces

_NOT_VALUES = ("tirx.address_of", "tirx.tvm_access_ptr", "tirx.masked_load")
_MAX_TILE = 256  # iterations of a vectorized or unrolled loop
_LEAST_PARTIAL = 32  # terms for which a partial sum costs little


class Kind(enum.Enum):
    SERIAL = enum.auto()
    PARALLEL = enum.auto()
    UNROLLED = enum.auto()
    VECTOR = enum.auto()


_KINDS = {
    tir.ForKind.SERIAL: Kind.SERIAL,
    tir.ForKind.PARALLEL: Kind.PARALLEL,
    tir.ForKind.UNROLLED: Kind.UNROLLED,
    tir.ForKind.VECTORIZED: Kind.VECTOR,
}


class UnknownNest(Exception):
    """The nest holds something that only TVM can lower."""


@dataclass(eq=False)
class Leaf:
    """A block, in terms of the loops' variables. It runs where each of `guards` is negative."""

    stores: list[tir.BufferStore]
    guards: list[Poly]
    conditions: list[tirx.Expr]  # the rest of its predicate
    fold: Fold | None
    written: frozenset[int]  # the variables that its stores' indices depend on
    annotations: Mapping[str, Any] = field(default_factory=dict)
    # Its term changes nothing unless these are negative: by its own mask, or by the padding.
    mask: Sequence[Poly] = ()
    padding: Sequence[Poly] = ()

    @functools.cached_property
    def loads(self) -> list[tvm.ir.TensorLoad]:
        return find([self.stores, self.conditions], tvm.ir.TensorLoad)

    @functools.cached_property
    def gathers(self) -> list[tvm.ir.TensorLoad]:
        """The loads whose places come from data."""
        return [load for load in self.loads if find(load.indices, tvm.ir.TensorLoad)]

    @functools.cached_property
    def conditional_loads(self) -> list[tvm.ir.TensorLoad]:
        calls = find(self.stores, tvm.ir.Call)
        return find(
            [c for c in calls if callee_of(c) == "prim.if_then_else"],
            tvm.ir.TensorLoad,
        )

    @property
    def leaves(self) -> list[Leaf]:
        return [self]

    @property
    def bounds(self) -> frozenset[Poly]:
        return frozenset(self.guards)


@dataclass(eq=False)
class Loop:
    """Unrolled loops, and one vector loop, stand only in a chain just above a leaf: a tile."""

    symbol: int
    extent: Poly
    kind: Kind
    marks: frozenset[str]
    body: list[Loop | Leaf]
    # What is negative wherever a leaf runs, and depends on no loop inside this one.
    bounds: frozenset[Poly]

    @property
    def in_tile(self) -> bool:
        return self.kind in (Kind.UNROLLED, Kind.VECTOR)

    @property
    def count(self) -> int:
        """The extent of a loop in a tile."""
        return self.extent.constant or 0

    @functools.cached_property
    def leaves(self) -> list[Leaf]:
        return [leaf for node in self.body for leaf in node.leaves]

    @functools.cached_property
    def chain(self) -> list[Loop]:
        """This loop and the ones that stand alone inside it, in order."""
        [first, *others] = self.body
        return [self, *(first.chain if isinstance(first, Loop) and not others else [])]


Node: TypeAlias = Loop | Leaf


def with_one_iteration(node: Loop, inner: Loop) -> Loop:
    """A copy of the chain of loops `node`, in which `inner` runs once."""
    if node is inner:
        return replace(node, extent=Poly.of(1))
    return replace(node, body=[with_one_iteration(node.chain[1], inner)])


def step_of(algebra: Algebra, guard: Poly, symbol: int) -> int | None:
    """How much a guard grows with a loop's variable, if that is a constant and not negative."""
    stride = algebra.stride(guard, symbol)
    step = None if stride is None else stride.constant
    return step if step is None or step >= 0 else None


def at_start(algebra: Algebra, guards: Iterable[Poly], symbol: int) -> frozenset[Poly]:
    """The guards at a loop's first iteration, of those that are then at their least."""
    steps = ((guard, step_of(algebra, guard, symbol)) for guard in guards)
    return frozenset(g - Poly.symbol(symbol) * step for g, step in steps if step is not None)


def parse(stmt: tir.Stmt, algebra: Algebra, padding: Padding, is_ours: bool) -> list[Node]:
    """The nodes of `stmt`, without those that never run. Raises `UnknownNest`.

    A nest that `is_ours` has our marks. Any other may have only serial and parallel loops.
    """
    written = {store.buffer for store in find(stmt, tir.BufferStore)}
    heads = [[loop.min, loop.extent] for loop in find(stmt, tir.For)]
    if any(access.buffer in written for access in accesses(heads)):
        raise UnknownNest("a loop whose bounds it changes")
    return _Parser(algebra, padding, is_ours, []).nodes(stmt, {}, [])


class _Parser(NamedTuple):
    algebra: Algebra
    padding: Padding
    is_ours: bool
    lanes: list[tirx.Var]  # the loops so far that are marked `LANES`

    def nodes(self, stmt: tir.Stmt, values: Bindings, tests: list[tirx.Expr]) -> list[Node]:
        """`values` are for the variables of blocks, and of loops that do not start at 0."""
        if isinstance(stmt, tir.For) and stmt.step is None and stmt.kind in _KINDS:
            return self._loop(stmt, values, tests)
        if isinstance(stmt, s_tir.SBlockRealize):
            return self._block(stmt, values, tests)
        if isinstance(stmt, tir.BufferStore):
            return [_leaf([stmt], self.algebra, values, tests)]
        if isinstance(stmt, tir.SeqStmt):
            return [node for part in stmt.seq for node in self.nodes(part, values, tests)]
        if isinstance(stmt, tir.IfThenElse) and stmt.else_case is None:
            return self._given(stmt.condition, stmt.then_case, values, tests)
        raise UnknownNest(f"a {type(stmt).__name__} of its own")

    def _given(
        self, test: tirx.Expr, body: tir.Stmt, values: Bindings, tests: list[tirx.Expr]
    ) -> list[Node]:
        """Each leaf makes the test for itself, so nothing may depend on when that is."""
        own = conjuncts(substitute(test, values))
        heads = [[loop.min, loop.extent] for loop in find(body, tir.For)]
        # The test for a vector's tail holds in its first lane, which has the same bounds.
        is_tail = any(all(uses(x, var) for x in own) for var in self.lanes[-1:])
        is_shared = is_tail and not uses(substitute(heads, values), self.lanes[-1])
        if own and find([own, [] if is_shared else heads], tvm.ir.TensorLoad):
            raise UnknownNest("a condition on data")
        return self.nodes(body, values, [*tests, *own])

    def _block(
        self, realize: s_tir.SBlockRealize, values: Bindings, tests: list[tirx.Expr]
    ) -> list[Node]:
        block = realize.block
        if block.init is not None or block.alloc_buffers or block.match_buffers:
            raise UnknownNest(f"the block {block.name_hint}")
        own = zip(block.iter_vars, substitute(realize.iter_values, values), strict=True)
        inner = {**values, **{axis.var: value for axis, value in own}}
        if (stores := plain_stores(block.body)) is None:
            if find(realize.iter_values, tvm.ir.TensorLoad):
                raise UnknownNest(f"the bindings of the block {block.name_hint}")
            return self._given(realize.predicate, block.body, inner, tests)
        tests = [*tests, *conjuncts(substitute(realize.predicate, values))]
        leaf = _leaf(_settled_by_ranges(stores, block), self.algebra, inner, tests)
        leaf.annotations = block.annotations if self.is_ours else {}
        if self.is_ours and leaf.fold is not None and len(leaf.fold.terms) == 1:
            [term] = leaf.fold.terms
            neutral = getattr(leaf.fold.identity(0, dtype_of(term)), "value", math.nan)
            leaf.mask = self._guards(own_mask(term, neutral)[0])
            if leaf.fold.operations == [tirx.Add]:
                leaf.padding = self._guards(self.padding.of(term))
        return [leaf]

    def _guards(self, conditions: Sequence[tirx.Expr]) -> list[Poly]:
        guards = (guard for x in conditions for guard in as_guards(self.algebra, x))
        return list(filter(self.algebra.is_plain, guards))

    def _loop(self, stmt: tir.For, values: Bindings, tests: list[tirx.Expr]) -> list[Node]:
        algebra, marks = self.algebra, frozenset(map(str, stmt.annotations.keys()))
        if not marks <= LOOP_MARKS:
            raise UnknownNest(f"the annotation {min(marks - LOOP_MARKS)}")
        if not self.is_ours and _KINDS[stmt.kind] in (Kind.UNROLLED, Kind.VECTOR):
            raise UnknownNest("a loop that is unrolled or vectorized by hand")
        if PIECES in marks and (pieces := in_pieces(stmt, int(stmt.annotations[PIECES]))):
            return self.nodes(pieces, values, tests)
        var, extent = stmt.loop_var, algebra.of(substitute(stmt.extent, values))
        if extent.constant is not None and extent.constant < 1:
            return []
        first = substitute(stmt.min, values)
        if extent == 1:
            return self.nodes(stmt.body, {**values, var: first}, tests)
        symbol = algebra.declare(var, extent.constant)
        shifted = values if is_constant(first, 0) else {**values, var: var + first}
        self.lanes.extend([var] * (LANES in marks))
        if not (body := self.nodes(stmt.body, shifted, tests)):
            return []
        kind = _KINDS[stmt.kind]
        kind = Kind.VECTOR if LANES in marks else Kind.PARALLEL if THREADS in marks else kind
        if kind in (Kind.UNROLLED, Kind.VECTOR) and not _fits_tile(
            algebra, kind, symbol, extent, body
        ):
            if kind is Kind.VECTOR and _can_sink(algebra, symbol, extent, body):
                return [_sunk(algebra, symbol, extent, marks, node) for node in body]
            kind = Kind.SERIAL
        if (
            not self.is_ours
            and kind is Kind.SERIAL
            and (extent.constant or math.inf) >= _LEAST_PARTIAL
        ):
            marks |= {PARTIAL, IN_BLOCKS}
        return [_around(algebra, symbol, extent, kind, marks, body)]


def _around(
    algebra: Algebra, symbol: int, extent: Poly, kind: Kind, marks: frozenset[str], body: list[Node]
) -> Loop:
    inside = [
        n.bounds if isinstance(n, Leaf) else at_start(algebra, n.bounds, n.symbol) for n in body
    ]
    return Loop(symbol, extent, kind, marks, body, frozenset.intersection(*inside))


def _can_sink(algebra: Algebra, symbol: int, extent: Poly, body: list[Node]) -> bool:
    """Whether a vector loop over results can stand just above each of the leaves in `body`."""
    return all(
        symbol in node.written and _fits_tile(algebra, Kind.VECTOR, symbol, extent, [node])
        if isinstance(node, Leaf)
        else node.kind is Kind.SERIAL
        and symbol not in algebra.variables(node.extent)
        and _can_sink(algebra, symbol, extent, node.body)
        for node in body
    )


def _sunk(algebra: Algebra, symbol: int, extent: Poly, marks: frozenset[str], node: Node) -> Loop:
    if isinstance(node, Leaf):
        return _around(algebra, symbol, extent, Kind.VECTOR, marks, [node])
    body: list[Node] = [_sunk(algebra, symbol, extent, marks, inner) for inner in node.body]
    return _around(algebra, node.symbol, node.extent, node.kind, node.marks, body)


def _settled_by_ranges(root: Any, block: s_tir.SBlock) -> Any:
    """`root` without the quotients and the clamps that the block's ranges settle.

    The loops cannot tell that `v // 512` is 0 if they split 512 unevenly.
    """
    if not find(root, (tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max)):
        return root
    algebra = Algebra()
    for axis in block.iter_vars:
        if is_constant(axis.dom.min, 0):
            algebra.declare(axis.var, static(axis.dom.extent))

    def settled(node: tirx.Expr) -> tirx.Expr:
        if dtype_of(node) not in INDEX_DTYPES or find(node, tvm.ir.TensorLoad):
            return node
        poly = algebra.of(node)
        is_settled = all(isinstance(algebra.atoms[symbol], tirx.Var) for symbol in poly.symbols)
        return (
            algebra.expression(poly).astype(dtype_of(node))
            if is_settled and static(node.b)
            else node
        )

    def unclamped(node: tirx.Expr) -> tirx.Expr:
        if dtype_of(node) not in INDEX_DTYPES or find(node, tvm.ir.TensorLoad):
            return node
        low, high = algebra.bounds(algebra.of(node.a) - algebra.of(node.b))
        least, greatest = (node.a, node.b) if high <= 0 else (node.b, node.a)
        return node if low < 0 < high else least if isinstance(node, tirx.Min) else greatest

    changes = [((tirx.FloorDiv, tirx.FloorMod), settled), ((tirx.Min, tirx.Max), unclamped)]
    return tvm_ffi.structural_map(root, changes)


def _fits_tile(algebra: Algebra, kind: Kind, symbol: int, extent: Poly, body: list[Node]) -> bool:
    [node, *others] = body
    if others or (extent.constant or math.inf) > _MAX_TILE:
        return False
    if isinstance(node, Loop):
        return kind is Kind.UNROLLED and node.in_tile
    if kind is Kind.UNROLLED:
        return True
    return (
        (symbol in node.written or node.fold is not None)
        and not node.conditions
        and all(step_of(algebra, guard, symbol) in (0, 1) for guard in node.guards)
    )


def _leaf(
    stores: list[tir.BufferStore], algebra: Algebra, values: Bindings, tests: list[tirx.Expr]
) -> Leaf:
    if not is_understood(stores):
        raise UnknownNest(f"the buffers of a store to {stores[0].buffer.name}")
    fold = as_fold(stores)
    stores = [substitute(store, values) for store in stores]
    fold = fold and fold._replace(terms=[substitute(term, values) for term in fold.terms])
    guards, conditions = [], []
    for part in tests:
        guard = as_guard(algebra, part)
        if guard is None:
            conditions.append(part)
        elif guard not in guards:
            guards.append(guard)
    indices = [algebra.of(index) for store in stores for index in store.indices]
    return Leaf(
        stores, guards, conditions, fold, frozenset().union(*map(algebra.variables, indices))
    )


def as_guard(algebra: Algebra, condition: tirx.Expr) -> Poly | None:
    """A polynomial that is negative just where an order between indices holds."""
    is_order = isinstance(condition, tirx.LT | tirx.LE | tirx.GT | tirx.GE)
    guards = as_guards(algebra, condition) if is_order else []
    return next(filter(algebra.is_plain, guards), None)


def is_understood(stores: Sequence[tir.BufferStore]) -> bool:
    """Whether the stores only compute with scalars from dense buffers."""
    if any(callee_of(call) in _NOT_VALUES for call in find(stores, tvm.ir.Call)):
        return False
    if find(stores, (tirx.Let, tvm.ir.GlobalVar)):
        return False
    used = accesses(stores)
    mentioned = [var for var in find(stores, tirx.Var) if tirx.is_buffer_var(var)]
    return (
        len(mentioned) <= len(used)
        and not find(stores, (tirx.Ramp, tirx.Broadcast, tirx.Shuffle))
        and all(str(cast.ty.dtype) in ALL_DTYPES for cast in find(stores, tirx.Cast))
        and all(
            str(buffer.dtype) in ALL_DTYPES
            and not len(buffer.strides)
            and is_constant(buffer.elem_offset, 0)
            for buffer, _ in used
        )
    )
