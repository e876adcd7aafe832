"""Constants, fills, ranges and random numbers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from .... import lowering
from ...._tirkit import Extent
from ....errors import InvalidValueError
from ....lowering import Context, Term, tensor, where, widened
from .._table import Node, converts, dtype_of_code, formula


@converts("Constant")
def constant(
    node: Node,
    *,
    value: onnx.TensorProto | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Term:
    given = [x for x in (value, value_float, value_floats, value_int, value_ints) if x is not None]
    if len(given) != 1:
        raise InvalidValueError(f"it must have one value, and has {len(given)}")
    if value is not None:
        return node.constant(value)
    is_real = value_int is None and value_ints is None
    return tensor(node.ctx, given[0], "float32" if is_real else "int64")


@converts("ConstantOfShape")
def constant_of_shape(node: Node, shape: Term, *, value: onnx.TensorProto | None = None) -> Term:
    fill = tensor(node.ctx, 0, "float32") if value is None else node.constant(value)
    sizes = node.ctx.new_shape(lowering.extents(shape, "shape"), "shape")
    return lowering.filled_with(fill.item(fill.dtype), sizes)


@formula("Range")
def range_between(start: Term, limit: Term, delta: Term, *, stash_type: int = 1) -> Term:
    """Floats of 16 bits count in float32, which no `stash_type` forbids."""
    return lowering.range_between(*(x.item(x.dtype) for x in (start, limit, delta)))


@converts("EyeLike")
def eye_like(x: Term, *, dtype: int | None = None, k: int = 0) -> Term:
    x.require_rank("x", 2)
    is_one = lowering.diagonal_numbers(x.ctx, *x.shape).equals(k)
    return is_one.astype(x.dtype if dtype is None else dtype_of_code(dtype))


def _seed(seed: float | None) -> int:
    """As `lowering` takes it, where 0 is none."""
    return 0 if seed is None else 1 + int(np.float32(seed).view("uint32"))


def _uniform(ctx: Context, shape: Sequence[Extent], dtype: str, seed: Any, *ends: float) -> Term:
    fractions = lowering.random_uniform(ctx, shape, dtype, _seed(seed))
    return (fractions * (ends[1] - ends[0]) + ends[0]).astype(dtype)


def _normal(ctx: Context, shape: Sequence[Extent], dtype: str, seed: Any, *moments: float) -> Term:
    numbers = lowering.random_normal(ctx, shape, dtype, _seed(seed))
    return (numbers * moments[1] + moments[0]).astype(dtype)


def _dtype(like: Term, dtype: int | None) -> str:
    return like.dtype if dtype is None else dtype_of_code(dtype)


@converts("RandomUniform")
def random_uniform(
    node: Node,
    *,
    shape: Sequence[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Term:
    return _uniform(node.ctx, shape, dtype_of_code(dtype), seed, low, high)


@converts("RandomUniformLike")
def random_uniform_like(
    x: Term,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Term:
    return _uniform(x.ctx, x.shape, _dtype(x, dtype), seed, low, high)


@converts("RandomNormal")
def random_normal(
    node: Node,
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Term:
    return _normal(node.ctx, shape, dtype_of_code(dtype), seed, mean, scale)


@converts("RandomNormalLike")
def random_normal_like(
    x: Term,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Term:
    return _normal(x.ctx, x.shape, _dtype(x, dtype), seed, mean, scale)


@converts("Bernoulli")
def bernoulli(x: Term, *, dtype: int | None = None, seed: float | None = None) -> Term:
    return lowering.bernoulli(x, _seed(seed)).astype(_dtype(x, dtype))


@converts("Multinomial")
def multinomial(
    x: Term, *, dtype: int = onnx.TensorProto.INT32, sample_size: int = 1, seed: float | None = None
) -> Term:
    x.require_rank("x", 2)
    chances = lowering.softmax(widened(x), 1)
    return lowering.multinomial(chances, sample_size, True, _seed(seed)).astype(_dtype(x, dtype))


@converts("Dropout")
def dropout(
    node: Node,
    x: Term,
    ratio: Term | None = None,
    training_mode: Term | None = None,
    *,
    seed: int | None = None,
    is_test: int = 0,
) -> tuple[Term, Callable[[], Term]]:
    """Before opset 12 it cannot be told to train, whatever `is_test` says."""
    dtype = "bool" if node.opset >= 10 else x.dtype
    if training_mode is None or (training_mode.value is not None and not training_mode.value.any()):
        return x, lambda: lowering.full(x.ctx, x.shape, 1, dtype)
    wide = widened(x)
    rate = where(training_mode.item("bool"), (ratio or wide.like(0.5)).item(wide.dtype), 0)
    is_kept = lowering.random_uniform(x.ctx, x.shape, x.dtype, _seed(seed)) >= rate
    return where(is_kept, wide / (1 - rate), 0).astype(x.dtype), lambda: is_kept
