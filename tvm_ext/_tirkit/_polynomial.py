"""Integer polynomials, so that static and symbolic strides go through the same solver.

TVM's simplifier does not multiply out sums, and so cannot see that `m * k` exceeds
`(m - 1) * k + (k - 1)`, which every reshape of a symbolic shape needs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

Monomial = tuple[int, ...]  # the numbers of its symbols, sorted, with repeats for powers


class Poly:
    """An immutable sum of monomials with non-zero integer coefficients."""

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        self.terms = {monomial: c for monomial, c in total.items() if c}

    @staticmethod
    def of(value: Poly | int) -> Poly:
        return value if isinstance(value, Poly) else Poly([((), value)])

    @staticmethod
    def symbol(number: int) -> Poly:
        return Poly([((number,), 1)])

    def __add__(self, other: Poly | int) -> Poly:
        return Poly([*self.terms.items(), *Poly.of(other).terms.items()])

    def __neg__(self) -> Poly:
        return Poly((monomial, -c) for monomial, c in self.terms.items())

    def __sub__(self, other: Poly | int) -> Poly:
        return self + -other

    def __mul__(self, other: Poly | int) -> Poly:
        return Poly(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms.items()
            for right, b in Poly.of(other).terms.items()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly | int) and self.terms == Poly.of(other).terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __bool__(self) -> bool:
        return bool(self.terms)

    @property
    def constant(self) -> int | None:
        """The value, if there is no symbol."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def symbols(self) -> set[int]:
        return {symbol for monomial in self.terms for symbol in monomial}

    @property
    def content(self) -> int:
        """The greatest common divisor of the coefficients."""
        return math.gcd(*self.terms.values())

    def substitute(self, values: Mapping[int, Poly]) -> Poly:
        if self.symbols.isdisjoint(values):
            return self
        total = Poly()
        for monomial, coefficient in self.terms.items():
            term = Poly([(tuple(s for s in monomial if s not in values), coefficient)])
            for symbol in monomial:
                if symbol in values:
                    term *= values[symbol]
            total += term
        return total

    def divide(self, divisor: Poly) -> tuple[Poly, Poly]:
        """`(q, r)` with `self == q * divisor + r`. A term goes to `q` whole or not at all."""
        lead, scale = max(divisor.terms.items(), key=lambda term: (len(term[0]), term[0]))
        quotient, rest = Poly(), self
        while True:
            for monomial, coefficient in rest.terms.items():
                cofactor = _without(monomial, lead)
                if cofactor is not None and coefficient % scale == 0:
                    step = Poly([(cofactor, coefficient // scale)])
                    quotient, rest = quotient + step, rest - step * divisor
                    break
            else:
                return quotient, rest

    def over(self, divisor: Poly) -> Poly | None:
        """The exact quotient, if there is one."""
        quotient, rest = self.divide(divisor)
        return None if rest else quotient


def _without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for symbol in factor:
        if symbol not in rest:
            return None
        rest.remove(symbol)
    return tuple(rest)
