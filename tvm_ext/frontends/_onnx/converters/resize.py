"""Images at other sizes and places."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tvm import relax

from .... import lowering
from ...._tirkit import Extent, same_extent
from ....errors import InvalidValueError
from ....lowering import Term, check_choice, extents, floor, vector, where, widened
from .._table import Node, converts, formula

_PLACEMENTS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)
_ROUNDINGS = {
    "round_prefer_floor": lambda place: (place - 0.5).apply(relax.op.ceil),
    "round_prefer_ceil": lambda place: floor(place + 0.5),
    "floor": floor,
    "ceil": lambda place: place.apply(relax.op.ceil),
}
_MAX_REPEATS = 64


class _Axis(NamedTuple):
    """One axis that is resized."""

    number: int
    old: Extent
    new: Extent
    scale: Term  # a 0-D float32
    is_ratio: bool  # whether the scale is known to be `new / old`

    @property
    def repeats(self) -> bool:
        multiples = range(1, _MAX_REPEATS + 1)
        return self.is_ratio and any(same_extent(self.old * k, self.new) for k in multiples)

    @property
    def stays(self) -> bool:
        return self.is_ratio and same_extent(self.old, self.new)

    def places(self, placement: str, ends: Sequence[Term]) -> Term:
        """Where in the input each sample lies, in float32."""
        i = lowering.arange(self.scale.ctx, self.new).astype("float32")
        old, new = i.like(self.old), i.like(self.new)
        if placement == "align_corners":
            return i * (old - 1) / (new - 1).at_least(1)
        if placement == "tf_crop_and_resize":
            along = ends[0] * (old - 1) + i * (ends[1] - ends[0]) * (old - 1) / (new - 1).at_least(
                1
            )
            return where(new > 1, along, (ends[0] + ends[1]) * (old - 1) / 2)
        if placement in ("asymmetric", "tf_half_pixel_for_nn"):
            return (i if placement == "asymmetric" else i + 0.5) / self.scale
        if placement == "half_pixel_symmetric":
            return old / 2 * (1 - new / (self.scale * old)) + (i + 0.5) / self.scale - 0.5
        centres = (i + 0.5) / self.scale - 0.5
        return centres if placement == "half_pixel" else where(new > 1, centres, 0)


def _by_scales(x: Term, axes: Sequence[int], scales: Term) -> list[_Axis]:
    scales = scales.require([len(axes)], "scales").astype("float32")
    made = []
    for i, axis in enumerate(axes):
        old, scale = x.shape[axis], scales.part(0, i, 1)
        [new] = x.ctx.new_shape(lowering.scaled_sizes([old], scale), "the size")
        factor = math.nan if scale.value is None else scale.value.item()
        is_ratio = factor.is_integer() or (isinstance(new, int) and old * factor == new)
        made.append(_Axis(axis, old, new, scale.reshape([]), is_ratio))
    return made


def _by_sizes(x: Term, axes: Sequence[int], sizes: Term, policy: str) -> list[_Axis]:
    check_choice("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    old, sizes = [x.shape[axis] for axis in axes], sizes.require([len(axes)], "sizes")
    lengths = vector(x.ctx, old).astype("float32")
    ratios = sizes.astype("float32") / lengths
    scales = [ratios.pick(0, i) for i in range(len(axes))]
    if policy != "stretch":
        scales = [ratios.reduce("min" if policy == "not_larger" else "max")] * len(axes)
        sizes = floor(lengths * scales[0] + 0.5).astype("int64")
    new = x.ctx.new_shape(extents(sizes, "sizes"), "sizes")
    return [_Axis(*row, policy == "stretch") for row in zip(axes, old, new, scales, strict=True)]


def _as_image(
    x: Term, axes: Sequence[_Axis], mode: str, placement: str, rounding: str
) -> Term | None:
    """The result in the form that gets a layer's kernel, if that places samples as ONNX does."""
    if not (3 <= x.rank <= 5 and all(axis.number > 1 and axis.is_ratio for axis in axes)):
        return None
    new = {axis.number: axis.new for axis in axes}
    sizes = [new.get(number, x.shape[number]) for number in range(2, x.rank)]
    centres_single = placement != "pytorch_half_pixel"
    placement = placement.removeprefix("pytorch_").removesuffix("_symmetric")
    if mode != "nearest":
        is_known = placement in ("half_pixel", "align_corners", "asymmetric")
        return (
            lowering.resize(x, sizes, mode, placement, None, centres_single) if is_known else None
        )
    takes_own = (placement, rounding[:5]) in (("asymmetric", "floor"), ("half_pixel", "round"))
    if takes_own and all(axis.repeats for axis in axes):
        return lowering.resize(x, sizes, mode, "half_pixel")
    return None


@converts("Resize")
def resize(
    node: Node,
    x: Term,
    roi: Term | None = None,
    scales: Term | None = None,
    sizes: Term | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Term:
    placement, is_old = coordinate_transformation_mode, node.opset < 11
    if is_old:
        roi, scales, placement, nearest_mode = None, roi, "asymmetric", "floor"
    check_choice("mode", mode, "nearest", "linear", "cubic")
    check_choice("coordinate_transformation_mode", placement, *_PLACEMENTS)
    check_choice("nearest_mode", nearest_mode, *_ROUNDINGS)
    numbers = list(map(x.axis, axes or range(x.rank)))
    if sizes is not None and not same_extent(sizes.size, 0):
        every = _by_sizes(x, numbers, sizes, keep_aspect_ratio_policy)
    elif scales is not None and not same_extent(scales.size, 0):
        every = _by_scales(x, numbers, scales)
    else:
        raise InvalidValueError("it has neither scales nor sizes")
    crops = placement == "tf_crop_and_resize"
    if crops:
        x.ctx.require(roi is not None, "tf_crop_and_resize needs roi")
        roi = roi and roi.require([2 * len(every)], "roi").astype("float32")
    moved = [axis for axis in every if crops or not axis.stays]
    y = x if mode == "nearest" else widened(lowering.as_float(x))
    is_plain = not (antialias or exclude_outside) and (mode != "cubic" or cubic_coeff_a == -0.75)
    image = _as_image(y, moved, mode, placement, nearest_mode) if moved and is_plain else None
    beyond = []
    for axis in reversed(moved) if image is None else ():
        x.ctx.require(axis.old > 0, f"axis {axis.number} is empty")
        first = numbers.index(axis.number)
        ends = [roi.pick(0, first + side) for side in (0, len(every))] if roi and crops else []
        places = axis.places(placement, ends)
        if mode == "nearest":
            whole = _ROUNDINGS[nearest_mode](places)
            if is_old:  # which rounds up where it shrinks
                whole = where(axis.scale < 1, _ROUNDINGS["ceil"](places), whole)
            y = y.take(whole.astype("int64"), axis.number)
        else:
            width = (1 / axis.scale).at_least(1)
            stretch = (width, lowering.length_of(_ROUNDINGS["ceil"](width))) if antialias else None
            how = mode, cubic_coeff_a, stretch, bool(exclude_outside)
            y = lowering.interpolated(y, axis.number, places, *how)
        if crops:
            beyond.append(((places < 0) | (places > axis.old - 1)).along(axis.number, x.rank))
    for is_beyond in beyond:
        y = where(is_beyond, extrapolation_value, y)
    y = image or y
    if y.is_float and not x.is_float:
        y = lowering.clip(lowering.rounded(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return y.astype(x.dtype)


@converts("Upsample")
def upsample(node: Node, x: Term, scales: Term, *, mode: str = "nearest") -> Term:
    return resize(node._replace(opset=10), x, scales, mode=mode)


@formula("GridSample")
def grid_sample(
    x: Term,
    grid: Term,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Term:
    check_choice("mode", mode := mode.removeprefix("bi"), "linear", "nearest", "cubic")
    x.require_rank("x", 4, 5)
    grid, aligns = grid.astype(x.dtype), bool(align_corners)
    if mode == "linear" or (mode == "nearest" and padding_mode != "reflection"):
        return lowering.grid_sample(
            x, grid, mode.replace("linear", "bilinear"), padding_mode, aligns
        )
    pixels = lowering.grid_pixels(x, grid, aligns)
    if mode == "nearest":  # a tie is broken before it is reflected
        return lowering.at_pixels(x, list(map(lowering.rounded, pixels)), padding_mode, aligns)
    if padding_mode == "border":  # a point beyond the image moves to the nearest pixel
        margin = 0 if aligns else 0.5
        pixels = [
            where((i < -margin) | (i - margin > n - 1), lowering.clip(i, 0, n - 1), i)
            for i, n in zip(pixels, x.shape[2:], strict=True)
        ]
    return lowering.cubic_samples(x, pixels, padding_mode, aligns)


@formula("AffineGrid")
def affine_grid(theta: Term, size: Term, *, align_corners: int = 0) -> Term:
    batch, _, *sizes = extents(size, "size")
    theta = theta.require([*theta.ctx.new_shape([batch], "size"), *theta.shape[1:]], "theta")
    return lowering.affine_grid(theta, sizes, bool(align_corners))
