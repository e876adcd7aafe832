"""sin and cos, for the CPU. An argument past `_LIMIT` goes to libm, a lane at a time."""

import math

import numpy as np
from tvm import tirx

from .._tirkit import any_lane
from ._intrinsic import Formula

_LIMIT = {32: 2.0**17, 64: 2.0**20}
# pi in parts. All but the last have 33 bits, so that a product with any multiple is exact.
_PI = {
    32: (3.1415926534682512, 1.2154201013012384e-10),
    64: (3.1415926534682512, 1.2154201012607932e-10, 4.044532497422333e-21, 1.69568553207378e-31),
}
_TERMS = {32: 7, 64: 12}  # of Taylor's series, for |r| a little past pi / 2


def _shifted_sine(f: Formula, x: tirx.Expr, quarter_turns: int) -> tirx.Expr:
    """`sin(x + quarter_turns * pi / 2)`, as plus or minus the sine of an r near 0."""
    # A float of this size has no fraction bits, so adding it rounds to an integer.
    rounder, half = f.real(1.5 * 2 ** np.finfo(f.dtype).nmant), f.real(quarter_turns / 2)
    turns = x * f.real(1 / math.pi) + half if quarter_turns else x * f.real(1 / math.pi)
    shifted = f.let("shifted", turns + rounder)
    wide = f.in_float64()
    n = wide.let("n", wide.cast(shifted - rounder - half))
    rest = wide.cast(x)
    for part in _PI[f.width]:
        rest = n * wide.real(-part) + rest
    r = f.let("r", f.cast(rest))
    square = f.let("square", r * r)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, _TERMS[f.width])]
    size = f.bits(f.polynomial(square, series) * square * r + r)
    # The sum above loses the sign of a zero, so the sign is taken from r.
    sign = (f.bits(r) >> f.word(f.width - 1) ^ f.bits(shifted)) << f.word(f.width - 1)
    return f.from_bits(size & f.word((1 << f.width - 1) - 1) | sign)


def _or_libm(f: Formula, x: tirx.Expr, near: tirx.Expr, stock: str) -> tirx.Expr:
    near, is_far = f.let("near", near), f.abs(x) > f.real(_LIMIT[f.width])
    far = tirx.Select(is_far, tirx.call_intrin(x.ty, stock, x), near)
    return tirx.if_then_else(any_lane(is_far), far, near)


def sin(f: Formula, x: tirx.Expr) -> tirx.Expr:
    return _or_libm(f, x, _shifted_sine(f, x, 0), "tirx.sin")


def cos(f: Formula, x: tirx.Expr) -> tirx.Expr:
    return _or_libm(f, x, _shifted_sine(f, x, 1), "tirx.cos")
