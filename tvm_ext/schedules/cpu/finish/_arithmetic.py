"""One operation on scalars or vectors, with NumPy's answer where TVM has another, or none."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import tvm
from tvm import tirx

from ...._tirkit import (
    INTEGERS,
    NARROW_FLOATS,
    element_type,
    extremum,
    lanes_of,
    limits_of,
    simplify,
    splat,
    static,
    wrapping,
)
from ._lanes import Cell, converted, kept, rounded, widened

COMPARISONS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE)
DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
SHIFTS = (tirx.LShift, tirx.RShift)
Keep: TypeAlias = Callable[[tirx.Expr], tirx.Expr]


def on_lanes(function: Callable[..., tirx.Expr], *operands: tirx.Expr) -> tirx.Expr:
    """`function` of `operands`, with the scalars among them as wide as the vectors."""
    width = max(map(lanes_of, operands))
    return function(*(widened(x, width) for x in operands))


def binary(kind: type, a: tirx.Expr, b: tirx.Expr, keep: Keep = kept) -> tirx.Expr:
    """`keep` hides a value from TVM's simplifier, whose rules are those of real numbers."""
    if element_type(a) == "bool" and kind not in (tirx.And, tirx.Or):  # TVM has no such code
        a, b = converted(a, "uint8"), converted(b, "uint8")
        return converted(binary(kind, a, b, keep), "bool")
    if "float" in element_type(a):
        if kind in (tirx.Min, tirx.Max):
            return on_lanes(functools.partial(extremum, kind), keep(a), keep(b))
        if kind is tirx.NE:  # TVM's is false for NaN
            return tirx.Not(keep(binary(tirx.EQ, a, b, keep)))
        if kind in (tirx.Sub, *COMPARISONS):  # TVM would cancel `(x + y) - y` and `x == x`
            return on_lanes(kind, keep(a), keep(b))
    elif kind in COMPARISONS:
        return compare(kind, a, b)
    elif kind in DIVISIONS and static(b) in (None, -1, 0):
        return on_lanes(functools.partial(_divide, kind, keep), keep(a), keep(b))
    elif kind in SHIFTS and static(b) not in range(tvm.DataType(element_type(a)).bits):
        return on_lanes(functools.partial(_shift, kind), keep(a), keep(b))
    elif kind in (tirx.Add, tirx.Sub, tirx.Mul):  # TVM would take the exact result's bounds
        return keep(on_lanes(functools.partial(wrapping, kind), a, b))
    return on_lanes(kind, a, b)


def cast(value: tirx.Expr, dtype: str) -> tirx.Expr:
    """A 16-bit float is rounded, but stays in float32."""
    if dtype == "bool" and "float" in element_type(value):
        return binary(tirx.NE, value, tirx.const(0, element_type(value)))
    if {dtype, element_type(value)} <= {*INTEGERS}:
        is_exact = limits_of(element_type(value)).is_within(limits_of(dtype))
        return converted(value, dtype) if is_exact else kept(converted(value, dtype))
    if dtype not in NARROW_FLOATS:
        return converted(value, dtype)
    return rounded(converted(value, "float32"), dtype)


def compare(kind: type, a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    """Of integers. TVM fails on a comparison of vectors that it can prove, so it gets cells."""
    width = max(lanes_of(a), lanes_of(b))
    if width > 1:
        return kind(*(Cell.of(widened(x, width)).get() for x in (a, b)))
    is_known = isinstance(a, tirx.IntImm) and isinstance(b, tirx.IntImm)
    return simplify(kind(a, b)) if is_known else kind(a, b)


def _divide(kind: type, keep: Keep, a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    """Of integers. The processor traps on 0, and on the least number by -1."""
    dtype = element_type(b)
    zero, one = (splat(tirx.const(n, dtype), lanes_of(b)) for n in (0, 1))
    traps = compare(tirx.EQ, b, zero)
    if not dtype.startswith("u"):
        traps = tirx.Or(traps, compare(tirx.EQ, b, splat(tirx.const(-1, dtype), lanes_of(b))))
    result = kind(a, keep(tirx.Select(traps, one, b)))
    is_quotient = kind in (tirx.Div, tirx.FloorDiv)
    return tirx.Select(traps, wrapping(tirx.Mul, a, b), result) if is_quotient else result


def _shift(kind: type, a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    """By a count that is negative, or the width or more, every bit is shifted out."""
    dtype = element_type(a)
    last, zero = (
        splat(tirx.const(n, dtype), lanes_of(a)) for n in (tvm.DataType(dtype).bits - 1, 0)
    )
    fits = compare(tirx.EQ, b & last, b)
    is_signed_right = kind is tirx.RShift and not dtype.startswith("u")
    return tirx.Select(fits, kind(a, b & last), kind(a, last) if is_signed_right else zero)
