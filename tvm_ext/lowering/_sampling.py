"""Operators that read an image between its pixels."""

import functools
from collections.abc import Sequence

from tvm import relax, te

from .. import ops
from .. import relax as ours
from .._tirkit import Extent, int64
from ..errors import InvalidValueError
from ._checks import check_choice
from ._convolution import filter_shape
from ._indexing import checked, scattered
from ._reductions import any_
from ._sorting import ranked
from ._terms import Term, arange, full, where

# With this many channels, vectors run along them, and not along the grid.
_MANY_CHANNELS = 8


def to_channels_last(x: Term) -> Term:
    """An NCHW `x` as NHWC, by a transpose that the pipeline can cancel."""
    if x.rank != 4:
        raise InvalidValueError(f"x must have 4 axes, not {x.rank}")
    return x.moved(1, 3)


def grid_sample(
    x: Term,
    grid: Term,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    halves_to_even: bool = True,
) -> Term:
    """As `tvm_ext.ops.grid_sample`. Without `halves_to_even`, a tie goes away from 0."""
    check_choice("mode", mode, "bilinear", "nearest")
    check_choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    shape, options = x.shape, (mode, padding_mode, align_corners)
    if x.rank not in (4, 5):
        raise InvalidValueError(f"x must have 4 or 5 axes, not {x.rank}")
    grid = grid.require([shape[0], *grid.shape[1:-1], x.rank - 2], "grid")
    is_last = x.rank == 4 and isinstance(shape[1], int) and shape[1] >= _MANY_CHANNELS
    if halves_to_even and not is_last:
        return x.apply(ours.grid_sample, grid, *options)
    x = to_channels_last(x) if is_last else x
    y = x.compute(ops.sample_grid, grid, *options, is_last, halves_to_even)
    return y.moved(3, 1) if is_last else y


def deformable_convolution(
    x: Term,
    offset: Term,
    weight: Term,
    mask: Term | None,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    deformable_groups: int,
    groups: int,
) -> Term:
    """The samples become the channels of a 1 x 1 convolution, whose weight is packed once."""
    filters = filter_shape(weight, 2)
    x = x.require([*x.shape[:1], filters[1] * groups, *x.shape[2:]], "x")
    options = strides, paddings, dilations, deformable_groups, groups

    def deformed_columns(x: te.Tensor, offset: te.Tensor, mask: te.Tensor | None) -> te.Tensor:
        return ops.Deformation(x, offset, mask, list(map(int64, filters)), *options).columns()

    samples = to_channels_last(x).compute(deformed_columns, offset, mask)
    depth = filters[1] * filters[2] * filters[3]
    image = samples.reshape([*samples.shape[:3], groups * depth]).moved(3, 1)
    weight = weight.moved(1, 3).reshape([filters[0], depth, 1, 1])
    return image.apply(functools.partial(relax.op.nn.conv2d, groups=groups), weight)


def affine_grid(theta: Term, sizes: Sequence[Extent], align_corners: bool) -> Term:
    """The grid, for `grid_sample`, of a batch of affine maps over images of `sizes`."""
    sizes = theta.ctx.new_shape(sizes, "output_shape")
    theta = theta.require([theta.shape[0], len(sizes), len(sizes) + 1], "theta")
    columns = theta.reshape([theta.shape[0], *[1] * len(sizes), *theta.shape[1:]])
    grid = columns.pick(-1, len(sizes))
    for axis, size in enumerate(sizes):
        i, count = arange(theta.ctx, size).astype(theta.dtype), theta.like(size)
        line = i * 2 / (count - 1).at_least(1) - 1 if align_corners else (i * 2 + 1) / count - 1
        grid = grid + line.along(1 + axis, grid.rank) * columns.pick(-1, len(sizes) - 1 - axis)
    return grid


def _by_image(x: Term, images: Term) -> tuple[Term, Term, Term]:
    """The order that sorts boxes by their `images`, its inverse, and how many each image has."""
    images, order = ranked(checked(images, x.shape[0], from_end=False), 0, None, False)
    counts = scattered(full(x.ctx, x.shape[:1], 0, "int64"), [images], images.like(1), "add")
    return order, ranked(order, 0, None, False)[1], counts


def roi_pool(x: Term, boxes: Term, images: Term, size: Sequence[int], scale: float) -> Term:
    """The maximum of each bin of each box, or 0 if it is empty. `images` is as for `roi_align`."""
    order, back, counts = _by_image(x, images)
    return x.compute(ops.roi_pool, boxes.take(order, 0), counts, size, scale)[0].take(back, 0)


def roi_align(
    x: Term,
    boxes: Term,
    images: Term,
    size: tuple[int, int],
    scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Term:
    """As `tvm_ext.ops.roi_align`, for `boxes` in any order. `images` numbers the image of each."""
    order, back, counts = _by_image(x, images)
    options = size, scale, sampling_ratio, aligned
    y = to_channels_last(x).compute(
        ops.roi_align_channels_last, boxes.take(order, 0), counts, *options
    )
    if aligned and sampling_ratio <= 0:  # a box with no area has no samples, and their mean is 0
        is_flat = any_(boxes.part(1, 2, 2) <= boxes.part(1, 0, 2), [1]).take(order, 0)
        y = where(is_flat.along(0, 4), 0, y)
    return y.take(back, 0)
