"""Functions of each element, beyond `Term`'s operators. Operands have one dtype."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from .. import _vmath, ops
from .._tirkit import differ, working_dtype
from ._broadcasting import broadcast
from ._terms import Term, exp, log, number, where


def as_float(x: Term) -> Term:
    """`x`, in float32 unless it is a float."""
    return x if x.is_float else x.astype("float32")


def broadcast_all(*operands: Term) -> list[Term]:
    """The operands, each expanded to the shape that they make together."""
    shape = functools.reduce(operator.and_, (x.astype("bool") for x in operands)).shape
    return [x.expand(shape, "an operand") for x in operands]


def elementwise(name: str, function: Callable[..., tirx.Expr], *operands: Term) -> Term:
    """`function`, of TIR scalars, at each element."""

    def compute(*xs: te.Tensor) -> te.Tensor:
        return te.compute(xs[0].shape, lambda *i: function(*(x(*i) for x in xs)), name)

    compute.__name__ = name
    first, *others = broadcast_all(*operands) if len(operands) > 1 else operands
    return first.compute(compute, *others)


def intrinsic(name: str, *operands: Term) -> Term:
    """A function that TIR has and Relax lacks, such as `log1p` or `atan2`."""
    return elementwise(name, getattr(tirx, name), *operands)


def _divided(division: Callable[..., relax.Expr], x: Term, y: Any) -> Term:
    ctx, divisor = x.ctx, x.like(y)
    if not divisor.is_float:
        complaint = "an integer is divided by zero"  # the processor would trap
        divisor = Term(ctx, ctx.require_elements(divisor.expr, lambda n: [differ(n, 0)], complaint))
    elif not divisor.rank and divisor.value == 0:  # TVM refuses it as a literal
        return _divided(division, x.flat(), divisor.flat()).reshape(x.shape)
    return Term(ctx, division(*broadcast(ctx, x.expr, divisor.expr)))


def divide(x: Term, y: Any) -> Term:
    """`x / y`. A quotient of integers is rounded toward 0, and a divisor of 0 is refused."""
    return _divided(relax.op.divide, x, y)


def trunc_divide(x: Term, y: Any) -> Term:
    return trunc(divide(x, y))


def floor_divide(x: Term, y: Any) -> Term:
    return _divided(relax.op.floor_divide, x, y)


def remainder(x: Term, y: Any) -> Term:
    """With the sign of `y`."""
    return _divided(relax.op.floor_mod, x, y)


def trunc_remainder(x: Term, y: Any) -> Term:
    """With the sign of `x`."""
    return _divided(relax.op.mod, x, y)


def _classified(name: str, of_integers: bool) -> Callable[[Term], Term]:
    return lambda x: (
        x.apply(getattr(relax.op, name))
        if x.is_float
        else number(x.ctx, of_integers, "bool").expand(x.shape, "x")
    )


isnan, isinf = _classified("isnan", False), _classified("isinf", False)
isfinite = _classified("isfinite", True)


def expm1(x: Term) -> Term:
    x = as_float(x)
    working = working_dtype(x.dtype)
    return elementwise("expm1", lambda a: _vmath.expm1(a.astype(working)).astype(x.dtype), x)


def sign(x: Term) -> Term:
    signs = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return where(x.apply(relax.op.isnan), x, signs) if x.is_float else signs


def rounded(x: Term, decimals: int = 0) -> Term:
    """Halves go to the even neighbour."""
    if not x.is_float:
        return x
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (x / scale).apply(relax.op.round) * scale
    return (x * scale).apply(relax.op.round) / scale if decimals else x.apply(relax.op.round)


def rounded_away(x: Term) -> Term:
    """Halves go away from 0."""
    whole = x.apply(relax.op.trunc)
    return where(abs(x - whole) >= 0.5, whole + sign(x), whole)


def _of_pairs(compute: Callable[..., te.Tensor], x: Term, y: Term) -> Term:
    x, y = broadcast_all(x, y)
    return x.flat().compute(compute, y.flat()).reshape(x.shape)


def gcd(x: Term, y: Term) -> Term:
    return _of_pairs(ops.greatest_common_divisor, x, y)


def power(x: Term, y: Any) -> Term:
    """`x ** y`, in the dtype of `x`. A power of integers is exact, or wraps around."""
    if isinstance(y, int | float) and y in (1, 2, 3, 4):
        return math.prod([x] * (int(y) - 1), start=x)
    if x.is_float:
        if isinstance(y, int | float) and y in (-1, -2):
            return 1 / power(x, -y)
        exponent = x.like(y).astype(x.dtype)
        result = x**exponent
        if isinstance(y, int | float) and (y < 0 or y % 1):
            return result
        # Just under a whole number, a power of whole numbers would lose 1 as an integer.
        is_whole = trunc(x).equals(x) & trunc(exponent).equals(exponent) & (exponent >= 0)
        return where(is_whole, rounded(result), result)
    if not x.like(y).is_float:
        return _of_pairs(ops.integer_power, x, x.like(y).astype(x.dtype))
    return (x.astype("float64") ** y.astype("float64")).apply(relax.op.round).astype(x.dtype)


def softplus(x: Term, beta: float = 1.0, threshold: float = 20.0) -> Term:
    return where(x * beta > threshold, x, log(1 + exp(x * beta)) / beta)


def trunc(x: Term) -> Term:
    return x.apply(relax.op.trunc) if x.is_float else x


def clip(x: Term, low: Any, high: Any) -> Term:
    """`x` between two numbers or tensors. A NaN in `x` stays."""
    # Not Relax's clip, whose bounds cannot be tensors.
    return where(x > high, high, where(x < low, low, x))


def clip_to_numbers(x: Term, low: float, high: float) -> Term:
    """Relax's own `clip`, which a layer's kernel takes as its activation."""
    return x.apply(relax.op.clip, tirx.const(low, x.dtype), tirx.const(high, x.dtype))


def leaky_relu(x: Term, slope: Any) -> Term:
    if isinstance(slope, int | float) and x.dtype == "float32":
        return x.apply(relax.op.nn.leakyrelu, float(slope))  # which a layer's kernel can take
    return where(x > 0, x, x * slope)


def hard_swish(x: Term, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Term:
    return x * clip_to_numbers(x + offset, 0, threshold) * (1 / scale)


def shift(x: Term, y: Term, direction: str, is_arithmetic: bool = True) -> Term:
    """`x` shifted "left" or "right" by `y` bits. An amount out of range shifts every bit out."""
    fits = (y >= 0) & (y < np.iinfo(x.dtype).bits)
    kind = x.dtype if is_arithmetic or x.dtype.startswith("u") else f"u{x.dtype}"
    pair = broadcast(x.ctx, x.expr, where(fits, y, 0).expr)
    moved = Term(x.ctx, getattr(relax.op, f"{direction}_shift")(*(z.astype(kind) for z in pair)))
    keeps_sign = is_arithmetic and direction == "right"
    return where(fits, moved.astype(x.dtype), -(x < 0).astype(x.dtype) if keeps_sign else 0)


def reinterpreted(x: Term, dtype: str) -> Term:
    """The bits of each element as a `dtype` of the same size."""
    return elementwise("reinterpret", lambda value: tirx.reinterpret(dtype, value), x)


def signbit(x: Term) -> Term:
    """Whether each element is negative, as -0.0 is too."""
    if x.is_float:
        return reinterpreted(x, f"int{8 * np.dtype(x.dtype).itemsize}") < 0
    return x.astype("int64") < 0
