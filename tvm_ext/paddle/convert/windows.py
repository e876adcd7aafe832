"""Paddle's names for the layouts and the padding of images."""

from collections.abc import Sequence

from ... import lowering
from ..._tirkit import Extent
from ...errors import InvalidValueError
from ...lowering import Term, check_choice


def image_sizes(x: Term, data_format: str, count: int = 2) -> tuple[list[Extent], bool]:
    """The `count` spatial extents of a batch of images, and whether its channels come last."""
    letters = "DHW"[-count:]
    # Whatever the rank, Paddle may use the names for two axes.
    first, last = ("NCHW", f"NC{letters}", "AnyLayout"), ("NHWC", f"N{letters}C")
    check_choice("data_format", data_format, *dict.fromkeys(first + last))
    _, axes = lowering.spatial_axes(x, count, data_format in last)
    return [x.shape[axis] for axis in axes], data_format in last


def resolve_padding(
    algorithm: str,
    paddings: Sequence[int],
    sizes: Sequence[Extent],
    windows: Sequence[int],
    strides: Sequence[int],
) -> list[tuple[Extent, Extent]]:
    """The padding before and after each axis."""
    check_choice("padding_algorithm", algorithm, "EXPLICIT", "SAME", "VALID")
    if algorithm == "VALID":
        return [(0, 0)] * len(sizes)
    if algorithm == "SAME":
        return list(map(lowering.same_padding, sizes, windows, strides))
    count = len(sizes)
    if len(paddings) not in (count, 2 * count) or min(paddings) < 0:
        raise InvalidValueError(
            f"paddings must be {count} or {2 * count} integers from 0 up, not {list(paddings)}"
        )
    if len(paddings) == count:
        return [(padding, padding) for padding in paddings]
    return list(zip(paddings[::2], paddings[1::2], strict=True))
