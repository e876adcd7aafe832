"""Dense and grouped convolutions, and products with a constant matrix: in float32, or of bytes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from .._tirkit import (
    BYTES,
    FLOAT_DOT,
    Buffer,
    Dot,
    Machine,
    Tile,
    ceil_div,
    int64,
    integer_dot,
    load,
    loop,
    size,
    snapshot,
    splat,
    static,
    when,
)
from ._gaps import SkippingGaps, restarted_if_nan
from ._layer import MAX_CHAIN, Computes, Draft, Layer, LayerKernel, SearchSpace, Window
from ._packing import Weight, for_tiles, in_words
from ._staging import converted, padded, recoded
from ._tile import Sums, accumulate, accumulate_in_blocks, accumulators, best_tiles, pack_blocks
from ._vectors import divide, kernel, start_of, tasks
from ._writer import Writer

# The weights that one pass over the pixels uses. They and the next pass's fit a 512 KiB cache.
_PASS_KIB = 128
_SEARCHED_KIB = (16, 64, 128, 256, 1024)
_SKIPPED_SPAN = 64  # a run of so many products is worth a test of whether it is all padding
_LINE = 16  # floats in a cache line


def _joined(machine: Machine, outputs: int, groups: int) -> int:
    """How many groups of so many outputs each are computed as one, to fill two vectors."""
    fill = (n for n in range(1, groups) if groups % n == 0 and n * outputs >= 2 * machine.lanes)
    return next(fill, groups)


def _search_space(layer: Layer) -> SearchSpace:
    outputs = layer.weight[0] // layer.groups
    joined = _joined(layer.machine, outputs, layer.groups)
    tiles = best_tiles(layer.machine, static(size(layer.output[:-1])), outputs * joined)
    # The first pass that holds all the weights is the last that matters.
    parts = [kib for kib in _SEARCHED_KIB if kib * 1024 < 4 * math.prod(layer.weight) * joined]
    passes = _SEARCHED_KIB[: len(parts) + 1]
    return {"tile": tiles, "pass_kib": passes, "prefetches": [0, 1] if parts else [0]}


def _generate(
    layer: Layer,
    weight: Weight,
    bias: np.ndarray,
    *,
    tile: Tile | None = None,
    pass_kib: int = _PASS_KIB,
    prefetches: int = 1,
) -> Draft:
    """A 1 x 1 window with no stride takes any rank."""
    machine, shape, output, epilogue = layer.machine, layer.shape, layer.output, layer.epilogue
    window, groups, channels_first = layer.window, layer.groups, layer.channels_first
    joined = _joined(machine, weight.shape[0] // groups, groups)
    pixels, (height, width) = size(output[:-1]), window.size
    inputs, outputs = weight.shape[1] * joined, weight.shape[0] // groups * joined
    dot = FLOAT_DOT
    if layer.dtype in BYTES:
        lanes = machine.width(outputs)
        dot = integer_dot(machine, lanes, not layer.wide_weights, layer.pairs_fit_as)
    free = machine._replace(registers=machine.registers - dot.spare_registers)
    tile = tile or best_tiles(free, static(pixels), outputs)[0]
    packed, groups = for_tiles(weight, groups, joined, tile), groups // joined
    channels, blocks = groups * inputs, groups * packed.shape[1]
    # A window's row is one run of memory, unless other groups or a dilation lie between its taps.
    runs = 1 if groups == 1 and window.dilation[1] == 1 else width
    span = width * inputs // runs
    length = ceil_div(span, dot.group)  # of a run, in words
    depth = height * runs * length
    if isinstance(packed, np.ndarray) and dot != FLOAT_DOT:
        # The zero point times these is where the sums start.
        biases = -packed.astype("int32").sum(-2, "int32", keepdims=True)
        packed = in_words(packed, height * runs, dot)
    else:
        biases = pack_blocks(tile, bias.reshape(groups, 1, outputs))
    most = max(pass_kib * 1024 // (4 * depth * tile.block), 1)
    per_pass = max(n for n in range(1, most + 1) if blocks % n == 0)
    if static(pixels) is not None and int(pixels) <= tile.rows:
        per_pass = 1  # the blocks are all that threads can share
    tiles = ceil_div(pixels, tile.rows)
    skips = dot == FLOAT_DOT and not channels_first and span >= _SKIPPED_SPAN
    has_gaps = dot == FLOAT_DOT and (layer.has_gaps or joined > 1)
    add: Any = accumulate_in_blocks if dot == FLOAT_DOT and depth > MAX_CHAIN else accumulate

    def body(out: Buffer, x: Buffer, *rest: Buffer) -> None:
        zero = splat(0, 1)
        if layer.dtype in BYTES:
            zero, rest = snapshot(recoded(load(rest[0], 0).astype(layer.dtype), dot.data)), rest[1:]
        weights, offsets, *operands = rest
        writer = Writer(epilogue, out, operands)
        is_flat = window == Window((1, 1)) and not channels_first
        if channels_first or any(window.before + window.after):
            x, rows, columns = padded(x, window, channels_first, zero)
        else:
            rows, columns = (int64(1), int64(1)) if is_flat else x.shape[1:3]
            if layer.dtype != dot.data or span % dot.group:
                x = converted(x, dot.data)

        def initial(block: tirx.Expr, v: int) -> tirx.Expr:
            value = load(offsets, block * tile.block + v * tile.width, tile.width)
            return value if dot == FLOAT_DOT else value * splat(zero.astype("int32"), tile.width)

        def corner(pixel: tirx.Expr) -> tuple[tirx.Expr, tirx.Expr, tirx.Expr]:
            """The number, the row and the column of the first pixel of its window."""
            if is_flat:
                return pixel, pixel, pixel
            line, column = divide(pixel, output[2])
            image, row = divide(line, output[1])
            top, left = row * window.stride[0], column * window.stride[1]
            return (image * rows + top) * columns + left, top, left

        def meets_image(axis: int, starts: Sequence[tirx.Expr]) -> Callable[[tirx.Expr], tirx.Expr]:
            """Whether a tap along an axis is inside the image for any window of a tile."""
            is_padded = window.before[axis] or window.after[axis]
            if not (skips and is_padded and (height, runs)[axis] > 1):
                return lambda _: tirx.const(True, "bool")
            low, high = (
                snapshot(functools.reduce(f, starts) - window.before[axis])
                for f in (tirx.min, tirx.max)
            )
            gap = window.dilation[axis]
            return lambda tap: tirx.all(high + tap * gap >= 0, low + tap * gap < shape[1 + axis])

        with tasks(blocks // per_pass * tiles, pixels * math.prod(packed.shape)) as task:
            turn, number = divide(task, tiles)
            # Past the end, the last pixel is computed again.
            own = [snapshot(tirx.min(number * tile.rows + i, pixels - 1)) for i in range(tile.rows)]
            numbers, *places = zip(*map(corner, own), strict=True)
            corners = [snapshot(number * channels) for number in numbers]
            down, across = (meets_image(axis, starts) for axis, starts in enumerate(places))
            writers = [writer.at(pixel) for pixel in own]
            ahead = None
            if prefetches and per_pass < blocks:
                # Between them, a pass's first tiles bring in all the weights of the next pass.
                share = tirx.truncmod(number, ceil_div(4 * tile.block, _LINE)) * _LINE
                ahead = snapshot(share + per_pass * depth * tile.block)

            def add_products(sums: Sums, block: tirx.Expr, group: tirx.Expr, dot: Dot) -> None:
                with loop(height) as row, when(down(row)), loop(runs) as run, when(across(run)):
                    tap = row * window.dilation[0] * columns + run * window.dilation[1]
                    shift = snapshot(tap * channels + group * inputs)
                    first = snapshot((block * depth + (row * runs + run) * length) * tile.block)
                    starts = [corner + shift for corner in corners]
                    add(tile, sums, x, starts, weights, first, length, ahead=ahead, dot=dot)

            with loop(per_pass) as i:
                block = snapshot(turn * per_pass + i)
                group, part = divide(block, packed.shape[1])
                start = functools.partial(initial, block)
                add_products(sums := accumulators(tile, start), block, group, dot)
                if has_gaps:
                    with restarted_if_nan(sums, start):
                        add_products(sums, block, group, SkippingGaps())
                channel = snapshot(group * outputs + start_of(part, tile.block, outputs))
                for write, totals in zip(writers, sums, strict=True):
                    for v, total in enumerate(totals):
                        write(channel + v * tile.width, tile.width, total.value)

    name = f"conv{height}x{width}" if len(shape) == 4 else "dense"
    name += "" if dot == FLOAT_DOT else "_int8"
    shapes = [*layer.inputs, packed.shape, biases.shape, *epilogue.operands]
    dtypes, products = layer.dtypes([dot.total] * 2), height * width * inputs
    return Draft(
        lambda: kernel(name, body, shapes, output, products, dtypes=dtypes), [packed, biases]
    )


def _matches(layer: Layer) -> bool:
    """A run of memory is summed in blocks, but the runs of a window one after another."""
    (height, width), is_one_run = layer.window.size, layer.groups == layer.window.dilation[1] == 1
    runs = height * (1 if is_one_run else width)
    return layer.computes is Computes.CONVOLUTION and runs <= MAX_CHAIN


DIRECT = LayerKernel(
    "direct convolution",
    "convolution",
    ("float32", *BYTES),
    _matches,
    _generate,
    _search_space,
    max_planes=4,
)
