"""Images as their patches, and back. `paddings` is top, left, bottom, right."""

import math
from collections.abc import Sequence

from tvm import te, tirx

from .._tirkit import Extent, equal, int64
from ._checks import check_positive
from ._rearranging import padded
from ._terms import Term
from ._windows import check_fit, reach_of


def divided(x: Term, axis: int, parts: int) -> Extent:
    """The extent of `axis` over `parts`, which must divide it."""
    x.ctx.require(parts > 0, f"cannot divide axis {axis} by {parts}")
    x.ctx.require(equal(x.shape[axis] % parts, 0), f"axis {axis} is not a multiple of {parts}")
    return x.shape[axis] // parts


def _positions(
    x: Term,
    sizes: Sequence[Extent],
    window: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> list[Extent]:
    """How many windows fit along each axis."""
    for name, values in (("kernel_sizes", window), ("strides", strides), ("dilations", dilations)):
        check_positive(name, values)
    x.ctx.require(
        len(paddings) == 4 and min(paddings) >= 0, "paddings must be 4 integers from 0 up"
    )
    reach = reach_of(window, dilations)
    pairs = [(paddings[i], paddings[i + 2]) for i in range(2)]
    check_fit(x.ctx, sizes, reach, pairs)
    return [(sizes[i] + sum(pairs[i]) - reach[i]) // strides[i] + 1 for i in range(2)]


def unfold(
    x: Term,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Term:
    """A column for each position of the window."""
    x.require_rank("x", 4)
    counts = _positions(x, x.shape[2:], kernel_sizes, strides, paddings, dilations)
    wider = padded(x, [(0, 0), (0, 0), paddings[::2], paddings[1::2]], "constant", x.like(0))

    def source(at: list[Extent], _: list[Extent]) -> list[Extent]:
        return [*at[:2], *(at[2 + i] * dilations[i] + at[4 + i] * strides[i] for i in range(2))]

    patches = wider.rearranged("unfold", [*x.shape[:2], *kernel_sizes, *counts], source)
    return patches.reshape(
        [x.shape[0], math.prod(patches.shape[1:4]), math.prod(patches.shape[4:])]
    )


def fold(
    x: Term,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Term:
    """The sum of the columns that `unfold` makes, each at its place."""
    x.require_rank("x", 3)
    check_positive("output_sizes", output_sizes)
    counts = _positions(x, output_sizes, kernel_sizes, strides, paddings, dilations)
    x = x.require([*x.shape[:2], math.prod(counts)], "x")
    channels = divided(x, 1, math.prod(kernel_sizes))

    def fold(patches: te.Tensor) -> te.Tensor:
        taps = [te.reduce_axis((0, int64(k))) for k in kernel_sizes]

        def element(n: Extent, c: Extent, *at: Extent) -> tirx.Expr:
            reached = [at[i] + paddings[i] - taps[i] * dilations[i] for i in range(2)]
            places = [reached[i] // strides[i] for i in range(2)]
            inside = [
                tirx.all(reached[i] >= 0, reached[i] % strides[i] < 1, places[i] < counts[i])
                for i in range(2)
            ]
            term = tirx.if_then_else(
                tirx.all(*inside), patches(n, c, *taps, *places), tirx.const(0, x.dtype)
            )
            return te.sum(term, taps)

        return te.compute([*patches.shape[:2], *map(int64, output_sizes)], element, name="fold")

    return x.reshape([x.shape[0], channels, *kernel_sizes, *counts]).compute(fold)
