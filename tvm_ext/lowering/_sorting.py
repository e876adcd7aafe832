"""Operators that sort. NaN is the greatest value, and equal values keep their order."""

import math

from .. import ops
from .._tirkit import Extent, same_extent
from ._indexing import along_axis, scattered, true_places
from ._reductions import any_, running
from ._terms import Term, arange, concat, full


def _order(keys: Term, count: Extent) -> Term:
    """The places of the `count` least in each row of `[rows, items, width]` keys."""
    rows, items, _ = keys.shape
    keys.ctx.require(items < 2**31, "a row to sort must have under 2**31 items")
    if same_extent(rows, 0) or same_extent(count, 0):
        return full(keys.ctx, [rows, count], 0, "int64")
    return keys.compute(ops.sorted_order, count)


def ranked(x: Term, axis: int, count: Extent | None, descending: bool) -> tuple[Term, Term]:
    """The first `count` elements along `axis`, or all, in order, and their indices."""
    if not x.rank:
        return x, x.like(0).astype("int64")
    rows = x.moved(x.axis(axis), -1)
    *outer, items = rows.shape
    [count] = x.ctx.new_shape([items if count is None else count], "k")
    x.ctx.require(count <= items, f"k is above the extent of axis {axis}")
    keys = rows.compute(ops.sort_keys, descending).reshape([math.prod(outer), items, 1])
    indices = _order(keys, count).reshape([*outer, count]).moved(-1, axis)
    return along_axis(x, indices, x.axis(axis)), indices


def _runs(items: Term) -> tuple[Term, Term, Term]:
    """For runs of equal rows in a matrix: where each starts, its length, and each row's run."""
    count = items.shape[0]
    before = items.take((arange(items.ctx, count) - 1).at_least(0), 0)
    is_first = any_(~items.equals(before), [1]) | (arange(items.ctx, count) < 1)
    starts = true_places(is_first)
    ends = concat([starts, starts.like(count).reshape([1])], 0).part(0, 1, starts.size)
    return starts, ends - starts, running(is_first.astype("int64"), "sum", 0) - 1


def _items(x: Term, axis: int | None) -> tuple[Term, int, Term]:
    """`x`, flattened if there is no `axis`; that axis; and a matrix with a row for each item."""
    x, along = (x, x.axis(axis)) if axis is not None and x.rank else (x.flat(), 0)
    rows = x.moved(along, 0)
    return x, along, rows.reshape([rows.shape[0], math.prod(rows.shape[1:])])


def unique(x: Term, axis: int | None = None, is_sorted: bool = True) -> tuple[Term, ...]:
    """The values, where each first occurs, the number of each item's value, and their counts."""
    x, along, items = _items(x, axis)
    count = items.shape[0]
    x.ctx.require(items.shape[1] > 0, "the items are empty")
    keys = items.compute(ops.sort_keys, False).unsqueeze(0)
    order = _order(keys, count).flat()
    starts, counts, runs = _runs(items.take(order, 0))
    firsts, inverse = order.take(starts, 0), scattered(order, [order], runs, "update")
    if not is_sorted:  # in the order of first occurrence
        firsts, ranks = ranked(firsts, 0, None, False)
        counts = counts.take(ranks, 0)
        inverse = scattered(ranks, [ranks], arange(x.ctx, ranks.size), "update").take(inverse, 0)
    return x.take(firsts, along), firsts, inverse, counts


def unique_consecutive(x: Term, axis: int | None = None) -> tuple[Term, ...]:
    """The first item of each run of equal ones, each item's run, and the runs' lengths."""
    x, along, items = _items(x, axis)
    starts, counts, runs = _runs(items)
    return x.take(starts, along), runs, counts


def searchsorted(sorted_sequence: Term, values: Term, right: bool = False) -> Term:
    """Where each of `values` belongs along the last axis of `sorted_sequence`."""
    sorted_sequence.ctx.require(sorted_sequence.rank > 0, "sorted_sequence cannot be 0-D")
    *outer, length = sorted_sequence.shape
    values = values.require([*outer, *values.shape[-1:]], "values") if outer else values
    rows = math.prod(outer)
    dtype = values.dtype if values.dtype == sorted_sequence.dtype else "float64"
    dtype = "uint8" if dtype == "bool" else dtype
    wanted = values.reshape([rows, values.shape[-1] if outer else values.size]).astype(dtype)
    sequences = sorted_sequence.reshape([rows, length]).astype(dtype)
    found = sequences.compute(ops.search_sorted, wanted, right)
    return found.reshape(values.shape).astype("int64")
