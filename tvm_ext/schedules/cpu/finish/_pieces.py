"""A loop whose block chooses by its position, as a join or a pad does, as a loop for each piece.

for j in range(40):                          for j in range(16): y[j] = a[j]
    y[j] = a[j] if j < 16 else b[j - 16]  ->  for j in range(24): y[16 + j] = b[j]

A clamped or a wrapped index, as at the border of a stencil, is such a choice too. A symbolic loop
is cut only near its ends, and keeps its choices for when it is short.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ...._tirkit import (
    INDEX_DTYPES,
    Algebra,
    Poly,
    as_guards,
    conjuncts,
    dtype_of,
    find,
    in_loops,
    is_choice,
    is_constant,
    parts_of,
    renewed,
    sequence,
    static,
    substitute,
    tir,
    with_fields,
)

_ORDERS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)
# Cuts within `_NEAR` of the ends have the same order in any loop that is not below `_SHORT`.
_NEAR, _SHORT, _LONG = 16, 64, 2**20
_CHOOSING = (tirx.Select, tvm.ir.Call, tirx.Min, tirx.Max, tirx.FloorMod)


class Span(NamedTuple):
    """The positions from `start` up to `end`, and the body with its choices made for them."""

    start: int
    end: int
    body: Any


class _Cutter:
    """Finds where the choices change along a variable. A symbolic extent counts as `_LONG`."""

    def __init__(self, var: tirx.Var, extent: tirx.Expr) -> None:
        self._var, self._extent, self._algebra = var, extent, Algebra()
        self._variables = {var, *find(extent, tirx.Var)}

    def _number(self, poly: Poly) -> int | None:
        """Its value, if it is a constant, or a few away from a multiple of a symbolic extent."""
        if static(self._extent) is not None:
            return poly.constant
        extent = self._algebra.of(self._extent)
        rests = ((n, (poly - extent * n).constant) for n in range(-2, 3))
        return next((n * _LONG + x for n, x in rests if x is not None and abs(x) <= _NEAR), None)

    def _cut(self, order: tirx.Expr) -> tuple[int, bool] | None:
        """Where a comparison of the variable with a number changes, and whether it holds below."""
        if not isinstance(order, _ORDERS) or not {*find(order, tirx.Var)} <= self._variables:
            return None
        for guard, sign in itertools.product(as_guards(self._algebra, order), (1, -1)):
            if (rest := self._number(guard - self._algebra.of(self._var) * sign)) is not None:
                return (-rest, True) if sign > 0 else (rest + 1, False)
        return None

    def _as_choice(self, node: tirx.Expr, span: Span) -> Sequence[tirx.Expr]:
        """A condition, the value where it holds and the value elsewhere, or else nothing."""
        if is_choice(node):
            return parts_of(node)
        is_index = not isinstance(node, tvm.ir.Call) and dtype_of(node) in INDEX_DTYPES
        if not is_index or not {self._var} <= {*find(node, tirx.Var)} <= self._variables:
            return ()
        if isinstance(node, tirx.Min | tirx.Max):
            sides = (node.a, node.b) if isinstance(node, tirx.Min) else (node.b, node.a)
            return tirx.LT(node.a, node.b), *sides
        dividend, divisor, position = map(self._algebra.of, (node.a, node.b, self._var))
        shift, period = self._number(dividend - position), self._number(divisor) or 0
        if not shift or period < 1 or 2 * period < span.end:  # a short period is no border
            return ()
        passed = node.b * ((span.start + shift) // period)
        return tirx.LT(node.a, node.b + passed), node.a - passed, node

    def _settled(self, span: Span) -> Span:
        """`span` without the choices that go one way in all of it."""

        def outcome(order: tirx.Expr) -> bool | None:
            if (cut := self._cut(order)) is None or span.start < cut[0] < span.end:
                return None
            return (span.start < cut[0]) == cut[1]

        def chosen(node: tirx.Expr, mutator: Any) -> tirx.Expr:
            inner = mutator.mutate if is_choice(node) else lambda side: side
            node = node if is_choice(node) else mutator.default_mutate(node)
            if not (choice := self._as_choice(node, span)):
                return node
            condition, yes, no = choice
            outcomes = [(order, outcome(order)) for order in conjuncts(condition)]
            if any(holds is False for _, holds in outcomes):
                return inner(no)
            if not (left := [order for order, holds in outcomes if holds is None]):
                return inner(yes)
            kind = tirx.Select if isinstance(node, tirx.Select) else tirx.if_then_else
            return kind(*map(inner, (tirx.all(*left), yes, no))) if is_choice(node) else node

        return span._replace(body=tvm_ffi.structural_mutate(span.body, (_CHOOSING, chosen)))

    def divided(self, span: Span) -> list[Span]:
        span = self._settled(span)
        choices = filter(None, (self._as_choice(x, span) for x in find(span.body, _CHOOSING)))
        cuts = (self._cut(order) for condition, *_ in choices for order in conjuncts(condition))
        inside = sorted({cut[0] for cut in cuts if cut and span.start < cut[0] < span.end})
        parts = (
            Span(*ends, span.body) for ends in itertools.pairwise([span.start, *inside, span.end])
        )
        return [own for part in parts for own in self.divided(part)] if inside else [span]


def spans_of(body: Any, var: tirx.Var, extent: tirx.Expr) -> list[Span]:
    """The pieces of a loop over `var`, between the places where a choice in `body` changes."""
    return _Cutter(var, extent).divided(Span(0, static(extent) or _LONG, body))


def in_pieces(loop: tir.For, lanes: int) -> tir.Stmt | None:
    """The pieces, each in vectors. None unless the loop holds one block, and is an axis of it."""
    realize, extent, zero = loop.body, loop.extent, loop.min
    if not isinstance(realize, s_tir.SBlockRealize) or not is_constant(zero, 0):
        return None
    pairs = zip(realize.block.iter_vars, realize.iter_values, strict=True)
    own = [axis.var for axis, value in pairs if value.same_as(loop.loop_var)]
    if len(own) != 1 or lanes < 1 or is_constant(extent, 0):
        return None

    def place(position: int) -> tirx.Expr:
        is_near_end = static(extent) is None and position > _LONG // 2
        return extent + (position - _LONG) if is_near_end else zero + position

    nests = []
    for start, end, body in spans_of(realize.block.body, own[0], extent):
        width = min(lanes, end - start)
        is_open = static(extent) is None and end - start > _LONG // 2
        length = place(end) - place(start) if is_open else zero + (end - start)
        vector, lane = (tirx.Var(name, dtype_of(zero)) for name in ("vector", "lane"))
        piece = with_fields(realize, body=body)
        piece = substitute(piece, {loop.loop_var: vector * width + lane + place(start)})
        if is_open or (end - start) % width:
            fits = tirx.all(piece.predicate, vector * width + lane < length)
            piece = with_fields(piece, predicate=fits)
        inner = tir.For(lane, zero, zero + width, tir.ForKind.VECTORIZED, renewed(piece))
        nests.append(in_loops(inner, [(vector, (length + (width - 1)) // width)]))
    if static(extent) is not None:
        return sequence(nests)
    short = tir.IfThenElse(extent < _SHORT, in_loops(realize, [(loop.loop_var, extent)]), None)
    return sequence([tir.IfThenElse(extent >= _SHORT, sequence(nests), None), short])
