"""Running totals, and the places of a mask's true elements."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from tvm import te, tirx

from .._tirkit import (
    LANES,
    RUNNING,
    TASKS,
    Buffer,
    Variable,
    allocate,
    cast,
    ceil_div,
    dtype_of,
    int64,
    list_operands,
    loop,
    serial_kernel,
    size,
    static,
    store,
    unravel,
    working_dtype,
)

_BLOCK = 1024  # terms in a partial sum


def scan(
    x: te.Tensor,
    combine: Callable[[tirx.Expr, tirx.Expr], tirx.Expr],
    neutral: float,
    exclusive: bool,
    reverse: bool,
    axis: int = 1,
) -> te.Tensor:
    """The running `combine` along an axis of `x`, which at most one other follows.

    Each result is rounded once. Floats are summed and multiplied in float64, and sums of float64
    go in blocks, so that the error hardly grows with the length.
    """
    before, (length, *after) = list(x.shape[:axis]), x.shape[axis:]
    outer, inner = size(before), size(after)
    is_named = combine in (operator.add, operator.mul)
    is_arithmetic = is_named and "float" in dtype_of(x)
    dtype = "float64" if is_arithmetic else working_dtype(dtype_of(x))
    has_blocks = combine is operator.add and dtype_of(x) == "float64"
    start, is_single = tirx.const(neutral, dtype), static(inner) == 1

    def body(source: Buffer, results: Buffer, states: Buffer) -> None:
        list_operands([source, results, states])
        with loop(outer, TASKS) as row:
            # The total of the blocks that are done, and that of the present one.
            totals, row_of = (allocate(2, dtype, "local"), ()) if is_single else (states, (row,))

            def each_column(do: Callable[[Any, Any, tirx.Expr], None]) -> None:
                if is_single:
                    do((0,), (1,), int64(0))
                    return
                with loop(inner, LANES) as j:
                    do((*row_of, 0, j), (*row_of, 1, j), j)

            def begin(done: Any, part: Any, _: tirx.Expr) -> None:
                store(totals, done, start)
                store(totals, part, start)

            def step(i: tirx.Expr, done: Any, part: Any, j: tirx.Expr) -> None:
                place = int64(length - 1 - i if reverse else i)
                at = *(unravel(row, before) if before else ()), place, *[j] * len(after)
                so_far = totals[done] + totals[part] if has_blocks else totals[part]
                if exclusive:
                    store(results, at, _narrowed(so_far, dtype_of(x)))
                store(totals, part, combine(totals[part], _widened(source[at], dtype)))
                if not exclusive:
                    store(results, at, _narrowed(so_far, dtype_of(x)))

            def end_block(done: Any, part: Any, _: tirx.Expr) -> None:
                store(totals, done, totals[done] + totals[part])
                store(totals, part, start)

            each_column(begin)
            with loop(ceil_div(length, _BLOCK)) as block:
                with loop(tirx.min(length - block * _BLOCK, _BLOCK)) as i:
                    each_column(functools.partial(step, block * _BLOCK + i))
                if has_blocks:
                    each_column(end_block)

    # TVM cannot allocate an empty buffer.
    scratch = [1] if is_single else [outer + 1, 2, inner + 1]
    outputs = {"totals": (x.shape, dtype_of(x)), "states": (scratch, dtype)}
    # Its gradient and the GPU's rule read these.
    attributes: dict[str, Any] = {"exclusive": exclusive, "reverse": reverse, "axis": axis}
    attributes["combine"] = combine.__name__ if is_named else "other"
    if not after and dtype_of(x) == "float32" and is_arithmetic:
        how = combine.__name__, "exclusive" * exclusive, "reverse" * reverse
        attributes[RUNNING] = " ".join(how)
    return serial_kernel("scan", body, {"x": x}, outputs, attributes)[0]


def _widened(value: tirx.Expr, dtype: str) -> tirx.Expr:
    """TVM converts a 16-bit float only to and from float32."""
    return cast(cast(value, working_dtype(dtype_of(value))), dtype)


def _narrowed(value: tirx.Expr, dtype: str) -> tirx.Expr:
    return cast(cast(value, working_dtype(dtype)), dtype)


def true_places(mask: te.Tensor) -> list[te.Tensor]:
    """A vector that begins with the places at which the 1-D `mask` is true, and their count."""

    def body(source: Buffer, places: Buffer, count: Buffer) -> None:
        found = Variable(int64(0))
        with loop(mask.shape[0]) as i:
            store(places, [found.value], i)  # with no branch: the next one may overwrite it
            found.value += int64(source[i])
        store(count, [0], found.value)

    outputs = {"places": (mask.shape, "int64"), "count": ([1], "int64")}
    return serial_kernel("true_places", body, {"mask": mask}, outputs)
