"""The geometry that convolution and pooling share."""

from collections.abc import Sequence
from typing import TypeAlias

from tvm import tirx

from .._tirkit import Extent, greatest
from ..errors import InvalidValueError
from ._context import Context
from ._terms import Term

Pairs: TypeAlias = Sequence[tuple[Extent, Extent]]  # what goes before and after each spatial axis


def spatial_axes(x: Term, count: int, channels_last: bool = False) -> tuple[str, list[int]]:
    """TVM's name for the layout of a batch of images, and their `count` spatial axes."""
    if x.rank != count + 2:
        raise InvalidValueError(f"x must have rank {count + 2}, not shape {x.shape}")
    letters = "DHW"[-count:]
    if channels_last:
        return f"N{letters}C", list(range(1, count + 1))
    return f"NC{letters}", list(range(2, count + 2))


def reach_of(window: Sequence[int], dilations: Sequence[int]) -> list[int]:
    """How many pixels a dilated window spans along each axis."""
    return [(k - 1) * d + 1 for k, d in zip(window, dilations, strict=True)]


def same_padding(size: Extent, window: int, stride: int) -> tuple[Extent, Extent]:
    """The padding before and after an axis that leaves `ceil(size / stride)` positions."""
    if stride == 1:
        total = window - 1
    else:
        total = window - 1 - (size + stride - 1) % stride
        total = max(total, 0) if isinstance(total, int) else tirx.max(total, 0)
    return total // 2, total - total // 2


def check_fit(
    ctx: Context,
    sizes: Sequence[Extent],
    windows: Sequence[int],
    padding: Pairs,
) -> None:
    """Refuse an image that is too small to hold one window."""
    for size, window, pair in zip(sizes, windows, padding, strict=True):
        complaint = f"the image is smaller than the window {list(windows)}"
        ctx.require(size >= greatest(window - sum(pair), 1), complaint)


def relax_padding(padding: Pairs) -> tuple[int, ...]:
    """In Relax's order: before each axis, and then after each."""
    return tuple(pair[side] for side in (0, 1) for pair in padding)


def is_known(padding: Pairs) -> bool:
    """Whether Relax's operators can take `padding`."""
    return all(isinstance(n, int) and n >= 0 for pair in padding for n in pair)
