"""Operators that work on each element by itself, but for the activations. Defaults are Paddle's."""

import operator
from collections.abc import Callable

from tvm import relax

from ... import lowering
from ... import relax as ours
from ...errors import UnsupportedError
from ...lowering import Term, as_float, check_choice, intrinsic, isinf, isnan, power, where
from .dialect import formula, movement


def _stock(name: str, prepare: Callable[[Term], Term] = lambda x: x) -> Callable[[Term], Term]:
    return lambda x: prepare(x).apply(getattr(relax.op, name))


def _binary(function: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    return lambda x, y: function(x, y)


def _logical(function: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    return lambda x, y: function(x.astype("bool"), y.astype("bool"))


def _shift(direction: str) -> Callable[..., Term]:
    return lambda x, y, *, is_arithmetic=True: lowering.shift(x, y, direction, is_arithmetic)


def _atan2(y: Term, x: Term) -> Term:
    dtype = x.dtype if x.is_float else "float64"
    return intrinsic("atan2", y.astype(dtype), x.astype(dtype))


def _isclose(x: Term, y: Term, rtol: Term, atol: Term, *, equal_nan: bool = False) -> Term:
    a, b = x.astype("float64"), y.astype("float64")
    near = abs(a - b) <= atol.item("float64") + rtol.item("float64") * abs(b)
    close = x.equals(y) | (near & ~isinf(x) & ~isinf(y))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def _allclose(x: Term, y: Term, rtol: Term, atol: Term, *, equal_nan: bool = False) -> Term:
    return (~_isclose(x, y, rtol, atol, equal_nan=equal_nan)).astype("int64").sum() < 1


def _affine_channel(x: Term, scale: Term, bias: Term, *, data_layout: str = "AnyLayout") -> Term:
    check_choice("data_layout", data_layout, "NCHW", "NHWC", "AnyLayout")
    axis = 1 if data_layout == "NCHW" else x.rank - 1
    return x * scale.along(axis, x.rank) + bias.along(axis, x.rank)


def _label_smooth(label: Term, prior_dist: Term | None = None, *, epsilon: float = 0.0) -> Term:
    prior = 1 / label.like(label.shape[-1]) if prior_dist is None else prior_dist.flat()
    return label * (1 - epsilon) + prior * epsilon


@movement("cast")
def cast(x: Term, *, dtype: str) -> Term:
    return x.astype(dtype)


@movement("scale")
def scale(x: Term, factor: Term, *, bias: float, bias_after_scale: bool) -> Term:
    factor = factor.item(x.dtype)
    x = x + bias if bias and not bias_after_scale else x
    # Paddle 2 puts a scale by 1 before every output.
    x = x * factor if factor.value != 1 else x
    return x + bias if bias and bias_after_scale else x


@movement("dropout")
def dropout(
    x: Term,
    seed_tensor: Term | None,
    rate: Term | None = None,
    *,
    is_test: bool,
    mode: str,
    p: float = 0.5,
    seed: int = 0,
    fix_seed: bool = False,
) -> Term:
    """The rate is an operand in newer programs, and the attribute `p` in older ones."""
    check_choice("mode", mode, "upscale_in_train", "downgrade_in_infer")
    if not is_test:
        raise UnsupportedError("is_test is false; call model.eval() before exporting")
    if mode == "upscale_in_train":
        return x
    return x * (1 - (x.like(p) if rate is None else rate.item(x.dtype)))


_PLAIN = "abs ceil cos erf exp floor log rsqrt sigmoid sin sqrt square tanh"
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_BINARY: dict[str, Callable[[Term, Term], Term]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lowering.divide,
    "floor_divide": lowering.floor_divide,
    "remainder": lowering.remainder,
    "trunc_divide": lowering.trunc_divide,
    "legacy.trunc_remainder": lowering.trunc_remainder,
    "maximum": Term.at_least,
    "minimum": Term.at_most,
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
    "equal": Term.equals,
    "not_equal": lambda x, y: ~x.equals(y),  # TVM's own not_equal is false for NaN
    **{f"bitwise_{name}": function for name, function in _BITWISE.items()},
    **{f"logical_{name}": _logical(function) for name, function in _BITWISE.items()},
}
_AS_THEY_COME: dict[str, Callable[..., Term]] = {
    **{name: _stock(name) for name in _PLAIN.split()},
    **{name: _binary(function) for name, function in _BINARY.items()},
    "logical_not": lambda x: ~x.astype("bool"),
    "cbrt": lambda x: x.apply(ours.cbrt),
    "where": lambda condition, x, y: where(condition, x, y),
}
_OF_FLOATS = "acos acosh asin asinh atan atanh cosh sinh tan"
_FORMULAS: dict[str, Callable[..., Term]] = {
    **{name: _stock(name, as_float) for name in _OF_FLOATS.split()},
    "log2": lambda x: intrinsic("log2", as_float(x)),
    "log10": lambda x: intrinsic("log10", as_float(x)),
    "log1p": lambda x: intrinsic("log1p", as_float(x)),
    "expm1": lowering.expm1,
    "atan2": _atan2,
    "isnan": isnan,
    "isinf": isinf,
    "isfinite": lowering.isfinite,
    "isclose": _isclose,
    "allclose": _allclose,
    "sign": lowering.sign,
    "round": lambda x, *, decimals=0: lowering.rounded(x, decimals),
    "legacy.round_away": lowering.rounded_away,
    "trunc": lowering.trunc,
    "reciprocal": lambda x: 1 / as_float(x),
    "pow": lambda x, *, y=1.0: power(x, y),
    "elementwise_pow": _binary(power),
    "fmax": lambda x, y: where(isnan(x) | (y > x), y, x),
    "fmin": lambda x, y: where(isnan(x) | (y < x), y, x),
    "heaviside": lambda x, y: where(x.equals(0), y, (x > 0).astype(x.dtype)),
    "lerp": lambda x, y, weight: x + weight * (y - x),
    "increment": lambda x, *, value=1.0: x + value,
    "masked_fill": lambda x, mask, value: where(mask.astype("bool"), value.astype(x.dtype), x),
    "bitwise_not": lambda x: ~x,
    "bitwise_left_shift": _shift("left"),
    "bitwise_right_shift": _shift("right"),
    "affine_channel": _affine_channel,
    "label_smooth": _label_smooth,
}
for _name, _function in _AS_THEY_COME.items():
    movement(_name)(_function)
for _name, _function in _FORMULAS.items():
    formula(_name)(_function)
