"""A call's results: in the caller's library, or in the arrays that the caller gives for them."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm

from ..autodiff import mapped
from ..errors import InvalidTypeError, InvalidValueError
from ._arrays import DTYPE_NAMES, HOST_DEVICES, as_tvm_tensor, is_array, library_of, viewed
from ._device_arrays import accept
from ._trace import ArrayType, Structure

_ALIGNMENT = 64  # at which JAX and TVM take an array with no copy


def arranged(structure: Structure, results: Sequence[Any]) -> Any:
    if type(structure) is tuple and structure == tuple(range(len(results))):  # the common case
        return tuple(results)
    return mapped(results.__getitem__, structure)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.__array_interface__["data"][0] % _ALIGNMENT)


def to_torch(array: np.ndarray) -> Any:
    torch = sys.modules["torch"]
    if DTYPE_NAMES[array.dtype] == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def from_host(like: Any) -> Callable[[np.ndarray], Any] | None:
    """What makes an aligned NumPy array one of the library of `like`. None for NumPy and others."""
    library = library_of(like)
    if library == "jax":
        return lambda array: sys.modules["jax"].device_put(array, min(like.devices(), key=str))
    return {"torch": to_torch, "tvm": as_tvm_tensor}.get(library)


def from_device(like: Any, result: tvm.runtime.Tensor) -> Any:
    """A result on a GPU, as an array of the library of `like`, or else as it is."""
    name = {"torch": "torch", "jax": "jax.numpy"}.get(library_of(like))
    return result if name is None else sys.modules[name].from_dlpack(result)


def places(structure: Structure, out: Any, name: str = "out") -> list[tuple[str, Any]]:
    """The name and the array in `out` for each result, in their order."""
    if isinstance(structure, int):
        if not is_array(out):
            raise InvalidTypeError(f"{name} must be an array, not {type(out).__name__}")
        return [(name, out)]
    if isinstance(structure, dict):
        if not isinstance(out, dict) or out.keys() != structure.keys():
            raise InvalidTypeError(f"{name} must be a dict with the keys {list(structure)}")
    elif not isinstance(out, list | tuple) or len(out) != len(structure):
        raise InvalidTypeError(
            f"{name} must be a tuple with an item for each of {len(structure)} results"
        )
    keys = structure if isinstance(structure, dict) else range(len(structure))
    return [x for key in keys for x in places(structure[key], out[key], f"{name}[{key!r}]")]


def _check_place(name: str, array: Any, wanted: ArrayType) -> None:
    shape, dtype = wanted
    if array.dtype != dtype:
        raise InvalidTypeError(f"{name} has dtype {array.dtype}, but the result has {dtype}")
    if tuple(array.shape) != shape:
        raise InvalidValueError(f"{name} has shape {array.shape}, but the result has {shape}")


def _unprotected(name: str, out: Any) -> Any:
    """`out`, if its library lets others write to it."""
    if (library := library_of(out)) == "torch":
        from ._torch import about_to_write

        return about_to_write(name, out)
    if library == "jax" or not hasattr(out, "__dlpack__"):
        raise InvalidValueError(f"{name} is read-only")
    return out


def writable(name: str, out: Any, wanted: ArrayType) -> np.ndarray:
    """A view of the memory of `out`, which need not be contiguous."""
    if not (array := viewed(name, _unprotected(name, out))).flags.writeable:
        raise InvalidValueError(f"{name} is read-only")
    _check_place(name, array, wanted)
    return array


def write(
    kernel: Callable[..., None], inputs: Sequence[np.ndarray], outs: Sequence[np.ndarray]
) -> None:
    """Run `kernel` into `outs`: directly, unless it refuses their overlap with an input."""
    if all(out.flags.c_contiguous for out in outs):
        try:
            return kernel(*inputs, *outs)
        except InvalidValueError as error:
            if "must not overlap" not in str(error):
                raise
    if any(np.shares_memory(a, b) for n, a in enumerate(outs) for b in outs[:n]):
        raise InvalidValueError("the arrays in out must not overlap one another")
    results = [np.empty(out.shape, out.dtype) for out in outs]
    kernel(*inputs, *results)
    for out, result in zip(outs, results, strict=True):
        out[...] = result


def copy_from_device(
    device: tvm.runtime.Device,
    place: tuple[str, Any],
    wanted: ArrayType,
    result: tvm.runtime.Tensor,
) -> None:
    """Copy a result on `device` to one of the `places`, which is there too or in CPU memory."""
    name, out = place
    if not hasattr(out, "__dlpack_device__") or out.__dlpack_device__()[0] in HOST_DEVICES:
        writable(name, out, wanted)[...] = result.numpy()
        return
    array: Any = accept(device, name, _unprotected(name, out))
    _check_place(name, array, wanted)
    result.copyto(array.tensor)
