"""Patches that Winograd's transforms would spoil, and their direct computation.

The transforms mix each pixel into most of a patch's 16 outputs, and rely on the sums to cancel it
again. That fails for a NaN, an infinity, or a value far above its neighbours, such as -1e9 for "no
data".
"""

import functools
import itertools
import operator
from collections.abc import Sequence

from tvm import tirx

from ...._machine import Tile
from ...._tirkit import (
    Buffer,
    Index,
    Variable,
    divide,
    let,
    load,
    loop,
    put,
    snapshot,
    splat,
    start_of,
    sum_of_lanes,
    vector_type,
)
from ..finish import from_bfloat16_bits

# A patch's sum of squares may be this many times that of a pixel in the window of each output.
# The error then stays near 1e-4 of an output.
_MAX_ENERGY = 2.0**16


def pixels(x: Buffer, offset: Index, width: int = 1) -> tirx.Expr:
    """Some channels of a pixel in float32. The image may be stored in bfloat16."""
    stored = load(x, offset, width)
    if str(x.dtype) != "bfloat16":
        return stored
    # Within a `let`, TVM would cast its bits as an integer.
    return from_bfloat16_bits(tirx.reinterpret(vector_type("uint16", width), stored))


class Energies:
    """Sums of squares over the channels: of a whole patch, and of its four central pixels.

    Each output's window holds one of the four. One that lies beyond the image stands for the
    nearest pixel within it.
    """

    def __init__(
        self, x: Buffer, place: Sequence[tirx.Expr], gaps: Sequence[int], width: int
    ) -> None:
        (image, top, left), (_, height, columns, channels) = place, x.shape
        rows, across = (
            [tirx.max(tirx.min(start + i * gap, extent - 1), 0) for i in (2, 3)]
            for start, gap, extent in zip((top, left), gaps, (height, columns), strict=True)
        )
        self._x, self._width = x, width
        self._starts = [
            snapshot(((image * height + row) * columns + column) * channels)
            for row, column in itertools.product(rows, across)
        ]
        self._whole, *self._central = (Variable(splat(0, width)) for _ in range(5))

    def add(self, values: Sequence[tirx.Expr]) -> None:
        self._whole.value += functools.reduce(operator.add, (x * x for x in values))

    def add_central(self, channel: tirx.Expr) -> None:
        for total, start in zip(self._central, self._starts, strict=True):
            value = let(pixels(self._x, start + channel, self._width))
            total.value += value * value

    def are_even(self) -> tirx.Expr:
        """A pixel of zeros counts as one of ones, or sparse images would never be even."""
        ones = splat(int(self._x.shape[-1]), 1)
        sums = [snapshot(sum_of_lanes(total.value)) for total in self._central]
        least = functools.reduce(tirx.min, (tirx.Select(x > 0, x, ones) for x in sums))
        return snapshot(sum_of_lanes(self._whole.value) < least * _MAX_ENERGY)


def stage_pixels(
    x: Buffer,
    place: Sequence[tirx.Expr],
    gaps: Sequence[int],
    into: Buffer,
    at: tirx.Expr,
    stride: int,
) -> None:
    """Copy a patch's 36 pixels, with their padding, to where its transforms would lie."""
    (image, top, left), (_, height, columns, channels) = place, x.shape
    with loop(36) as position:
        i, j = divide(position, 6)
        row, column = snapshot(top + i * gaps[0]), snapshot(left + j * gaps[1])
        inside = snapshot(tirx.all(row >= 0, row < height, column >= 0, column < columns))
        with loop(channels) as c:
            value = pixels(x, ((image * height + row) * columns + column) * channels + c)
            put(into, position * stride + at + c, tirx.if_then_else(inside, value, splat(0, 1)))


def _recovery(tap: tirx.Expr) -> list[tuple[tirx.Expr, tirx.Expr]]:
    """Two positions of the transformed weights, and their factors in a tap: `4 u[0]`,
    `3 u[2] - 3 u[1]` or `u[5]`."""

    def chosen(*values: float) -> tirx.Expr:
        first, second, third = (
            tirx.const(n, "int64" if isinstance(n, int) else "float32") for n in values
        )
        return snapshot(tirx.Select(tap < 1, first, tirx.Select(tap < 2, second, third)))

    return [(chosen(0, 2, 5), chosen(4.0, 3.0, 1.0)), (chosen(0, 1, 5), chosen(0.0, -3.0, 0.0))]


def convolve_patch(
    tile: Tile,
    weights: Buffer,
    pixels: tuple[Buffer, tirx.Expr, int],
    results: tuple[Buffer, tirx.Expr, int],
    outputs: int,
) -> None:
    """A staged patch's 16 outputs, from the transformed `weights`.

    `pixels` and `results` are each a buffer, an offset, and the stride between positions.
    """
    (staged, source, wide), (products, target, narrow) = pixels, results
    (*_, blocks, inputs, _), width = weights.shape, tile.width
    with loop(blocks) as block, loop(tile.vectors) as v:
        sums = [Variable(splat(0, width)) for _ in range(16)]
        with loop(3) as down, loop(3) as across:
            parts = [
                (snapshot(((i * 6 + j) * blocks + block) * inputs * tile.block + v * width), a * b)
                for (i, a), (j, b) in itertools.product(_recovery(down), _recovery(across))
            ]
            first = snapshot(source + (down * 6 + across) * wide)
            with loop(inputs) as k:
                terms = [
                    load(weights, at + k * tile.block, width) * splat(factor, width)
                    for at, factor in parts
                ]
                weight = let((terms[0] + terms[1]) + (terms[2] + terms[3]))
                for n, total in enumerate(sums):
                    value = load(staged, first + (n // 4 * 6 + n % 4) * wide + k)
                    total.value += splat(value, width) * weight
        at = snapshot(target + start_of(block, tile.block, outputs) + v * width)
        for n, total in enumerate(sums):
            put(products, n * narrow + at, total.value)
