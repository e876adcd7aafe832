"""A call's arguments, sorted into arrays and compile-time constants."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
from tvm import te

from ..autodiff import mapped
from ..errors import InvalidTypeError, InvalidValueError
from ._arrays import is_array, to_numpy
from ._state import PLAIN, attributes_key, float_bits

all_ints = frozenset({int}).issuperset  # takes types


class TensorArgumentError(InvalidTypeError):
    """A `te.Tensor` stands where an array is needed."""


def describe(
    name: str, value: Any, arrays: list[Any], accept: Callable[[str, Any], Any] = to_numpy
) -> Any:
    """A key for all that a compile depends on in `value`, bar shapes.

    Each array in it goes onto `arrays`, as `accept` returns it. Constants differ by type and bits,
    and objects also by their attributes.
    """
    kind = type(value)
    if kind in PLAIN:
        return kind, value
    if kind is float:
        return kind, float_bits(value)
    if isinstance(value, (list, tuple)):
        return kind, *[describe(name, item, arrays, accept) for item in value]
    if is_array(value):
        array = accept(name, value)
        arrays.append(array)
        return None, array.dtype, len(array.shape)
    if isinstance(value, np.generic):
        return kind, value.tobytes()
    if isinstance(value, dict):
        return kind, *[(key, describe(name, item, arrays, accept)) for key, item in value.items()]
    if isinstance(value, te.Tensor):
        raise TensorArgumentError(f"{name} is a te.Tensor, but this call takes arrays")
    if not isinstance(value, Hashable):
        raise InvalidTypeError(f"{name} must be an array or hashable, not {kind.__name__}")
    return kind, value, attributes_key(value)


def replace_arrays(value: Any, replacements: Iterator[Any]) -> Any:
    """`value` with the next of `replacements` for each array, in the order of `describe`."""
    return mapped(lambda item: next(replacements) if is_array(item) else item, value)


@functools.lru_cache(256)
def is_lod(name: str) -> bool:
    return name == "lod" or name.endswith("_lod")


def lod_array(name: str, offsets: list[Any] | tuple[Any, ...]) -> np.ndarray:
    """A `lod` given as a list is data, not a constant: a new one must not cost a compile."""
    for offset in () if all_ints(map(type, offsets)) else offsets:
        if type(offset) is not int and not isinstance(offset, np.integer):
            raise InvalidTypeError(f"{name} must hold integers, not {type(offset).__name__}")
    try:
        return np.array(offsets, np.int64)
    except OverflowError:
        raise InvalidValueError(f"{name} holds an offset beyond int64") from None
