"""A stable merge sort, in which each item finds its own place by a binary search."""

import math

from tvm import tirx

from ..._tirkit import Buffer, T, Variable, ceil_div, int64, loop, snapshot, static, store, when
from ._launch import THREADS, WARP, blocks, each_thread, share
from ._thread_groups import barrier, sum_before

_FOR_ONE_BLOCK = 16 * THREADS  # items. Each round of a longer row is a kernel of many blocks
_MAX_ROUNDS = 31  # as a place is an int32


def has_long_rows_of_single_keys(keys: Buffer, *_: Buffer) -> bool:
    return (static(keys.shape[1]) or math.inf) > WARP and static(keys.shape[2]) == 1


class _Row:
    """The keys of a row and their places, on two sides between which the runs are merged."""

    def __init__(self, keys: Buffer, places: Buffer, row: tirx.Expr) -> None:
        self._keys, self._places, self._row = keys, places, row

    def put(self, side: tirx.Expr, at: tirx.Expr, key: tirx.Expr, place: tirx.Expr) -> None:
        store(self._keys, [self._row, side, at], key)
        store(self._places, [self._row, side, at], place)

    def merge(self, i: tirx.Expr, count: tirx.Expr, round_: tirx.Expr) -> None:
        """Move item `i` to its place among its own run and the neighbouring one."""
        run, side = snapshot(int64(1) << round_), snapshot(round_ & 1)
        own = snapshot(i & -run)
        other = snapshot(tirx.min(own ^ run, count))
        key, is_later = snapshot(self._keys[self._row, side, i]), other < own
        low, high = Variable(other), Variable(tirx.min(other + run, count))
        with T.While(low.value < high.value):
            middle = snapshot((low.value + high.value) >> 1)
            theirs = snapshot(self._keys[self._row, side, middle])
            is_before = tirx.Select(is_later, theirs <= key, theirs < key)
            low.value = tirx.Select(is_before, middle + 1, low.value)
            high.value = tirx.Select(is_before, high.value, middle)
        at = tirx.min(own, other) + (i - own) + (low.value - other)
        self.put(1 - side, at, key, self._places[self._row, side, i])


def _rounds(count: tirx.Expr) -> tirx.Expr:
    rounds = Variable(int64(0))
    with T.While((int64(1) << rounds.value) < count):
        rounds.value += 1
    return rounds.value


def _keep_within(
    limit: tirx.Expr, given: Buffer, row: tirx.Expr, kept: _Row, thread: tirx.Expr
) -> tirx.Expr:
    """Put the keys up to `limit` on side 0, in their order. Returns their number."""
    items, found = int64(given.shape[1]), Variable(int64(0))
    piece = ceil_div(items, THREADS)
    with loop(piece) as step, when((i := thread * piece + step) < items):
        found.value += int64(given[row, i, 0] <= limit)
    found.value, count = sum_before(found.value, thread)
    with (
        loop(piece) as step,
        when((i := thread * piece + step) < items),
        when(given[row, i, 0] <= limit),
    ):
        kept.put(int64(0), found.value, given[row, i, 0], i)
        found.value += 1
    return count


def emit_sort(given: Buffer, *rest: Buffer) -> None:
    *limits, order, keys, places = rest
    (rows, items, _), wanted = map(int64, given.shape), int64(order.shape[1])
    if limits or (static(items) or math.inf) <= _FOR_ONE_BLOCK:
        with blocks(rows) as (row, thread):
            sides, count = _Row(keys, places, row), items
            if limits:
                count = _keep_within(limits[0][row], given, row, sides, thread)
            else:
                with share(items, thread) as i:
                    sides.put(int64(0), i, given[row, i, 0], i)
            barrier()
            with loop(rounds := _rounds(count)) as round_:
                with share(count, thread) as i:
                    sides.merge(i, count, round_)
                barrier()
            with share(wanted, thread) as i:
                store(order, [row, i], places[row, rounds & 1, i])
        return
    with each_thread(rows * items) as number:
        row, i = tirx.truncdiv(number, items), tirx.truncmod(number, items)
        _Row(keys, places, row).put(int64(0), i, given[row, i, 0], i)
    with (
        loop(_MAX_ROUNDS) as round_,
        when((int64(1) << round_) < items),
        each_thread(rows * items) as number,
    ):
        row, i = tirx.truncdiv(number, items), tirx.truncmod(number, items)
        _Row(keys, places, row).merge(i, items, round_)
    with each_thread(rows * wanted) as number:
        row, i = tirx.truncdiv(number, wanted), tirx.truncmod(number, wanted)
        store(order, [row, i], places[row, _rounds(items) & 1, i])
