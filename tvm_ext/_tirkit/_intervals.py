"""The least and the greatest value that an integer expression may have.

TVM's analyzer assumes that nothing wraps around, and takes seconds over symbolic quotients. This
one pass does neither. Its bounds always hold, and need not be tight.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from ._algebra import Algebra
from ._dtypes import INTEGERS, dtype_of
from ._nodes import callee_of, is_choice, parts_of
from ._polynomial import Poly

# An int, an infinity, or an int64 expression of the sizes.
Bound = Any


class Interval(NamedTuple):
    """Both ends are included."""

    low: Bound
    high: Bound

    def is_within(self, other: "Interval") -> bool:
        """Whether it lies in `other`, as far as the ends that are numbers tell."""
        return not (_is_number(self.low) and self.low < other.low) and not (
            _is_number(self.high) and self.high > other.high
        )


_ANYTHING = Interval(-math.inf, math.inf)


def _is_number(bound: Bound) -> bool:
    return isinstance(bound, int | float)


def _is_infinite(bound: Bound) -> bool:
    return _is_number(bound) and abs(bound) >= 2**62


def _plain(bound: Bound) -> Bound:
    return bound.value if isinstance(bound, tirx.IntImm) else bound


def _is_natural(bound: Bound) -> bool:
    if _is_number(bound) or isinstance(bound, tirx.IntImm):
        return _plain(bound) >= 0
    if isinstance(bound, tirx.Add | tirx.Mul | tirx.FloorDiv | tirx.Min | tirx.Max):
        return (any if isinstance(bound, tirx.Max) else all)(map(_is_natural, (bound.a, bound.b)))
    return isinstance(bound.value if isinstance(bound, tirx.Cast) else bound, tirx.Var)


def _sum(a: Bound, b: Bound) -> Bound:
    if _is_number(a) and _is_number(b):
        return a + b
    infinite = [x for x in (a, b) if _is_infinite(x)]
    return math.copysign(math.inf, infinite[0]) if infinite else _plain(a + b)


def _extreme(kind: Any, *bounds: Bound) -> Bound:
    def of(a: Bound, b: Bound) -> Bound:
        if _is_number(a) and _is_number(b):
            return kind(a, b)
        for x, other in ((a, b), (b, a)):
            if _is_infinite(x):
                return x if kind(x, 0) == x else other
        return (tirx.min if kind is min else tirx.max)(a, b)

    return functools.reduce(of, bounds)


def _hull(a: Interval, b: Interval) -> Interval:
    return Interval(_extreme(min, a.low, b.low), _extreme(max, a.high, b.high))


def _product(a: Interval, b: Interval) -> Interval:
    ends = [*a, *b]
    if any(map(_is_infinite, ends)) and not all(map(_is_number, ends)):
        return _ANYTHING

    def times(x: Bound, y: Bound) -> Bound:
        return 0 if any(_is_number(z) and z == 0 for z in (x, y)) else _plain(x * y)

    if _is_natural(a.low) and _is_natural(b.low):
        return Interval(times(a.low, b.low), times(a.high, b.high))
    corners = [times(x, y) for x, y in itertools.product(a, b)]
    return Interval(_extreme(min, *corners), _extreme(max, *corners))


def _quotient(a: Interval, b: Interval) -> Interval:
    """Rounded down. Nothing divides by a size of 0, as then no loop runs."""
    if not _is_natural(b.low):
        return _ANYTHING
    if all(map(_is_number, b)) and b.low == b.high > 0:
        return Interval(*(x if isinstance(x, float) else _plain(x // b.high) for x in a))
    if not _is_natural(a.low):
        return _ANYTHING
    is_bounded = not _is_infinite(a.high) and not (_is_number(b.low) and b.low == 0)
    return Interval(0, _plain(a.high // _extreme(max, b.low, 1)) if is_bounded else a.high)


def limits_of(dtype: str) -> Interval:
    """The values of an integer type, or of bool."""
    if dtype not in INTEGERS:
        return Interval(0, 1) if dtype == "bool" else _ANYTHING
    return Interval(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def as_guards(algebra: Algebra, condition: tirx.Expr, holds: bool = True) -> list[Poly]:
    """Polynomials that are negative wherever `condition` is `holds`."""
    if isinstance(condition, tirx.Not):
        return as_guards(algebra, condition.a, not holds)
    if isinstance(condition, tirx.And if holds else tirx.Or):
        return [g for side in (condition.a, condition.b) for g in as_guards(algebra, side, holds)]
    if callee_of(condition) == "prim.likely":
        return as_guards(algebra, condition.args[0], holds)
    kinds = tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ if holds else tirx.NE
    if not isinstance(condition, kinds) or dtype_of(condition.a) not in ("int32", "int64"):
        return []
    difference = algebra.of(condition.a) - algebra.of(condition.b)
    if isinstance(condition, tirx.EQ | tirx.NE):
        return [difference - 1, -difference - 1]
    below = difference if isinstance(condition, tirx.LT | tirx.LE) else -difference
    guard = below - isinstance(condition, tirx.LE | tirx.GE)
    return [guard if holds else -guard - 1]


@dataclasses.dataclass(frozen=True)
class Ranges:
    """What is known at a point of a program. A variable that it does not list may be anything."""

    of_variables: Mapping[tirx.Var, Interval]
    sizes: frozenset[tirx.Var] = frozenset()  # the variables that bounds may be written in
    facts: tuple[Poly, ...] = ()  # each is negative
    algebra: Algebra = dataclasses.field(default_factory=Algebra)

    def with_loop(self, var: tirx.Var, start: tirx.Expr, extent: tirx.Expr) -> "Ranges":
        first, count = self.of(start), self.of(extent)
        last = _sum(_sum(first.high, count.high), -1)
        end = self.algebra.of(start) + self.algebra.of(extent)
        if not isinstance(start, tirx.IntImm) and self.algebra.is_plain(end):
            last = _extreme(min, last, _sum(self.of(self.algebra.expression(end)).high, -1))
        known = {**self.of_variables, var: Interval(first.low, last)}
        return dataclasses.replace(self, of_variables=known)

    def given(self, condition: tirx.Expr, holds: bool = True) -> "Ranges":
        facts = filter(self.algebra.is_plain, as_guards(self.algebra, condition, holds))
        return dataclasses.replace(self, facts=(*self.facts, *facts))

    def of(self, expr: tirx.Expr) -> Interval:
        limits, exact = limits_of(dtype_of(expr)), self.before_wrapping(expr)
        low, high = exact if exact.is_within(limits) else limits
        for fact in self.facts if dtype_of(expr) in ("int32", "int64") else ():
            poly = self.algebra.of(expr)
            if (above := self._in_sizes(poly - fact - 1)) is not None:
                high = _extreme(min, high, above)
            if (below := self._in_sizes(poly + fact + 1)) is not None:
                low = _extreme(max, low, below)
        return Interval(low, high)

    def _in_sizes(self, poly: Poly) -> Bound | None:
        variables = (self.algebra.atoms[symbol] for symbol in self.algebra.variables(poly))
        if self.algebra.is_plain(poly) and self.sizes.issuperset(variables):
            return _plain(self.algebra.expression(poly))
        return None

    def before_wrapping(self, expr: tirx.Expr) -> Interval:
        """The bounds that `expr` would have if its own operation had bits enough."""
        if isinstance(expr, tirx.IntImm):
            return Interval(int(expr.value), int(expr.value))
        if isinstance(expr, tirx.Var) and expr in self.of_variables:
            return self.of_variables[expr]
        if isinstance(expr, tirx.Var) and expr in self.sizes:
            return Interval(*[expr.astype("int64")] * 2)
        if dtype_of(expr) not in INTEGERS:
            return limits_of(dtype_of(expr))
        if isinstance(expr, tirx.Cast) and "float" not in dtype_of(expr.value):
            return self.of(expr.value)
        if is_choice(expr):
            condition, *sides = parts_of(expr)
            return _hull(*(self.given(condition, not n).of(x) for n, x in enumerate(sides)))
        if hasattr(expr, "b"):
            return _binary(type(expr), self.of(expr.a), self.of(expr.b), dtype_of(expr))
        return limits_of(dtype_of(expr))


def _binary(kind: type, a: Interval, b: Interval, dtype: str) -> Interval:
    is_natural = _is_natural(a.low)
    if kind in (tirx.Add, tirx.Sub):
        return Interval(*map(_sum, a, b if kind is tirx.Add else (-b.high, -b.low)))
    if kind in (tirx.Min, tirx.Max):
        return Interval(*map(functools.partial(_extreme, min if kind is tirx.Min else max), a, b))
    if kind is tirx.Mul:
        return _product(a, b)
    if kind is tirx.FloorDiv or (kind is tirx.Div and is_natural):
        return _quotient(a, b)
    if (kind is tirx.FloorMod or (kind is tirx.Mod and is_natural)) and _is_natural(b.low):
        last = _sum(b.high, -1)
        return Interval(0, _extreme(min, a.high, last) if is_natural else last)
    if kind is tirx.BitwiseAnd and _is_natural(b.low):
        return Interval(0, b.high)
    if kind is tirx.RShift and all(map(_is_number, b)) and 0 <= b.low == b.high < 62:
        return _quotient(a, Interval(2**b.low, 2**b.low))
    return limits_of(dtype)
