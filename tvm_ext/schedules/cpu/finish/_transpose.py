"""Loading a square of elements along its rows, to be used along its columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tvm
from tvm import tirx

from ...._tirkit import (
    Buffer,
    T,
    dtype_of,
    int64,
    is_constant,
    next_power_of_two,
    put,
    scratch,
    transposed,
    working_dtype,
)
from ._expressions import Context, Piece
from ._lanes import Cell
from ._tree import Loop
from ._values import Values


def stage_transposed(
    context: Context,
    positions: Mapping[int, tirx.Expr],
    outer: Loop,
    rows: tirx.Expr | None,
    columns: tirx.Expr | None,
) -> dict[tvm.ir.TensorLoad, Buffer]:
    """For each load that is contiguous along `outer`, a buffer with a vector for each iteration.

    `outer` holds one vector loop. `rows` of its iterations run, and `columns` of the lanes; None
    means all.
    """
    algebra, storage = context.algebra, context.storage
    inner, [leaf] = outer.chain[-1], outer.leaves
    side = tile_side(outer)
    staged = {}
    for source in leaf.loads:
        offset = storage.offset(source.source, source.indices)
        across, down = (algebra.stride(offset, own.symbol) for own in (outer, inner))
        if across != 1 or down in (0, 1) or any(map(source.same_as, leaf.conditional_loads)):
            continue
        lines = [Cell(working_dtype(dtype_of(source)), side) for _ in range(side)]

        def read(is_whole: bool, source: Any = source, lines: Any = lines) -> None:
            count = int64(outer.count) if is_whole or rows is None else rows
            last = int64(inner.count - 1)
            last = last if is_whole or columns is None else tirx.min(columns - 1, last)
            piece = Piece(outer.symbol, side, None if is_constant(count, side) else count)
            for number, line in enumerate(lines):
                at = {**positions, outer.symbol: int64(0), inner.symbol: tirx.min(last, number)}
                line.set(Values(context, at, piece).load(source))

        pairs = (rows, outer.count), (columns, inner.count)
        tests = [count >= most for count, most in pairs if count is not None]
        if not tests:
            read(True)
        else:
            with T.If(tirx.all(*tests)):
                with T.Then():
                    read(True)
                with T.Else():
                    read(False)
        square = scratch(outer.count * side, working_dtype(dtype_of(source)), "local")
        for number, vector in enumerate(transposed([line.get() for line in lines])[: outer.count]):
            put(square, number * side, vector)
        staged[source] = square
    return staged


def tile_side(outer: Loop) -> int:
    return next_power_of_two(max(outer.count, outer.chain[-1].count))
