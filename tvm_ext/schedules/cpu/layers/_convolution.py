"""Dense and grouped convolutions, and products with a constant matrix."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tvm import tirx
from tvm.script.ir_builder import tirx as T

from ....ops._arguments import static
from ....ops._serial import Buffer, Index, int64, loop, size, snapshot
from ._epilogue import Epilogue
from ._packing import Packed, Weight, for_tiles
from ._tile import Tile
from ._vectors import Machine, ceil_div, divide, kernel, load, put, scratch, splat, start_of, tasks

# The weights that one pass over the pixels uses. They and the next pass's fit a 512 KiB cache.
_PASS_KIB = 128
_OFFERED_KIB = (16, 64, 128, 256, 1024)
_LINE = 16  # floats in a cache line


class Window(NamedTuple):
    """Each is a height and a width."""

    size: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)  # padding; the output's shape implies that on the other side
    after: tuple[int, int] = (0, 0)


class Layer(NamedTuple):
    """A kernel, and the constants that it takes between its input and its epilogue's operands."""

    func: tirx.PrimFunc
    constants: Sequence[Packed] = ()


def _joined(machine: Machine, outputs: int, groups: int) -> int:
    """How many groups of so many outputs each are computed as one, to fill two vectors."""
    fill = (n for n in range(1, groups) if groups % n == 0 and n * outputs >= 2 * machine.lanes)
    return next(fill, groups)


def _padded(x: Buffer, window: Window, channels_first: bool) -> tuple[Buffer, tirx.Expr, tirx.Expr]:
    """A copy of `x` with its padding, channels last, and that copy's height and width."""
    images, height, width, depth = [
        x.shape[i] for i in ((0, 2, 3, 1) if channels_first else range(4))
    ]
    (top, left), channels = window.before, int(depth)
    rows, columns = height + top + window.after[0], width + left + window.after[1]
    total = images * rows * columns * channels
    copy = scratch(total)
    with tasks(images * rows, total * 4) as task:
        image, row = divide(task, rows)
        start = snapshot(task * columns * channels)
        inside = tirx.all(row >= top, row < height + top)
        # These plain loops become calls to memset and memcpy.
        with loop(snapshot(tirx.Select(inside, int64(left), columns) * channels)) as i:
            put(copy, start + i, splat(0, 1))
        with T.If(inside), T.Then():
            if channels_first:
                with loop(width) as column, T.unroll(int64(0), int64(channels)) as c:
                    source = ((image * channels + c) * height + row - top) * width + column
                    put(copy, start + (left + column) * channels + c, load(x, source))
            else:
                source = snapshot((image * height + row - top) * width * channels)
                with loop(width * channels) as i:
                    put(copy, start + left * channels + i, load(x, source + i))
            with loop(window.after[1] * channels) as i:
                put(copy, start + (left + width) * channels + i, splat(0, 1))
    return copy, rows, columns


def offers(
    machine: Machine, output: Sequence[Index], weight: Sequence[int], groups: int
) -> dict[str, Sequence[int]]:
    """Values of `convolution`'s last three arguments for a search, which make different kernels."""
    joined = _joined(machine, weight[0] // groups, groups)
    tiles = Tile.offers(machine, static(size(output[:-1])), weight[0] // groups * joined)
    # The first pass that holds all the weights is the last that matters.
    parts = [kib for kib in _OFFERED_KIB if kib * 1024 < 4 * math.prod(weight) * joined]
    passes = _OFFERED_KIB[: len(parts) + 1]
    return {"tile_code": tiles, "pass_kib": passes, "prefetches": [0, 1] if parts else [0]}


def convolution(
    machine: Machine,
    shape: Sequence[Index],
    output: Sequence[Index],
    window: Window,
    epilogue: Epilogue,
    weight: Weight,
    bias: np.ndarray,
    groups: int,
    channels_first: bool,
    tile_code: int | None = None,
    pass_kib: int = _PASS_KIB,
    prefetches: int = 1,
) -> Layer:
    """`weight` is `[O, I / groups, H, W]`. A 1 x 1 window with no stride takes any rank.

    `channels_first` reads an input of a few channels, such as an image, in its original layout.
    """
    joined = _joined(machine, weight.shape[0] // groups, groups)
    pixels, (height, width) = size(output[:-1]), window.size
    inputs, outputs = weight.shape[1] * joined, weight.shape[0] // groups * joined
    tile = Tile.choose(machine, static(pixels), outputs, tile_code)
    packed, groups = for_tiles(weight, groups, joined, tile), groups // joined
    biases, depth = tile.pack(bias.reshape(groups, 1, outputs)), height * width * inputs
    channels, blocks = groups * inputs, groups * packed.shape[1]
    # A window's row is one run of memory, unless other groups or a dilation lie between its taps.
    runs = 1 if groups == 1 and window.dilation[1] == 1 else width
    most = max(pass_kib * 1024 // (4 * depth * tile.block), 1)
    per_pass = max(n for n in range(1, most + 1) if blocks % n == 0)
    if static(pixels) is not None and int(pixels) <= tile.pixels:
        per_pass = 1  # the blocks are all that threads can share
    tiles = ceil_div(pixels, tile.pixels)

    def body(out: Buffer, x: Buffer, weights: Buffer, offsets: Buffer, *operands: Buffer) -> None:
        writer = epilogue.writer(out, operands)
        is_flat = window == Window((1, 1)) and not channels_first
        if channels_first or any(window.before + window.after):
            x, rows, columns = _padded(x, window, channels_first)
        else:
            rows, columns = (int64(1), int64(1)) if is_flat else x.shape[1:3]

        def corner(pixel: tirx.Expr) -> tirx.Expr:
            if is_flat:
                return pixel
            line, column = divide(pixel, output[2])
            image, row = divide(line, output[1])
            return (image * rows + row * window.stride[0]) * columns + column * window.stride[1]

        with tasks(blocks // per_pass * tiles, pixels * math.prod(packed.shape)) as task:
            turn, number = divide(task, tiles)
            # Past the end, the last pixel is computed again.
            own = [
                snapshot(tirx.min(number * tile.pixels + i, pixels - 1)) for i in range(tile.pixels)
            ]
            corners = [snapshot(corner(pixel) * channels) for pixel in own]
            writers = [writer.at(pixel) for pixel in own]
            ahead = None
            if prefetches and per_pass < blocks:
                # Between them, a pass's first tiles bring in all the weights of the next pass.
                share = tirx.truncmod(number, ceil_div(4 * tile.block, _LINE)) * _LINE
                ahead = snapshot(share + per_pass * depth * tile.block)
            with loop(per_pass) as i:
                block = snapshot(turn * per_pass + i)
                group, part = divide(block, packed.shape[1])
                sums = tile.accumulators(
                    lambda v: load(offsets, block * tile.block + v * tile.width, tile.width)
                )
                with loop(height) as row, loop(runs) as run:
                    tap = row * window.dilation[0] * columns + run * window.dilation[1]
                    shift = snapshot(tap * channels + group * inputs)
                    length = depth // (height * runs)
                    first = snapshot((block * depth + (row * runs + run) * length) * tile.block)
                    tile.accumulate(
                        sums, x, [c + shift for c in corners], weights, first, length, ahead
                    )
                channel = snapshot(group * outputs + start_of(part, tile.block, outputs))
                for write, totals in zip(writers, sums, strict=True):
                    for v, total in enumerate(totals):
                        write(channel + v * tile.width, tile.width, total.value)

    name = f"conv{height}x{width}" if len(shape) == 4 else "dense"
    func = kernel(
        name, body, [shape, packed.shape, biases.shape, *epilogue.operands], output, depth
    )
    return Layer(func, [packed, biases])
