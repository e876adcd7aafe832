"""The geometry that convolution and pooling share."""

from collections.abc import Sequence

from tvm import tirx

from ..._tirkit import Extent
from ...errors import InvalidValueError
from .context import Context, check_choice


def spatial_axes(
    shape: Sequence[Extent], data_format: str, count: int = 2
) -> tuple[str, list[int]]:
    """TVM's name for the layout of a batch of images, and their `count` spatial axes."""
    letters = "DHW"[-count:]
    # Whatever the rank, Paddle may use the names for two axes.
    first, last = ("NCHW", f"NC{letters}", "AnyLayout"), ("NHWC", f"N{letters}C")
    check_choice("data_format", data_format, *dict.fromkeys(first + last))
    if len(shape) != count + 2:
        raise InvalidValueError(f"x must have rank {count + 2}, not shape {list(shape)}")
    if data_format in last:
        return last[1], list(range(1, count + 1))
    return first[1], list(range(2, count + 2))


def check_positive(name: str, values: Sequence[int], count: int = 2) -> None:
    """Refuse anything but a positive integer for each spatial axis."""
    if len(values) != count or min(values) < 1:
        raise InvalidValueError(f"{name} must be {count} positive integers, not {list(values)}")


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
    """The padding before and after each axis, or `None` where it depends on a dynamic dimension."""
    check_choice("padding_algorithm", algorithm, "EXPLICIT", "SAME", "VALID")
    if algorithm == "VALID":
        return [(0, 0)] * len(sizes)
    if algorithm == "SAME":
        pairs = list(map(same_padding, sizes, windows, strides))
        return pairs if all(isinstance(before, int) for before, _ in pairs) else None
    count = len(sizes)
    if len(paddings) not in (count, 2 * count) or min(paddings) < 0:
        raise InvalidValueError(
            f"paddings must be {count} or {2 * count} integers from 0 up, not {list(paddings)}"
        )
    if len(paddings) == count:
        return [(padding, padding) for padding in paddings]
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def check_fit(
    ctx: Context,
    sizes: Sequence[Extent],
    windows: Sequence[int],
    padding: Sequence[tuple[int, int]],
) -> None:
    """Refuse an image that is too small to hold one window."""
    for size, window, pair in zip(sizes, windows, padding, strict=True):
        complaint = f"the image is smaller than the window {list(windows)}"
        ctx.require(size >= max(window - sum(pair), 1), complaint)


def relax_padding(padding: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    """In Relax's order: before each axis, and then after each."""
    return tuple(pair[side] for side in (0, 1) for pair in padding)
