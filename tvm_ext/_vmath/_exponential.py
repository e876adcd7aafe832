"""exp, log and their kin.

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
LN2 = {
    32: (0.693145751953125, 1.4286068203094173e-06),
    64: (0.6931471803691238, 1.9082149292705877e-10),
}
# By the bits that must be right. 34 is for float32's `pow`, which works in float64.
_EXP_TERMS = {24: 7, 34: 8, 53: 13}  # for |r| <= ln(2) / 2
_LOG_TERMS = {24: 5, 34: 7, 53: 11}  # for |s| <= 0.172
_LOG1P_TERMS = {24: 7, 53: 17}  # for |s| <= 1/3
# -log(erfc(t)) / t up to where erf rounds to 1, from scripts/fit_polynomials.py.
_ERF_END = {32: 4, 64: 6}
_ERF_RATE_32 = (
    1.1283792077168513,
    0.6366164474700173,
    0.10281493290552193,
    -0.019323598245118784,
    0.00020869219192398768,
    0.001249505779755394,
    -0.0003802240571420749,
    4.0610387076048825e-05,
)
_ERF_RATE_64 = (
    1.1283791670955126,
    0.6366197723675924,
    0.10277260330122745,
    -0.01912844699099992,
    -0.00020919488002677297,
    0.001696207866949865,
    -0.0005901334143454363,
    2.590794397034596e-05,
    6.4411678660865e-05,
    -2.955880767189241e-05,
    3.1448761594750412e-06,
    3.1613658721753496e-06,
    -2.0628056581117355e-06,
    5.889492656380448e-07,
    -2.2126977623594973e-08,
    -6.101920555998714e-08,
    3.289427994362597e-08,
    -1.0296810520589212e-08,
    2.2563900929602173e-09,
    -3.588238143710661e-10,
    4.092780255233699e-11,
    -3.1898156166682945e-12,
    1.525214124913824e-13,
    -3.3788897879308774e-15,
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


def _reduced_expm1(
    f: Formula, x: tirx.Expr, offset: int, base: float = math.e
) -> tuple[tirx.Expr, tirx.Expr]:
    """`base**x / 2**n - 1` for the nearest n, and a word whose low bits are `n + offset`.

    `base` is e, or 2, which saves three products.
    """
    x = f.let("clamped", x)
    # A float of this size has no fraction bits, so adding it rounds to an integer.
    rounder = f.real(1.5 * 2 ** np.finfo(f.dtype).nmant + offset)
    shifted = f.let("shifted", (x if base == 2 else x * f.real(1 / math.log(2))) + rounder)
    n = f.let("n", shifted - rounder)
    high, low = LN2[f.width]
    r = f.let("r", x - n if base == 2 else n * f.real(-low) + (n * f.real(-high) + x))
    series = [math.log(base) ** k / math.factorial(k) for k in range(1, _EXP_TERMS[f.digits] + 1)]
    return f.polynomial(r, series) * r, f.let("power", f.bits(shifted))


def _reduced_exp(f: Formula, x: tirx.Expr, offset: int) -> tuple[tirx.Expr, tirx.Expr]:
    excess, power = _reduced_expm1(f, x, offset)
    return excess + f.real(1), power


def _expm1(f: Formula, x: tirx.Expr, base: float = math.e) -> tirx.Expr:
    """`base**x - 1` with no cancellation, for an x whose power is a normal number."""
    info = np.finfo(f.dtype)
    excess, power = _reduced_expm1(f, x, info.maxexp - 1, base)
    scale = f.let("scale", f.from_bits(power << f.word(info.nmant)))
    return excess * scale + (scale - f.real(1))


def _odd(f: Formula, x: tirx.Expr, end: float, of: Callable[[tirx.Expr], tirx.Expr]) -> tirx.Expr:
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
def exp(f: Formula, x: tirx.Expr) -> tirx.Expr:
    info = np.finfo(f.dtype)
    lowest, highest = (info.minexp - info.nmant - 2) * math.log(2), (info.maxexp + 1) * math.log(2)
    clamped = at_most(f.let("raised", at_least(x, f.real(lowest))), f.real(highest))
    fraction, power = _reduced_exp(f, clamped, 2 * (info.maxexp - 1))
    # 2**n in two factors, as n may lie beyond the exponent's range at either end.
    half, shift = f.let("half", power >> f.word(1)), f.word(info.nmant)
    value = fraction * f.from_bits(half << shift) * f.from_bits((power - half) << shift)
    # LLVM would fuse a bare product into a later sum, where it does not overflow.
    return at_least(f.let("value", value), f.real(0))


@Intrinsic
def expm1(f: Formula, x: tirx.Expr) -> tirx.Expr:
    """`exp(x) - 1`, with the digits of a small x."""
    info = np.finfo(f.dtype)
    lowest, highest = -(info.nmant + 3) * math.log(2), (info.maxexp + 0.25) * math.log(2)
    clamped = at_most(f.let("raised", at_least(x, f.real(lowest))), f.real(highest))
    # Half of 2**n, as n may lie one beyond the exponent's range.
    excess, power = _reduced_expm1(f, clamped, info.maxexp - 2)
    half = f.let("half", f.from_bits(power << f.word(info.nmant)))
    value = (excess * half + (half - f.real(0.5))) * f.real(2)
    return tirx.Select(f.abs(x) < f.real(float(info.eps) / 4), x, value)


@Intrinsic
def softplus(f: Formula, x: tirx.Expr) -> tirx.Expr:
    """`log(1 + exp(x))`, finite for any finite x. A result that would be subnormal may be 0."""
    info = np.finfo(f.dtype)
    bias = info.maxexp - 1
    negative = f.from_bits(f.bits(x) | f.word(1 << (f.width - 1)))
    clamped = at_least(f.let("negative", negative), f.real(-bias * math.log(2)))
    fraction, power = _reduced_exp(f, clamped, bias)
    e = f.let("e", fraction * f.from_bits(power << f.word(info.nmant)))
    return _twice_atanh(f, e / (e + f.real(2)), _LOG1P_TERMS[f.digits]) + at_least(x, f.real(0))


def split_exponent(f: Formula, x: tirx.Expr) -> tuple[tirx.Expr, tirx.Expr]:
    """m and n with `x == m * 2**n` and m in [sqrt(1/2), sqrt(2)), for a positive, finite x."""
    info = np.finfo(f.dtype)
    bias, unit = info.maxexp - 1, 2.0**info.nmant

    def pattern(value: float) -> int:
        return int(np.array(value, f.dtype).view(f"uint{f.width}"))

    subnormal = x < f.real(float(info.smallest_normal))
    # Moving the bits up makes n their exponent.
    normal = tirx.Select(subnormal, x * f.real(unit), x)
    moved = f.let("moved", f.bits(normal) + f.word(pattern(1) - pattern(math.sqrt(0.5))))
    fraction = moved & f.word((1 << info.nmant) - 1)
    m = f.let("m", f.from_bits(fraction + f.word(pattern(math.sqrt(0.5)))))
    exponent = f.from_bits((moved >> f.word(info.nmant)) | f.word(pattern(unit)))
    n = exponent - tirx.Select(subnormal, f.real(unit + bias + info.nmant), f.real(unit + bias))
    return m, n


@Intrinsic
def log(f: Formula, x: tirx.Expr) -> tirx.Expr:
    m, n = split_exponent(f, x)
    series = _twice_atanh(f, (m - f.real(1)) / (m + f.real(1)), _LOG_TERMS[f.digits])
    positive = tirx.Select(x < f.real(math.inf), n * f.real(math.log(2)) + series, x)
    others = tirx.Select(x >= f.real(0), f.real(-math.inf), f.real(math.nan))
    return tirx.Select(x > f.real(0), positive, others)


def log1p(f: Formula, x: tirx.Expr) -> tirx.Expr:
    """The logarithm of the rounded `1 + x`, and the first term for what the rounding has lost."""
    one = f.real(1)
    u = f.let("u", x + one)
    lost = f.let("lost", (x - f.let("kept", u - one)) / u)
    value = log.formula(f, u) + tirx.Select(f.abs(lost) < one, lost, f.real(0))
    return tirx.Select(tirx.EQ(u, one), x, value)


def atanh(f: Formula, x: tirx.Expr) -> tirx.Expr:
    def of(t: tirx.Expr) -> tirx.Expr:
        return log1p(f, f.let("ratio", (t + t) / f.let("rest", f.real(1) - t))) * f.real(0.5)

    return _odd(f, x, 2, of)


@Intrinsic
def tanh(f: Formula, x: tirx.Expr) -> tirx.Expr:
    def of(t: tirx.Expr) -> tirx.Expr:
        e = f.let("e", _expm1(f, t * f.real(-2)))
        return e / (e + f.real(2))

    return _odd(f, x, 20, of)  # from 19.1 on it rounds to 1, even in float64


@Intrinsic
def erf(f: Formula, x: tirx.Expr) -> tirx.Expr:
    rate = _ERF_RATE_32 if f.width == 32 else _ERF_RATE_64
    in_base_2 = [-coefficient / math.log(2) for coefficient in rate]
    return _odd(f, x, _ERF_END[f.width], lambda t: _expm1(f, t * f.polynomial(t, in_base_2), 2))


def exact_sigmoid(f: Formula, x: tirx.Expr) -> tirx.Expr:
    e = f.let("e", exp.formula(f, f.let("negative", f.abs(x) * f.real(-1))))
    return tirx.Select(x >= f.real(0), f.real(1), e) / (e + f.real(1))


def sigmoid(x: tirx.Expr) -> tirx.Expr:
    """In terms of the intrinsic `exp`. A result that would be subnormal may be 0."""
    return real(1, x) / (real(1, x) + exp(-x))
