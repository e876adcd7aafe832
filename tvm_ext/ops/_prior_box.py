"""SSD's default boxes."""

import math
from collections.abc import Sequence

import numpy as np
from tvm import te, tirx

from .._tirkit import ALL_DTYPES, WIDE_FLOATS, dtype_of, int64
from ._arguments import Arguments
from ._boxes import by_axis, constants
from ._guards import Requirement, guarded, undecided
from ._table import operator

_check = Arguments("prior_box")
_MAX_PRIORS = 1024  # for each cell; their sizes are constants in the kernel


@operator(WIDE_FLOATS, vision=True)
def prior_box(
    input: te.Tensor,
    image: te.Tensor,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] | None = None,
    aspect_ratios: Sequence[float] = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[te.Tensor, te.Tensor]:
    """The prior boxes of each cell of a feature map, and their variances, both `[H, W, P, 4]`.

    Only the shapes of `input` (`[_, _, H, W]`) and `image` are read. Each of `min_sizes` gives a
    box for each aspect ratio (1, the given ones, and their inverses if `flip`), then a square
    between it and its partner in `max_sizes`; `min_max_aspect_ratios_order` puts that square
    second. `steps` is the cell's width and height in pixels, and 0 derives both from the shapes.
    Corners are fractions of the image, held to `[0, 1]` if `clip`.
    """
    _check.tensor("input", input, WIDE_FLOATS, ("N", "C", "H", "W"))
    _check.tensor("image", image, ALL_DTYPES, ("N", "C", "H", "W"))
    ratios = _ratios(_positive("aspect_ratios", aspect_ratios), _check.flag("flip", flip))
    square_second = _check.flag("min_max_aspect_ratios_order", min_max_aspect_ratios_order)
    sizes = _sizes(min_sizes, max_sizes, ratios, square_second)
    variance = _check.reals("variance", variance, count=4)
    steps = _check.reals("steps", steps, count=2)
    if not all(0 <= step < math.inf for step in steps):
        raise _check.bad_value("steps", f"must be finite and not negative, not {steps}")
    offset, clip, dtype = _check.real("offset", offset), _check.flag("clip", clip), dtype_of(input)
    has_area = tirx.min(int64(image.shape[2]), int64(image.shape[3])) > 0

    def real(value: float) -> tirx.Expr:
        return tirx.const(value, dtype)

    def edges(axis: int) -> te.Tensor:
        """The corners along one axis, which depend on a cell's position along that axis alone."""
        cells, pixels = input.shape[3 - axis], image.shape[3 - axis].astype(dtype)
        step = real(steps[axis]) if all(steps) else pixels / tirx.max(cells, 1).astype(dtype)

        halves = [size[axis] / 2 for size in sizes]
        half = te.compute((len(sizes),), lambda p: constants(p, halves, dtype), name="prior_half")

        def edge(cell: tirx.Var, p: tirx.Var, k: tirx.Var) -> tirx.Expr:
            centre = (cell.astype(dtype) + real(offset)) * step
            value = (centre + half[p] * tirx.Select(k < 2, real(-1), real(1))) / pixels
            return tirx.min(tirx.max(value, real(0)), real(1)) if clip else value

        return te.compute((cells, len(sizes), 4), edge, name=f"prior_{'xy'[axis]}")

    requirement = Requirement(has_area, "image", "must have a height and a width above 0")
    undecided(_check, [requirement])  # before TVM meets a division by 0
    xs, ys = guarded(_check, edges(0), [requirement]), edges(1)
    shape = (*input.shape[2:], len(sizes), 4)
    return (
        te.compute(
            shape, lambda h, w, p, k: by_axis(k, xs(w, p, k), ys(h, p, k)), name="prior_box"
        ),
        te.compute(shape, lambda h, w, p, k: constants(k, variance, dtype), name="prior_variance"),
    )


def _positive(name: str, given: Sequence[float]) -> list[float]:
    values = _check.reals(name, given)
    if len(values) > _MAX_PRIORS:
        raise _check.bad_value(name, f"must hold at most {_MAX_PRIORS} numbers")
    if not all(1e-18 < value < 1e18 for value in values):  # so that a product fits float32
        raise _check.bad_value(name, f"must be positive, from 1e-18 to 1e18, not {values}")
    return values


def _ratios(given: list[float], flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in given:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, float(np.float32(1 / ratio))] if flip else [ratio]
    return ratios


def _sizes(
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] | None,
    ratios: list[float],
    square_second: bool,
) -> list[tuple[float, float]]:
    """The width and the height of each of a cell's boxes."""
    smalls = _positive("min_sizes", min_sizes)
    larges = [] if max_sizes is None else _positive("max_sizes", max_sizes)
    if not smalls:
        raise _check.bad_value("min_sizes", "must not be empty")
    if larges and (len(larges) != len(smalls) or any(map(float.__le__, larges, smalls))):
        raise _check.bad_value("max_sizes", f"must exceed min_sizes one for one, not be {larges}")
    if len(smalls) * len(ratios) + len(larges) > _MAX_PRIORS:
        raise _check.bad_value(
            "min_sizes", f"and aspect_ratios give over {_MAX_PRIORS} boxes a cell"
        )
    # Paddle works these out in float32, whatever the tensors' dtype.
    sizes, roots = [], np.sqrt(np.array(ratios, np.float32))
    for i, small in enumerate(smalls):
        group = [(float(small * root), float(small / root)) for root in roots]
        if larges:
            square = float(np.sqrt(np.float32(small * larges[i])))
            group.insert(1 if square_second else len(group), (square, square))
        sizes += group
    return sizes
