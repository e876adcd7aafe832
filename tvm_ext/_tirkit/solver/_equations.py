"""Turns quasi-affine index expressions into linear equations over bounded integers.

Each `e // d` or `e % d` brings two more unknowns and the equation `e == d * q + r`, `0 <= r < d`.
"""

from collections.abc import Iterable, Mapping

from tvm import ir, tirx
from tvm.ir import Expr, Var

from .. import INDEX_DTYPES, Poly, cast, dtype_of, static
from ._expr import mentions, reads_memory


class NotAffine(Exception):
    """The expression is not quasi-affine in the unknowns."""


class Equations:
    """Polynomials that must be zero. A symbol is an unknown in `[0, extent)`, or an expression.

    `nonempty` are sizes that are positive wherever the results are evaluated.
    """

    def __init__(self, box: Mapping[Var, ir.Range], nonempty: Iterable[Expr], dtype: str) -> None:
        self.dtype = dtype
        self.rows: list[Poly] = []
        self.extents: dict[int, Poly] = {}
        self.quotients: set[int] = set()  # their ranges follow from those of the other unknowns
        self.variables: dict[Var, Poly] = {}
        self._box = box
        self._exprs: list[Expr | None] = []
        self._divisions: dict[tuple[Poly, Poly], tuple[Poly, Poly]] = {}
        self._least: dict[int, Poly] = {}  # symbol -> the same symbol plus its least value
        for size in nonempty:
            self._assume_positive(self.parse(size))
        self._surely_least = dict(self._least)
        for var, span in box.items():
            extent = self.parse(span.extent)
            self._assume_positive(extent)
            self.variables[var] = self._unknown(extent) + self.parse(span.min)

    def parse(self, expr: Expr) -> Poly:
        if isinstance(expr, tirx.IntImm):
            return Poly.of(expr.value)
        if isinstance(expr, Var):
            return self.variables[expr] if expr in self._box else self.known(expr)
        if isinstance(expr, tirx.Add):
            return self.parse(expr.a) + self.parse(expr.b)
        if isinstance(expr, tirx.Sub):
            return self.parse(expr.a) - self.parse(expr.b)
        if isinstance(expr, tirx.Mul):
            product = self.parse(expr.a) * self.parse(expr.b)
            if any(sum(s in self.extents for s in monomial) > 1 for monomial in product.terms):
                raise NotAffine
            return product
        if isinstance(expr, tirx.Cast) and all(
            dtype_of(x) in INDEX_DTYPES for x in (expr, expr.value)
        ):
            return self.parse(expr.value)
        if reads_memory(expr):
            raise NotAffine
        if not mentions(expr, self._box):
            return self.known(expr)
        return self._parse_division(expr)

    def known(self, expr: Expr) -> Poly:
        """A symbol for an expression that holds no unknown."""
        for number, other in enumerate(self._exprs):
            if other is not None and ir.prim.expr_deep_equal(expr, other):
                return Poly.symbol(number)
        self._exprs.append(expr)
        return Poly.symbol(len(self._exprs) - 1)

    def to_expr(self, poly: Poly) -> Expr:
        """The expression for a polynomial that holds no unknown."""
        total = tirx.IntImm(self.dtype, 0)
        # Positive terms first and the constant last, as one would write it.
        for monomial, c in sorted(poly.terms.items(), key=lambda t: (t[1] < 0, not t[0], t[0])):
            term = tirx.IntImm(self.dtype, abs(c))
            for symbol in monomial:
                term = cast(self._exprs[symbol], self.dtype) * term
            total = total + term if c > 0 else total - term
        return total

    def split(self, poly: Poly) -> tuple[dict[int, Poly], Poly]:
        """The coefficient of each unknown, and the rest."""
        coefficients: dict[int, Poly] = {}
        rest = []
        for monomial, c in poly.terms.items():
            unknown = next((s for s in monomial if s in self.extents), None)
            if unknown is None:
                rest.append((monomial, c))
            else:
                term = Poly([(tuple(s for s in monomial if s != unknown), c)])
                coefficients[unknown] = term + coefficients.get(unknown, 0)
        return coefficients, Poly(rest)

    def nonnegative(self, poly: Poly) -> bool:
        """Whether that is certain, given that no range is empty."""
        return _nonnegative(poly, self._least)

    def bounds(self, poly: Poly) -> tuple[Poly, Poly] | None:
        """The least and the greatest value, if the sign of each coefficient is known."""
        coefficients, rest = self.split(poly)
        low = high = rest
        for unknown, coefficient in coefficients.items():
            reach = coefficient * (self.extents[unknown] - 1)
            if self.nonnegative(coefficient):
                high += reach
            elif self.nonnegative(-coefficient):
                low += reach
            else:
                return None
        return low, high

    def divmod(self, value: Poly, divisor: Poly) -> tuple[Poly, Poly]:
        """Floor division of a known value by a positive divisor."""
        whole, rest = value.divide(divisor)
        if not rest:
            return whole, rest
        if rest.constant is not None and divisor.constant is not None:
            times, left = divmod(rest.constant, divisor.constant)
            return whole + times, Poly.of(left)
        if divisor.constant is None:
            if self.nonnegative(rest) and self.nonnegative(divisor - rest - 1):
                return whole, rest
            if self.nonnegative(-rest - 1) and self.nonnegative(divisor + rest):
                return whole - 1, divisor + rest
        varying = [c for monomial, c in rest.terms.items() if not self._least.keys() >= {*monomial}]
        if varying and max(varying) < 0:
            # TVM's lowering turns `(8 - i) // 3` into `i // -3 + 2`, which is wrong.
            quotient, remainder = self.divmod(divisor - 1 - rest, divisor)
            return whole - quotient, divisor - 1 - remainder
        by = self.to_expr(divisor)
        if not _nonnegative(divisor - 1, self._surely_least):
            by = tirx.max(by, 1)  # an empty range makes the guard false, but only after dividing
        dividend = self.to_expr(rest)
        nested = isinstance(dividend, tirx.FloorDiv) and divisor.constant is None
        floor = dividend.a // (by * dividend.b) if nested else dividend // by
        return whole + self.known(floor), self.known(dividend % by)

    def _unknown(self, extent: Poly) -> Poly:
        if extent == 1:
            return Poly()
        self.extents[len(self._exprs)] = extent
        self._exprs.append(None)
        return Poly.symbol(len(self._exprs) - 1)

    def _assume_positive(self, size: Poly) -> None:
        offset = size.terms.get((), 0)
        if len((size - offset).terms) != 1:
            return
        [(monomial, scale)] = (size - offset).terms.items()
        if scale < 0 or (len(monomial) > 1 and offset > 0):
            return
        least = -((offset - 1) // scale) if len(monomial) == 1 else 1
        for symbol in monomial:
            if symbol not in self._least or self._least[symbol].terms.get((), 0) < least:
                self._least[symbol] = Poly.symbol(symbol) + least

    def _parse_division(self, expr: Expr) -> Poly:
        if isinstance(expr, tirx.FloorDiv | tirx.FloorMod | tirx.Div | tirx.Mod):
            value, divisor = self.parse(expr.a), self.parse(expr.b)
            if isinstance(expr, tirx.Div | tirx.Mod):  # they truncate, and so agree only from 0 up
                bounds = self.bounds(value)
                if not (bounds and self.nonnegative(bounds[0]) and self.nonnegative(divisor)):
                    raise NotAffine
            return self._divide(value, divisor)[isinstance(expr, tirx.FloorMod | tirx.Mod)]
        if isinstance(expr, tirx.LShift | tirx.RShift | tirx.BitwiseAnd):
            bits = static(expr.b)
            if bits is not None and bits >= 0:
                if isinstance(expr, tirx.LShift):
                    return self.parse(expr.a) * 2**bits
                if isinstance(expr, tirx.RShift):
                    return self._divide(self.parse(expr.a), Poly.of(2**bits))[0]
                if bits & (bits + 1) == 0:
                    return self._divide(self.parse(expr.a), Poly.of(bits + 1))[1]
        raise NotAffine

    def _divide(self, value: Poly, divisor: Poly) -> tuple[Poly, Poly]:
        if self.nonnegative(-divisor - 1):
            quotient, remainder = self._divide(-value, -divisor)
            return quotient, -remainder
        if self.split(divisor)[0] or not self.nonnegative(divisor - 1):
            raise NotAffine
        whole, rest = value.divide(divisor)
        if (rest, divisor) not in self._divisions:
            bounds = self.bounds(rest)
            if bounds is None:
                raise NotAffine
            first, last = (self.divmod(bound, divisor)[0] for bound in bounds)
            if first == last:
                quotient, remainder = first, rest - first * divisor
            else:
                steps, remainder = self._unknown(last - first + 1), self._unknown(divisor)
                self.quotients |= steps.symbols
                quotient = steps + first
                self.rows.append(rest - quotient * divisor - remainder)
            self._divisions[rest, divisor] = quotient, remainder
        quotient, remainder = self._divisions[rest, divisor]
        return whole + quotient, remainder


def _nonnegative(poly: Poly, least: Mapping[int, Poly]) -> bool:
    # Counted from their least values the symbols are non-negative, so the coefficients decide.
    return poly.symbols <= least.keys() and all(
        c > 0 for c in poly.substitute(least).terms.values()
    )
