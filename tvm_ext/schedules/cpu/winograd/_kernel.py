"""3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3): 36 products for 16 outputs, not 144.

The transforms are those for the points 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2016). With a
dilation, a patch's pixels lie that far apart, and patches interleave.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tvm import te, tirx

from ...._machine import Machine, Tile, accumulate, accumulators
from ...._tirkit import (
    Buffer,
    Index,
    T,
    Variable,
    allocate,
    ceil_div,
    divide,
    int64,
    lanes_of,
    let,
    load,
    loop,
    put,
    scratch,
    size,
    snapshot,
    splat,
    start_of,
    static,
    tasks,
    when,
)
from ...inline import KEEP
from ._outliers import Energies, convolve_patch, pixels, stage_pixels

# It finishes and stores a vector of channels, given the index of its first.
Write: TypeAlias = Callable[[Sequence[tirx.Expr], tirx.Expr], None]

_POINTS = (0, 1, -1, 2, -2)
_SCALES = (1 / 4, -1 / 6, -1 / 6, 1 / 24, 1 / 24)
_WEIGHT_TRANSFORM: list[list[float]] = [
    *([s, s * p, s * p * p] for p, s in zip(_POINTS, _SCALES, strict=True)),
    [0, 0, 1],
]
_BATCH_BYTES = 768 * 1024  # transformed patches in flight: about two second-level caches
_SKEW = 16  # floats between two positions' matrices, so that they fall in different cache sets


class Convolution(NamedTuple):
    x: Buffer
    weight: Buffer
    output: Sequence[Index]  # its shape
    before: Sequence[int]  # the padding at the top and the left
    dilation: Sequence[int]

    @property
    def patches(self) -> tirx.Expr:
        return patches_of(self.output, self.dilation)


def _grid(output: Sequence[Index], dilation: Sequence[int]) -> list[tirx.Expr]:
    """How many patches an image has, down and across."""
    pairs = zip(output[1:3], dilation, strict=True)
    return [ceil_div(int64(extent), 4 * gap) * gap for extent, gap in pairs]


def patches_of(output: Sequence[Index], dilation: Sequence[int]) -> tirx.Expr:
    """How many patches a result of this shape takes."""
    return size([output[0], *_grid(output, dilation)])


def default_batch(layer: Convolution) -> int:
    """The patches that are transformed together. Each batch reads all the weights."""
    return max(_BATCH_BYTES // (36 * 4 * int(layer.weight.shape[0] + layer.weight.shape[1])), 48)


def transformed_weights(weight: te.Tensor, tile: Tile) -> te.Tensor:
    """`[6, 6, blocks, inputs, tile.block]`. The last block may overlap the one before."""
    outputs, inputs = int(weight.shape[0]), weight.shape[1]
    blocks = ceil_div(outputs, tile.block)

    def mixed(position: tirx.Expr, tap: Callable[[int], tirx.Expr]) -> tirx.Expr:
        terms = []
        for number in range(3):
            *factors, factor = (tirx.const(row[number], "float32") for row in _WEIGHT_TRANSFORM)
            for row, other in enumerate(factors):
                factor = tirx.Select(tirx.EQ(position, int64(row)), other, factor)
            terms.append(tap(number) * factor)
        return terms[0] + terms[1] + terms[2]

    def in_blocks(
        row: tirx.Var, column: tirx.Var, block: tirx.Var, i: tirx.Var, lane: tirx.Var
    ) -> tirx.Expr:
        return weight(start_of(block, tile.block, outputs) + lane, i, row, column)

    def shaped(*positions: int) -> list[tirx.Expr]:
        return list(map(int64, [*positions, blocks, inputs, tile.block]))

    keep = {KEEP: 1}
    taps = te.compute(shaped(3, 3), in_blocks, name="taps", attrs=keep)
    half = te.compute(
        shaped(3, 6),
        lambda *i: mixed(i[1], lambda n: taps(i[0], n, *i[2:])),
        name="half",
        attrs=keep,
    )
    return te.compute(
        shaped(6, 6), lambda *i: mixed(i[0], lambda n: half(n, *i[1:])), name="transformed"
    )


def _transform_input(d: Sequence[tirx.Expr]) -> list[tirx.Expr]:
    def times(x: tirx.Expr, factor: int) -> tirx.Expr:
        return x * splat(factor, lanes_of(x))

    a, b = let(times(d[2], -4) + d[4]), let(times(d[1], -4) + d[3])
    c, e = let(d[4] - d[2]), let(d[3] - d[1])
    first = times(d[0], 4) + (times(d[2], -5) + d[4])
    last = times(d[1], 4) + (times(d[3], -5) + d[5])
    return [first, a + b, a - b, times(e, 2) + c, times(e, -2) + c, last]


def _transform_output(m: Sequence[tirx.Expr]) -> list[tirx.Expr]:
    two, four, eight = (splat(factor, lanes_of(m[0])) for factor in (2, 4, 8))
    a, b = let(m[1] + m[2]), let(m[1] - m[2])
    c, d = let(m[3] + m[4]), let(m[3] - m[4])
    return [m[0] + a + c, d * two + b, c * four + a, d * eight + b + m[5]]


def _stack(count: int) -> Buffer:
    return allocate(count, "float32", "local")


def _transform_patch(
    x: Buffer,
    place: Sequence[tirx.Expr],
    gaps: Sequence[int],
    width: int,
    into: Buffer,
    at: tirx.Expr,
    stride: int,
) -> tirx.Expr:
    """Transform the 6 x 6 patch whose corner is at `place`: an image, a row and a column.

    Gives whether the transforms can be relied on.
    """
    (image, top, left), (_, height, columns, channels) = place, x.shape
    half, energies = _stack(36 * width), Energies(x, place, gaps, width)
    corner = snapshot(((image * height + top) * columns + left) * channels)
    down, across = gaps
    inner = tirx.all(top >= 0, top + 5 * down < height, left >= 0, left + 5 * across < columns)

    def down_columns(c: tirx.Expr, guarded: bool) -> None:
        with loop(6) as j:
            rows, column = range(0, 6 * down, down), left + j * across
            values = [
                pixels(x, corner + (i * columns + j * across) * channels + c, width) for i in rows
            ]
            if guarded:
                inside = [
                    tirx.all(top + i >= 0, top + i < height, column >= 0, column < columns)
                    for i in rows
                ]
                values = [
                    tirx.if_then_else(ok, v, splat(0, width))
                    for ok, v in zip(inside, values, strict=True)
                ]
            energies.add(values := [let(value) for value in values])
            for i, value in enumerate(_transform_input(values)):
                put(half, (i * 6 + j) * width, value)

    with loop(ceil_div(int(channels), width)) as piece:
        c = snapshot(start_of(piece, width, int(channels)))
        with T.If(inner):
            with T.Then():
                down_columns(c, guarded=False)
            with T.Else():
                down_columns(c, guarded=True)
        with loop(6) as i:
            row = [let(load(half, (i * 6 + j) * width, width)) for j in range(6)]
            for j, value in enumerate(_transform_input(row)):
                put(into, (i * 6 + j) * stride + at + c, value)
        energies.add_central(c)
    return energies.are_even()


def _finish_patch(
    products: Buffer,
    at: tirx.Expr,
    stride: int,
    width: int,
    write: Write,
    place: Sequence[tirx.Expr],
    layer: Convolution,
    is_direct: tirx.Expr,
) -> None:
    """Turn a patch's 36 products into its 4 x 4 outputs, and finish those that exist.

    With `is_direct`, the first 16 are the outputs already.
    """
    (image, top, left), (_, height, columns, channels) = place, layer.output
    down, across = layer.dilation
    half = _stack(24 * width)
    with loop(ceil_div(int(channels), width)) as piece:
        c = snapshot(start_of(piece, width, int(channels)))
        with loop(6) as j:
            column = [let(load(products, (i * 6 + j) * stride + at + c, width)) for i in range(6)]
            for i, value in enumerate(_transform_output(column)):
                put(half, (i * 6 + j) * width, value)
        with loop(snapshot(tirx.min(ceil_div(height - top, down), 4))) as i:
            row = [let(load(half, (i * 6 + j) * width, width)) for j in range(6)]
            results = [Variable(value) for value in _transform_output(row)]
            with when(is_direct):
                for j, result in enumerate(results):
                    result.value = load(products, (i * 4 + j) * stride + at + c, width)
            for j, result in enumerate(results):
                with when(left + j * across < columns):
                    write([image, top + i * down, left + j * across, c], result.value)


def write_kernel(
    machine: Machine, layer: Convolution, weights: Buffer, tile: Tile, batch: int, write: Write
) -> None:
    """The loops over batches of patches. `weights` are `transformed_weights`."""
    x, patches, grid = layer.x, layer.patches, _grid(layer.output, layer.dilation)
    (outputs, inputs), blocks = map(int, layer.weight.shape[:2]), int(weights.shape[2])
    if (known := static(patches)) is not None:
        batch = ceil_div(known, max(round(known / batch), 1))
    batch = ceil_div(max(batch, 1), tile.rows) * tile.rows
    wide, narrow = batch * inputs + _SKEW, batch * outputs + _SKEW
    work = patches * size(weights.shape)

    def place(patch: tirx.Expr) -> list[tirx.Expr]:
        line, column = divide(patch, grid[1])
        image, row = divide(line, grid[0])
        pairs = zip((row, column), layer.dilation, strict=True)
        return [image, *(snapshot(i * 4 - tirx.truncmod(i, gap) * 3) for i, gap in pairs)]

    staged, products = scratch(36 * wide), scratch(36 * narrow)
    uneven = scratch(batch, "int32")
    with loop(ceil_div(patches, batch)) as turn:
        count = tirx.min(patches - turn * batch, batch)
        with tasks(count, work) as slot:
            image, top, left = place(turn * batch + slot)
            corner = [image, top - layer.before[0], left - layer.before[1]]
            gaps, into = layer.dilation, (staged, slot * inputs, wide)
            is_even = _transform_patch(x, corner, gaps, machine.width(inputs), *into)
            put(uneven, slot, tirx.Not(is_even).astype("int32"))
            with when(tirx.Not(is_even)):
                stage_pixels(x, corner, gaps, *into)

        with tasks(36 * blocks, work) as task, loop(ceil_div(count, tile.rows)) as number:
            position, block = divide(task, blocks)
            slots = [
                snapshot(tirx.min(number * tile.rows + i, count - 1)) for i in range(tile.rows)
            ]
            rows = [snapshot(position * wide + slot * inputs) for slot in slots]
            sums = accumulators(tile, lambda _: splat(0, tile.width))
            first = snapshot(task * inputs * tile.block)
            ahead = snapshot(tirx.truncmod(number, 4) * tile.block + inputs * tile.block)
            accumulate(tile, sums, staged, rows, weights, first, inputs, ahead=ahead)
            at = snapshot(position * narrow + start_of(block, tile.block, outputs))
            for slot, totals in zip(slots, sums, strict=True):
                for v, total in enumerate(totals):
                    put(products, at + slot * outputs + v * tile.width, total.value)

        with tasks(count, work) as slot:
            is_direct, at = snapshot(load(uneven, slot) > 0), place(turn * batch + slot)
            results = products, slot * outputs, narrow
            with when(is_direct):
                convolve_patch(tile, weights, (staged, slot * inputs, wide), results, outputs)
            _finish_patch(*results, tile.width, write, at, layer, is_direct)
