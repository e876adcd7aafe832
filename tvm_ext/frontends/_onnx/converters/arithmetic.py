"""Arithmetic, comparisons and casts, of each element. Those of sizes are done while converting."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax

from .... import lowering
from ...._tirkit import equal, holds
from ....lowering import Term, check_choice, on_sizes, where
from .._table import converts, dtype_of_code, formula


def _enter_unary(name: str, function: Callable[[Term], Term]) -> None:
    converts(name)(lambda x: function(x))


def _stock(name: str) -> Callable[[Term], Term]:
    return lambda x: x.apply(getattr(relax.op, name.lower()))


for _name in [
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Cos",
    "Cosh",
    "Erf",
    "Exp",
    "Log",
    "Sin",
    "Sinh",
    "Sqrt",
    "Tan",
]:
    _enter_unary(_name, _stock(_name))

for _name, _function in {
    "Abs": lambda x: on_sizes(lambda n: n if holds(n >= 0) else None, x.dtype, x) or abs(x),
    "BitwiseNot": operator.invert,
    "Ceil": _stock("ceil"),
    "Floor": lowering.floor,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Reciprocal": lambda x: 1 / x,
    "Round": lowering.rounded,
}.items():
    _enter_unary(_name, _function)

formula("IsNaN")(lambda x: lowering.isnan(x))
formula("Sign")(lambda x: lowering.sign(x))
formula("Expm1")(lambda x: lowering.expm1(x))
formula("Log1p")(lambda x: lowering.intrinsic("log1p", x))


def _enter_binary(name: str, function: Callable[[Term, Term], Term]) -> None:
    converts(name)(lambda a, b: function(a, b))


def _comparison(of_sizes: Callable[..., Any], of_tensors: Any) -> Callable[[Term, Term], Term]:
    return lambda a, b: lowering.compared(of_sizes, a, b) or of_tensors(a, b)


for _name, _binary in {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": lambda a, b: (
        on_sizes(lowering.truncated_quotient, a.dtype, a, b) or lowering.divide(a, b)
    ),
    **dict.fromkeys(("And", "BitwiseAnd"), operator.and_),
    **dict.fromkeys(("Or", "BitwiseOr"), operator.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), operator.xor),
    "Equal": _comparison(equal, Term.equals),
    "Greater": _comparison(operator.gt, operator.gt),
    "GreaterOrEqual": _comparison(operator.ge, operator.ge),
    "Less": _comparison(operator.lt, operator.lt),
    "LessOrEqual": _comparison(operator.le, operator.le),
}.items():
    _enter_binary(_name, _binary)

converts("Max")(lambda first, *others: functools.reduce(Term.at_least, others, first))
converts("Min")(lambda first, *others: functools.reduce(Term.at_most, others, first))
formula("Sum")(lambda first, *others: sum(others, first))
formula("Mean")(lambda first, *others: sum(others, first) / (1 + len(others)))


@converts("Where")
def choose(condition: Term, x: Term, y: Term) -> Term:
    known = on_sizes(lambda holds, yes, no: yes if holds else no, x.dtype, condition, x, y)
    return known or where(condition, x, y)


@converts("Mod")
def remainder(a: Term, b: Term, *, fmod: int = 0) -> Term:
    if not fmod:
        return lowering.remainder(a, b)

    def of_sizes(m: Any, n: Any) -> Any:
        return m % n if holds(m >= 0) and holds(n > 0) else None

    return on_sizes(of_sizes, a.dtype, a, b) or lowering.trunc_remainder(a, b)


@converts("Pow")
def power(x: Term, y: Term) -> Term:
    known = y.value if y.rank <= x.rank else None
    if known is not None and known.size == 1 and float(known.item()) in (1, 2, 3, 4):
        return lowering.power(lowering.widened(x), float(known.item())).astype(x.dtype)
    if x.is_float:  # an integer's parity must survive
        wide = "float64" if "float64" in (x.dtype, y.dtype) else "float32"
        return lowering.power(x.astype(wide), y).astype(x.dtype)
    if not y.is_float:
        return lowering.power(x, y)
    # The power is cut toward 0, so a whole one must not fall short by its last place.
    return (lowering.power(x.astype("float64"), y) * (1 + 2**-49)).astype(x.dtype)


@converts("BitShift")
def shift(x: Term, y: Term, *, direction: str) -> Term:
    check_choice("direction", direction, "LEFT", "RIGHT")
    return lowering.shift(x, y, direction.lower())


@formula("IsInf")
def is_infinite(x: Term, *, detect_negative: int = 1, detect_positive: int = 1) -> Term:
    return lowering.isinf(x) & where(x > 0, x.like(detect_positive), detect_negative).astype("bool")


@converts("Clip")
def clip(x: Term, min: Term | None = None, max: Term | None = None) -> Term:
    low, high = (bound and bound.item(x.dtype) for bound in (min, max))
    first, last = (
        default if bound is None else math.nan if bound.value is None else float(bound.value)
        for bound, default in ((low, -math.inf), (high, math.inf))
    )
    if x.is_float and x.value is None and first <= last:
        return lowering.clip_to_numbers(x, first, last)
    x = x if low is None else x.at_least(low)
    return x if high is None else x.at_most(high)


@converts("Cast")
def cast(x: Term, *, to: int, saturate: int = 1, round_mode: str = "up") -> Term:
    """`saturate` and `round_mode` concern only floats of 8 bits, which are refused."""
    return x.astype(dtype_of_code(to))


@converts("CastLike")
def cast_like(x: Term, like: Term, *, saturate: int = 1, round_mode: str = "up") -> Term:
    return x.astype(like.dtype)


@converts("BitCast")
def bit_cast(x: Term, *, to: int) -> Term:
    dtype = dtype_of_code(to)
    fits = np.dtype(dtype).itemsize == np.dtype(x.dtype).itemsize
    x.ctx.require(fits, f"{x.dtype} and {dtype} differ in width")
    bits = x.astype("uint8") if x.dtype == "bool" else x  # which has one bit in a register
    return bits.astype(dtype) if dtype == "bool" else lowering.reinterpreted(bits, dtype)
