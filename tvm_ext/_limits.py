"""The shapes that a program may declare."""

import math
from collections.abc import Mapping, Sequence

from .errors import InvalidValueError

# Paddle stops at rank 9, and no machine holds a tensor of 2**40 elements.
MAX_RANK = 16
MAX_ELEMENTS = 2**40

# For some of a model's inputs, their extents. None or -1 is a dynamic one.
Shapes = Mapping[str, Sequence[int | None]]


def check_extents(shape: Sequence[int]) -> None:
    """Refuse a shape that no tensor can have. -1 is a dynamic dimension."""
    if len(shape) > MAX_RANK:
        raise InvalidValueError(f"a tensor has rank {len(shape)}; the limit is {MAX_RANK}")
    if any(extent < -1 for extent in shape):
        raise InvalidValueError(f"the shape {list(shape)} has a negative extent")
    if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS:
        raise InvalidValueError(f"the shape {list(shape)} is over the limit of 2**40 elements")
