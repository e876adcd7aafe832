"""A loop whose block chooses by its position, as a join or a pad does, as a loop for each piece.

for j in range(40):                          for j in range(16): y[j] = a[j]
    y[j] = a[j] if j < 16 else b[j - 16]  ->  for j in range(24): y[16 + j] = b[j]

A clamped or a wrapped index, as at the border of a stencil, is such a choice too.
"""

import itertools
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ...._tirkit import (
    INDEX_DTYPES,
    Algebra,
    as_guards,
    ceil_div,
    conjuncts,
    dtype_of,
    find,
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
_CHOOSING = (tirx.Select, tvm.ir.Call, tirx.Min, tirx.Max, tirx.FloorMod)


class Span(NamedTuple):
    """The positions from `start` up to `end`, and the body with its choices made for them."""

    start: int
    end: int
    body: Any


def _cut(order: tirx.Expr, var: tirx.Var) -> tuple[int, bool] | None:
    """Where a comparison of `var` with a number changes, and whether it holds below that."""
    if not isinstance(order, _ORDERS) or {*find(order, tirx.Var)} != {var}:
        return None
    algebra = Algebra()
    for guard, sign in itertools.product(as_guards(algebra, order), (1, -1)):
        if (rest := (guard - algebra.of(var) * sign).constant) is not None:
            return (-rest, True) if sign > 0 else (rest + 1, False)
    return None


def _as_choice(node: tirx.Expr, var: tirx.Var, span: Span) -> tuple[tirx.Expr, ...] | None:
    """A condition, the value where it holds, and the value elsewhere."""
    if is_choice(node):
        return tuple(parts_of(node))
    is_index = not isinstance(node, tvm.ir.Call) and dtype_of(node) in INDEX_DTYPES
    if not is_index or {*find(node, tirx.Var)} != {var}:
        return None
    if isinstance(node, tirx.Min | tirx.Max):
        sides = (node.a, node.b) if isinstance(node, tirx.Min) else (node.b, node.a)
        return tirx.LT(node.a, node.b), *sides
    algebra, period = Algebra(), static(node.b) or 0
    shift = (algebra.of(node.a) - algebra.of(var)).constant
    if not shift or period < 1 or 2 * period < span.end:  # a short period is no border
        return None
    passed = (span.start + shift) // period * period
    return tirx.LT(node.a, node.b + passed), node.a - passed, node


def _cuts(span: Span, var: tirx.Var) -> list[int]:
    choices = filter(None, (_as_choice(node, var, span) for node in find(span.body, _CHOOSING)))
    cuts = (_cut(order, var) for condition, *_ in choices for order in conjuncts(condition))
    return sorted({cut[0] for cut in cuts if cut is not None and span.start < cut[0] < span.end})


def _settled(span: Span, var: tirx.Var) -> Span:
    """`span` without the choices that go one way in all of it."""

    def outcome(order: tirx.Expr) -> bool | None:
        cut = _cut(order, var)
        is_open = cut is None or span.start < cut[0] < span.end
        return None if cut is None or is_open else (span.start < cut[0]) == cut[1]

    def chosen(node: tirx.Expr, mutator: Any) -> tirx.Expr:
        node = node if is_choice(node) else mutator.default_mutate(node)
        if (choice := _as_choice(node, var, span)) is None:
            return node
        condition, yes, no = choice
        outcomes = [(order, outcome(order)) for order in conjuncts(condition)]
        if any(holds is False for _, holds in outcomes):
            return mutator.mutate(no) if is_choice(node) else no
        if not (left := [order for order, holds in outcomes if holds is None]):
            return mutator.mutate(yes) if is_choice(node) else yes
        if not is_choice(node):
            return node
        kind = tirx.Select if isinstance(node, tirx.Select) else tirx.if_then_else
        return kind(*map(mutator.mutate, (tirx.all(*left), yes, no)))

    return span._replace(body=tvm_ffi.structural_mutate(span.body, (_CHOOSING, chosen)))


def spans_of(body: Any, var: tirx.Var, extent: int) -> list[Span]:
    """The pieces of a loop over `var`, between the places where a choice in `body` changes."""

    def divided(span: Span) -> list[Span]:
        ends = itertools.pairwise([span.start, *(cuts := _cuts(span, var)), span.end])
        parts = (_settled(Span(*pair, span.body), var) for pair in ends)
        return [own for part in parts for own in divided(part)] if cuts else [span]

    return divided(_settled(Span(0, extent, body), var))


def in_pieces(loop: tir.For, lanes: int) -> tir.Stmt | None:
    """The pieces, each in vectors. None unless the loop holds one block, and is an axis of it."""
    realize, extent = loop.body, static(loop.extent)
    if not isinstance(realize, s_tir.SBlockRealize) or not extent or not is_constant(loop.min, 0):
        return None
    pairs = zip(realize.block.iter_vars, realize.iter_values, strict=True)
    own = [axis.var for axis, value in pairs if value.same_as(loop.loop_var)]
    if len(own) != 1 or lanes < 1:
        return None
    dtype, nests = dtype_of(loop.loop_var), []
    for start, end, body in spans_of(realize.block.body, own[0], extent):
        width = min(lanes, end - start)
        vector, lane, zero = tirx.Var("vector", dtype), tirx.Var("lane", dtype), loop.min
        piece = with_fields(realize, body=body)
        piece = substitute(piece, {loop.loop_var: vector * width + lane + start})
        if (end - start) % width:
            fits = tirx.all(piece.predicate, vector * width + lane < end - start)
            piece = with_fields(piece, predicate=fits)
        inner = tir.For(lane, zero, zero + width, tir.ForKind.VECTORIZED, renewed(piece))
        count = zero + ceil_div(end - start, width)
        nests.append(tir.For(vector, zero, count, tir.ForKind.SERIAL, inner))
    return sequence(nests)
