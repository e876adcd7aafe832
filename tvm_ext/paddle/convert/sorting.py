"""Operators that sort."""

import math
from collections.abc import Sequence

from tvm import relax

from ... import lowering
from ...lowering import Term, check_choice, extent, ranked, where
from .dialect import movement


@movement("argsort")
def argsort(
    x: Term, *, axis: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Term, Term]:
    return ranked(x, axis, None, descending)


@movement("topk")
def topk(
    x: Term, k: Term, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Term, Term]:
    """The result is sorted even if it need not be."""
    return ranked(x, axis, extent(k, "k"), largest)


@movement("kthvalue")
def kthvalue(x: Term, *, k: int, axis: int = -1, keepdim: bool = False) -> tuple[Term, ...]:
    x.ctx.require(k > 0, "k must be at least 1")
    results = ranked(x, axis, k, False)
    if not x.rank:
        return results
    return tuple(y.part(axis, k - 1, 1) if keepdim else y.pick(axis, k - 1) for y in results)


@movement("median")
def median(
    x: Term, *, axis: Sequence[int] = (), keepdim: bool = True, mode: str = "avg"
) -> tuple[Term, Term | None]:
    check_choice("mode", mode, "avg", "min")
    axes = sorted({x.axis(a) for a in axis}) if axis and x.rank else range(x.rank)
    others = [a for a in range(x.rank) if a not in axes]
    count = math.prod(x.shape[a] for a in axes)
    x.ctx.require(count > 0, "there is no element")
    rows = x.transpose([*others, *axes]).reshape([*(x.shape[a] for a in others), count])
    values, indices = ranked(rows, -1, None, False)
    shape = [1 if a in axes else n for a, n in enumerate(x.shape) if keepdim or a not in axes]
    low, high, last = (values.pick(-1, i) for i in ((count - 1) // 2, count // 2, count - 1))
    if mode == "avg":
        dtype = "float64" if x.dtype == "float64" else "float32"
        low, last = (low.astype(dtype) + high.astype(dtype)) * 0.5, last.astype(dtype)
    index = indices.pick(-1, (count - 1) // 2)
    if "float" in x.dtype:
        has_nan = last.apply(relax.op.isnan)
        first_nan = rows.apply(relax.op.isnan).astype("int32").apply(relax.op.argmax, -1)
        low, index = where(has_nan, last, low), where(has_nan, first_nan, index)
    return low.reshape(shape), index.reshape(shape) if mode == "min" else None


def _one_axis(x: Term, axis: Sequence[int]) -> int | None:
    x.ctx.require(len(axis) < 2, "axis must have one item or none")
    return axis[0] if axis else None


@movement("unique")
def unique(
    x: Term,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Sequence[int] = (),
    dtype: str = "int64",
    is_sorted: bool = True,
) -> tuple[Term, ...]:
    """Without `is_sorted`, they come in the order of first occurrence, as in Paddle 1."""
    values, *numbers = lowering.unique(x, _one_axis(x, axis), is_sorted)
    return values, *(y.astype(dtype) for y in numbers)


@movement("unique_consecutive")
def unique_consecutive(
    x: Term,
    *,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Sequence[int] = (),
    dtype: str = "int64",
) -> tuple[Term, ...]:
    values, *numbers = lowering.unique_consecutive(x, _one_axis(x, axis))
    return values, *(y.astype(dtype) for y in numbers)


@movement("searchsorted")
def searchsorted(
    sorted_sequence: Term, values: Term, *, out_int32: bool = False, right: bool = False
) -> Term:
    found = lowering.searchsorted(sorted_sequence, values, right)
    return found.astype("int32" if out_int32 else "int64")
