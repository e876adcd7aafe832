"""Patterns of Relax calls that are written as their formulas, on TVM's own matcher.

    x, epsilon = Pattern(), Pattern()
    rms_norm = x / calls.sqrt(calls.mean(x * x) + epsilon)
    silu_or_swish = x * calls.sigmoid(x) | x / (calls.exp(calls.negative(x)) + 1)

A pattern that appears twice matches the same tensor twice. A number matches a constant of that
value, and a sum or a product matches in either order.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import tvm_ffi
from tvm import relax
from tvm.relax.dpl import DFPattern, is_op, wildcard

from ._reading import Dataflow, uniform_value

Operand: TypeAlias = "Pattern | float"
# For each part that has matched: its call, or else its variable or its constant.
Match: TypeAlias = Mapping["Pattern", Any]


class Pattern:
    """With no arguments, it matches any tensor."""

    def __init__(
        self, stock: DFPattern | None = None, *parts: "Pattern", number: float | None = None
    ) -> None:
        self.stock, self.number = wildcard() if stock is None else stock, number
        self.parts: set[Pattern] = {self}.union(*(part.parts for part in parts))

    def __or__(self, other: "Pattern") -> "Pattern":
        return Pattern(self.stock | other.stock, self, other)

    def __add__(self, other: Operand) -> "Pattern":
        return calls.add(self, other)

    def __sub__(self, other: Operand) -> "Pattern":
        return calls.subtract(self, other)

    def __mul__(self, other: Operand) -> "Pattern":
        return calls.multiply(self, other)

    def __truediv__(self, other: Operand) -> "Pattern":
        return calls.divide(self, other)

    def __pow__(self, other: Operand) -> "Pattern":
        return calls.power(self, other)


def _call(name: str, *operands: Operand) -> Pattern:
    parts = [x if isinstance(x, Pattern) else Pattern(number=x) for x in operands]
    return Pattern(is_op(f"relax.{name}")(*(x.stock for x in parts), add_constraint=False), *parts)


class _Calls:
    """`calls.sqrt(x)` is the pattern of that Relax operator, and `calls("nn.softmax", x)` too."""

    def __getattr__(self, name: str) -> Callable[..., Pattern]:
        return functools.partial(_call, name)

    def __call__(self, name: str, *operands: Operand) -> Pattern:
        return _call(name, *operands)


calls = _Calls()


class Matcher:
    """Matches patterns against the bindings of one block."""

    def __init__(self, flow: Dataflow) -> None:
        self._values, self._stock_values = flow.values, tvm_ffi.convert(flow.values)
        self._names = {value: x for x, value in flow.values.items()}

    def match(self, pattern: Pattern, value: relax.Expr) -> Match | None:
        found = pattern.stock.extract_matched_expr(value, self._stock_values)
        if not found:
            return None
        parts = {part: found[part.stock] for part in pattern.parts if part.stock in found}
        match = {part: self._values.get(expr, expr) for part, expr in parts.items()}
        numbers = [(part.number, x) for part, x in match.items() if part.number is not None]
        return match if all(_is_near(self.number(x), n) for n, x in numbers) else None

    def tensor(self, value: relax.Expr) -> relax.Expr:
        """The variable that a matched call is bound to. Anything else is its own tensor."""
        return self._names.get(value, value)

    def number(self, value: relax.Expr) -> float | None:
        return uniform_value(self._values, value)


def _is_near(found: float | None, wanted: float) -> bool:
    return found is not None and math.isclose(found, wanted, rel_tol=2e-7)
