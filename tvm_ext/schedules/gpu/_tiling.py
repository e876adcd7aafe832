"""A product as an implicit GEMM: a block for each tile of the result, and its factors in slices.

The slices go round a ring in shared memory: later ones are under way while the block multiplies.
If the tiles are too few for the GPU, the sum is split too, and a second kernel adds its parts.
"""

import itertools
import math
from collections.abc import Sequence

from tvm import tirx

from ..._tirkit import (
    Bindings,
    Variable,
    ceil_div,
    dtype_of,
    int64,
    loop,
    scratch,
    simplify,
    snapshot,
    static,
    store,
    substitute,
    when,
)
from .._stages import Axis
from ._fetching import Copy, Fetcher, as_copy, commit_copies, wait_for_copies
from ._fusion import Kernel
from ._launch import MULTIPROCESSORS, blocks, each_thread
from ._limits import shared_budget
from ._multipliers import RESULT_BYTES, Registers, Shape, TensorCores, without_widening
from ._products import Product, runs_along_the_sum
from ._slices import SliceLayout, allocate_slices, own_barriers
from ._spatial import iterations, short_position
from ._thread_groups import barrier

_SHORTEST_PART = 64  # steps of a split sum
_SECOND_KERNEL = 400_000  # the cost of its launch, in a block's multiply-adds
_LOAD_COST = 32  # of bringing an element to shared memory, likewise
_DEPTHS = (32, 16, 8)  # of a slice. At 32, a line of float32 is a whole line of the cache


def _splits(tiles: tirx.Expr, length: tirx.Expr) -> tirx.Expr:
    wanted = ceil_div(int64(MULTIPROCESSORS), tirx.max(tiles, 1))
    return simplify(tirx.max(tirx.min(wanted, length // _SHORTEST_PART), 1))


def _plan(product: Product, shapes: Sequence[Shape]) -> tuple[Shape, bool]:
    """The quickest shape by a rough count, of those that fill the GPU, and whether to split."""
    length = static(iterations(product.reduction)) or 8 * _SHORTEST_PART

    def cost(plan: tuple[Shape, bool]) -> tuple[int, float]:
        (rows, columns), is_split = plan
        tiles = ceil_div(product.left.likely, rows) * ceil_div(product.right.likely, columns)
        tiles *= product.likely_batch
        splits = int(_splits(int64(tiles), int64(length))) if is_split else 1
        block = (rows * columns + _LOAD_COST * (rows + columns)) * length / splits
        waves = ceil_div(tiles * splits, MULTIPROCESSORS)
        joining = _SECOND_KERNEL + waves * rows * columns * _LOAD_COST
        return -min(tiles * splits, MULTIPROCESSORS), waves * block + is_split * joining

    return min(itertools.product(shapes, (False, True)), key=cost)


def _ring(
    product: Product, shape: Shape, is_sm80: bool
) -> tuple[list[SliceLayout], list[Copy | None], int]:
    """The deepest slices of which two fit, how they are copied, and how many the ring holds."""
    sides, budget = (product.left, product.right), shared_budget(is_sm80) - RESULT_BYTES
    is_short = (static(iterations(product.reduction)) or math.inf) <= _DEPTHS[1]
    directions = [runs_along_the_sum(side, product.reduction) for side in sides]
    for depth in _DEPTHS[is_short:]:
        layouts = [
            SliceLayout(dtype_of(side.value), extent, depth, along)
            for side, extent, along in zip(sides, shape, directions, strict=True)
        ]
        if (most := budget // sum(layout.bytes for layout in layouts)) >= 2:
            break
    copies = [
        as_copy(side, product.reduction, layout) if is_sm80 else None
        for side, layout in zip(sides, layouts, strict=True)
    ]
    return layouts, copies, min(most, 3) if any(copies) else 2


def emit_product(kernel: Kernel, product: Product, is_sm80: bool) -> None:
    narrow = without_widening(product) if is_sm80 else None
    product, multiplier = (product, Registers) if narrow is None else (narrow, TensorCores)
    (shape, is_split), [total] = _plan(product, multiplier.SHAPES), kernel.totals
    layouts, copies, slots = _ring(product, shape, is_sm80)
    depth = layouts[0].depth
    sides, length = (product.left, product.right), iterations(product.reduction)
    extents = [iterations(axes) for axes in (product.batch, product.left.axes, product.right.axes)]
    grid = [extents[0], ceil_div(extents[1], shape.rows), ceil_div(extents[2], shape.columns)]
    results, tiles = simplify(math.prod(extents)), simplify(math.prod(grid))
    splits = _splits(tiles, length) if is_split else int64(1)
    parts = scratch(splits * results + 1, dtype_of(total.var)) if is_split else None
    slices = ceil_div(ceil_div(length, depth), splits)

    def finish(at: Bindings, value: tirx.Expr) -> None:
        whole = {var: substitute(index, at) for var, index in product.parts.items()}
        kernel.finish({**at, **whole, total.var: value})

    with blocks(splits * tiles) as (block, thread):
        numbers = [Axis(tirx.Var("number", "int64"), extent) for extent in (splits, *grid)]
        part, matrix, *tile = (int64(n) for n in short_position(block, numbers).values())
        batch = short_position(matrix, product.batch)
        firsts = [number * size for number, size in zip(tile, shape, strict=True)]
        rings = allocate_slices(layouts, slots)
        fetchers = [
            Fetcher(side, product.reduction, *own, thread)
            for side, own in zip(sides, zip(copies, rings, firsts, strict=True), strict=True)
        ]
        sums = multiplier(rings, thread)
        start = part * slices * depth
        end = snapshot(tirx.min(start + slices * depth, length))
        with own_barriers(), loop(slices + (slots - 1)) as turn:
            # After this, the oldest slice is whole, and nobody reads the slot before it any more.
            if any(copies):
                wait_for_copies(slots - 2)
            barrier()
            free, oldest = (
                snapshot(tirx.truncmod(turn + n, slots).astype("int32")) for n in (0, 1)
            )
            with when(turn < slices):
                for fetcher in fetchers:
                    fetcher.fetch(batch, start + turn * depth, end, free)
            if any(copies):
                commit_copies()
            with when(turn >= slots - 1):
                sums.multiply(oldest)
            if not all(copies):
                with when(turn < slices):
                    for fetcher in fetchers:
                        fetcher.publish(free)

        def take(row: tirx.Expr, column: tirx.Expr, value: tirx.Expr) -> None:
            row, column = firsts[0] + row, firsts[1] + column
            with when(tirx.all(row < extents[1], column < extents[2])):
                if parts is None:
                    finish(
                        {
                            **batch,
                            **short_position(row, sides[0].axes),
                            **short_position(column, sides[1].axes),
                        },
                        value,
                    )
                else:
                    store(
                        parts,
                        [part * results + (matrix * extents[1] + row) * extents[2] + column],
                        value,
                    )

        sums.results(take)

    if parts is not None:
        with each_thread(results) as number:
            whole = Variable(parts[number])
            with loop(splits - 1) as other:
                whole.value += parts[(other + 1) * results + number]
            finish(
                short_position(number, [*product.batch, *sides[0].axes, *sides[1].axes]),
                whole.value,
            )
