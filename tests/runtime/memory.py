"""Arrays and workspaces at known addresses."""

import ctypes
from pathlib import Path

import numpy as np
import tvm


def spare_workspace():
    """The address of the smallest block that is free in this thread's pool."""
    runtime = ctypes.CDLL(str(next(Path(tvm.__file__).with_name("lib").glob("*tvm_runtime.*"))))
    runtime.TVMBackendAllocWorkspace.restype = ctypes.c_void_p
    address = runtime.TVMBackendAllocWorkspace(1, 0, ctypes.c_uint64(1), 0, 8)
    runtime.TVMBackendFreeWorkspace(1, 0, ctypes.c_void_p(address))
    return address


def at_offset(array, offset):
    raw = np.zeros(array.nbytes + 128, np.uint8)
    start = -raw.ctypes.data % 64 + offset
    view = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view
