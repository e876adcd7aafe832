"""Two reductions in a chain, in one pass over a row that is too long for the cache.

The second needs the first's result, and so would read the row again. Instead both run on each
chunk of the row while that is in the cache, the second about the chunk's own mean or maximum `m`.
Its total is then moved to the true centre `c`:

    sum((x - c) ** 2) = sum((x - m) ** 2) + (m - c) * (2 * sum(x - m) + n * (m - c))
    sum(exp(x - c))   = sum(exp(x - m)) * exp(m - c)

These are Chan's update and the online softmax (Milakov and Gimelshein, 2018).
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ..._tirkit import (
    WIDE_FLOATS,
    Buffer,
    accesses,
    callee_of,
    dtype_of,
    extreme,
    find,
    in_loops,
    is_constant,
    sequence,
    static,
    substitute,
    tir,
    top_level,
    uses,
    with_fields,
)
from .._runs import fills
from .._stages import Axis, Stage, as_stage, read_stage, regions
from ._graph import is_regular
from ._reduction import fold_of, operand_strides

# In elements: a row that the second-level cache no longer holds, and a chunk that it holds well.
_LONG_ROW, _CHUNK = 2**19, 2**16
_LEAST_TERMS = 64  # in a chunk, for which its totals are few beside them
_MOST_LOADS = 8  # in a term that may yet be one of the two

_At: TypeAlias = Sequence[tirx.Expr]


class _Reduction(NamedTuple):
    stage: Stage
    kind: type
    term: tirx.Expr  # in the variables of the stage's loops

    def at(self, expr: tirx.Expr, spatial: _At, summed: _At) -> tirx.Expr:
        axes = [*self.stage.spatial, *self.stage.reduction]
        places = zip(axes, [*spatial, *summed], strict=False)
        return substitute(expr, {axis.var: index.astype(axis.var.ty) for axis, index in places})

    @property
    def result(self) -> tvm.ir.TensorLoad:
        return tirx.BufferLoad(*self.stage.accesses[0])


def _as_reduction(stmt: tir.Stmt) -> _Reduction | None:
    stage = as_stage(stmt)
    fold = fold_of(stage) if stage and stage.reduction and is_regular(stage, stmt) else None
    if stage is None or fold is None or len(fold.terms) > 1:
        return None
    [kind], term = fold.operations, stage.in_loops(fold.terms[0])
    is_static = all(static(axis.extent) for axis in (*stage.spatial, *stage.reduction))
    start = getattr(getattr(stage.block.init, "value", None), "value", math.nan)
    if not is_static or dtype_of(term) not in WIDE_FLOATS:
        return None
    is_neutral = start == 0 if kind is tirx.Add else kind is tirx.Max and start < -1e38
    return _Reduction(stage, kind, term) if is_neutral else None


def _extents(axes: Sequence[Axis]) -> list[int]:
    return [int(axis.extent) for axis in axes]


def _chunking(stage: Stage) -> tuple[int, int] | None:
    """The axis of the reduction to cut, and a chunk's side on it, unless the row is short."""
    # Positions that lie side by side in memory go through the reduction together.
    beside = math.prod(int(x.extent) for x in stage.spatial[-1:] if 1 in operand_strides(stage, x))
    extents = _extents(stage.reduction)
    if beside * math.prod(extents) < _LONG_ROW:
        return None
    room = max(_CHUNK // beside, _LEAST_TERMS)
    for number, extent in reversed(list(enumerate(extents))):
        if extent > room:
            sides = (n for n in range(room, room // 8, -1) if extent % n == 0)
            return next(((number, side) for side in sides), None)
        room //= extent
    return None


def _centre(first: _Reduction, second: _Reduction) -> tirx.Expr | None:
    """`c`, if `(x - c) ** 2` is summed after a sum of `x`, or `exp(x - c)` after its maximum."""
    term, (a, b) = second.term, (first.stage, second.stage)
    if [_extents(a.spatial), _extents(a.reduction)] != [_extents(b.spatial), _extents(b.reduction)]:
        return None
    if first.kind is tirx.Max:
        gap = term.args[0] if callee_of(term) == "tirx.exp" else None
    elif callee_of(term) == "tirx.pow":
        gap = term.args[0] if getattr(term.args[1], "value", None) == 2 else None
    else:
        is_square = isinstance(term, tirx.Mul) and tvm_ffi.structural_equal(term.a, term.b)
        gap = term.a if is_square else None
    if second.kind is not tirx.Add or not isinstance(gap, tirx.Sub):
        return None
    x = first.at(first.term, *([axis.var for axis in own] for own in (b.spatial, b.reduction)))
    is_fixed = not any(uses(gap.b, axis.var) for axis in b.reduction)
    is_own = first.kind is tirx.Add or tvm_ffi.structural_equal(
        gap.b, first.at(first.result, [axis.var for axis in b.spatial], [])
    )
    return gap.b if is_fixed and is_own and tvm_ffi.structural_equal(gap.a, x) else None


def _nest(
    name: str,
    spatial: Sequence[tirx.Expr],
    summed: Sequence[tirx.Expr],
    kind: type,
    terms: Callable[[_At, _At], dict[tvm.ir.TensorLoad, tirx.Expr]],
) -> tir.Stmt:
    """A stage over these extents, in which each element that `terms` gives gains its term."""
    extents = [*spatial, *summed]
    loops, at = ([tirx.Var(f"{v}{n}", x.ty) for n, x in enumerate(extents)] for v in "iv")
    made = terms(at[: len(spatial)], at[len(spatial) :])
    kinds = [tirx.IterVar.DataPar] * len(spatial) + [tirx.IterVar.CommReduce] * len(summed)
    axes = [tirx.IterVar(tvm.ir.Range(n), *own) for n, *own in zip(extents, at, kinds, strict=True)]
    dtype = dtype_of(next(iter(made)))
    start = tirx.const(0, dtype) if kind is tirx.Add else extreme(dtype, largest=False)
    block = s_tir.SBlock(
        axes,
        name_hint=name,
        body=sequence([tir.store(x.source, kind(x, term), x.indices) for x, term in made.items()]),
        init=sequence([tir.store(x.source, start, x.indices) for x in made]),
        **regions(list(made.values()), list(made)),
    )
    return in_loops(s_tir.SBlockRealize(loops, True, block), [*zip(loops, extents, strict=True)])


class _Chunks:
    """The stages that stand for two reductions. Each `total` has an element for each chunk."""

    def __init__(self, first: _Reduction, second: _Reduction, number: int, side: int) -> None:
        self._first, self._second, self._number = first, second, number
        stage, self._dtype = first.stage, dtype_of(first.term)
        extents = [axis.extent for axis in stage.reduction]
        self._side = tirx.const(side, dtype_of(extents[number]))
        self._chunks = [*extents[:number], extents[number] // side]
        self._within = [self._side, *extents[number + 1 :]]
        self._spatial = [axis.extent for axis in stage.spatial]
        self.totals = [
            tirx.decl_buffer([*self._chunks, *self._spatial], self._dtype, name, layout=None)
            for name in ("firsts", "seconds", "gaps")[: 3 if first.kind is tirx.Add else 2]
        ]

    def _x(self, at: _At, within: _At) -> tirx.Expr:
        *outer, cut = at[: self._number + 1]
        summed = [*outer, cut * self._side + within[0], *within[1:]]
        return self._first.at(self._first.term, at[self._number + 1 :], summed)

    def _count(self) -> tirx.Expr:
        return tirx.const(math.prod(map(int, self._within)), self._dtype)

    def _own_centre(self, at: _At) -> tirx.Expr:
        first = tirx.BufferLoad(self.totals[0], at)
        if self._first.kind is tirx.Add:
            return tirx.Div(first, self._count())
        return tirx.Max(first, tirx.min_value(self._dtype))  # so a chunk of -inf adds up to 0

    def _about_own_centre(self, at: _At, within: _At) -> dict[tvm.ir.TensorLoad, tirx.Expr]:
        gap = tirx.Sub(self._x(at, within), self._own_centre(at))
        terms = [tirx.Mul(gap, gap), gap] if self._first.kind is tirx.Add else [tirx.exp(gap)]
        return {
            tirx.BufferLoad(x, at): term for x, term in zip(self.totals[1:], terms, strict=True)
        }

    def first(self) -> list[tir.Stmt]:
        (stage, kind, _), shape = self._first, [*self._chunks, *self._spatial]

        def of_chunk(at: _At, within: _At) -> dict[tvm.ir.TensorLoad, tirx.Expr]:
            return {tirx.BufferLoad(self.totals[0], at): self._x(at, within)}

        def whole(at: _At, chunk: _At) -> dict[tvm.ir.TensorLoad, tirx.Expr]:
            result = self._first.at(self._first.result, at, [])
            return {result: tirx.BufferLoad(self.totals[0], [*chunk, *at])}

        names = [x.stage.block.name_hint + "_chunks" for x in (self._first, self._second)]
        return [
            _nest(names[0], shape, self._within, kind, of_chunk),
            _nest(names[1], shape, self._within, tirx.Add, self._about_own_centre),
            _nest(stage.block.name_hint, self._spatial, self._chunks, kind, whole),
        ]

    def second(self, centre: tirx.Expr) -> tir.Stmt:
        def whole(at: _At, chunk: _At) -> dict[tvm.ir.TensorLoad, tirx.Expr]:
            total, *gaps = (tirx.BufferLoad(x, [*chunk, *at]) for x in self.totals[1:])
            shift = tirx.Sub(self._own_centre([*chunk, *at]), self._second.at(centre, at, []))
            if gaps:
                total += shift * (gaps[0] + gaps[0] + self._count() * shift)
            result = self._second.at(self._second.result, at, [])
            return {result: total if gaps else total * tirx.exp(shift)}

        name = self._second.stage.block.name_hint
        return _nest(name, self._spatial, self._chunks, tirx.Add, whole)


def _is_long(stmt: tir.Stmt) -> bool:
    """A quick test, which spares most functions the analysis."""
    stage = read_stage(stmt)
    axes = [*stage.spatial, *stage.reduction] if stage and stage.reduction else []
    return math.prod(static(axis.extent) or 0 for axis in axes) >= _LONG_ROW


def _is_assigned_once(stmts: Sequence[tir.Stmt]) -> bool:
    """Whether no statement changes a buffer that an earlier one has used."""
    used: set[Buffer] = set()
    for stmt in stmts:
        if not used.isdisjoint(x.buffer for x in find(stmt, tir.BufferStore)) or not read_stage(
            stmt
        ):
            return False
        used.update(find(stmt, tirx.Var))
    return True


def _spelled_out(term: tirx.Expr, stmts: Sequence[tir.Stmt]) -> tirx.Expr:
    """`term` with the formulas of the elementwise stages in `stmts` in place of their results."""
    for stmt in reversed(stmts):
        block = find(stmt, s_tir.SBlock)[0]
        store, stage = block.body, as_stage(stmt)
        if (
            not isinstance(store, tir.BufferStore)
            or block.init
            or not (stage and fills(block, store.buffer))
        ):
            continue

        def formula(load: tvm.ir.TensorLoad, store: tir.BufferStore = store) -> tirx.Expr:
            if not load.source.same_as(store.buffer):
                return load
            pairs = zip(store.indices, load.indices, strict=True)
            return substitute(
                store.value, {v: i.astype(v.ty) for v, i in pairs if static(v) is None}
            )

        is_plain = all(isinstance(index, tirx.Var | tirx.IntImm) for index in store.indices)
        if (
            is_plain
            and is_constant(stage.realize.predicate, 1)
            and len(accesses(term)) <= _MOST_LOADS
        ):
            term = tvm_ffi.structural_map(term, (tvm.ir.TensorLoad, formula))
    return term


def in_one_pass(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func`, whose stages are regular, with each such pair of reductions taken by chunks."""
    stmts, temporary = top_level(func), list(func.body.block.alloc_buffers)
    if sum(map(_is_long, stmts)) < 2 or not _is_assigned_once(stmts):
        return func
    free = {n: found for n, stmt in enumerate(stmts) if (found := _as_reduction(stmt))}
    made: dict[int, list[tir.Stmt]] = {}
    for (early, first), (late, second) in itertools.combinations(free.items(), 2):
        if early in made or late in made or not (cut := _chunking(first.stage)):
            continue
        second = second._replace(term=_spelled_out(second.term, stmts[early + 1 : late]))
        if (centre := _centre(first, second)) is not None:
            chunks = _Chunks(first, second, *cut)
            made |= {early: chunks.first(), late: [chunks.second(centre)]}
            temporary += chunks.totals
    if not made:
        return func
    kept: list[tir.Stmt] = []
    for stmt in reversed([x for n, old in enumerate(stmts) for x in made.get(n, [old])]):
        results = {store.buffer for store in find(stmt, tir.BufferStore)}
        if not results <= {*temporary} or any(uses(kept, result) for result in results):
            kept.insert(0, stmt)
    buffers = [buffer for buffer in temporary if uses(kept, buffer)]
    return func.with_body(with_fields(func.body, body=sequence(kept), alloc_buffers=buffers))
