"""Reductions whose terms may be taken in any order."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import tvm
import tvm_ffi
from tvm import tirx

from .._tirkit import (
    INDEX_DTYPES,
    cast,
    dtype_of,
    extreme,
    extremum,
    find,
    lanes_of,
    simplify,
    splat,
    substitute,
    tir,
    uses,
    wrapping,
)

Pair: TypeAlias = tuple[tirx.Expr, tirx.Expr]
_ASSOCIATIVE = (tirx.Add, tirx.Mul, tirx.Min, tirx.Max, tirx.And, tirx.Or)
ON_BOOLS = {tirx.Add: tirx.Or, tirx.Max: tirx.Or, tirx.Mul: tirx.And, tirx.Min: tirx.And}
_MAX_BINDINGS = 8  # each may double the size of what it is substituted into


def plain_stores(body: tir.Stmt) -> list[tir.BufferStore] | None:
    """`body` as stores that all read before any writes, or None if it is anything else."""
    stmts = list(tirx.stmt_list(body))
    binds = list(itertools.takewhile(lambda stmt: isinstance(stmt, tir.Bind), stmts))
    stores = stmts[len(binds) :]
    if not stores or not all(isinstance(stmt, tir.BufferStore) for stmt in stores):
        return None
    if any(uses([b.value, b.indices], a.buffer) for a, b in itertools.combinations(stores, 2)):
        return None
    if len(binds) + len(find(body, tirx.Let)) > _MAX_BINDINGS:
        return None
    for bind in reversed(binds):
        stores = [substitute(store, {bind.var: bind.value}) for store in stores]
    without_let = tirx.Let, lambda let: substitute(let.body, {let.var: let.value})
    return [tvm_ffi.structural_map(store, without_let) for store in stores]


class Fold(NamedTuple):
    """Each store is `state = combine(state, term)`."""

    terms: list[tirx.Expr]
    operations: list[type]  # for an argmax, `tirx.Max` for its value and `tirx.Min` for its index
    argument: int | None = None  # which store holds an argmax's index

    @property
    def is_float_sum(self) -> bool:
        pairs = zip(self.operations, self.terms, strict=True)
        return any(kind is tirx.Add and "float" in dtype_of(term) for kind, term in pairs)

    def identity(self, number: int, dtype: str) -> tirx.Expr:
        kind = self.operations[number]
        if kind in (tirx.Min, tirx.Max):
            return extreme(dtype, largest=kind is tirx.Min)
        return tirx.const(int(kind in (tirx.Mul, tirx.And)), dtype)

    def combine(
        self, old: Sequence[tirx.Expr], new: Sequence[tirx.Expr], is_later: bool = False
    ) -> list[tirx.Expr]:
        """It repeats its arguments. `is_later` says that an argmax's new index is the larger."""
        if self.argument is None:
            return [
                (extremum if kind in (tirx.Min, tirx.Max) else wrapping)(kind, a, b)
                for kind, a, b in zip(self.operations, old, new, strict=True)
            ]

        a, b = old[1 - self.argument], new[1 - self.argument]
        low, high = (a, b) if self.operations[1 - self.argument] is tirx.Max else (b, a)
        better, no_worse = high > low, high >= low
        if "float" in dtype_of(a):  # as in NumPy, NaN beats every number
            better = tirx.Select(
                high <= low, splat(tirx.const(False), lanes_of(a)), tirx.Not(tirx.isnan(a))
            )
            no_worse = tirx.Or(no_worse, tirx.isnan(b))
        first_wins = self.operations[self.argument] is tirx.Min
        wins = better if first_wins else no_worse
        if not is_later:
            i, j = old[self.argument], new[self.argument]
            wins = tirx.Select(j < i if first_wins else j > i, no_worse, better)
        return [tirx.Select(wins, y, x) for x, y in zip(old, new, strict=True)]


def as_fold(stores: Sequence[tir.BufferStore]) -> Fold | None:
    """The stores as a fold, if they are sums, products, extrema, or one argmax or argmin."""
    states = [tirx.BufferLoad(store.buffer, store.indices) for store in stores]
    terms, values = [], [_selection(store.value) for store in stores]
    for value, state in zip(values, states, strict=True):
        if isinstance(value, tirx.Select):
            state = cast(state, dtype_of(value))
            sides = [value.true_value, value.false_value]
        else:
            sides = [value.a, value.b] if isinstance(value, _ASSOCIATIVE) else []
        others = [side for side in sides if not tvm_ffi.structural_equal(side, state)]
        if len(others) != 1 or any(uses(others[0], other.buffer) for other in stores):
            return None
        terms += others
    kinds = list(map(type, values))
    if tirx.Select not in kinds:
        is_bool = [dtype_of(term) == "bool" for term in terms]
        return Fold(
            terms, [ON_BOOLS.get(k, k) if b else k for k, b in zip(kinds, is_bool, strict=True)]
        )
    if kinds != [tirx.Select] * 2:
        return None
    pairs = list(zip(states, terms, strict=True))
    found = (_as_argmax(stores, pairs, index) for index in (0, 1))
    return next((fold for fold in found if fold is not None), None)


def _selection(value: tirx.Expr) -> tirx.Expr:
    """Where loops are int64, TVM chooses an int32 index in int64 and casts it back."""
    is_narrowed = isinstance(value, tirx.Cast) and dtype_of(value) == "int32"
    inner = value.value if is_narrowed else value
    return inner if isinstance(inner, tirx.Select) and dtype_of(inner) == "int64" else value


def _as_argmax(stores: Sequence[tir.BufferStore], pairs: Sequence[Pair], index: int) -> Fold | None:
    """Try the two selections on each order of the values and of the indices."""
    if dtype_of(pairs[index][1]) not in INDEX_DTYPES:
        return None
    cases = list(itertools.product([(1, 2), (2, 1), (2, 2)], [(1, 2), (2, 1)]))  # TVM fails on 0U
    results = []
    for values, indices in cases:
        numbers = [*values, *indices] if index else [*indices, *values]
        given = list(zip(itertools.chain(*pairs), numbers, strict=True))
        got = [_evaluated(store.value, given) for store in stores]
        results.append((got[1 - index], got[index]))
    for of_value, of_index in itertools.product((1, -1), repeat=2):
        wanted = [
            max(zip(*case, strict=True), key=lambda p: (of_value * p[0], of_index * p[1]))
            for case in cases
        ]
        if results == wanted:
            signs = (of_value, of_index) if index else (of_index, of_value)
            kinds = [tirx.Max if sign > 0 else tirx.Min for sign in signs]
            return Fold([cast(term, dtype_of(state)) for state, term in pairs], kinds, index)
    return None


def _evaluated(expr: tirx.Expr, given: Sequence[tuple[tirx.Expr, int]]) -> Any:
    def replace(node: tirx.Expr) -> tirx.Expr:
        same = (n for known, n in given if tvm_ffi.structural_equal(node, known))
        number = next(same, None)
        return node if number is None else tirx.const(number, dtype_of(node))

    value = simplify(tvm_ffi.structural_map(expr, (tvm.ir.Expr, replace), order="pre"))
    return value.value if isinstance(value, tirx.IntImm | tirx.FloatImm) else None
