"""Tensors made from nothing: fills and ramps."""

import math
from collections.abc import Sequence

import numpy as np
from tvm import relax, te, tirx

from .. import ops
from .._tirkit import Extent, differ, greatest, int64, select
from ..errors import InvalidValueError
from ..graph import MAX_FILLED_ELEMENTS
from ._checks import check_dtype
from ._primitives import filled
from ._terms import Term, arange, extent, extents, kernel, tensor, where


def fitting(values: Sequence[float], dtype: str) -> np.ndarray:
    """`values` as `dtype`. A fraction is dropped, and a value out of range is refused."""
    try:
        with np.errstate(over="raise"):
            return np.array([int(v) if "int" in dtype else v for v in values], check_dtype(dtype))
    except (ArithmeticError, ValueError):
        raise InvalidValueError(f"value {list(values)} does not fit {dtype}") from None


def fill_value(value: Term, dtype: str) -> Term:
    """A tensor of one element as a 0-D one of `dtype`, which it must fit."""
    value = value.item(value.dtype)
    if (array := value.value) is not None:
        return tensor(value.ctx, fitting([array.item()], dtype).reshape(()), dtype)
    if value.dtype == dtype or (value.dtype, dtype) == ("int32", "int64"):
        return value.astype(dtype)
    return kernel(value.ctx, ops.fill_constant, (), check_dtype(dtype), value)


def filled_with(value: Term, shape: Sequence[Extent]) -> Term:
    """A tensor of `shape` that holds the 0-D `value`."""
    return Term(value.ctx, filled(shape, value.expr))


def ramp(first: Term, step: Term, count: Extent) -> Term:
    """`count` numbers, from the 0-D `first` on."""
    ctx, dtype = first.ctx, first.dtype
    [count] = ctx.new_shape([count], "the range")

    def indices(count: Extent) -> te.Tensor:
        return te.compute([int64(count)], lambda i: tirx.Cast(dtype, i), name="arange")

    known = isinstance(count, int) and count <= MAX_FILLED_ELEMENTS
    counting = tensor(ctx, np.arange(count), dtype) if known else kernel(ctx, indices, count)
    return counting * step + first


def range_between(first: Term, last: Term, step: Term) -> Term:
    """Python's `range`, of 0-D tensors of any one dtype."""
    ctx = first.ctx
    if not first.is_float:
        low, high, gap = extents([first, last, step], "a bound")
        ctx.require(differ(gap, 0), "step is 0")
        distance, gap = select(gap > 0, high - low, low - high), select(gap > 0, gap, -gap)
        count = (distance + gap - 1) // greatest(gap, 1)
    elif (array := (steps := ((last - first) / step).astype("float64")).value) is not None:
        ctx.require(bool(np.isfinite(array)), "step is 0, or a bound is not finite")
        count = math.ceil(array)
    else:
        count = extent(fill_value(steps.apply(relax.op.ceil), "int64"), "the length")
    return ramp(first, step, greatest(count, 0))


def linspace(first: Term, last: Term, count: Extent) -> Term:
    """`count` numbers between two 0-D floats. Each half counts from its end, which is exact."""
    i, steps = arange(first.ctx, count).astype(first.dtype), (first.like(count) - 1).at_least(1)
    step = (last - first) / steps
    is_early = i < first.like(greatest(count // 2, 1))
    return where(is_early, first + step * i, last - step * (steps - i))
