"""Special functions of floats of 32 or 64 bits. Some are calls of the C library's."""

import math

from tvm import relax, tirx

from ..errors import UnsupportedError
from ._arithmetic import elementwise, intrinsic, trunc
from ._terms import Term, exp, log, sqrt, where

_STEPS = 3
_SHIFT = 10  # from here on, digamma's asymptotic series is exact in float64


def _from_libm(name: str, *operands: Term) -> Term:
    if (dtype := operands[0].dtype) not in ("float32", "float64"):
        raise UnsupportedError(f"{name} needs float32 or float64, not {dtype}")
    function = name + "f" * (dtype == "float32")
    return elementwise(name, lambda *xs: tirx.call_pure_extern(dtype, function, *xs), *operands)


def erfc(x: Term) -> Term:
    return _from_libm("erfc", x)


def lgamma(x: Term) -> Term:
    return _from_libm("lgamma", x)


def hypot(x: Term, y: Term) -> Term:
    return _from_libm("hypot", x, y)


def nextafter(x: Term, y: Term) -> Term:
    return _from_libm("nextafter", x, y)


def _inverse_of_erf(size: Term, tail: Term) -> Term:
    """The `y >= 0` at which erf is `size` and erfc is `tail`, in float64.

    Winitzki's formula is within 1%, and each of Halley's steps triples the digits.
    """
    logarithm = where(size < 0.5, intrinsic("log1p", -size * size), log(tail * (2 - tail)))
    middle = logarithm / 2 + 2 / (math.pi * 0.147)
    y = sqrt((sqrt(middle * middle - logarithm / 0.147) - middle).at_least(0))
    for _ in range(_STEPS):
        error = where(size < 0.5, _from_libm("erf", y) - size, tail - erfc(y))
        y = y - error / (exp(-y * y) * (2 / math.sqrt(math.pi)) + y * error)
    return where(tail.equals(0), math.inf, y)


def erfinv(x: Term) -> Term:
    size = abs(x).astype("float64")
    y = _inverse_of_erf(size, 1 - size).astype(x.dtype)
    return where(x < 0, -y, y)


def ndtri(x: Term) -> Term:
    """The quantile of the standard normal distribution."""
    p = x.astype("float64")
    y = (_inverse_of_erf(abs(2 * p - 1), 2 * p.at_most(1 - p)) * math.sqrt(2)).astype(x.dtype)
    return where(x < 0.5, -y, y)


def digamma(x: Term) -> Term:
    """By reflection past 0, the recurrence from there, and the asymptotic series."""
    wide = x.astype("float64")
    z = where(wide < 0, 1 - wide, wide)
    steps = sum((1 / (z + k) for k in range(1, _SHIFT)), 1 / z)
    z = z + _SHIFT
    square, series = 1 / (z * z), z.like(0)
    for term in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + term) * square
    y, fraction = log(z) - 0.5 / z - series - steps, wide - trunc(wide)
    reflected = where(
        fraction.equals(0), math.nan, y - math.pi / (fraction * math.pi).apply(relax.op.tan)
    )
    return where(wide < 0, reflected, y).astype(x.dtype)
