"""Sorting rows, and searching sorted ones."""

import math
from collections.abc import Callable

import numpy as np
from tvm import te, tirx, topi

from .._tirkit import (
    SORT,
    TASKS,
    Buffer,
    Extent,
    T,
    Variable,
    dtype_of,
    equal,
    extreme,
    int64,
    list_operands,
    loop,
    serial_kernel,
    size,
    snapshot,
    static,
    store,
    unravel,
    when,
)
from ._arguments import Arguments
from ._guards import Requirement, guarded, undecided

_PRUNED = 8  # a row must be this many times longer than the part that is wanted, for a bound to pay

# Of two places in a row whose first keys are equal: whether the first may stay before the second.
_TieBreak = Callable[[tirx.Expr, tirx.Expr], tirx.Expr]


def sort_keys(x: te.Tensor, descending: bool) -> te.Tensor:
    """Integers that ascend in the order wanted of `x`. NaN is the greatest, and -0 equals 0."""
    dtype = "int64" if dtype_of(x).endswith("64") else "int32"
    most = tirx.const(np.iinfo(dtype).max, dtype)

    def key(*at: tirx.Var) -> tirx.Expr:
        if "float" in dtype_of(x):
            value = x(*at).astype(dtype.replace("int", "float"))
            size = tirx.reinterpret(dtype, value) & most
            number = tirx.Select(tirx.isnan(value), most, tirx.Select(value < 0, -size, size))
        elif dtype_of(x) == f"u{dtype}":
            number = tirx.reinterpret(dtype, x(*at)) ^ ~most
        else:
            number = x(*at).astype(dtype)
        return ~number if descending else number

    return te.compute(x.shape, key, name="sort_keys")


def ranking(
    x: te.Tensor, axis: int, count: Extent, descending: bool, valid: te.Tensor | None = None
) -> te.Tensor:
    """The indices along `axis` of the first `count` elements in order. Equal ones keep theirs.

    `valid` says how many of each row's first elements are sorted. The others follow them.
    """
    others, items = [*x.shape[:axis], *x.shape[axis + 1 :]], int64(x.shape[axis])
    shape = [*others[:axis], count, *others[axis:]]
    enough = [Requirement(int64(count) <= items, "k", "is above the extent of the axis")]
    if static(items) is not None:
        enough.append(Requirement(items < 2**31, "x", "must have under 2**31 elements in a row"))
    check, all_keys = Arguments("sort"), sort_keys(x, descending)
    left = undecided(check, enough)
    if 0 in map(static, shape):
        return topi.full(shape, "int64", 0)

    def key(row: tirx.Var, i: tirx.Var, _: tirx.Var) -> tirx.Expr:
        at = unravel(row, others)
        own = all_keys(*at[:axis], i, *at[axis:])
        if valid is None:
            return own
        is_valid = i < valid(*unravel(row, valid.shape))
        return tirx.Select(is_valid, own, extreme(dtype_of(own), largest=True))

    keys = te.compute([size(others), items, 1], key, name="rows_of_keys")
    order = sorted_order(keys, count, lambda first: guarded(check, first, left))

    def index(*at: tirx.Var) -> tirx.Expr:
        row = int64(0)
        for i, extent in zip([*at[:axis], *at[axis + 1 :]], others, strict=True):
            row = row * extent + i
        return order(row, at[axis])

    return te.compute(shape, index, name="ranking")


def _bound(keys: te.Tensor, count: Extent) -> te.Tensor | None:
    """For each row, a key that at least `count` items do not exceed, if that spares much work.

    It is the largest of the minima of `count` pieces of the row.
    """
    (rows, items, _), count = keys.shape, static(count)
    if count is None or (static(items) or math.inf) < _PRUNED * count:
        return None
    length = items // count
    k, piece = te.reduce_axis((0, length)), te.reduce_axis((0, count))
    minima = te.compute(
        [rows, count], lambda row, n: te.min(keys(row, n * length + k, 0), k), name="minima"
    )
    return te.compute([rows], lambda row: te.max(minima(row, piece), piece), name="bound")


def sorted_order(
    keys: te.Tensor, count: Extent, guard: Callable[[te.Tensor], te.Tensor] = lambda first: first
) -> te.Tensor:
    """The places of the `count` least items in each row of `keys`, in a stable order.

    `keys` is `[rows, items, width]`, and an item's keys compare as the letters of a word do.
    `guard` puts checks in front of the sort, on the smallest tensor that it reads.
    """
    (rows, items, width), bound = keys.shape, _bound(keys, count)
    inputs = {"keys": guard(keys)} if bound is None else {"keys": keys, "bound": guard(bound)}

    def body(given: Buffer, *rest: Buffer) -> None:
        *limits, order, firsts, places = rest
        list_operands([given, *rest])
        with loop(rows, TASKS) as row:
            found = Variable(int64(0))
            with loop(items) as i:  # with no branch: the next one may overwrite it
                store(firsts, [row, 0, found.value], given[row, i, 0])
                store(places, [row, 0, found.value], i)
                found.value += int64(given[row, i, 0] <= limits[0][row]) if limits else 1

            def by_later_keys(a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
                j = Variable(int64(0))
                with T.While(tirx.all(j.value < width - 1, same(a, b, j.value))):
                    j.value += 1
                return given[row, a, j.value] <= given[row, b, j.value]

            def same(a: tirx.Expr, b: tirx.Expr, j: tirx.Expr) -> tirx.Expr:
                return equal(given[row, a, j], given[row, b, j])

            tie_break = None if static(width) == 1 else by_later_keys
            side, is_plain = Variable(int64(0)), not tie_break and dtype_of(keys) == "int32"
            with loop(1, SORT if is_plain else None):
                for buffer in (firsts, places):
                    T.evaluate(buffer[row, 0, found.value])
                side.value = _merge_sort(firsts, places, row, found.value, tie_break)
            with loop(count) as i:
                store(order, [row, i], places[row, side.value, i])

    # A merge reads one item beyond its runs. TVM cannot allocate an empty buffer.
    scratch = [rows + 1, 2, items + 1]
    return serial_kernel(
        "sort",
        body,
        inputs,
        {
            "order": ([rows, int64(count)], "int64"),
            "firsts": (scratch, dtype_of(keys)),
            "places": (scratch, "int32"),
        },
    )[0]


def _merge_sort(
    keys: Buffer, places: Buffer, row: tirx.Expr, count: tirx.Expr, tie_break: _TieBreak | None
) -> tirx.Expr:
    """Sort side 0 of a row, by merging runs from side to side. Gives the side that ends sorted."""
    run, side = Variable(int64(1)), Variable(int64(0))
    with T.While(run.value < count):
        start, source = Variable(int64(0)), snapshot(side.value)
        with T.While(start.value < count):
            middle = snapshot(tirx.min(start.value + run.value, count))
            end = snapshot(tirx.min(middle + run.value, count))
            a, b = Variable(start.value), Variable(middle)
            with loop(end - start.value) as i:
                left, right = (snapshot(keys[row, source, at.value]) for at in (a, b))
                both = snapshot(int64(a.value < middle) & int64(b.value < end))
                in_order = Variable(int64(left <= right))
                if tie_break is not None:
                    with when(tirx.all(both > 0, equal(left, right))):
                        pair = (snapshot(int64(places[row, source, at.value])) for at in (a, b))
                        in_order.value = int64(tie_break(*pair))
                # In arithmetic, as a branch here is mispredicted half the time.
                from_a = snapshot(int64(b.value >= end) | (both & in_order.value))
                taken = snapshot(b.value + (a.value - b.value) * from_a)
                for buffer in (keys, places):
                    store(buffer, [row, 1 - source, start.value + i], buffer[row, source, taken])
                a.value += from_a
                b.value += 1 - from_a
            start.value = end
        run.value *= 2
        side.value = 1 - source
    return side.value


def search_sorted(sequences: te.Tensor, values: te.Tensor, right: bool) -> te.Tensor:
    """For each of a row of `values`, how many of that row of `sequences` are below it.

    With `right`, equal ones count too. NaN lies beyond them all.
    """

    def body(sequence: Buffer, value: Buffer, counts: Buffer) -> None:
        with loop(values.shape[0], TASKS) as row, loop(values.shape[1]) as i:
            low, high = Variable(int64(0)), Variable(int64(sequences.shape[1]))
            with T.While(low.value < high.value):
                middle = snapshot((low.value + high.value) >> 1)
                item, wanted = sequence[row, middle], value[row, i]
                is_beyond = item > wanted if right else item >= wanted
                low.value = tirx.Select(is_beyond, low.value, middle + 1)
                high.value = tirx.Select(is_beyond, middle, high.value)
            store(counts, [row, i], low.value)

    inputs = {"sequences": sequences, "values": values}
    return serial_kernel("search_sorted", body, inputs, {"counts": (values.shape, "int64")})[0]
