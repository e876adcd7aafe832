"""What is known of the term that a tile sums, which decides the tests that its code can omit."""

import functools
import itertools
from collections.abc import Sequence

import tvm
from tvm import tirx

from ...._tirkit import Poly, callee_of, conjuncts, dtype_of, find
from ..._folds import Fold
from ._cost import has_calls
from ._expressions import Context
from ._tree import Kind, Leaf, Loop, as_guard, step_of


class Term:
    def __init__(self, context: Context, loops: Sequence[Loop], leaf: Leaf) -> None:
        self._context, self._algebra = context, context.algebra
        self._loops, self._leaf = loops, leaf
        self._unrolled = [own for own in loops if own.kind is Kind.UNROLLED]

    @functools.cached_property
    def guarded_loads(self) -> dict[tirx.Expr, list[Poly]]:
        """Each factor of the term that is a load under a test of its indices, as a padded one is.

        The polynomials decide its value, so the iterations of a window can share it.
        """
        terms = self._leaf.fold.terms if self._leaf.fold and len(self._unrolled) > 1 else []
        products = [[x.a, x.b] if isinstance(x, tirx.Mul) else [x] for x in terms]
        found = {}
        for factor in itertools.chain(*products):
            if callee_of(factor) != "prim.if_then_else":
                continue
            condition, *sides = factor.args
            guards = [as_guard(self._algebra, part) for part in conjuncts(condition)]
            loads = find(sides, tvm.ir.TensorLoad)
            offsets = [self._context.storage.offset(x.source, x.indices) for x in loads]
            is_by_loads = len(find(sides, tirx.Var)) == len(find(loads, tirx.Var))
            if None not in guards and is_by_loads and all(map(self._algebra.is_plain, offsets)):
                found[factor] = [*(g for g in guards if g is not None), *offsets]
        return found

    def loads_have_slack(self, lane: int) -> bool:
        assert self._leaf.fold is not None
        terms, storage = self._leaf.fold.terms, self._context.storage
        divisions = find(terms, (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod))
        divisors = [division.b for division in divisions if "int" in dtype_of(division)]
        if has_calls(terms) or find(divisors, tvm.ir.TensorLoad):
            return False
        last = self._loops[-1].count - 1
        strides = (
            (x, self._algebra.stride(storage.offset(x.source, x.indices), lane))
            for x in find(terms, tvm.ir.TensorLoad)
        )
        return all(s == 0 or (s == 1 and storage.has_slack(x, lane, last)) for x, s in strides)

    def loads_are_guarded(self, symbol: int) -> bool:
        """Whether each index that grows with a loop stands under a test that it is in range."""
        assert self._leaf.fold is not None
        guards = {
            load: polys
            for factor, polys in self.guarded_loads.items()
            for load in find(factor.args[1], tvm.ir.TensorLoad)
        }
        return all(
            step_of(self._algebra, index, symbol) is not None
            and index - self._algebra.of(extent) in guards.get(load, ())
            for load in find(self._leaf.fold.terms, tvm.ir.TensorLoad)
            for index, extent in zip(
                map(self._algebra.of, load.indices), load.source.shape, strict=True
            )
            if symbol in self._algebra.variables(index)
        )

    def is_on_taps(self, guard: Poly) -> bool:
        """Whether it is about loops that an index adds to a position, as a convolution's taps."""
        summed = self._algebra.variables(guard) - self._leaf.written
        indices = (self._algebra.of(i) for load in self._leaf.loads for i in load.indices)
        used = map(self._algebra.variables, indices)
        return any(own & summed and own & self._leaf.written for own in used)

    def has_short_index(self, fold: Fold) -> bool:
        """Whether an argmax's index fits int32, which takes half the registers."""
        terms = [] if fold.argument is None else [fold.terms[fold.argument]]
        return any(self._algebra.largest(self._algebra.of(term)) < 2**31 - 1 for term in terms)

    def is_in_order(self, summed: Sequence[Loop]) -> bool:
        fold = self._leaf.fold
        if fold is None or fold.argument is None:
            return False
        index, span = self._algebra.of(fold.terms[fold.argument]), Poly.of(1)
        for own in reversed(summed):
            if self._algebra.stride(index, own.symbol) != span:
                return False
            span *= own.extent
        return True
