"""Inverts a quasi-affine map: given an element, which iterations touch it?

Every step deduces something that holds for all solutions, and whatever is left over becomes a
condition. So the answer is exact however well the search goes; a weak search costs only a loop.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tvm import ir, tirx
from tvm.ir import Expr, Var

from .. import Poly, dtype_of
from ._equations import Equations
from ._expr import equal

# How many combinations of equations to try before an unknown gets a loop. It bounds the time
# spent on a broadcast, and suffices for every composition of three steps that the fuzzer makes.
_MAX_COMBINATIONS = 200
# A product of two residues below this modulus fits an int32.
_MAX_INT32_MODULUS = 46340


@dataclass
class Inverse:
    """The solutions: one for each point of `free` at which all of `conditions` hold."""

    values: dict[Var, Expr]
    free: dict[Var, ir.Range]
    conditions: list[Expr]


def invert(
    indices: Sequence[Expr],
    box: Mapping[Var, ir.Range],
    targets: Sequence[Expr],
    nonempty: Iterable[Expr] = (),
) -> Inverse:
    """Solve `indices == targets` for the variables of `box`, or raise `NotAffine`.

    The targets and the ranges must not mention those variables. `nonempty` are sizes that are
    positive wherever the result is evaluated.
    """
    wide = any(dtype_of(expr) == "int64" for expr in (*indices, *targets, *box))
    system = Equations(box, nonempty, "int64" if wide else "int32")
    for index, target in zip(indices, targets, strict=True):
        system.rows.append(system.parse(index) - system.parse(target))
    return _Solver(system).solve()


class _Solver:
    def __init__(self, system: Equations) -> None:
        self.system = system
        self.rows = list(system.rows)  # together equivalent to the problem
        self.hints: list[Poly] = []  # consequences of the rows, which add no condition
        self.seen: set[frozenset[tuple[int, Poly]]] = set()
        self.solved: dict[int, Poly] = {}
        self.free: dict[Var, ir.Range] = {}
        self.conditions: list[Expr] = []

    def solve(self) -> Inverse:
        system = self.system
        while len(self.solved) < len(system.extents):
            if not (self._isolate() or self._split_row() or self._deduce()):
                self._loop_over_one()
        for row in self.rows:
            self._require_zero(row)
        values = {v: system.to_expr(p.substitute(self.solved)) for v, p in system.variables.items()}
        return Inverse(values, self.free, self.conditions)

    def _require_zero(self, poly: Poly) -> None:
        if poly:
            left = Poly(term for term in poly.terms.items() if term[1] > 0)
            sides = (left, left - poly) if left.constant is None else (left - poly, left)
            self.conditions.append(equal(*map(self.system.to_expr, sides)))

    def _assign(self, unknown: int, value: Poly) -> None:
        self.solved[unknown] = value
        self.rows = [row.substitute({unknown: value}) for row in self.rows]
        self.hints = [row.substitute({unknown: value}) for row in self.hints]

    def _isolate(self) -> bool:
        """Solve an equation that has one unknown."""
        system = self.system
        for rows in (self.rows, self.hints):
            for position, row in enumerate(rows):
                coefficients, rest = system.split(row)
                if len(coefficients) != 1:
                    continue
                [(unknown, coefficient)] = coefficients.items()
                if system.nonnegative(-coefficient - 1):
                    coefficient, rest = -coefficient, -rest
                elif not system.nonnegative(coefficient - 1):
                    continue
                value, remainder = system.divmod(-rest, coefficient)
                del rows[position]
                if rows is self.rows:
                    self._require_zero(remainder)
                if unknown not in system.quotients:
                    expr = system.to_expr(value)
                    self.conditions += [expr >= 0, expr < system.to_expr(system.extents[unknown])]
                self._assign(unknown, value)
                return True
        return False

    def _split_row(self) -> bool:
        for position, row in enumerate(self.rows):
            if digits := self._digits(row):
                self.rows[position : position + 1] = digits
                return True
        return False

    def _moduli(self, coefficients: Iterable[Poly]) -> list[Poly]:
        sizes = [c if self.system.nonnegative(c) else -c for c in coefficients]
        static = [size.constant for size in sizes if size.constant is not None]
        sizes += [Poly.of(math.gcd(a, b)) for a, b in itertools.combinations(static, 2)]
        sizes.sort(key=lambda size: (max(map(len, size.terms)), size.content))  # low digits first
        return [size for size in dict.fromkeys(sizes) if self.system.nonnegative(size - 1)]

    def _digits(self, row: Poly) -> list[Poly]:
        """Split `modulus * high + low == k` in two, where `low` spans less than the modulus."""
        system = self.system
        coefficients, rest = system.split(row)
        for modulus in self._moduli(coefficients.values()):
            high = Poly()
            for unknown, coefficient in coefficients.items():
                high += Poly.symbol(unknown) * (coefficient.over(modulus) or 0)
            low = row - rest - high * modulus
            bounds = system.bounds(low)
            if low and bounds and system.nonnegative(modulus - 1 - (bounds[1] - bounds[0])):
                quotient, remainder = system.divmod(-rest - bounds[0], modulus)
                return [high - quotient, low - bounds[0] - remainder]
        return []

    def _residues(self, row: Poly) -> Iterator[Poly]:
        """Shorter equations, from scaling this one modulo a coefficient: `3 * i % 8` by 3."""
        system = self.system
        coefficients, rest = system.split(row)
        static = {u: c.constant for u, c in coefficients.items() if c.constant is not None}
        if len(static) < max(len(coefficients), 2):
            return
        common = math.gcd(*static.values())
        static = {unknown: c // common for unknown, c in static.items()}
        for size in self._moduli(map(Poly.of, static.values())):
            modulus = size.constant or 1
            if modulus == 1 or (modulus > _MAX_INT32_MODULUS and system.dtype == "int32"):
                continue
            units = [pow(c, -1, modulus) for c in static.values() if math.gcd(c, modulus) == 1]
            for unit, shift in itertools.product(dict.fromkeys([1, *units]), (0, modulus // 2)):
                low = Poly(((u,), (c * unit + shift) % modulus - shift) for u, c in static.items())
                bounds = system.bounds(low)
                if low and bounds and system.nonnegative(size - 1 - (bounds[1] - bounds[0])):
                    goal = system.divmod(-rest, Poly.of(common))[0]
                    if unit != 1:
                        goal = system.divmod(goal, size)[1] * unit
                    yield low - bounds[0] - system.divmod(goal - bounds[0], size)[1]

    def _is_new(self, row: Poly, seen: set[frozenset[tuple[int, Poly]]]) -> bool:
        """Note an equation's unknown side up to a factor, and say whether it was new."""
        coefficients = self.system.split(row)[0]
        if not coefficients:
            return False
        common = math.gcd(*(c.content for c in coefficients.values()))
        if max(coefficients[min(coefficients)].terms.items())[1] < 0:
            common = -common
        key = frozenset((u, c.divide(Poly.of(common))[0]) for u, c in coefficients.items())
        new = key not in seen
        seen.add(key)
        return new

    def _combinations(self) -> Iterator[Poly]:
        """The equations, then what eliminating one unknown after another makes of them."""
        seen: set[frozenset[tuple[int, Poly]]] = set()
        given = [row for row in self.rows + self.hints if self._is_new(row, seen)]
        yield from given
        parts = [(row, self.system.split(row)[0]) for row in given]
        queue = list(given)
        for row in queue:
            ours = self.system.split(row)[0]
            for other, theirs in parts:
                for unknown in sorted(ours.keys() & theirs.keys()):
                    a, b = ours[unknown], theirs[unknown]
                    if (ratio := a.over(b)) is not None:
                        combined = row - other * ratio
                    elif (ratio := b.over(a)) is not None:
                        combined = row * ratio - other
                    else:
                        combined = row * b - other * a
                    if self._is_new(combined, seen):
                        queue.append(combined)
                        yield combined

    def _deduce(self) -> bool:
        for row in self.rows + self.hints:
            self._is_new(row, self.seen)
        for row in itertools.islice(self._combinations(), _MAX_COMBINATIONS):
            single = [row] if len(self.system.split(row)[0]) == 1 else []
            found = single or self._digits(row) or itertools.islice(self._residues(row), 1)
            if new := [hint for hint in found if self._is_new(hint, self.seen)]:
                self.hints += new
                return True
        return False

    def _loop_over_one(self) -> None:
        """The equations leave a choice: give the unknown with the fewest values a loop."""
        system = self.system
        tied = {unknown for row in self.rows for unknown in row.symbols}

        def cost(unknown: int) -> tuple[bool, float]:
            if unknown not in tied:
                return True, 0  # last, and in their own order, so that the stores stay contiguous
            extent = system.extents[unknown].constant
            return False, math.inf if extent is None else extent

        unknown = min((u for u in system.extents if u not in self.solved), key=cost)
        var = Var(f"b{len(self.free)}", system.dtype)
        zero = tirx.IntImm(system.dtype, 0)
        self.free[var] = ir.Range.from_min_extent(zero, system.to_expr(system.extents[unknown]))
        self._assign(unknown, system.known(var))
