"""exp, log and their kin as vector code. TVM's own become one call to libm for each lane.

Each is within a few ulp for float32 and float64, and keeps NaN. The series are Taylor's, cut where
the next term falls below a tenth of an ulp.
"""

import math
from collections.abc import Callable

import numpy as np
from tvm import tirx

from .._tirkit import dtype_of
from ._intrinsic import Formula, Intrinsic

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2 = {
    32: (0.693145751953125, 1.4286068203094173e-06),
    64: (0.6931471803691238, 1.9082149292705877e-10),
}
_EXP_TERMS = {32: 7, 64: 13}  # for |r| <= ln(2) / 2
_LOG_TERMS = {32: 5, 64: 11}  # for |s| <= 0.172
_LOG1P_TERMS = {32: 7, 64: 17}  # for |s| <= 1/3
# -log(erfc(t)) / t up to where erf rounds to 1, from scripts/fit_polynomials.py.
_ERF_END = 4
_ERF_RATE = (
    1.1283792077168513,
    0.6366164474700173,
    0.10281493290552193,
    -0.019323598245118784,
    0.00020869219192398768,
    0.001249505779755394,
    -0.0003802240571420749,
    4.0610387076048825e-05,
)


def real(value: float, like: tirx.Expr) -> tirx.Expr:
    """A constant of the type of `like`. A bare Python float would be rounded to float32."""
    return tirx.const(value, dtype_of(like))


def at_most(x: tirx.Expr, limit: tirx.Expr) -> tirx.Expr:
    """The smaller of the two, and `x` if either is NaN. `tirx.min` leaves that to the target."""
    return tirx.Select(limit < x, limit, x)


def at_least(x: tirx.Expr, limit: tirx.Expr) -> tirx.Expr:
    """The larger of the two, and `x` if either is NaN."""
    return tirx.Select(x < limit, limit, x)


def _reduced_expm1(f: Formula, x: tirx.Expr, offset: int) -> tuple[tirx.Expr, tirx.Expr]:
    """`exp(x) / 2**n - 1` for the nearest n, and a word whose low bits are `n + offset`."""
    x = f.let("clamped", x)
    # A float of this size has no fraction bits, so adding it rounds to an integer.
    rounder = f.real(1.5 * 2 ** np.finfo(f.dtype).nmant + offset)
    shifted = f.let("shifted", x * f.real(1 / math.log(2)) + rounder)
    n = f.let("n", shifted - rounder)
    high, low = _LN2[f.width]
    r = f.let("r", n * f.real(-low) + (n * f.real(-high) + x))
    series = [1 / math.factorial(k + 1) for k in range(_EXP_TERMS[f.width])]
    return f.polynomial(r, series) * r, f.let("power", f.bits(shifted))


def _reduced_exp(f: Formula, x: tirx.Expr, offset: int) -> tuple[tirx.Expr, tirx.Expr]:
    excess, power = _reduced_expm1(f, x, offset)
    return excess + f.real(1), power


def _expm1(f: Formula, x: tirx.Expr) -> tirx.Expr:
    """`exp(x) - 1` with no cancellation, for an x whose `exp` is a normal number."""
    info = np.finfo(f.dtype)
    excess, power = _reduced_expm1(f, x, info.maxexp - 1)
    scale = f.let("scale", f.from_bits(power << f.word(info.nmant)))
    return excess * scale + (scale - f.real(1))


def _odd(f: Formula, x: tirx.Var, end: float, of: Callable[[tirx.Var], tirx.Expr]) -> tirx.Expr:
    """The size of `of(min(|x|, end))`, with the sign of x."""
    sign, rest = f.word(1 << (f.width - 1)), f.word((1 << (f.width - 1)) - 1)
    size = f.let("size", f.from_bits(f.bits(x) & rest))
    value = of(f.let("t", at_most(size, f.real(end))))
    return f.from_bits((f.bits(value) & rest) | (f.bits(x) & sign))


def _twice_atanh(f: Formula, s: tirx.Expr, terms: int) -> tirx.Expr:
    """`log((1 + s) / (1 - s))`."""
    s = f.let("s", s)
    return s * f.polynomial(f.let("s2", s * s), [2 / (2 * k + 1) for k in range(terms)])


@Intrinsic
def exp(f: Formula, x: tirx.Var) -> tirx.Expr:
    info = np.finfo(f.dtype)
    lowest, highest = (info.minexp - info.nmant - 2) * math.log(2), (info.maxexp + 1) * math.log(2)
    clamped = at_most(f.let("raised", at_least(x, f.real(lowest))), f.real(highest))
    fraction, power = _reduced_exp(f, clamped, 2 * (info.maxexp - 1))
    # 2**n in two factors, as n may lie beyond the exponent's range at either end.
    half, shift = f.let("half", power >> f.word(1)), f.word(info.nmant)
    return fraction * f.from_bits(half << shift) * f.from_bits((power - half) << shift)


@Intrinsic
def softplus(f: Formula, x: tirx.Var) -> tirx.Expr:
    """`log(1 + exp(x))`, finite for any finite x. A result that would be subnormal may be 0."""
    info = np.finfo(f.dtype)
    bias = info.maxexp - 1
    negative = f.from_bits(f.bits(x) | f.word(1 << (f.width - 1)))
    clamped = at_least(f.let("negative", negative), f.real(-bias * math.log(2)))
    fraction, power = _reduced_exp(f, clamped, bias)
    e = f.let("e", fraction * f.from_bits(power << f.word(info.nmant)))
    return _twice_atanh(f, e / (e + f.real(2)), _LOG1P_TERMS[f.width]) + at_least(x, f.real(0))


@Intrinsic
def log(f: Formula, x: tirx.Var) -> tirx.Expr:
    info = np.finfo(f.dtype)
    bias, unit = info.maxexp - 1, 2.0**info.nmant

    def pattern(value: float) -> int:
        return int(np.array(value, f.dtype).view(f"uint{f.width}"))

    subnormal = x < f.real(float(info.smallest_normal))
    # x is m * 2**n with m in [sqrt(1/2), sqrt(2)): moving the bits up makes n their exponent.
    normal = tirx.Select(subnormal, x * f.real(unit), x)
    moved = f.let("moved", f.bits(normal) + f.word(pattern(1) - pattern(math.sqrt(0.5))))
    fraction = moved & f.word((1 << info.nmant) - 1)
    m = f.let("m", f.from_bits(fraction + f.word(pattern(math.sqrt(0.5)))))
    exponent = f.from_bits((moved >> f.word(info.nmant)) | f.word(pattern(unit)))
    n = exponent - tirx.Select(subnormal, f.real(unit + bias + info.nmant), f.real(unit + bias))
    series = _twice_atanh(f, (m - f.real(1)) / (m + f.real(1)), _LOG_TERMS[f.width])
    positive = tirx.Select(x < f.real(math.inf), n * f.real(math.log(2)) + series, x)
    others = tirx.Select(x >= f.real(0), f.real(-math.inf), f.real(math.nan))
    return tirx.Select(x > f.real(0), positive, others)


@Intrinsic
def tanh(f: Formula, x: tirx.Var) -> tirx.Expr:
    def of(t: tirx.Var) -> tirx.Expr:
        e = f.let("e", _expm1(f, t * f.real(-2)))
        return e / (e + f.real(2))

    return _odd(f, x, 20, of)  # from 19.1 on it rounds to 1, even in float64


@Intrinsic
def erf(f: Formula, x: tirx.Var) -> tirx.Expr:
    """With float32's precision only."""
    negated = [-coefficient for coefficient in _ERF_RATE]
    return _odd(f, x, _ERF_END, lambda t: _expm1(f, t * f.polynomial(t, negated)))


def sigmoid(x: tirx.Expr) -> tirx.Expr:
    return real(1, x) / (real(1, x) + exp(-x))
