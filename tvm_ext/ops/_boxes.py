"""What the box operators share. A box is `x1, y1, x2, y2`, so `k % 2` is the axis of element k."""

from collections.abc import Sequence

from tvm import te, tirx

from .._tirkit import equal
from .._vmath import real


def constants(index: tirx.Expr, values: Sequence[float], dtype: str, first: int = 0) -> tirx.Expr:
    """`values[index - first]`. Once a loop over `index` is unrolled, no choice is left."""
    if len(set(values)) == 1:
        return tirx.const(values[0], dtype)
    half = len(values) // 2
    low = constants(index, values[:half], dtype, first)
    return tirx.Select(
        index < first + half, low, constants(index, values[half:], dtype, first + half)
    )


def by_axis(k: tirx.Expr, along_x: tirx.Expr, along_y: tirx.Expr) -> tirx.Expr:
    return tirx.Select(equal(k % 2, 0), along_x, along_y)


def side(boxes: te.Tensor, row: tirx.Expr, axis: tirx.Expr | int, pixel: int) -> tirx.Expr:
    """A box's length along `axis`. `pixel` is 1 if the far corner is itself a pixel of the box."""
    length = boxes[row, axis + 2] - boxes[row, axis]
    return length + real(pixel, length) if pixel else length


def decoded_corner(
    prior: te.Tensor, row: tirx.Expr, k: tirx.Expr, shift: tirx.Expr, growth: tirx.Expr, pixel: int
) -> tirx.Expr:
    """Element k of a prior box that is moved by `shift` of its length, and scaled by `growth`."""
    length = side(prior, row, k % 2, pixel)
    centre = shift * length + (length * 0.5 + prior[row, k % 2])
    half = growth * length * 0.5
    return tirx.Select(k < 2, centre - half, centre + half - real(pixel, half))
