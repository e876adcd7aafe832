"""Checks of what a program declares: dtypes, attributes, axes and sizes."""

import re
from collections.abc import Sequence

from .._limits import check_extents
from .._tirkit import Extent
from ..errors import InvalidValueError, UnsupportedError

_DTYPES = {
    *("bool", "float16", "bfloat16", "float32", "float64"),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
}


def check_dtype(dtype: str) -> str:
    """`dtype` as a plain string, if TVM can compute with it."""
    if dtype not in _DTYPES:
        raise UnsupportedError(f"dtype {dtype!r} is not supported")
    return str(dtype)


def check_choice(name: str, value: str, *choices: str) -> None:
    """Refuse an attribute that is none of `choices`."""
    if value not in choices:
        raise UnsupportedError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def normalize_axis(axis: int, rank: int, name: str) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidValueError(f"{name} is {axis}, which is out of range for rank {rank}")
    return axis % rank


def check_positive(name: str, values: Sequence[int], count: int = 2) -> None:
    """Refuse anything but a positive integer for each spatial axis."""
    if len(values) != count or min(values) < 1:
        raise InvalidValueError(f"{name} must be {count} positive integers, not {list(values)}")


def identifier(name: str) -> str:
    """An input's name as a variable's, which TVM carries into generated source."""
    return re.sub(r"^(?![A-Za-z])|\W", "_", name, flags=re.ASCII)


def check_size(shape: Sequence[Extent]) -> None:
    """Refuse a shape whose known extents alone are more than any tensor can have."""
    check_extents([n if isinstance(n, int) else -1 for n in shape])
