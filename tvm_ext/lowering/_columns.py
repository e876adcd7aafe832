"""Patches put back into images of any rank, whose sizes may be dynamic."""

import math
from collections.abc import Sequence

from .._tirkit import Extent, equal, greatest
from ._indexing import scattered
from ._terms import Term, arange, full, number


def summed_patches(
    x: Term,
    sizes: Sequence[Extent],
    window: Sequence[Extent],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Term:
    """As `fold`, by a scatter. `paddings` has what goes before each axis, and then after each."""
    ctx, count, window = x.ctx, len(sizes), x.ctx.new_shape(window, "the window")
    wider = [n + paddings[i] + paddings[count + i] for i, n in enumerate(sizes)]
    places = number(ctx, 0, "int64")
    for i in range(count):
        reach = (window[i] - 1) * dilations[i] + 1
        ctx.require(reach <= wider[i], "the image is smaller than the window")
        [starts] = ctx.new_shape([(wider[i] - reach) // strides[i] + 1], "the patches")
        taps = (arange(ctx, window[i]) * dilations[i]).along(i, 2 * count)
        places = (
            places * wider[i]
            + taps
            + (arange(ctx, starts) * strides[i]).along(count + i, 2 * count)
        )
    area, (batch, rows, columns) = math.prod(window), x.shape
    [channels] = ctx.new_shape([rows // greatest(area, 1)], "the channels")
    ctx.require(equal(channels * area, rows), "axis 1 is not a multiple of the window's size")
    ctx.require(equal(math.prod(places.shape[count:]), columns), "axis 2 must count the patches")
    planes = batch * channels
    terms = x.reshape([planes, area * columns]).moved(0, 1)
    blank = full(ctx, [math.prod(wider), planes], 0, x.dtype)
    y = scattered(blank, [places.reshape([area * columns])], terms, "add")
    y = y.moved(0, 1).reshape([batch, channels, *wider])
    for i, n in enumerate(sizes):
        y = y.part(2 + i, paddings[i], n)
    return y
