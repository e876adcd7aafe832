"""The geometry that convolution and pooling share."""

from collections.abc import Sequence

from tvm import tirx

from ...errors import InvalidValueError
from .context import Extent, check_choice


def spatial_axes(shape: Sequence[Extent], data_format: str) -> tuple[str, list[int]]:
    """TVM's name for the layout of a batch of images, and the axes of height and width."""
    check_choice("data_format", data_format, "NCHW", "NHWC", "AnyLayout")
    if len(shape) != 4:
        raise InvalidValueError(f"x must have rank 4, not shape {list(shape)}")
    return ("NHWC", [1, 2]) if data_format == "NHWC" else ("NCHW", [2, 3])


def check_pair(name: str, values: Sequence[int]) -> None:
    """Refuse anything but a positive height and width."""
    if len(values) != 2 or min(values) < 1:
        raise InvalidValueError(f"{name} must be two positive integers, not {list(values)}")


def same_padding(size: Extent, window: int, stride: int) -> tuple[Extent, Extent]:
    """The padding before and after an axis that leaves `ceil(size / stride)` positions."""
    if stride == 1:
        total = window - 1
    else:
        total = window - 1 - (size + stride - 1) % stride
        total = max(total, 0) if isinstance(total, int) else tirx.max(total, 0)
    return total // 2, total - total // 2


def resolve_padding(
    algorithm: str,
    paddings: Sequence[int],
    sizes: Sequence[Extent],
    windows: Sequence[int],
    strides: Sequence[int],
) -> list[tuple[int, int]] | None:
    """The padding before and after each axis, or `None` where it depends on an open size."""
    check_choice("padding_algorithm", algorithm, "EXPLICIT", "SAME", "VALID")
    if algorithm == "VALID":
        return [(0, 0), (0, 0)]
    if algorithm == "SAME":
        pairs = list(map(same_padding, sizes, windows, strides))
        return pairs if all(isinstance(before, int) for before, _ in pairs) else None
    if len(paddings) not in (2, 4) or min(paddings) < 0:
        raise InvalidValueError(f"paddings must be 2 or 4 integers from 0 up, not {list(paddings)}")
    if len(paddings) == 2:
        return [(padding, padding) for padding in paddings]
    return [(paddings[0], paddings[1]), (paddings[2], paddings[3])]


def check_fit(
    sizes: Sequence[Extent], windows: Sequence[int], padding: Sequence[tuple[int, int]]
) -> None:
    """Refuse an image that is too small to hold one window."""
    for size, window, pair in zip(sizes, windows, padding, strict=True):
        if isinstance(size, int) and size + sum(pair) < window:
            raise InvalidValueError(f"an image of {list(sizes)} is smaller than {list(windows)}")


def relax_padding(padding: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    """In Relax's order: top, left, bottom, right."""
    return tuple(pair[side] for side in (0, 1) for pair in padding)
