"""Tensors made from nothing, and random ones. What PyTorch leaves undefined is 0."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
from tvm import relax

from .... import lowering
from ...._tirkit import NARROW_FLOATS, Extent
from ....errors import UnsupportedError
from ....lowering import Term, arange, full, log, stack, where
from .._table import Call, enter_all, formula, movement


def _filled(call: Call, size: Sequence[Extent], value: Any) -> Term:
    return lowering.filled_with(call.scalar(value, call.dtype), call.ctx.new_shape(size, "size"))


@movement("arange arange.start arange.start_step")
def arange_(call: Call, first: Any, second: Any = None, step: Any = 1) -> Term:
    """With only one bound, that is the end."""
    bounds = (0, first, step) if second is None else (first, second, step)
    if "int" in call.dtype and not any(isinstance(n, float | Term) for n in bounds):
        return lowering.range_between(*(call.scalar(n, "int64") for n in bounds))
    start, end, gap = (call.scalar(n, "float64") for n in bounds)
    if (count := call.sizes.expected(call.result.shape[0])) is None:
        return lowering.range_between(start, end, gap)
    dtype = "int64" if "int" in call.dtype else "float64"
    return lowering.ramp(start.astype(dtype), gap.astype(dtype), count)


def _triangle(keeps: Callable[[Term, int], Term]) -> Callable[..., Term]:
    def indices(call: Call, rows: Extent, columns: Extent, offset: int) -> Term:
        inside = keeps(lowering.diagonal_numbers(call.ctx, rows, columns), offset)
        return stack(lowering.places_of(inside), 0)

    return indices


def _window(call: Call, length: Extent, periodic: bool, *weights: float) -> Term:
    """The sum of `weights[k] * cos(k * angle)`, over one period."""
    i = arange(call.ctx, length).astype("float64")
    angle = i * (2 * math.pi) / i.like(length - (not periodic)).at_least(1)
    total = sum(
        (weight * (angle * k).apply(relax.op.cos) for k, weight in enumerate(weights)), i.like(0)
    )
    return where(i.like(length).equals(1), 1, total)


enter_all(
    movement,
    {
        "full": _filled,
        "full_like fill.Scalar": lambda call, x, value: _filled(call, x.shape, value),
        "scalar_tensor": lambda call, value: _filled(call, [], value),
        "empty.memory_format": lambda call, size: _filled(call, size, 0),
        "empty_strided empty_permuted": lambda call, size, order: _filled(call, size, 0),
        "new_empty_strided": lambda call, x, size, stride: _filled(call, size, 0),
        "tril_indices": _triangle(operator.le),
        "triu_indices": _triangle(operator.ge),
        "hann_window hann_window.periodic": lambda call, length, periodic=True: _window(
            call, length, periodic, 0.5, -0.5
        ),
        "blackman_window blackman_window.periodic": lambda call, length, periodic=True: _window(
            call, length, periodic, 0.42, -0.5, 0.08
        ),
    },
)


@movement("hamming_window hamming_window.periodic hamming_window.periodic_alpha")
@movement("hamming_window.periodic_alpha_beta")
def hamming(
    call: Call, length: Extent, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> Term:
    return _window(call, length, periodic, alpha, -beta)


def _uniform(call: Call, size: Sequence[Extent]) -> Term:
    x = lowering.random_uniform(call.ctx, size, call.dtype)
    if call.dtype not in NARROW_FLOATS:
        return x
    return x.at_most(1 - float(ml_dtypes.finfo(call.dtype).epsneg))  # or it could round up to 1


def _normal(call: Call, size: Sequence[Extent], mean: Any = 0, std: Any = 1) -> Term:
    x = lowering.random_normal(call.ctx, size, call.dtype)
    return x * call.scalar(std, x.dtype) + call.scalar(mean, x.dtype)


def _normal_like_its_operands(call: Call, mean: Any, std: Any) -> Term:
    return _normal(call, (call.scalar(mean, "bool") & call.scalar(std, "bool")).shape, mean, std)


def _bernoulli(call: Call, x: Term, p: Any = None) -> Term:
    odds = x if p is None else call.scalar(p, "float64").expand(x.shape, "p")
    return lowering.bernoulli(odds)


enter_all(
    formula,
    {
        "rand": _uniform,
        "rand_like": lambda call, x: _uniform(call, x.shape),
        "uniform": lambda call, x, low, high: _uniform(call, x.shape) * (high - low) + low,
        "randn": lambda call, size: _normal(call, size),
        "randn_like": lambda call, x: _normal(call, x.shape),
        "normal_functional": lambda call, x, mean, std: _normal(call, x.shape, mean, std),
        "normal.float_float": lambda call, mean, std, size: _normal(call, size, mean, std),
        "normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor": _normal_like_its_operands,
        "exponential": lambda call, x, rate: (
            log(1 - _uniform(call, x.shape).at_least(2**-24)) / -rate
        ),
        "bernoulli bernoulli.p bernoulli.Tensor": _bernoulli,
        "randint": lambda call, high, size: lowering.random_integers(call.ctx, size, 0, high),
        "randint.low": lambda call, low, high, size: lowering.random_integers(
            call.ctx, size, low, high
        ),
        "randperm": lambda call, n: lowering.random_permutation(call.ctx, n),
        "multinomial": lambda x, count, replacement: lowering.multinomial(x, count, replacement),
    },
)


@movement("native_dropout")
def dropout(x: Term, p: float, train: bool | None) -> tuple[Any, ...]:
    if p and train is not False:
        raise UnsupportedError("it is in training mode; call .eval() before torch.export")
    return x, lambda: full(x.ctx, x.shape, True, "bool")
