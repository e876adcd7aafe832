"""Convolutions and pools."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .... import lowering
from ...._tirkit import Extent, greatest
from ....errors import UnsupportedError
from ....lowering import Pairs, Sliding, Term, arange, check_choice, check_positive, reach_of
from .._table import converts, formula

Numbers: TypeAlias = Sequence[int] | None

_SAME = ("SAME_UPPER", "SAME_LOWER")


def _each(name: str, values: Numbers, count: int) -> list[int]:
    """A positive number for each spatial axis, by default 1."""
    check_positive(name, values := values or [1] * count, count)
    return list(values)


def _pairs(x: Term, pads: Numbers, auto_pad: str = "NOTSET") -> Pairs:
    check_choice("auto_pad", auto_pad, "NOTSET", "VALID", *_SAME)
    count = x.rank - 2
    x.ctx.require(1 <= count <= 3, f"x must have rank 3, 4 or 5, not {x.rank}")
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * count
    fits = len(pads) == 2 * count and min(pads) >= 0
    x.ctx.require(fits, f"pads must be {2 * count} integers from 0 up, not {list(pads)}")
    return list(zip(pads[:count], pads[count:], strict=True))


def _window_of(weight: Term, count: int, kernel_shape: Numbers) -> list[int]:
    window = lowering.filter_shape(weight, count)[2:]
    fits = not kernel_shape or list(kernel_shape) == window
    weight.ctx.require(fits, f"kernel_shape is {kernel_shape}, but the weight has {window}")
    return window


def _biased(y: Term, bias: Term | None) -> Term:
    return y if bias is None else y + bias.require(y.shape[1:2], "B").along(1, y.rank)


@converts("Conv")
def convolution(
    x: Term,
    weight: Term,
    bias: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Term:
    pairs = _pairs(x, pads, auto_pad)
    count = len(_window_of(weight, len(pairs), kernel_shape))
    padding: Any = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}.get(auto_pad, pairs)
    steps, gaps = _each("strides", strides, count), _each("dilations", dilations, count)
    return _biased(lowering.convolution(x, weight, steps, padding, gaps, group), bias)


@converts("ConvTranspose")
def transposed_convolution(
    x: Term,
    weight: Term,
    bias: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Term:
    pairs = list(_pairs(x, pads, auto_pad))
    count, sizes = len(pairs), x.shape[2:]
    steps, gaps = _each("strides", strides, count), _each("dilations", dilations, count)
    reach = reach_of(_window_of(weight, count, kernel_shape), gaps)
    extra: list[Extent] = list(output_padding or [0] * count)
    x.ctx.require(len(extra) == count, f"output_padding must have {count} items")
    for i in range(count) if output_shape or auto_pad in _SAME else ():
        spare = reach[i] + extra[i] - steps[i]  # beyond `size * stride`
        if output_shape:
            spare += sizes[i] * steps[i] - output_shape[i - count]
            extra[i] += greatest(-spare, 0)
        total = greatest(spare, 0)
        less, more = total // 2, total - total // 2
        pairs[i] = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    y = lowering.transposed_convolution(x, weight, steps, pairs, extra, gaps, group)
    return _biased(y, bias)


@formula("DeformConv")
def deformable_convolution(
    x: Term,
    weight: Term,
    offset: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    *,
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    offset_group: int = 1,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Term:
    _window_of(weight, 2, kernel_shape)
    pairs = _pairs(x, pads)
    margins = [min(pair) for pair in pairs]
    uneven = [[n - min(pair) for n in pair] for pair in pairs]
    x = lowering.padded(x, [(0, 0), (0, 0), *uneven], "constant", x.like(0))
    how = _each("strides", strides, 2), margins, _each("dilations", dilations, 2)
    y = lowering.deformable_convolution(x, offset, weight, mask, *how, offset_group, group)
    return _biased(y, bias)


def _sliding(
    x: Term,
    window: Sequence[int],
    strides: Numbers,
    dilations: Numbers,
    pads: Numbers,
    auto_pad: str,
    ceil_mode: int,
) -> Sliding:
    pairs, count = _pairs(x, pads, auto_pad), x.rank - 2
    check_positive("kernel_shape", window, count)
    steps, gaps = _each("strides", strides, count), _each("dilations", dilations, count)
    each = list(zip(x.shape[2:], reach_of(window, gaps), steps, strict=True))
    if auto_pad in _SAME:
        same = [lowering.same_padding(*axis) for axis in each]
        pairs = same if auto_pad == "SAME_UPPER" else [(more, less) for less, more in same]
        return Sliding(window, steps, pairs, dilations=gaps)
    sliding = Sliding(window, steps, pairs, dilations=gaps)
    rests = [(n + sum(pair) - k) % s for (n, k, s), pair in zip(each, pairs, strict=True)]
    is_even = all(isinstance(rest, int) and not rest for rest in rests)
    starts_inside = all(pair[1] < k for (_, k, _), pair in zip(each, pairs, strict=True))
    return sliding.rounded_up() if ceil_mode and not (is_even and starts_inside) else sliding


def _places_of_maxima(x: Term, sliding: Sliding, by_columns: bool) -> Term:
    """In the whole of `x`, and not only within a channel."""
    places, sizes = lowering.max_pool_with_places(x, sliding)[1].astype("int64"), x.shape[2:]
    if by_columns:
        rest, places = places, places.like(0)
        for n in reversed(sizes):
            rest, places = rest // n, places * n + rest % n
    planes = arange(x.ctx, x.shape[0] * x.shape[1]).reshape([*x.shape[:2], *[1] * len(sizes)])
    return planes * math.prod(sizes) + places


@converts("MaxPool")
def max_pool(
    x: Term,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    storage_order: int = 0,
    strides: Numbers = None,
) -> tuple[Term, Callable[[], Term]]:
    sliding = _sliding(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    real = x if x.is_float else x.astype("float32")
    return (
        lowering.pool(x, "max", sliding),
        lambda: _places_of_maxima(real, sliding, bool(storage_order)),
    )


@converts("AveragePool")
def average_pool(
    x: Term,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Term:
    sliding = _sliding(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if count_include_pad and sliding.overhang and max(sliding.steps) > 1:
        raise UnsupportedError(
            "ONNX leaves open what a dilated window counts with ceil_mode and count_include_pad"
        )
    # Where nothing is padded it makes no difference, and the pool may have a layer's kernel.
    counts_padding = bool(count_include_pad) and (auto_pad in _SAME or any(pads or ()))
    return lowering.pool(x, "avg", sliding, counts_padding)


@formula("LpPool")
def lp_pool(
    x: Term,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    p: float = 2,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Term:
    sliding = _sliding(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return lowering.power(lowering.pool(lowering.power(abs(x), p), "sum", sliding), 1 / p)


converts("GlobalAveragePool")(lambda x: x.mean(range(2, x.rank), True))
converts("GlobalMaxPool")(lambda x: lowering.extremum(x, "max", range(2, x.rank), True))


@formula("GlobalLpPool")
def global_lp_pool(x: Term, *, p: float = 2) -> Term:
    return lowering.vector_norm(x, p, range(2, x.rank), True)


@converts("MaxUnpool")
def max_unpool(
    x: Term,
    indices: Term,
    output_shape: Term | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Numbers = None,
    strides: Numbers = None,
) -> Term:
    pairs = _pairs(x, pads)
    check_positive("kernel_shape", kernel_shape, len(pairs))
    if output_shape is None:
        steps = _each("strides", strides, len(pairs))
        shape = [*x.shape[:2], *lowering.transposed_sizes(x.shape[2:], kernel_shape, steps, pairs)]
    else:
        shape = lowering.extents(output_shape.require([x.rank], "output_shape"), "output_shape")
    shape, row = x.ctx.new_shape(shape, "the result"), [1, 1, x.size]
    places = indices.require(x.shape, "I").reshape(row)
    return lowering.unpool(x.reshape(row), places, [math.prod(shape)]).reshape(shape)


@converts("Col2Im")
def columns_to_image(
    x: Term,
    image_shape: Term,
    block_shape: Term,
    *,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Term:
    x.require_rank("x", 3)
    sizes = x.ctx.new_shape(lowering.extents(image_shape, "image_shape"), "image_shape")
    window = lowering.extents(block_shape.require([len(sizes)], "block_shape"), "block_shape")
    count, pads = len(sizes), pads or [0] * 2 * len(sizes)
    x.ctx.require(len(pads) == 2 * count, f"pads must have {2 * count} items")
    steps, gaps = _each("strides", strides, count), _each("dilations", dilations, count)
    return lowering.summed_patches(x, sizes, window, steps, pads, gaps)
