"""Operators that sort. Every sort is stable."""

import math
from typing import Any

from .... import lowering
from ...._tirkit import Extent, same_extent
from ....lowering import Term, arange, number, ranked, where
from .._table import Call, enter_all, formula, movement


def _rows(x: Term, dim: int) -> Term:
    rows = x.moved(dim, -1) if x.rank else x.flat()
    x.ctx.require(rows.shape[-1] > 0, f"axis {dim} is empty")
    return rows


def _picked(x: Term, dim: int, keepdim: bool, place: Term, *rows: Term) -> list[Term]:
    """The element at `place`, of shape `[..., 1]`, in each of `rows`."""
    shape = [
        1 if a == x.axis(dim) else n for a, n in enumerate(x.shape) if keepdim or a != x.axis(dim)
    ]
    place = place.expand([*rows[0].shape[:-1], 1], "the place")
    return [lowering.along_axis(y, place, y.rank - 1).reshape(shape) for y in rows]


@formula("kthvalue")
def kthvalue(x: Term, k: Extent, dim: int, keepdim: bool) -> list[Term]:
    x.ctx.require(k > 0, "k must be at least 1")
    return _picked(
        x, dim, keepdim, number(x.ctx, k - 1, "int64"), *ranked(_rows(x, dim), -1, k, False)
    )


def _median(x: Term, dim: int, keepdim: bool, skips_nan: bool) -> list[Term]:
    values, indices = ranked(_rows(x, dim), -1, None, False)
    count = (~lowering.isnan(values)).astype("int64").sum([-1], True)
    middle = (count - 1).at_least(0) // 2
    place = middle if skips_nan else where(count < values.shape[-1], count, middle)
    return _picked(x, dim, keepdim, place, values, indices)


def _median_of_all(x: Term, skips_nan: bool) -> Term:
    if same_extent(x.size, 0) and x.is_float:
        return x.like(math.nan)
    return _median(x.flat(), 0, False, skips_nan)[0]


@formula("mode")
def mode(x: Term, dim: int, keepdim: bool) -> list[Term]:
    """The least of the commonest values, and where it last occurs."""
    values, indices = ranked(_rows(x, dim), -1, None, False)
    counts = arange(x.ctx, values.shape[-1]) - lowering.searchsorted(values, values)
    return _picked(
        x, dim, keepdim, lowering.place_of_extremum(counts, "max", -1, True), values, indices
    )


@formula("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    call: Call,
    sequence: Term,
    values: Any,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Term | None = None,
) -> Term:
    sequence = sequence if sorter is None else lowering.take_along_axis(sequence, sorter, -1)
    if not isinstance(values, Term):
        own = "int64" if sequence.dtype == "bool" else sequence.dtype
        is_wider = isinstance(values, float) and not sequence.is_float
        values = call.scalar(values, "float32" if is_wider else own)
    return lowering.searchsorted(sequence, values, right or side == "right")


@formula("bucketize.Tensor bucketize.Scalar")
def bucketize(call: Call, x: Any, boundaries: Term, *, out_int32: bool, right: bool) -> Term:
    return searchsorted(call, boundaries, x, out_int32=out_int32, right=right)


def _with_inverse(
    x: Term, dim: int | None, values: Term, inverse: Term, counts: Term
) -> list[Term]:
    return [values, inverse.reshape(x.shape) if dim is None else inverse, counts]


@movement("_unique2 unique_dim")
def unique(
    x: Term, *, dim: int | None = None, sorted: bool, return_inverse: bool, return_counts: bool
) -> list[Term]:
    """The result is sorted even if it need not be."""
    values, _, inverse, counts = lowering.unique(x, dim)
    return _with_inverse(x, dim, values, inverse, counts)


@movement("unique_consecutive")
def unique_consecutive(
    x: Term, return_inverse: bool, return_counts: bool, dim: int | None
) -> list[Term]:
    return _with_inverse(x, dim, *lowering.unique_consecutive(x, dim))


enter_all(
    formula,
    {
        "sort sort.stable": lambda x, *, dim, descending, stable=True: ranked(
            x, dim, None, descending
        ),
        "topk": lambda x, k, dim, largest, sorted: ranked(x, dim, k, largest),
        "median": lambda x: _median_of_all(x, False),
        "nanmedian": lambda x: _median_of_all(x, True),
        "median.dim": lambda x, dim, keepdim: _median(x, dim, keepdim, False),
        "nanmedian.dim": lambda x, dim, keepdim: _median(x, dim, keepdim, True),
    },
)
