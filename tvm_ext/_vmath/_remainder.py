"""C's fmod, for the CPU."""

from tvm import tirx

from .._tirkit import any_lane
from ._intrinsic import Formula

# Up to this quotient of two float32, float64 holds its whole part, and that times y, exactly.
_EXACT_QUOTIENT = 2.0**28


def fmod(f: Formula, x: tirx.Expr, y: tirx.Expr) -> tirx.Expr:
    """In vectors for float32, unless a lane's quotient is large or an operand is not finite."""
    stock = tirx.Mod(x, y)
    if f.width == 64:
        return stock
    wide = f.in_float64()
    a, b = wide.let("a", wide.cast(f.abs(x))), wide.let("b", wide.cast(f.abs(y)))
    quotient = wide.let("quotient", a / b)
    size = f.let("size", f.cast(a - tirx.trunc(quotient) * b))
    near = f.from_bits(f.bits(size) | f.bits(x) & f.word(1 << 31))
    is_far = tirx.Or(quotient >= wide.real(_EXACT_QUOTIENT), tirx.isnan(size))
    return tirx.if_then_else(any_lane(is_far), stock, near)
