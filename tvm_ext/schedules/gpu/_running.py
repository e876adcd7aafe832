"""Running sums and products along an axis."""

import math
from typing import Any

from tvm import tirx

from ..._tirkit import (
    Buffer,
    Variable,
    cast,
    ceil_div,
    int64,
    load,
    loop,
    put,
    size,
    snapshot,
    static,
    when,
    working_dtype,
)
from ._launch import THREADS, WARP, blocks, each_thread
from ._thread_groups import sum_before

_SHORT = 2 * WARP  # terms, which one thread takes sooner than a block meets


def is_sum_or_product(source: Buffer, *_: Buffer, combine: str, **__: Any) -> bool:
    return combine in ("add", "mul") and str(source.dtype) != "bool"


def emit_running(
    source: Buffer,
    results: Buffer,
    states: Buffer,
    combine: str,
    exclusive: bool,
    reverse: bool,
    axis: int,
) -> None:
    """A thread for each line along `axis`, or a block, whose threads take a piece each.

    A product stays in order: that of a piece may overflow where the whole is 0.
    """
    length, columns = int64(source.shape[axis]), size(source.shape[axis + 1 :])
    lines, dtype = size(source.shape[:axis]) * columns, str(source.dtype)
    operation, start = (tirx.Add, 0) if combine == "add" else (tirx.Mul, 1)

    def place(line: tirx.Expr, step: tirx.Expr) -> tirx.Expr:
        row, column = tirx.truncdiv(line, columns), tirx.truncmod(line, columns)
        return (row * length + (length - 1 - step if reverse else step)) * columns + column

    def take(total: Variable, at: tirx.Expr) -> None:
        term = cast(cast(load(source, at), working_dtype(dtype)), str(states.dtype))
        total.value = operation(total.value, term)

    def write(total: Variable, at: tirx.Expr) -> None:
        before = snapshot(total.value)
        take(total, at)
        put(
            results,
            at,
            cast(cast(before if exclusive else total.value, working_dtype(dtype)), dtype),
        )

    # Neighbouring columns are neighbours in memory. A float64 sum needs pieces for its accuracy.
    is_wide = (static(columns) or math.inf) >= WARP and dtype != "float64"
    if combine == "mul" or is_wide or (static(length) or math.inf) < _SHORT:
        with each_thread(lines) as line:
            total = Variable(tirx.const(start, str(states.dtype)))
            with loop(length) as step:
                write(total, place(line, step))
        return
    piece = ceil_div(length, THREADS)
    with blocks(lines) as (line, thread):
        total = Variable(tirx.const(start, str(states.dtype)))
        with loop(piece) as step, when(thread * piece + step < length):
            take(total, place(line, thread * piece + step))
        total.value, _ = sum_before(total.value, thread)
        with loop(piece) as step, when(thread * piece + step < length):
            write(total, place(line, thread * piece + step))
