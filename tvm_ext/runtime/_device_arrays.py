"""Arrays as users have them, and as a kernel on a GPU takes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from .._tirkit import ALL_DTYPES
from ..errors import InvalidTypeError, InvalidValueError
from ._arrays import DTYPE_NAMES, HOST_DEVICES, resolved, to_numpy
from ._devices import DEFAULT_STREAM, gpu_for, order_after_kernels


@dataclass(frozen=True)
class DeviceArray:
    """A view of a caller's array that is on the device already."""

    tensor: tvm_ffi.Tensor
    shape: tuple[int, ...]
    dtype: np.dtype


class DeviceResult:
    """A model's result on a GPU, for `from_dlpack` of PyTorch, CuPy or any other consumer.

    Its kernels may still be running. The consumer's stream waits for them, and the host does not.
    """

    def __init__(self, tensor: tvm.runtime.Tensor) -> None:
        self._tensor = tensor
        self.shape, self.dtype = tuple(tensor.shape), np.dtype(str(tensor.dtype))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if stream not in (None, -1, 0, DEFAULT_STREAM):
            order_after_kernels(stream, self)
        return self._tensor.__dlpack__(**options)

    def numpy(self) -> np.ndarray:
        """A copy in CPU memory."""
        with gpu_for([self]):
            return tvm.runtime.Tensor.numpy(self._tensor)

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self._tensor.device}>"


def accept(device: tvm.runtime.Device, name: str, value: Any) -> np.ndarray | DeviceArray:
    """`value` as a NumPy array if it is in CPU memory, and otherwise viewed where it is."""
    place = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else None
    if place is None or place[0] in HOST_DEVICES:
        return to_numpy(name, value)
    if tuple(place) != (device.dlpack_device_type(), device.index):
        found = tuple(map(int, place))
        raise InvalidValueError(f"{name} is on DLPack device {found}, but kernels run on {device}")
    try:
        # Naming our stream makes the producer order its pending writes before our kernels.
        tensor = tvm_ffi.from_dlpack(resolved(value).__dlpack__(stream=DEFAULT_STREAM))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidValueError(f"{name} cannot be read through DLPack: {error}") from None
    try:
        dtype = str(tensor.dtype)
    except ValueError:  # TVM has no name for it
        dtype = str(getattr(value, "dtype", "unknown"))
    if dtype not in ALL_DTYPES:
        raise InvalidTypeError(f"{name} has dtype {dtype}, which TVM does not compute in")
    shape = tuple(tensor.shape)
    if 0 in shape:  # TVM refuses the strides that producers give an empty array
        tensor = tvm.runtime.empty(shape, dtype, device)
    elif not tensor.is_contiguous():
        raise InvalidValueError(f"{name} must be C-contiguous, as a device array is never copied")
    return DeviceArray(tensor, shape, np.dtype(dtype))


def on_device(device: tvm.runtime.Device, array: np.ndarray | DeviceArray) -> Any:
    if isinstance(array, DeviceArray):
        return array.tensor
    tensor = tvm.runtime.empty(array.shape, DTYPE_NAMES[array.dtype], device)
    return tensor.copyfrom(array) if array.size else tensor
