"""Activations. Defaults are Paddle's."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from tvm import relax

from ... import lowering
from ..._tirkit import equal
from ...lowering import Term, check_choice, clip, exp, log, sigmoid, softplus, tanh, tensor, where
from .dialect import formula, movement


def _bound(bound: Term, dtype: str) -> Term:
    """A missing bound is saved as the limit of a type that may be wider than `dtype`."""
    array = bound.item(bound.dtype).value
    if array is None or ("int" not in dtype and np.isinf(array)):
        return bound.item(dtype)
    limits = np.iinfo(dtype) if "int" in dtype else ml_dtypes.finfo(dtype)
    kind = int if "int" in dtype else float
    return tensor(
        bound.ctx, kind(min(max(array.item(), kind(limits.min)), kind(limits.max))), dtype
    )


@movement("clip")
def clip_(x: Term, low: Term, high: Term) -> Term:
    low, high = _bound(low, x.dtype), _bound(high, x.dtype)
    if (least := low.value) is not None and (most := high.value) is not None:
        x.ctx.require(not least > most, f"min is {least}, which is above max, {most}")
    return clip(x, low, high)


@movement("swish")
def swish(x: Term, *, beta: float = 1.0) -> Term:
    return x.apply(relax.op.nn.silu) if beta == 1 else x * sigmoid(x * beta)


@movement("hardsigmoid")
def hardsigmoid(x: Term, *, slope: float, offset: float) -> Term:
    return lowering.clip_to_numbers(x * slope + offset, 0, 1)


@movement("leaky_relu")
def leaky_relu(x: Term, *, negative_slope: float) -> Term:
    return lowering.leaky_relu(x, negative_slope)


@movement("prelu")
def prelu(x: Term, alpha: Term, *, mode: str, data_format: str = "NCHW") -> Term:
    check_choice("mode", mode, "all", "channel", "element")
    check_choice("data_format", data_format, "NCHW", "NHWC")
    shape, count = x.shape, alpha.size
    if mode == "all":
        return lowering.leaky_relu(x, alpha.item(x.dtype))
    if mode == "element":
        slopes = shape[1:]
    else:
        axis = 1 if data_format == "NCHW" else x.rank - 1
        slopes, shape[axis] = [count] + [1] * (x.rank - 1 - axis), count
        x = x.require(shape, "x")
    x.ctx.require(equal(count, math.prod(slopes)), "alpha must have an item for each element")
    return lowering.leaky_relu(x, alpha.reshape(slopes))


def _mish(x: Term, **attributes: float) -> Term:
    """Its attribute is called `lambda`, and is softplus's threshold."""
    x.ctx.require(attributes.keys() <= {"lambda"}, f"unknown attributes: {sorted(attributes)}")
    return x * tanh(softplus(x, threshold=attributes.get("lambda", 20.0)))


def _logit(x: Term, *, eps: float = 1e-6) -> Term:
    clipped = clip(x, eps, 1 - eps) if eps else x
    return log(clipped / (1 - clipped))


def _rrelu(x: Term, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False) -> Term:
    x.ctx.require(is_test, "is_test is false; call model.eval() before exporting")
    return where(x >= 0, x, x * ((lower + upper) / 2))


def _swiglu(x: Term, y: Term | None = None) -> Term:
    if y is None:
        half = x.shape[-1] // 2
        x, y = x.part(-1, 0, half), x.part(-1, half, half)
    return x * sigmoid(x) * y


_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@movement("relu6")
def relu6(x: Term, *, threshold: float = 6.0) -> Term:
    return lowering.clip_to_numbers(x, 0, threshold)


@movement("hardswish")
def hardswish(x: Term, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Term:
    return lowering.hard_swish(x, threshold, scale, offset)


@movement("gelu")
def gelu(x: Term, *, approximate: bool = False) -> Term:
    return x.apply(relax.op.nn.gelu_tanh if approximate else relax.op.nn.gelu)


movement("relu")(lambda x: x.apply(relax.op.nn.relu))
movement("silu")(lambda x: x.apply(relax.op.nn.silu))
_FORMULAS: dict[str, Callable[..., Any]] = {
    "celu": lambda x, *, alpha=1.0: where(x < 0, alpha * (exp(x / alpha) - 1), x),
    "elu": lambda x, *, alpha=1.0: where(x > 0, x, alpha * (exp(x) - 1)),
    "selu": lambda x, *, scale=_SELU_SCALE, alpha=_SELU_ALPHA: (
        scale * where(x > 0, x, alpha * exp(x) - alpha)
    ),
    "hardshrink": lambda x, *, threshold=0.5: where(abs(x) < threshold, 0, x),
    "legacy.hard_shrink": lambda x, *, threshold=0.5: where(abs(x) <= threshold, 0, x),
    "softshrink": lambda x, *, threshold=0.5: x - clip(x, -threshold, threshold),
    "tanh_shrink": lambda x: x - tanh(x),
    "hardtanh": lambda x, *, t_min=0.0, t_max=24.0: clip(x, t_min, t_max),
    "thresholded_relu": lambda x, *, threshold=1.0, value=0.0: where(x > threshold, x, value),
    "logsigmoid": lambda x: x.at_most(0) - log(1 + exp(-abs(x))),
    "logit": _logit,
    "softplus": lambda x, *, beta=1.0, threshold=20.0: softplus(x, beta, threshold),
    "soft_relu": lambda x, *, threshold=40.0: log(1 + exp(clip(x, -threshold, threshold))),
    "mish": _mish,
    "softsign": lambda x: x / (1 + abs(x)),
    "stanh": lambda x, *, scale_a=0.67, scale_b=1.7159: scale_b * tanh(x * scale_a),
    "rrelu": _rrelu,
    "swiglu": _swiglu,
}
for _name, _function in _FORMULAS.items():
    formula(_name)(_function)
