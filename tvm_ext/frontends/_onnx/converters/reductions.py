"""Reductions, running totals and sorts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .... import lowering
from ...._tirkit import same_extent
from ....lowering import Term, for_axes
from .._table import converts, formula

_Reduce = Callable[[Term, Sequence[int], bool], Term]


def _extremum(name: str) -> _Reduce:
    def reduce(x: Term, axes: Sequence[int], keep: bool) -> Term:
        if x.dtype == "bool":
            return reduce(x.astype("uint8"), axes, keep).astype("bool")
        y = x.reduce(name, axes, keep)
        if not any(same_extent(x.shape[axis], 0) for axis in axes):
            return y
        limits = (
            (-math.inf, math.inf) if x.is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        )
        return lowering.full(x.ctx, y.shape, limits[name == "min"], x.dtype)

    return reduce


def _of_reals(reduce: _Reduce) -> _Reduce:
    """A result in integers is cut toward 0."""
    return lambda x, *how: reduce(x if x.is_float else x.astype("float64"), *how).astype(x.dtype)


def _reduction(reduce: _Reduce) -> Callable[..., Term]:
    def convert(
        x: Term, axes: Term | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Term:
        def over(chosen: Sequence[int]) -> Term:
            return reduce(x, chosen if chosen or noop_with_empty_axes else range(x.rank), keep)

        keep = bool(keepdims)
        return over([]) if axes is None else for_axes(axes, max(x.rank, 1), over)

    return convert


converts("ReduceSum")(_reduction(Term.sum))
converts("ReduceMean")(_reduction(Term.mean))
converts("ReduceProd")(_reduction(lambda x, *how: x.reduce("prod", *how)))
converts("ReduceMax")(_reduction(_extremum("max")))
converts("ReduceMin")(_reduction(_extremum("min")))
converts("ReduceL1")(_reduction(lambda x, *how: abs(x).sum(*how)))
formula("ReduceSumSquare")(_reduction(lambda x, *how: (x * x).sum(*how)))
formula("ReduceL2")(_reduction(_of_reals(lambda x, *how: lowering.vector_norm(x, 2, *how))))
formula("ReduceLogSum")(_reduction(_of_reals(lambda x, *how: lowering.log(x.sum(*how)))))
formula("ReduceLogSumExp")(_reduction(_of_reals(lowering.logsumexp)))


def _place_of(name: str) -> Callable[..., Term]:
    def convert(x: Term, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Term:
        seen = lowering.flip(x, [axis]) if select_last_index else x
        place = lowering.place_of_extremum(seen, name, axis, bool(keepdims))
        return place.like(x.shape[axis] - 1) - place if select_last_index else place

    return convert


converts("ArgMax")(_place_of("max"))
converts("ArgMin")(_place_of("min"))


def _running(kind: str) -> Callable[..., Term]:
    def convert(x: Term, axis: Term, *, exclusive: int = 0, reverse: int = 0) -> Term:
        how = bool(exclusive), bool(reverse)
        return for_axes(axis.item("int64"), x.rank, lambda a: lowering.running(x, kind, a[0], *how))

    return convert


formula("CumSum")(_running("sum"))
formula("CumProd")(_running("prod"))


@formula("LogCumSumExp")
def running_log_sum_exp(x: Term, *, axis: int = 0) -> Term:
    return lowering.running(x, "log", axis)


@formula("TopK")
def top_k(x: Term, k: Term, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    """The order is free if it is not `sorted`."""
    return lowering.ranked(x, axis, lowering.extent(k, "k"), bool(largest))


@formula("Unique")
def unique(x: Term, *, axis: int | None = None, sorted: int = 1) -> tuple[Term, ...]:
    return lowering.unique(x, axis, bool(sorted))
