"""Arrays as users have them, and as a CPU kernel takes them."""

import functools
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import tvm
import tvm_ffi

from .._threads import called_from_torch
from .._tirkit import ALL_DTYPES, viewed_as
from ..errors import InvalidTypeError, InvalidValueError

DTYPE_NAMES = {np.dtype(name): name for name in ALL_DTYPES}
_BFLOAT16 = np.dtype("bfloat16")
_LIBRARIES = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "tvm": "tvm", "tvm_ffi": "tvm"}
HOST_DEVICES = (1, 3)  # DLPack's numbers for CPU memory and for pinned CPU memory


def is_array(value: Any) -> bool:
    return _is_array_type(type(value))  # type: ignore[arg-type]


@functools.lru_cache(256)
def _is_array_type(kind: type) -> bool:
    exports = hasattr(kind, "__dlpack__") or hasattr(kind, "__array__")
    return exports and not issubclass(kind, np.generic)


def arrays_in(value: Any, depth: int = -1) -> list[Any]:
    """`value` if it is an array, or those in its lists, tuples and dicts, to a `depth` if given."""
    if isinstance(value, list | tuple | dict) and depth:
        items = value.values() if isinstance(value, dict) else value
        return [array for item in items for array in arrays_in(item, depth - 1)]
    return [value] if is_array(value) else []


def library_of(value: Any) -> str:
    """The name of PyTorch's, JAX's or TVM's package for an array of theirs, and else nothing."""
    return _library_of(type(value))  # type: ignore[arg-type]


@functools.lru_cache(256)
def _library_of(kind: type) -> str:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((_LIBRARIES[name] for name in packages if name in _LIBRARIES), "")


class Typed(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


def type_of(name: str, value: Any) -> Typed:
    """That of an array, which may be a tensor that PyTorch is tracing with."""
    if library_of(value) != "torch":
        array = to_numpy(name, value)
        return Typed(array.shape, array.dtype)
    if (dtype := str(value.dtype).removeprefix("torch.")) not in ALL_DTYPES:
        raise InvalidTypeError(f"{name} has dtype {dtype}, which TVM does not compute in")
    shape = tuple(n if isinstance(n, int) else n.node.hint for n in value.shape)
    if None in shape:
        raise InvalidValueError(f"{name} has a size that depends on data, which cannot be traced")
    return Typed(shape, np.dtype(dtype))


def to_numpy(name: str, value: Any) -> np.ndarray:
    """`value` as a C-contiguous array of a dtype that kernels have, copied only if need be."""
    if type(value) is not np.ndarray:
        value = viewed(name, value)
    if value.dtype not in DTYPE_NAMES:
        native = value.dtype.newbyteorder("=")
        if native not in DTYPE_NAMES:
            raise InvalidTypeError(f"{name} has dtype {value.dtype}, which TVM does not compute in")
        value = value.astype(native, order="C")
    if not value.flags.c_contiguous:
        return np.ascontiguousarray(value)
    if not value.flags.writeable:
        # TVM refuses a read-only export, although a kernel never writes to an input.
        interface = value.__array_interface__
        return _view(value, {**interface, "data": (interface["data"][0], False)}).view(value.dtype)
    return value


def resolved(value: Any) -> Any:
    """`value` with its sign in its memory: PyTorch negates a view by a flag that DLPack drops."""
    for method in ("resolve_conj", "resolve_neg"):
        if hasattr(value, method):
            value = getattr(value, method)()
    return value


def viewed(name: str, value: Any) -> np.ndarray:
    """`value` as a NumPy array of any layout."""
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidTypeError(f"{name} is a masked array, and a kernel would ignore its mask")
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in HOST_DEVICES:
        raise InvalidValueError(f"{name} is not in CPU memory, but the target is a CPU")
    if library_of(value) == "torch":
        called_from_torch()
    value = resolved(value)
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        try:
            return _import_bfloat16(value)
        except (BufferError, RuntimeError, TypeError, ValueError):
            raise InvalidValueError(f"{name} cannot be read through DLPack: {error}") from None


def _import_bfloat16(value: Any) -> np.ndarray:
    """NumPy's DLPack has no bfloat16, so the bits cross as uint16."""
    tensor = tvm_ffi.from_dlpack(value)
    if str(tensor.dtype) != "bfloat16":
        raise TypeError(tensor.dtype)
    interface = {
        "version": 3,
        "typestr": np.dtype("uint16").str,
        "shape": tuple(tensor.shape),
        "strides": tuple(2 * stride for stride in tensor.strides),
        "data": (tensor.data_ptr(), False),
    }
    return _view(tensor, interface).view(_BFLOAT16)


def _view(owner: Any, interface: dict[str, Any]) -> np.ndarray:
    return np.asarray(SimpleNamespace(owner=owner, __array_interface__=interface))


def taking_numpy(
    kernel: Callable[..., None], types: Iterable[tuple[tuple[int, ...], np.dtype]]
) -> Callable[..., None]:
    """`kernel`, for arrays of these shapes and dtypes. TVM takes all but two kinds as they are."""
    if all(0 not in shape and dtype != _BFLOAT16 for shape, dtype in types):
        return kernel
    return lambda *arrays: kernel(*map(_to_tensor, arrays))


def as_tvm_tensor(array: np.ndarray) -> Any:
    made = _to_tensor(array)
    return tvm.runtime.from_dlpack(array) if made is array else made


def _to_tensor(array: np.ndarray) -> Any:
    if not array.size:
        return tvm.runtime.empty(array.shape, DTYPE_NAMES[array.dtype])
    if array.dtype == _BFLOAT16:
        return viewed_as(tvm_ffi.from_dlpack(array.view(np.uint16)), array.shape, "bfloat16")
    return array
