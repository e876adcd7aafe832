"""Activations, and softmax."""

import math
from collections.abc import Callable

from tvm import relax

from .... import lowering
from ....lowering import Term, check_choice, where
from .._table import Node, converts, formula

converts("Sigmoid")(lambda x: lowering.sigmoid(x))
converts("Tanh")(lambda x: lowering.tanh(x))
converts("PRelu")(lambda x, slope: lowering.leaky_relu(x, slope))


@converts("Relu")
def relu(x: Term) -> Term:
    return x.apply(relax.op.nn.relu)


@converts("LeakyRelu")
def leaky_relu(x: Term, *, alpha: float = 0.01) -> Term:
    return lowering.leaky_relu(x, alpha)


@formula("Elu")
def elu(x: Term, *, alpha: float = 1.0) -> Term:
    return where(x < 0, lowering.expm1(x) * alpha, x)


@formula("Celu")
def celu(x: Term, *, alpha: float = 1.0) -> Term:
    return where(x < 0, lowering.expm1(x / alpha) * alpha, x)


@formula("Selu")
def selu(x: Term, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Term:
    return elu(x, alpha=alpha) * gamma


@formula("Softplus")
def softplus(x: Term) -> Term:
    return x.at_least(0) + lowering.intrinsic("log1p", lowering.exp(-abs(x)))


@formula("HardSigmoid")
def hard_sigmoid(x: Term, *, alpha: float = 0.2, beta: float = 0.5) -> Term:
    return lowering.clip_to_numbers(x * alpha + beta, 0, 1)


@formula("Gelu")
def gelu(x: Term, *, approximate: str = "none") -> Term:
    check_choice("approximate", approximate, "none", "tanh")
    return x.apply(relax.op.nn.gelu if approximate == "none" else relax.op.nn.gelu_tanh)


def _hardmax(x: Term, axis: int) -> Term:
    places = lowering.arange(x.ctx, x.shape[axis]).along(axis, x.rank)
    return places.equals(lowering.place_of_extremum(x, "max", axis, True)).astype(x.dtype)


def _log_softmax(x: Term, axis: int) -> Term:
    """A class that is all but certain keeps its digits if its own 1 is left out of the sum."""
    shifted = x - x.reduce("max", [axis], True)
    is_largest = shifted.equals(0)
    others = where(is_largest, 0, lowering.exp(shifted)).sum([axis], True)
    ties = is_largest.astype(x.dtype).sum([axis], True) - 1
    return shifted - lowering.intrinsic("log1p", others + ties)


def _along_axis(function: Callable[[Term, int], Term]) -> Callable[..., Term]:
    def convert(node: Node, x: Term, *, axis: int | None = None) -> Term:
        """Before opset 13, all the axes from `axis` on count as one."""
        first = x.axis((1 if node.opset < 13 else -1) if axis is None else axis)
        if node.opset >= 13:
            return function(x, first)
        rows = x.reshape([*x.shape[:first], math.prod(x.shape[first:])])
        return function(rows, first).reshape(x.shape)

    return convert


converts("Softmax")(_along_axis(lowering.softmax))
formula("LogSoftmax")(_along_axis(_log_softmax))
converts("Hardmax")(_along_axis(_hardmax))
