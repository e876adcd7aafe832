"""3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3): 36 products for 16 outputs, not 144.

The transforms are those for the points 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2016). With a
dilation, a patch's pixels lie that far apart, and patches interleave.
"""

from collections.abc import Sequence

import numpy as np
from tvm import tirx
from tvm.script.ir_builder import tirx as T

from .._tirkit import (
    Buffer,
    Tile,
    Variable,
    allocate,
    ceil_div,
    int64,
    lanes_of,
    load,
    loop,
    put,
    scratch,
    size,
    snapshot,
    splat,
    static,
    when,
)
from ._layer import MAX_CHAIN, Computes, Draft, Layer, LayerKernel, SearchSpace
from ._outliers import Energies, convolve_patch, stage_pixels
from ._tile import accumulate, accumulators, best_tiles, pack_blocks
from ._vectors import divide, kernel, let, start_of, tasks
from ._writer import Writer

_POINTS = (0, 1, -1, 2, -2)
_SCALES = (1 / 4, -1 / 6, -1 / 6, 1 / 24, 1 / 24)
_WEIGHT_TRANSFORM = np.array(
    [*([s, s * p, s * p * p] for p, s in zip(_POINTS, _SCALES, strict=True)), [0, 0, 1]], "float32"
)
# With fewer channels the transforms cost more than they save.
_MIN_CHANNELS = 16
# The transformed weights are four times as large, and with fewer patches than this, reading them
# takes longer than the direct products do.
_MIN_PATCHES = 12
_MAX_WEIGHTS = 256 * 256  # pairs of channels, for when the number of patches is not known
_MAX_DILATION = 8  # likewise
_BATCH_BYTES = 768 * 1024  # transformed patches in flight: about two second-level caches
_SEARCHED_BATCHES = (24, 48, 96, 192, 384)  # of patches
_SKEW = 16  # floats between two positions' matrices, so that they fall in different cache sets


def _grid(layer: Layer) -> list[tirx.Expr]:
    """How many patches an image has, down and across."""
    pairs = zip(layer.output[1:3], layer.window.dilation, strict=True)
    return [ceil_div(int64(extent), 4 * gap) * gap for extent, gap in pairs]


def _patches(layer: Layer) -> tirx.Expr:
    return size([layer.output[0], *_grid(layer)])


def _matches(layer: Layer) -> bool:
    return (
        layer.computes is Computes.CONVOLUTION
        and not layer.has_runtime_weight
        and layer.groups == 1
        and layer.window[:2] == ((3, 3), (1, 1))
        and min(layer.weight[:2]) >= _MIN_CHANNELS
        and layer.weight[1] <= MAX_CHAIN
    )


def _pays(layer: Layer) -> bool:
    gap = max(layer.window.dilation)
    if (patches := static(_patches(layer))) is not None:
        is_half_full = 16 * patches <= 2 * int(size(layer.output[:3]))
        return patches >= _MIN_PATCHES and (gap == 1 or is_half_full)
    if gap > 1:  # it is there to keep the image large
        return gap <= _MAX_DILATION
    return layer.weight[0] * layer.weight[1] <= _MAX_WEIGHTS


def _search_space(layer: Layer) -> SearchSpace:
    patches = int(_patches(layer))
    parts = [batch for batch in _SEARCHED_BATCHES if batch < patches]
    return {
        "winograd": [1],  # tells its records from the direct kernel's
        "tile": best_tiles(layer.machine, patches, int(layer.output[-1])),
        "batch_patches": _SEARCHED_BATCHES[: len(parts) + 1],
    }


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
    gaps: tuple[int, int],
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
                load(x, corner + (i * columns + j * across) * channels + c, width) for i in rows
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
    bias: Buffer,
    writer: Writer,
    place: Sequence[tirx.Expr],
    layer: Layer,
    is_direct: tirx.Expr,
) -> None:
    """Turn a patch's 36 products into its 4 x 4 outputs, and finish those that exist.

    With `is_direct`, the first 16 are the outputs already.
    """
    (image, top, left), (_, height, columns, channels) = place, layer.output
    down, across = layer.window.dilation
    half = _stack(24 * width)
    with loop(ceil_div(int(channels), width)) as piece:
        c = snapshot(start_of(piece, width, int(channels)))
        with loop(6) as j:
            column = [let(load(products, (i * 6 + j) * stride + at + c, width)) for i in range(6)]
            for i, value in enumerate(_transform_output(column)):
                put(half, (i * 6 + j) * width, value)
        with loop(snapshot(tirx.min(ceil_div(height - top, down), 4))) as i:
            row = [let(load(half, (i * 6 + j) * width, width)) for j in range(6)]
            first = snapshot((image * height + top + i * down) * columns + left)
            results = [Variable(value) for value in _transform_output(row)]
            with when(is_direct):
                for j, result in enumerate(results):
                    result.value = load(products, (i * 4 + j) * stride + at + c, width)
            for j, result in enumerate(results):
                with when(left + j * across < columns):
                    value = let(result.value + load(bias, c, width))
                    writer.at(first + j * across)(c, width, value)


def _generate(
    layer: Layer,
    weight: np.ndarray,
    bias: np.ndarray,
    *,
    winograd: int = 1,
    tile: Tile | None = None,
    batch_patches: int | None = None,
) -> Draft:
    machine, shape, output = layer.machine, layer.shape, layer.output
    window, epilogue = layer.window, layer.epilogue
    (outputs, inputs), patches = weight.shape[:2], _patches(layer)
    known = static(patches)
    tile = tile or best_tiles(machine, known, outputs)[0]
    transformed = np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM) @ weight.reshape(-1, 9).T
    packed = pack_blocks(tile, transformed.reshape(36, outputs, inputs).transpose(0, 2, 1))
    blocks = packed.shape[1]
    # Each batch reads all the weights, so it must not be too short either.
    batch = batch_patches or max(_BATCH_BYTES // (36 * 4 * (inputs + outputs)), 48)
    if known is not None:
        batch = ceil_div(known, max(round(known / batch), 1))
    batch = ceil_div(batch, tile.rows) * tile.rows
    wide, narrow = batch * inputs + _SKEW, batch * outputs + _SKEW
    work = patches * packed.size

    def place(patch: tirx.Expr) -> list[tirx.Expr]:
        line, column = divide(patch, _grid(layer)[1])
        image, row = divide(line, _grid(layer)[0])
        pairs = zip((row, column), window.dilation, strict=True)
        return [image, *(snapshot(i * 4 - tirx.truncmod(i, gap) * 3) for i, gap in pairs)]

    def body(out: Buffer, x: Buffer, weights: Buffer, offsets: Buffer, *operands: Buffer) -> None:
        staged, products = scratch(36 * wide), scratch(36 * narrow)
        uneven = scratch(batch, "int32")
        with loop(ceil_div(patches, batch)) as turn:
            count = tirx.min(patches - turn * batch, batch)
            with tasks(count, work) as slot:
                image, top, left = place(turn * batch + slot)
                corner = [image, top - window.before[0], left - window.before[1]]
                gaps, into = window.dilation, (staged, slot * inputs, wide)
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
                writer, at = Writer(epilogue, out, operands), place(turn * batch + slot)
                is_direct = snapshot(load(uneven, slot) > 0)
                results = products, slot * outputs, narrow
                with when(is_direct):
                    convolve_patch(tile, weights, (staged, slot * inputs, wide), results, outputs)
                _finish_patch(*results, tile.width, offsets, writer, at, layer, is_direct)

    shapes = [shape, packed.shape, bias.shape, *epilogue.operands]
    return Draft(
        lambda: kernel(
            "winograd",
            body,
            shapes,
            output,
            36 * inputs // 16,
            dtypes=layer.dtypes(["float32"] * 2),
        ),
        [packed, bias],
    )


WINOGRAD = LayerKernel(
    "Winograd", "convolution", ("float32",), _matches, _generate, _search_space, _pays
)
