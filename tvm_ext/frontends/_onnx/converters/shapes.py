"""Operators that read a shape, or put a tensor's elements in other places."""

import math
from collections.abc import Sequence

from .... import lowering
from ...._tirkit import Extent, differ, equal, greatest, least, same_extent
from ....errors import InvalidValueError
from ....lowering import Term, check_choice, divided, extents, for_axes, integers, vector
from .._table import Node, converts

converts("Identity")(lambda x: x)
converts("Size")(lambda x: vector(x.ctx, [x.size]).reshape([]))
converts("Expand")(lambda x, shape: lowering.broadcast_with(x, extents(shape, "shape")))


@converts("Shape")
def shape_of(x: Term, *, start: int = 0, end: int | None = None) -> Term:
    return vector(x.ctx, x.shape[start:end])


@converts("Reshape")
def reshape(x: Term, shape: Term, *, allowzero: int = 0) -> Term:
    return lowering.reshape(x, extents(shape, "shape"), zero_copies=not allowzero)


@converts("Flatten")
def flatten(x: Term, *, axis: int = 1) -> Term:
    x.ctx.require(abs(axis) <= x.rank, f"axis is {axis}, which is out of range for rank {x.rank}")
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@converts("Squeeze")
def squeeze(x: Term, axes: Term | None = None) -> Term:
    def without(chosen: Sequence[int]) -> Term:
        for axis in chosen:
            x.ctx.require(equal(x.shape[axis], 1), f"axis {axis} must have an extent of 1")
        return x.reshape([n for axis, n in enumerate(x.shape) if axis not in chosen])

    if axes is not None and not same_extent(axes.size, 0):
        return for_axes(axes, x.rank, without)
    complaint = "without axes its rank depends on whether a dynamic size is 1; fix the shapes"
    for n in (n for n in x.shape if not isinstance(n, int)):
        x.ctx.require(differ(n, 1), complaint)
    return without([axis for axis, n in enumerate(x.shape) if same_extent(n, 1)])


@converts("Unsqueeze")
def unsqueeze(x: Term, axes: Term) -> Term:
    x.ctx.require(isinstance(axes.size, int), "the number of axes must be known")
    rank = x.rank + axes.size

    def with_new(chosen: Sequence[int]) -> Term:
        old = iter(x.shape)
        return x.reshape([1 if axis in chosen else next(old) for axis in range(rank)])

    return for_axes(axes, rank, with_new)


@converts("Transpose")
def transpose(x: Term, *, perm: Sequence[int] | None = None) -> Term:
    order = list(reversed(range(x.rank)) if perm is None else perm)
    x.ctx.require(sorted(order) == list(range(x.rank)), f"perm {order} does not fit rank {x.rank}")
    return x.transpose(order)


@converts("Concat")
def concat(first: Term, *others: Term, axis: int) -> Term:
    parts = [x for x in (first, *others) if not same_extent(x.shape[x.axis(axis)], 0)]
    return lowering.concat(parts or [first], axis)


@converts("Split")
def split_up(
    node: Node, x: Term, split: Term | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Term, ...]:
    count, size = node.outputs, x.shape[x.axis(axis)]
    if split is not None and not same_extent(split.size, 0):
        lengths = extents(split, "split")
    elif num_outputs is None:
        lengths = [divided(x, x.axis(axis), count)] * count
    else:
        each = (size + count - 1) // count
        x.ctx.require(each * (count - 1) <= size, f"axis {axis} is too short for {count} parts")
        lengths = [*[each] * (count - 1), size - each * (count - 1)]
    if len(lengths) != count or num_outputs not in (None, count):
        raise InvalidValueError(f"it has {count} outputs, and another number of parts")
    return tuple(lowering.split(x, axis, lengths))


@converts("Tile")
def tile(x: Term, repeats: Term) -> Term:
    return lowering.tile(x, extents(repeats.require([x.rank], "repeats"), "repeats"))


def for_each_axis(x: Term, values: Term, axes: Term | None, default: int) -> Term:
    """A vector with an item for each axis of `x`, from `values` for `axes`, which may be data."""
    places = lowering.arange(x.ctx, values.size) if axes is None else axes.flat()
    every = lowering.full(x.ctx, [x.rank], default, "int64")
    return lowering.scattered(every, [lowering.checked(places, x.rank)], values, "update")


def _margins(x: Term, pads: Term, axes: Term | None) -> list[tuple[Extent, Extent]]:
    count = x.rank if axes is None else axes.size
    sides = pads.require([2 * count], "pads").reshape([2, count])
    if axes is not None and axes.value is None:
        before, after = (
            extents(for_each_axis(x, sides.pick(0, i), axes, 0), "pads") for i in (0, 1)
        )
        return list(zip(before, after, strict=True))
    chosen = range(count) if axes is None else map(x.axis, integers(axes, "axes"))
    numbers = extents(sides, "pads")
    given = {axis: (numbers[i], numbers[count + i]) for i, axis in enumerate(chosen)}
    return [given.get(axis, (0, 0)) for axis in range(x.rank)]


_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


@converts("Pad")
def pad(
    x: Term,
    pads: Term,
    value: Term | None = None,
    axes: Term | None = None,
    *,
    mode: str = "constant",
) -> Term:
    """A negative pad cuts, and only then are the other sides filled from what is left."""
    check_choice("mode", mode, *_PAD_MODES)
    fill = x.like(0) if value is None or same_extent(value.size, 0) else value.item(x.dtype)
    pairs = _margins(x, pads, axes)
    if mode != "constant":
        x = lowering.padded(x, [[least(n, 0) for n in pair] for pair in pairs], "constant", fill)
        pairs = [(greatest(before, 0), greatest(after, 0)) for before, after in pairs]
    return lowering.padded(x, pairs, _PAD_MODES[mode], fill)


@converts("DepthToSpace")
def depth_to_space(x: Term, *, blocksize: int, mode: str = "DCR") -> Term:
    check_choice("mode", mode, "DCR", "CRD")
    x.require_rank("x", 4)
    (batch, _, height, width), k = x.shape, blocksize
    channels = divided(x, 1, k * abs(k))
    depth, order = [k, k, channels], [0, 3, 4, 1, 5, 2]
    if mode == "CRD":
        depth, order = [channels, k, k], [0, 1, 4, 2, 5, 3]
    y = x.reshape([batch, *depth, height, width]).transpose(order)
    return y.reshape([batch, channels, height * k, width * k])


@converts("SpaceToDepth")
def space_to_depth(x: Term, *, blocksize: int, mode: str = "DCR") -> Term:
    check_choice("mode", mode, "DCR", "CRD")
    x.require_rank("x", 4)
    (batch, channels, _, _), k = x.shape, blocksize
    height, width = divided(x, 2, k), divided(x, 3, k)
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    y = x.reshape([batch, channels, height, k, width, k]).transpose(order)
    return y.reshape([batch, channels * k * k, height, width])


@converts("Trilu")
def triangle(x: Term, k: Term | None = None, *, upper: int = 1) -> Term:
    x.ctx.require(x.rank >= 2, "x must have rank 2 or more")
    numbers = lowering.diagonal_numbers(x.ctx, *x.shape[-2:])
    offset = 0 if k is None else k.item("int64")
    return lowering.where(numbers >= offset if upper else numbers <= offset, x, 0)


@converts("ReverseSequence")
def reverse_sequence(x: Term, lengths: Term, *, batch_axis: int = 1, time_axis: int = 0) -> Term:
    x.ctx.require({batch_axis, time_axis} == {0, 1}, "batch_axis and time_axis must be 0 and 1")
    return lowering.reversed_sequences(x.moved(time_axis, 0), lengths).moved(0, time_axis)
