"""Operators that work on each element by itself."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax

from .... import lowering
from ....lowering import Term, expm1, intrinsic, isnan, where
from .._table import Call, comparison, enter_all, formula, movement, pointwise


def _stock(name: str) -> Callable[[Term], Term]:
    return lambda x: x.apply(operator.attrgetter(name)(relax.op))


def _of_floats(name: str) -> Callable[[Term], Term]:
    """A rounding, which leaves integers as they are."""
    return lambda x: _stock(name)(x) if x.is_float else x


def _intrinsic(name: str) -> Callable[[Term], Term]:
    return lambda x: intrinsic(name, x)


def _binary(function: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    return lambda x, y: function(x, y)


def _scaled(call: Call, x: Term, factor: Any) -> Term:
    return (
        x if isinstance(factor, int | float) and factor == 1 else x * call.scalar(factor, x.dtype)
    )


def _divide(x: Term, y: Term, *, rounding_mode: str | None = None) -> Term:
    divisions = {
        None: lowering.divide,
        "floor": lowering.floor_divide,
        "trunc": lowering.trunc_divide,
    }
    return divisions[rounding_mode](x, y)


def _power(x: Term, y: Term) -> Term:
    return lowering.power(x, y if y.rank or y.value is None else y.value.item())


def _clamp(x: Term, low: Term | None, high: Term | None) -> Term:
    bounds: list[Any] = [None if z is None or z.rank else z.value for z in (low, high)]
    if x.is_float and all(z is not None for z in bounds) and np.less_equal(*bounds):
        return lowering.clip_to_numbers(x, *map(float, bounds))
    x = x if low is None else x.at_least(low)
    return x if high is None else x.at_most(high)


def _elu(x: Term, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Term:
    return where(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale))


def _gelu(x: Term, *, approximate: str) -> Term:
    return x.apply(relax.op.nn.gelu_tanh if approximate == "tanh" else relax.op.nn.gelu)


def _lcm(x: Term, y: Term) -> Term:
    return abs(lowering.divide(x, lowering.gcd(x, y).at_least(1)) * y)


def _ldexp(x: Term, exponent: Term) -> Term:
    return x * x.like(2).expand(exponent.shape, "2") ** exponent


_PLAIN = (
    "acos acosh asin asinh atan atanh cos cosh erf exp log rsqrt sigmoid sin sinh sqrt tan tanh"
)
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_SHIFTS = "bitwise_{0}_shift.Tensor bitwise_{0}_shift.Tensor_Scalar bitwise_{0}_shift.Scalar_Tensor"

enter_all(
    pointwise,
    {
        **{name: _stock(name) for name in _PLAIN.split()},
        **{name: _of_floats(name) for name in ("ceil", "floor", "round", "trunc")},
        **{name: _intrinsic(name) for name in ("log2", "log10", "log1p", "exp2")},
        "abs": lambda x: x if x.dtype.startswith(("uint", "bool")) else abs(x),
        "neg": lambda x: -x,
        "reciprocal": lambda x: 1 / x,
        "sign": lambda x: (
            x if x.dtype == "bool" else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
        ),
        "round.decimals": lambda x, *, decimals: lowering.rounded(x, decimals),
        "angle": lambda x: where(isnan(x), x, where(x < 0, math.pi, x.like(0))),
        "expm1": expm1,
        "erfc": lowering.erfc,
        "erfinv": lowering.erfinv,
        "lgamma": lowering.lgamma,
        "digamma": lowering.digamma,
        "special_ndtri": lowering.ndtri,
        "add.Tensor add.Scalar": lambda call, x, y, *, alpha: x + _scaled(call, y, alpha),
        "sub.Tensor sub.Scalar": lambda call, x, y, *, alpha: x - _scaled(call, y, alpha),
        "mul.Tensor mul.Scalar": _binary(operator.mul),
        "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode": _divide,
        "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": _binary(lowering.remainder),
        "fmod.Tensor fmod.Scalar": _binary(lowering.trunc_remainder),
        "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": _power,
        "maximum": _binary(Term.at_least),
        "minimum": _binary(Term.at_most),
        "fmax": lambda x, y: where(isnan(x), y, where(isnan(y), x, x.at_least(y))),
        "fmin": lambda x, y: where(isnan(x), y, where(isnan(y), x, x.at_most(y))),
        "clamp clamp.Tensor hardtanh": _clamp,
        "atan2": lambda y, x: intrinsic("atan2", y, x),
        "hypot": lambda x, y: lowering.hypot(x, y),
        "copysign.Tensor copysign.Scalar": lambda x, y: where(lowering.signbit(y), -abs(x), abs(x)),
        "ldexp.Tensor": _ldexp,
        "gcd": _binary(lowering.gcd),
        "lcm": _lcm,
        "bitwise_not": lambda x: ~x,
        **{
            f"bitwise_{name}.Tensor bitwise_{name}.Scalar bitwise_{name}.Scalar_Tensor": _binary(f)
            for name, f in _BITWISE.items()
        },
        _SHIFTS.format("left"): lambda x, y: lowering.shift(x, y, "left"),
        _SHIFTS.format("right"): lambda x, y: lowering.shift(x, y, "right"),
        "__lshift__.Tensor __lshift__.Scalar": lambda x, y: lowering.shift(x, y, "left"),
        "__rshift__.Tensor __rshift__.Scalar": lambda x, y: lowering.shift(x, y, "right"),
        "logical_not": lambda x: ~x,
        **{f"logical_{name}": _binary(f) for name, f in _BITWISE.items()},
        # Activations. Those that could be decomposed are what a layer's kernel takes whole.
        "relu": _stock("nn.relu"),
        "silu": _stock("nn.silu"),
        "gelu": _gelu,
        "elu": _elu,
        "leaky_relu": lambda x, negative_slope=0.01: lowering.leaky_relu(x, negative_slope),
        "hardswish": lambda x: lowering.hard_swish(x),
        "hardsigmoid": lambda x: lowering.clip_to_numbers(x + 3, 0, 6) / 6,
    },
)
enter_all(
    comparison,
    {
        **{
            f"{n}.Tensor {n}.Scalar": _binary(getattr(operator, n))
            for n in ("lt", "le", "gt", "ge")
        },
        "eq.Tensor eq.Scalar": _binary(Term.equals),
        "ne.Tensor ne.Scalar": lambda x, y: ~x.equals(y),
    },
)
enter_all(formula, {"isnan": isnan, "isinf": lowering.isinf, "signbit": lowering.signbit})


@movement("where.self")
def choose(call: Call, condition: Term, x: Term, y: Term) -> Term:
    return where(condition.astype("bool"), x.astype(call.dtype), y.astype(call.dtype))


@movement("nextafter")
def nextafter(call: Call, x: Term, y: Term) -> Term:
    return lowering.nextafter(x.astype(call.dtype), y.astype(call.dtype))
