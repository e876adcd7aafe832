"""Which GPU a call runs on, and ordering streams. TVM has no call for either."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import tvm

from ..errors import SetupError

DEFAULT_STREAM = 1  # DLPack's number for CUDA's legacy default stream, which our kernels run on
_CUDA = 2  # DLPack's type of device
_NO_TIMING = 2
_NOT_READY = 600


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    """TVM has loaded both the runtime and the driver already, if there is a GPU."""
    return ctypes.CDLL(name)


def _status(name: str, *arguments: Any) -> int:
    library = _library("libcudart.so.13" if name.startswith("cuda") else "libcuda.so.1")
    return int(getattr(library, name)(*arguments))


def _call(name: str, *arguments: Any) -> None:
    if code := _status(name, *arguments):
        raise SetupError(f"{name} failed with CUDA's error {code}")


@contextlib.contextmanager
def gpu_for(values: Iterable[Any]) -> Iterator[tvm.runtime.Device]:
    """Make the GPU of the first device array among `values` current, or else keep the thread's.

    PyTorch exports only the tensors of the current GPU. Afterwards the thread gets its context
    back, or none if it had none: `cudaSetDevice` would make one, on a GPU that nothing uses.
    """
    _call("cudaGetDevice", ctypes.byref(current := ctypes.c_int()))
    _call("cuCtxGetCurrent", ctypes.byref(context := ctypes.c_void_p()))
    places = (x.__dlpack_device__() for x in values if hasattr(x, "__dlpack_device__"))
    index = next((int(index) for kind, index in places if kind == _CUDA), current.value)
    try:
        if index != current.value or not context:
            _call("cudaSetDevice", index)
        yield tvm.cuda(index)
    finally:
        if index != current.value:
            _call("cuCtxSetCurrent", context)


class Event:
    """The end of all that has been launched on the current GPU so far."""

    def __init__(self) -> None:
        self.handle = ctypes.c_void_p()
        _call("cudaEventCreateWithFlags", ctypes.byref(self.handle), _NO_TIMING)
        weakref.finalize(self, _status, "cudaEventDestroy", self.handle).atexit = False
        _call("cudaEventRecord", self.handle, None)

    def has_passed(self) -> bool:
        return _status("cudaEventQuery", self.handle) != _NOT_READY

    def wait(self) -> None:
        _status("cudaEventSynchronize", self.handle)


def order_after_kernels(stream: int, array: Any) -> None:
    """Make `stream` wait for what has been launched on the GPU of `array`. The host does not."""
    with gpu_for([array]):
        event = Event()
        _call("cudaStreamWaitEvent", ctypes.c_void_p(stream), event.handle, 0)
