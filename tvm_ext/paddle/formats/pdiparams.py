"""The `.pdiparams` file: tensors end to end, without names, in the order of their names.

A tensor is a version (u32, 0), a count of LoD levels (u64), each level as a byte count (u64) and
offsets, a second version (u32, 0), a `Tensor` message after its byte count (u32), and the
elements. All of it is little-endian.
"""

import math
import os
import struct
from collections.abc import Container, Iterator, Mapping
from typing import BinaryIO, NamedTuple

import ml_dtypes  # noqa: F401  (it teaches NumPy the names bfloat16 and float8_*)
import numpy as np

from ...errors import InvalidValueError, UnsupportedError
from ..ir import MAX_LOD_LEVELS, TensorType, Type
from . import messages

# Real descriptions have a few bytes.
_MAX_DESCRIPTION_BYTES = 1024


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


def read(
    file: BinaryIO, size: int, declared: Mapping[str, Type], quantized: Container[str] = ()
) -> dict[str, np.ndarray]:
    """The weights in a file of `size` bytes, which must be exactly the `declared` ones.

    A `quantized` one may be stored as int8, or with more axes of 1. It is given as it is declared.
    """
    weights = {}
    for name, (offset, shape, dtype) in locate(file, size, declared, quantized).items():
        data = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
        file.seek(offset)
        if file.readinto(data.data) != data.size:  # type: ignore[attr-defined]
            raise InvalidValueError(f"is truncated: it ends inside weight {name!r}")
        weights[name] = data.view(dtype).reshape(shape)
        if name in quantized and isinstance(kind := declared[name], TensorType):
            weights[name] = weights[name].astype(kind.dtype, copy=False)
    return weights


def locate(
    file: BinaryIO, size: int, declared: Mapping[str, Type], quantized: Container[str] = ()
) -> dict[str, _Place]:
    """Check the file as `read` does, and find each weight's elements without reading them."""
    places = {
        name: _pass_tensor(file, size, name, declared[name], name in quantized)
        for name in sorted(declared)
    }
    if spare := size - file.tell():
        raise InvalidValueError(
            f"does not match the program: {spare} bytes follow its {len(places)} weights"
        )
    return places


def write(weights: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    """The file that holds `weights`, piece by piece."""
    for name in sorted(weights):
        array = weights[name]
        tensor = messages.CLASSES["Tensor"](dtype=messages.dtype_code(array.dtype.name))
        tensor.shape.extend(array.shape)
        description = tensor.SerializeToString()
        yield struct.pack("<IQII", 0, 0, 0, len(description)) + description
        yield array.astype(array.dtype.name, copy=False).tobytes()


def _pass_tensor(
    file: BinaryIO, size: int, name: str, declared: Type, is_quantized: bool
) -> _Place:
    if not isinstance(declared, TensorType):
        raise UnsupportedError(f"weight {name!r} is not a dense tensor")
    if file.tell() == size:
        raise InvalidValueError(
            f"is truncated, or does not match the program: it ends before weight {name!r}"
        )
    damaged = f"is damaged, or is not a .pdiparams file: weight {name!r} has a bad header"
    truncated = f"is truncated: it ends inside weight {name!r}"

    def available(count: int) -> int:
        if count > size - file.tell():
            raise InvalidValueError(truncated)
        return count

    def integer(width: int, limit: float = math.inf) -> int:
        value = int.from_bytes(file.read(available(width)), "little")
        if value > limit:
            raise InvalidValueError(damaged)
        return value

    integer(4, limit=0)
    for _ in range(integer(8, limit=MAX_LOD_LEVELS)):
        file.seek(available(integer(8)), os.SEEK_CUR)
    integer(4, limit=0)
    description = file.read(available(integer(4, limit=_MAX_DESCRIPTION_BYTES)))
    stored = messages.tensor_type(messages.parse("Tensor", description, damaged))
    if -1 in stored.shape:
        raise InvalidValueError(damaged)

    # Before Paddle 2.5 a scalar was [1], and a re-saved model may have one spelling in each file.
    shape = declared.shape if {stored.shape, declared.shape} == {(), (1,)} else stored.shape
    if is_quantized and [n for n in shape if n != 1] == [n for n in declared.shape if n != 1]:
        shape = declared.shape
    is_narrowed = is_quantized and stored.dtype == "int8" and "float" in declared.dtype
    if (stored.dtype != declared.dtype and not is_narrowed) or not declared.admits(shape):
        raise InvalidValueError(
            f"does not match the program: weight {name!r} is {stored} here, "
            f"but the program declares {declared}"
        )
    place = _Place(file.tell(), shape, np.dtype(stored.dtype))
    file.seek(available(math.prod(shape) * place.dtype.itemsize), os.SEEK_CUR)
    return place
