"""TVM's runtime library, used with no Python of TVM's but its FFI."""

import contextlib
import ctypes
import functools
import hashlib
import importlib
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .driver import CannotRunError

_CUDART = "libcudart.so.13"
_POOLED = 2  # TVM's number for that allocator


def binary_name(source: str) -> str:
    """The file that holds CUDA `source`, compiled."""
    return f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.fatbin"


def _load_cudart() -> None:
    places = [Path(folder, "nvidia", "cu13", "lib") for folder in sys.path]
    if (nvcc := shutil.which("nvcc")) is not None:
        places.insert(0, Path(nvcc).resolve().parents[1] / "lib64")
    for path in [_CUDART, *(str(place / _CUDART) for place in places)]:
        with contextlib.suppress(OSError):
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
            return
    raise CannotRunError(f"the CUDA toolkit is missing: {_CUDART} is not on the library path")


def _import_ffi() -> Any:
    """`tvm_ffi`, kept from importing PyTorch, which may be broken and is only a peer."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("tvm_ffi")
    finally:
        del sys.modules["torch"]


class Runtime:
    """TVM's runtime library, and the bundle's kernels loaded by it."""

    def __init__(self, folder: Path, target: str) -> None:
        self._ffi = ffi = _import_ffi()
        self.is_gpu = target == "cuda"
        self._device = ffi.device("cuda" if self.is_gpu else "cpu")
        ctypes.CDLL(str(folder / "lib" / "libtvm_runtime.so"), ctypes.RTLD_GLOBAL)
        if self.is_gpu:
            self._start_cuda(folder)
        self.library = functools.cache(lambda name: ffi.load_module(str(folder / f"{name}.so")))
        self.copy = ffi.get_global_func("runtime.TVMTensorCopyFromTo")

    def _start_cuda(self, folder: Path) -> None:
        try:
            ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        except OSError:
            raise CannotRunError("there is no GPU: NVIDIA's driver is not installed") from None
        _load_cudart()
        ctypes.CDLL(str(folder / "lib" / "libtvm_runtime_cuda.so"), ctypes.RTLD_GLOBAL)
        if not self._call("GetDeviceAttr", self._device.dlpack_device_type(), 0, 0):
            raise CannotRunError("there is no GPU: NVIDIA's driver shows no device")
        # The library holds its kernels as source, and TVM asks for them compiled as it loads it.
        self._ffi.register_global_func(
            "tvm_callback_cuda_compile",
            lambda source: (folder / binary_name(str(source))).read_bytes(),
        )

    def _call(self, name: str, *args: Any) -> Any:
        return self._ffi.get_global_func(f"runtime.{name}")(*args)

    def machine(self, name: str) -> Any:
        """A virtual machine for the network in the library `name`."""
        machine = self.library(name)["vm_load_executable"]()
        devices = [self._device, self._ffi.device("cpu")][: 1 + self.is_gpu]
        machine["vm_initialization"](
            *(n for x in devices for n in (x.dlpack_device_type(), 0, _POOLED))
        )
        return machine

    def wait(self) -> None:
        self._call("Device_StreamSync", self._device, 0)

    def upload(self, array: np.ndarray, dtype: str) -> Any:
        shape, kind = self._ffi.Shape(array.shape), self._ffi.dtype(dtype)
        tensor = self._call("TVMTensorAllocWithScope", shape, kind, self._device, None)
        self._move("TVMTensorCopyFromBytes", tensor, array)
        return tensor

    def download(self, tensor: Any) -> np.ndarray:
        array = np.empty(tuple(tensor.shape), storage(str(tensor.dtype)))
        self._move("TVMTensorCopyToBytes", tensor, array)
        if str(tensor.dtype) == "bfloat16":
            return np.asarray(array.astype("uint32") << 16).view("float32")
        return array

    def _move(self, how: str, tensor: Any, array: np.ndarray) -> None:
        if array.size:
            self._call(how, tensor, ctypes.c_void_p(array.ctypes.data), array.nbytes)


def storage(dtype: str) -> str:
    return "uint16" if dtype == "bfloat16" else dtype
