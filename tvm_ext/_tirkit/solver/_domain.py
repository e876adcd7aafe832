"""A set of integer points, and what can be proved about all of them."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from tvm import ir, sym, tirx
from tvm.ir import Expr, Var

from .. import INDEX_DTYPES, conjuncts, static, substitute
from ._equations import Equations, NotAffine
from ._expr import conjunction, equal, mentions, variables

# TVM's analyzer knows no more than its rewrite rules, while trying every point is exact. Up to
# the first size it goes first. The second keeps each of its arrays within 32 MB.
_FEW_POINTS = 1 << 12
_MANY_POINTS = 1 << 22

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
    tirx.Div: lambda a, b: (a - np.fmod(a, b)) // b,
    tirx.Mod: np.fmod,
    tirx.LShift: operator.lshift,
    tirx.RShift: operator.rshift,
    tirx.BitwiseAnd: operator.and_,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
    tirx.EQ: operator.eq,
    tirx.NE: operator.ne,
    tirx.LT: operator.lt,
    tirx.LE: operator.le,
    tirx.GT: operator.gt,
    tirx.GE: operator.ge,
    tirx.And: np.logical_and,
    tirx.Or: np.logical_or,
}


class _NotStatic(Exception):
    pass


class Domain:
    """The points of a box at which all the facts hold. A range may use earlier variables."""

    def __init__(self, box: Mapping[Var, ir.Range], facts: Iterable[Expr] = ()) -> None:
        self.box = dict(box)
        self.facts = list(facts)

    def where(self, facts: Iterable[Expr]) -> "Domain":
        return Domain(self.box, [*self.facts, *facts])

    def holds(self, claim: Expr, exists: Mapping[Var, ir.Range] | None = None) -> bool | None:
        """Whether the claim is true at every point, for some point of `exists`. None: unknown."""
        if static(claim) == 1:
            return True
        exists = exists or {}
        verdict = self._try_all(claim, exists, _FEW_POINTS)
        if verdict is not None:
            return verdict
        witness = substitute(claim, {var: span.min for var, span in exists.items()})
        inhabited = [span.extent > 0 for span in exists.values()]
        with self._analyzer() as analyzer:
            goal = conjunction([witness, *inhabited])
            if analyzer.can_prove(goal):
                return True
        verdict = self._try_all(claim, exists, _MANY_POINTS)
        if verdict is None and all(map(self._follows_from_ranges, conjuncts(goal))):
            return True
        return verdict

    def agree(self, left: Iterable[Expr], right: Iterable[Expr]) -> bool:
        """Whether two lists of indices are certainly equal at every point."""
        return all(
            ir.prim.expr_deep_equal(a, b) or self.holds(equal(a, b))
            for a, b in zip(left, right, strict=True)
        )

    def simplify(self, exprs: Iterable[Expr]) -> list[Expr]:
        exprs = list(exprs)
        if all(isinstance(expr, Var | tirx.IntImm) for expr in exprs):
            return exprs
        with self._analyzer() as analyzer:
            return [analyzer.simplify(expr) for expr in exprs]

    def needed(self, conditions: Iterable[Expr]) -> list[Expr]:
        """The conditions, simplified, without those that the others imply here."""
        kept = [c for c in self.simplify(conditions) if not self.holds(c)]
        for position in reversed(range(len(kept))):
            others = kept[:position] + kept[position + 1 :]
            if others and self.where(others).holds(kept[position]):
                kept = others
        return kept

    def _follows_from_ranges(self, claim: Expr) -> bool:
        """Bound a comparison by polynomials, which copes with products of symbolic sizes."""
        if not isinstance(claim, tirx.EQ | tirx.LT | tirx.LE | tirx.GT | tirx.GE):
            return False
        box = {
            var: span
            for var, span in self.box.items()
            if not (mentions(span.min, self.box) or mentions(span.extent, self.box))
        }
        try:
            system = Equations(box, [span.extent for span in box.values()], "int64")
            excess = system.parse(claim.b) - system.parse(claim.a)
        except NotAffine:
            return False
        if isinstance(claim, tirx.EQ):
            return not excess
        bounds = system.bounds(-excess if isinstance(claim, tirx.GT | tirx.GE) else excess)
        strict = isinstance(claim, tirx.LT | tirx.GT)
        return bounds is not None and system.nonnegative(bounds[0] - int(strict))

    @contextlib.contextmanager
    def _analyzer(self) -> Iterator[sym.Analyzer]:
        analyzer = sym.Analyzer()
        facts = list(self.facts)
        for var, span in self.box.items():
            if static(span.extent) != 0:
                analyzer.bind(var, span)
            if static(span.extent) is None:
                facts.append(span.extent > 0)
        with contextlib.ExitStack() as stack:
            for fact in facts:
                stack.enter_context(analyzer.constraint_scope(fact))
            yield analyzer

    def _try_all(self, claim: Expr, exists: Mapping[Var, ir.Range], limit: int) -> bool | None:
        used = variables(claim)
        facts: list[Expr] = []
        unrelated = self.facts
        while related := [fact for fact in unrelated if mentions(fact, used) or not used]:
            unrelated = [fact for fact in unrelated if not any(fact is r for r in related)]
            facts += related
            used.update(variables(*related))
        axes = []
        ranges = {**self.box, **exists}
        for var in [*(v for v in used if v not in exists), *exists]:
            if var not in ranges:
                return None
            start, extent = static(ranges[var].min), static(ranges[var].extent)
            if start is None or extent is None:
                return None
            axes.append((var, start, max(extent, 0)))
        shape = [extent for _, _, extent in axes]
        if math.prod(shape) > limit:
            return None
        grids = np.ix_(*(np.arange(start, start + extent) for _, start, extent in axes))
        points = {var: grid for (var, _, _), grid in zip(axes, grids, strict=True)}
        try:
            with np.errstate(divide="raise"):
                true = _evaluate(tirx.Or(tirx.Not(conjunction(facts)), claim), points)
        except (_NotStatic, FloatingPointError):
            return None
        inner = tuple(range(len(axes) - len(exists), len(axes)))
        return bool(np.broadcast_to(true, shape).any(axis=inner).all())


def _evaluate(expr: Expr, points: Mapping[Var, np.ndarray]) -> Any:
    if isinstance(expr, tirx.IntImm):
        return np.int64(expr.value)
    if isinstance(expr, Var):
        return points[expr]
    if isinstance(expr, tirx.Cast) and str(expr.ty.dtype) in INDEX_DTYPES:
        return np.asarray(_evaluate(expr.value, points), np.int64)
    if isinstance(expr, tirx.Not):
        return np.logical_not(_evaluate(expr.a, points))
    if type(expr) not in _OPERATORS:
        raise _NotStatic
    return _OPERATORS[type(expr)](_evaluate(expr.a, points), _evaluate(expr.b, points))
