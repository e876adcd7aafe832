"""The cube root."""

import numpy as np
from tvm import te, tirx

from .._tirkit import ALL_DTYPES, FLOATS, dtype_of
from .._vmath import Formula, Intrinsic
from ._arguments import Arguments
from ._table import operator

# Subtracting a third of a float's bits from these gives x**(-1/3) to within 3.8%. Each is 4/3 of
# the exponent's bias, less the offset that centres the error.
_GUESS = {32: 0x54A23000, 64: 0x553EF0FF00000000}
# w**(-2/3) over the values that x * guess**3 takes, from scripts/fit_polynomials.py.
_CORRECTION = {
    32: (2.7117287401390544, -3.2410913697288835, 2.0137167227981694, -0.4843613125846137),
    64: (
        3.9840898198920773,
        -9.532026646749362,
        14.833072422798232,
        -14.311146695511264,
        8.38281293784816,
        -2.742214440437881,
        0.38541260264752303,
    ),
}
_LIFT = 54  # 2**54 times a subnormal float32 or float64 is normal


@Intrinsic
def _cbrt(f: Formula, x: tirx.Var) -> tirx.Expr:
    info, half = np.finfo(f.dtype), f.width // 2
    a = f.let("a", tirx.abs(x))
    # The bits of a * 2**54, as if the exponent had room for that, are a logarithm of any `a`.
    lift, one_third = _LIFT << info.nmant, (1 << half) // 3
    subnormal = a < f.real(float(info.smallest_normal))
    log = tirx.Select(subnormal, f.bits(a * f.real(2.0**_LIFT)), f.bits(a) + f.word(lift))
    guess = _GUESS[f.width] + (lift >> half) * one_third
    r = f.let("r", f.from_bits(f.word(guess) - (log >> f.word(half)) * f.word(one_third)))

    # The root is x * r**2 * (a * r**3)**(-2/3), whatever r is. No product here can overflow.
    r2 = f.let("r2", r * r)
    y = f.let("y", x * r2 * f.polynomial(f.let("w", a * r * r2), _CORRECTION[f.width]))
    # A Newton step squares the error. In this form its own roundings add under half an ulp, with
    # or without fused multiply-add, which is why an exact cube gives its exact root.
    root = f.let("root", (x / (y * y) - y) * f.real(1 / 3) + y)

    # Only 0, infinity and NaN have turned into NaN, and each is its own root.
    return tirx.Select(tirx.isnan(root), x, root)


@operator(ALL_DTYPES)
def cbrt(x: te.Tensor) -> te.Tensor:
    """The real cube root of each element, to within 1 ulp, and exact for an exact cube.

    Floats keep their dtype. Integers and bool give the dtype that `np.cbrt` gives: float16 for
    8 bits, float32 for 16 and float64 above. Zeros, infinities and NaN are returned as they are.
    """
    Arguments("cbrt").tensor("x", x, ALL_DTYPES)
    dtype = dtype_of(x)
    if dtype not in FLOATS:
        dtype = np.result_type(dtype, np.float16).name
    working = "float64" if dtype == "float64" else "float32"
    return te.compute(
        x.shape, lambda *i: _cbrt(x[i].astype(working)).astype(dtype), name="cbrt", tag="elemwise"
    )
