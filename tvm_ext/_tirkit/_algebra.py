"""Integer expressions as polynomials over variables and quotients.

A remainder is written through its quotient, so a fused loop's indices add up to its flat offset
again. That takes linear time at any rank, where TVM's simplifier may take minutes or give up.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tvm import te, tirx

from ._dtypes import INDEX_DTYPES, dtype_of
from ._indices import int64
from ._nodes import find, structural_key
from ._polynomial import Poly


class Quotient(NamedTuple):
    """Rounded down."""

    dividend: Poly
    divisor: Poly


class Algebra:
    """Numbers the symbols of its polynomials: variables, quotients, and any other expression."""

    def __init__(self, sizes: Iterable[tirx.Var] = ()) -> None:
        """`sizes` are variables that cannot be negative."""
        self.atoms: list[Any] = []
        self._numbers: dict[Any, int] = {}
        self._variables: list[frozenset[int]] = []  # that each symbol depends on
        self._opaque: set[int] = set()  # the symbols that hold any other expression
        self._largest: dict[int, float] = {}  # of each symbol that cannot be negative
        self._last: dict[int, Poly] = {}  # the last value of each variable of a symbolic extent
        self._known: dict[tirx.Expr, Poly] = {}
        for var in sizes:
            self.declare(var, None)

    def _symbol(self, key: Any, atom: Any, parts: Iterable[Poly] = ()) -> int:
        if key not in self._numbers:
            number = self._numbers[key] = len(self.atoms)
            own = {number} if isinstance(atom, tirx.Var) else set()
            self.atoms.append(atom)
            self._variables.append(frozenset(own.union(*map(self.variables, parts))))
        return self._numbers[key]

    def declare(self, var: tirx.Var, extent: int | Poly | None) -> int:
        """The symbol of a variable that runs from 0 to below `extent`."""
        number = self._symbol(var, var)
        if isinstance(extent, Poly):
            self._last[number], extent = extent - 1, extent.constant
        self._largest[number] = math.inf if extent is None else extent - 1
        return number

    def of(self, expr: tirx.Expr) -> Poly:
        if isinstance(expr, tirx.IntImm):
            return Poly.of(expr.value)
        if expr not in self._known:
            self._known[expr] = self._convert(expr)
        return self._known[expr]

    def _convert(self, expr: tirx.Expr) -> Poly:
        if isinstance(expr, tirx.Var):
            return Poly.symbol(self._symbol(expr, expr))
        if dtype_of(expr) in INDEX_DTYPES:
            if isinstance(expr, tirx.Cast) and dtype_of(expr.value) in INDEX_DTYPES:
                inner = self.of(expr.value)
                if dtype_of(expr) == "int64" or self.is_plain(inner):
                    return inner
            elif isinstance(expr, tirx.Add | tirx.Sub | tirx.Mul | tirx.FloorDiv | tirx.FloorMod):
                return self._arithmetic(type(expr), self.of(expr.a), self.of(expr.b))
            elif isinstance(expr, tirx.Div | tirx.Mod):
                a, b = self.of(expr.a), self.of(expr.b)
                if self.is_natural(a) and self.is_natural(b):
                    kind = tirx.FloorDiv if isinstance(expr, tirx.Div) else tirx.FloorMod
                    return self._arithmetic(kind, a, b)
        parts = [self.of(var) for var in find(expr, tirx.Var) if not tirx.is_buffer_var(var)]
        key = expr if find(expr, te.Tensor) else structural_key(expr)  # a tensor has no structure
        number = self._symbol(key, expr, parts)
        self._opaque.add(number)
        return Poly.symbol(number)

    def _arithmetic(self, kind: type, a: Poly, b: Poly) -> Poly:
        if kind in (tirx.Add, tirx.Sub, tirx.Mul):
            return a + b if kind is tirx.Add else a - b if kind is tirx.Sub else a * b
        return self.quotient(a, b) if kind is tirx.FloorDiv else a - b * self.quotient(a, b)

    def quotient(self, dividend: Poly, divisor: Poly) -> Poly:
        if not divisor:  # it stands in a loop that never runs
            return Poly()
        whole, rest = dividend.divide(divisor)
        if rest.constant is not None and divisor.constant is not None:
            return whole + rest.constant // divisor.constant
        if (
            not rest
            or self.largest(rest) < (divisor.constant or 0)
            or self._is_below(rest, divisor)
        ):
            return whole
        if (coarser := self._coarser(rest, divisor.constant or 0)) is not None:
            return whole + self.quotient(*coarser)
        inner = self.atoms[min(rest.symbols)] if rest.symbols else None
        nested = isinstance(inner, Quotient) and rest == Poly.symbol(min(rest.symbols))
        if nested and inner is not None and self.is_natural(divisor):
            return whole + self.quotient(inner.dividend, inner.divisor * divisor)
        number = self._symbol(key := Quotient(rest, divisor), key, key)
        if self.is_natural(rest) and self.is_natural(divisor):
            most = self.largest(rest)
            self._largest[number] = most if most == math.inf else most // (divisor.constant or 1)
        if not (self.is_plain(rest) and self.is_plain(divisor)):
            self._opaque.add(number)
        return whole + Poly.symbol(number)

    def _is_below(self, poly: Poly, limit: Poly) -> bool:
        """Whether the symbolic extents show that `0 <= poly < limit`."""
        if self._last.keys().isdisjoint(poly.symbols) or not self.is_natural(poly):
            return False
        return self.is_natural(limit - poly.substitute(self._last) - 1)

    def _coarser(self, dividend: Poly, divisor: int) -> tuple[Poly, Poly] | None:
        """`(32 * a + b) // 64` is `a // 2` if `b` lies below 32, whatever is known of `a`."""
        terms = sorted(dividend.terms.items(), key=lambda term: abs(term[1]))
        for count in reversed(range(1, len(terms) if divisor > 1 else 0)):
            small, large = Poly(terms[:count]), Poly(terms[count:])
            if self.largest(small) < (unit := math.gcd(large.content, divisor)):
                return large.divide(Poly.of(unit))[0], Poly.of(divisor // unit)
        return None

    def expression(self, poly: Poly) -> tirx.Expr:
        """An int64 expression of the same value."""

        def factor(atom: Any) -> tirx.Expr:
            if isinstance(atom, Quotient):
                return self.expression(atom.dividend) // self.expression(atom.divisor)
            return int64(atom)

        terms = [
            math.prod((factor(self.atoms[symbol]) for symbol in term), start=int64(coefficient))
            for term, coefficient in sorted(poly.terms.items(), reverse=True)
        ]
        return sum(terms, int64(0))

    def variables(self, poly: Poly) -> frozenset[int]:
        """The symbols of the variables that `poly` depends on."""
        return frozenset().union(*(self._variables[symbol] for symbol in poly.symbols))

    def is_plain(self, poly: Poly) -> bool:
        """Whether it holds nothing but variables and quotients."""
        return self._opaque.isdisjoint(poly.symbols)

    def is_natural(self, poly: Poly) -> bool:
        """Whether it is plainly never negative."""
        return all(c > 0 for c in poly.terms.values()) and poly.symbols <= self._largest.keys()

    def largest(self, poly: Poly) -> float:
        """A bound on a polynomial that is never negative. It is infinite for any other."""
        if not self.is_natural(poly):
            return math.inf
        bounds = [[c, *(self._largest[s] for s in term)] for term, c in poly.terms.items()]
        return sum(math.prod(factors) for factors in bounds if all(factors))

    def bounds(self, poly: Poly) -> tuple[float, float]:
        """A lower and an upper bound, which are infinite unless each symbol is never negative."""
        if not poly.symbols <= self._largest.keys():
            return -math.inf, math.inf
        parts = (
            Poly((term, sign * c) for term, c in poly.terms.items() if term and sign * c > 0)
            for sign in (-1, 1)
        )
        (below, above), constant = map(self.largest, parts), poly.terms.get((), 0)
        return constant - below, constant + above

    def substitute(self, poly: Poly, values: Mapping[int, Poly]) -> Poly:
        """`poly` with some variables replaced, inside its quotients too."""
        inner = {
            symbol: self.quotient(*(self.substitute(part, values) for part in atom))
            for symbol in poly.symbols
            if isinstance(atom := self.atoms[symbol], Quotient)
            and not self._variables[symbol].isdisjoint(values)
        }
        return poly.substitute({**values, **inner})

    def without_quotient(self, guard: Poly, symbol: int) -> Poly:
        """One that is negative just where `guard` is, with no quotient of a variable if it can."""
        for term, sign in guard.terms.items():
            atom = self.atoms[term[0]] if len(term) == 1 and abs(sign) == 1 else None
            if isinstance(atom, Quotient) and symbol in self._variables[term[0]]:
                rest, (dividend, divisor) = guard - Poly([(term, sign)]), atom
                if (divisor.constant or 0) > 0:
                    if sign > 0:
                        return dividend + rest * divisor
                    return (rest + 1) * divisor - dividend - 1
        return guard

    def stride(self, poly: Poly, symbol: int) -> Poly | None:
        """How much `poly` grows with each step of a variable, or None if that varies."""
        terms = []
        for term, coefficient in poly.terms.items():
            moving = [s for s in term if symbol in self._variables[s]]
            if moving == [symbol]:
                terms.append((tuple(s for s in term if s != symbol), coefficient))
            elif moving:
                return None
        return Poly(terms)

    def offset(self, indices: Sequence[Poly], shape: Sequence[Poly]) -> Poly:
        """The number of an element in a row-major array."""
        flat = Poly()
        for index, extent in zip(indices, shape, strict=True):
            flat = flat * extent + index
        return flat
