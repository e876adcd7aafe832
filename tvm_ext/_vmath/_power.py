"""pow, for the CPU, with the special values of C's.

It is `exp(y * log(x))`, whose exponent may be 700 and must be right to a fraction of an ulp of 1.
So float32 works in float64, and float64 carries the logarithm as a sum of two numbers.
"""

import math

from tvm import tirx

from ._exponential import LN2, exp, log, split_exponent
from ._intrinsic import Formula

_SMALL_EXPONENTS = (-2, -1, 1, 2, 3, 4)  # for which repeated products are within 2 ulp


def _head(f: Formula, x: tirx.Expr, digits: int) -> tirx.Expr:
    """`x` cut to its first bits, so that products of such heads are exact."""
    cut = f.word(53 - digits)
    return f.let("head", f.from_bits(f.bits(x) >> cut << cut))


def _long_log(f: Formula, x: tirx.Expr) -> tuple[tirx.Expr, tirx.Expr]:
    """`log(x)` to about 64 bits, as a head of 26 and the rest."""
    m, n = split_exponent(f, x)
    n, one, two, third = f.let("n", n), f.real(1), f.real(2), f.real(1 / 3)
    # log(m) is 2 * (s + s**3 / 3 + s**5 / 5 + ...) for s = (m - 1) / (m + 1).
    inverse = f.let("inverse", one / (m + one))
    s = f.let("s", (m - one) * inverse)
    head, below = _head(f, s, 17), _head(f, m + one, 26)
    tail = f.let("tail", (m - one - head * below - head * (m - (below - one))) * inverse)
    cube, square = f.let("cube", head * head * head), f.let("square", s * s)
    cubic = _head(f, cube * third, 26)
    series = f.polynomial(square, [1 / (2 * k + 5) for k in range(11)]) * square * square * s
    cubic_tail = (cube - cubic * f.real(3) + tail * (square + s * head + head * head)) * third
    rest = f.let("rest", (tail + cubic_tail + series) * two + n * f.real(LN2[64][1]))
    whole = f.let("whole", n * f.real(LN2[64][0]))
    first = _head(f, whole + head * two + cubic * two + rest, 26)
    return first, f.let("second", whole - first + head * two + cubic * two + rest)


def _positive_power(f: Formula, x: tirx.Expr, y: tirx.Expr) -> tirx.Expr:
    if f.width == 32:
        wide = f.in_float64(digits=34)
        logarithm = log.formula(wide, wide.let("x", wide.cast(x)))
        return f.cast(exp.formula(wide, wide.let("exponent", logarithm * wide.cast(y))))
    first, second = _long_log(f, x)
    finite = tirx.Select(x < f.real(math.inf), first, x)
    rough = f.let("rough", y * tirx.Select(x <= f.real(0), f.real(-math.inf), finite))
    head = _head(f, y, 26)
    high, low = f.let("high", head * first), f.let("low", (y - head) * first + y * second)
    in_range = f.abs(rough) < f.real(1000)
    exponent = f.let("exponent", tirx.Select(in_range, high + low, rough))
    lost = tirx.Select(in_range, low - (exponent - high), f.real(0))
    return exp.formula(f, exponent) * (lost + f.real(1))


def power(f: Formula, x: tirx.Expr, y: tirx.Expr) -> tirx.Expr:
    known = getattr(y.value if isinstance(y, tirx.Broadcast) else y, "value", None)
    if isinstance(known, float) and known in _SMALL_EXPONENTS:
        base = x if known > 0 else f.let("inverse", f.real(1) / x)
        return math.prod([base] * (abs(int(known)) - 1), start=base)
    size, zero, one = f.let("size", f.abs(x)), f.real(0), f.real(1)
    is_one = tirx.Or(
        tirx.EQ(y, zero), tirx.Or(tirx.EQ(x, one), tirx.And(tirx.EQ(size, one), f.abs(y) >= zero))
    )
    value = tirx.Select(is_one, one, _positive_power(f, size, y))
    half = y * f.real(0.5)
    is_whole = tirx.EQ(tirx.trunc(y), y)
    is_odd = tirx.And(is_whole, f.abs(tirx.trunc(half)) < f.abs(half))
    sign = tirx.Select(is_odd, f.bits(x) & f.word(1 << f.width - 1), f.word(0))
    is_complex = tirx.And(tirx.Not(is_whole), tirx.And(x < zero, size < f.real(math.inf)))
    return tirx.Select(is_complex, f.real(math.nan), f.from_bits(f.bits(value) | sign))
