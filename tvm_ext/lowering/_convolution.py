"""Convolutions and their transposes, along 1 to 3 axes."""

import functools
from collections.abc import Sequence
from typing import Literal

from tvm import relax, te, tirx

from .._tirkit import Extent, int64, same_extent
from ..errors import InvalidValueError
from ._checks import check_positive
from ._terms import Term
from ._windows import (
    Pairs,
    check_fit,
    is_known,
    reach_of,
    relax_padding,
    same_padding,
    spatial_axes,
)


def filter_shape(weight: Term, count: int) -> list[int]:
    """The shape of the weight of a convolution along `count` axes, which must be known."""
    if weight.rank != count + 2 or not all(isinstance(n, int) for n in weight.shape):
        raise InvalidValueError(
            f"the filter must have {count + 2} known extents, not {weight.shape}"
        )
    return weight.shape


def _moved(x: te.Tensor, before: Sequence[Extent], shape: Sequence[Extent]) -> te.Tensor:
    """The part of `x` that starts at `before` and has `shape`. Beyond its edges is 0."""

    def element(*at: Extent) -> Extent:
        source = [i + offset for i, offset in zip(at, before, strict=True)]
        inside = [
            tirx.all(i >= 0, i < n)
            for i, n, new, offset in zip(source, x.shape, shape, before, strict=True)
            if not (same_extent(n, new) and same_extent(offset, 0))
        ]
        return (
            tirx.if_then_else(tirx.all(*inside), x(*source), tirx.const(0, x.dtype))
            if inside
            else x(*at)
        )

    return te.compute(list(map(int64, shape)), element, name="moved")


def convolution(
    x: Term,
    weight: Term,
    strides: Sequence[int],
    padding: Pairs | Literal["same", "same_lower"],
    dilations: Sequence[int],
    groups: int = 1,
    channels_last: bool = False,
) -> Term:
    """`weight` is `[filters, channels / groups, *window]`.

    "same" pads so that `ceil(size / stride)` positions are left. An odd pixel goes after the
    image, or with "same_lower" before it.
    """
    filters, count = filter_shape(weight, len(strides)), len(strides)
    check_positive("strides", strides, count)
    check_positive("dilations", dilations, count)
    layout, axes = spatial_axes(x, count, channels_last)
    if groups < 1 or filters[0] % groups:
        raise InvalidValueError(f"groups is {groups}, but there are {filters[0]} filters")
    shape, reach = x.shape, reach_of(filters[2:], dilations)
    shape[layout.index("C")] = filters[1] * groups
    x, sizes = x.require(shape, "x"), [shape[axis] for axis in axes]
    pairs = padding
    if isinstance(pairs, str):
        order = -1 if padding == "same_lower" else 1
        pairs = [(p[::order][0], p[::order][1]) for p in map(same_padding, sizes, reach, strides)]
    if is_known(pairs):
        check_fit(x.ctx, sizes, reach, pairs)
    else:  # Relax's convolution takes only constant padding
        starts = [0] * x.rank
        for i, axis in enumerate(axes):
            same = (sizes[i] - 1) // strides[i] * strides[i] + reach[i]
            starts[axis] = -pairs[i][0]
            shape[axis] = same if isinstance(padding, str) else sizes[i] + sum(pairs[i])
        x, pairs = x.compute(_moved, starts, shape), [(0, 0)] * count
    window = strides, relax_padding(pairs), dilations, groups
    convolve = getattr(relax.op.nn, f"conv{count}d")
    return x.apply(convolve, weight, *window, layout, "OI" + "DHW"[-count:])


def transposed_sizes(
    sizes: Sequence[Extent], reach: Sequence[int], strides: Sequence[int], padding: Pairs
) -> list[Extent]:
    """The extents of a transposed convolution's result, before any are added."""
    each = zip(sizes, reach, strides, padding, strict=True)
    return [(size - 1) * stride + window - sum(pair) for size, window, stride, pair in each]


def transposed_convolution(
    x: Term,
    weight: Term,
    strides: Sequence[int],
    padding: Pairs,
    extra: Sequence[Extent],
    dilations: Sequence[int],
    groups: int = 1,
    channels_last: bool = False,
) -> Term:
    """`weight` is `[channels, filters / groups, *window]`.

    `padding` is cut from the result, and `extra` is added at the end of each axis.
    """
    filters, count = filter_shape(weight, len(strides)), len(strides)
    check_positive("strides", strides, count)
    check_positive("dilations", dilations, count)
    spatial_axes(x, count)
    if groups < 1 or filters[0] % groups:
        raise InvalidValueError(f"groups is {groups}, but there are {filters[0]} channels")
    x = x.moved(-1, 1) if channels_last else x  # TVM has a kernel only for channels first
    batch, _, *sizes = x.shape
    x, reach = x.require([batch, filters[0], *sizes], "x"), reach_of(filters[2:], dilations)
    natural = transposed_sizes(sizes, reach, strides, padding)
    for i in range(count):
        x.ctx.require(sizes[i] > 0, "the image is empty")
        x.ctx.require(natural[i] + extra[i] > 0, "the padding leaves nothing of the image")
    stock = getattr(relax.op.nn, f"conv{count}d_transpose")
    convolve = functools.partial(stock, dilation=dilations, groups=groups)
    if is_known(padding) and all(
        isinstance(extra[i], int) and 0 <= extra[i] < strides[i] and max(padding[i]) < reach[i]
        for i in range(count)
    ):
        y = x.apply(convolve, weight, strides, relax_padding(padding), extra)
    else:
        shape = x.ctx.new_shape([natural[i] + extra[i] for i in range(count)], "the result")
        y = x.apply(convolve, weight, strides)
        y = y.compute(_moved, [0, 0, *(pair[0] for pair in padding)], [*y.shape[:2], *shape])
    return y.moved(1, -1) if channels_last else y
