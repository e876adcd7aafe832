"""Weights in the order in which a kernel reads them.

Constants are packed once, in NumPy. Weights that are known only at run time get a compute.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from tvm import te, tirx

from .._tirkit import Dot, Tile, ceil_div
from ._gaps import GAP, weight_or_gap
from ._tile import pack_blocks
from ._vectors import start_of


class RuntimeWeight(NamedTuple):
    """Weights that are known only at run time."""

    shape: tuple[int, ...]


class Packing(NamedTuple):
    """How to pack a `RuntimeWeight`, and the shape that it then has."""

    shape: tuple[int, ...]
    element: Callable[..., tirx.Expr]  # of the weights and the indices

    def compute(self, weight: te.Tensor) -> te.Tensor:
        shape = [tirx.const(dim, "int64") for dim in self.shape]
        return te.compute(shape, lambda *indices: self.element(weight, *indices), name="pack")


Weight: TypeAlias = np.ndarray | RuntimeWeight  # `[O, I / groups, H, W]`
Packed: TypeAlias = np.ndarray | Packing


def _merge_groups(weight: np.ndarray, groups: int, joined: int) -> np.ndarray:
    """As `[groups / joined, depth, outputs]`."""
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    parts = weight.reshape(groups // joined, joined, outputs, *weight.shape[1:])
    if joined == 1:
        return parts[:, 0].transpose(0, 3, 4, 2, 1).reshape(groups, -1, outputs)
    shape = (len(parts), *weight.shape[2:], joined, inputs, joined, outputs)
    merged = np.full(shape, GAP, weight.dtype)
    for i in range(joined):
        merged[:, :, :, i, :, i] = parts[:, i].transpose(0, 3, 4, 2, 1) + 0
    return merged.reshape(len(parts), -1, joined * outputs)


def for_tiles(weight: Weight, groups: int, joined: int, tile: Tile) -> Packed:
    """Blocks of output channels, each by rows, columns and input channels.

    Each `joined` neighbouring groups become one, by way of gaps.
    """
    if isinstance(weight, np.ndarray):
        return pack_blocks(tile, _merge_groups(weight, groups, joined))
    total, inputs, height, width = weight.shape
    each = total // groups
    outputs = each * joined

    def element(w: te.Tensor, group: tirx.Var, block: tirx.Var, *rest: tirx.Var) -> tirx.Expr:
        row, column, part, channel, lane = rest
        output = start_of(block, tile.block, outputs) + lane
        value = w[group * outputs + output, channel, row, column]
        return value if joined == 1 else weight_or_gap(value, tirx.EQ(output // each, part))

    blocks = ceil_div(outputs, tile.block)
    return Packing((groups // joined, blocks, height, width, joined, inputs, tile.block), element)


def in_words(packed: np.ndarray, runs: int, dot: Dot) -> np.ndarray:
    """Integer blocks `[..., depth, block]` with `dot.group` steps of the sum in each int32.

    The sum is made in `runs`, and zeros fill the last word of each.
    """
    *outer, _, block = packed.shape
    apart = packed.astype(dot.weight).reshape(-1, packed.shape[-2] // runs, block)
    apart = np.pad(apart, [(0, 0), (0, -apart.shape[1] % dot.group), (0, 0)])
    words = apart.reshape(*outer, -1, dot.group, block).swapaxes(-1, -2)
    return np.ascontiguousarray(words).view("int32")[..., 0]


def for_channels(weight: Weight, bias: np.ndarray, width: int) -> Packed:
    """For each vector of a depthwise convolution's channels, its bias and then its taps.

    With a `RuntimeWeight` the bias is zero.
    """
    channels, _, rows, columns = weight.shape
    if isinstance(weight, np.ndarray):
        starts = np.minimum(np.arange(0, channels, width), channels - width)
        table = np.vstack([bias, weight.reshape(channels, -1).T])
        return np.stack([table[:, start : start + width] for start in starts])

    def element(w: te.Tensor, piece: tirx.Var, entry: tirx.Var, lane: tirx.Var) -> tirx.Expr:
        channel, tap = start_of(piece, width, channels) + lane, tirx.max(entry - 1, 0)
        return tirx.Select(entry > 0, w[channel, 0, tap // columns, tap % columns], 0.0)

    return Packing((ceil_div(channels, width), 1 + rows * columns, width), element)
