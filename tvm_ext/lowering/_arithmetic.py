"""Functions of each element, beyond `Term`'s operators. Operands have one dtype."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from .._tirkit import differ
from ._broadcasting import broadcast
from ._terms import Term, exp, log, number, tanh, where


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


def _divisor(x: Term, y: Any) -> Term:
    y = x.like(y)
    if y.is_float:
        return y
    complaint = "an integer is divided by zero"  # the processor would trap
    return Term(y.ctx, y.ctx.require_elements(y.expr, lambda n: [differ(n, 0)], complaint))


def divide(x: Term, y: Any) -> Term:
    """`x / y`. A quotient of integers is rounded toward 0, and a divisor of 0 is refused."""
    return x / _divisor(x, y)


def trunc_divide(x: Term, y: Any) -> Term:
    return trunc(divide(x, y))


def floor_divide(x: Term, y: Any) -> Term:
    return x // _divisor(x, y)


def remainder(x: Term, y: Any) -> Term:
    """With the sign of `y`."""
    return x % _divisor(x, y)


def trunc_remainder(x: Term, y: Any) -> Term:
    """With the sign of `x`."""
    return Term(x.ctx, relax.op.mod(*broadcast(x.ctx, x.expr, _divisor(x, y).expr)))


def _classified(name: str, of_integers: bool) -> Callable[[Term], Term]:
    return lambda x: (
        x.apply(getattr(relax.op, name))
        if x.is_float
        else number(x.ctx, of_integers, "bool").expand(x.shape, "x")
    )


isnan, isinf = _classified("isnan", False), _classified("isinf", False)
isfinite = _classified("isfinite", True)


def expm1(x: Term) -> Term:
    half = tanh(as_float(x) * 0.5)
    return where(abs(x) < 1, 2 * half / (1 - half), exp(as_float(x)) - 1)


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


def power(x: Term, y: Any) -> Term:
    if isinstance(y, int | float) and y in (1, 2, 3):
        return math.prod([x] * (int(y) - 1), start=x)
    if x.is_float:
        return x ** x.like(y).astype(x.dtype)
    return (
        (x.astype("float64") ** x.like(y).astype("float64")).apply(relax.op.round).astype(x.dtype)
    )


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
