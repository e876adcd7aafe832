"""CUDA kernels, compiled by the host's C++ compiler and run by `runtime.cpp`."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import InvalidValueError, SetupError, UnsupportedError
from ._source import as_cpp

_FOLDER = Path(__file__).parent
_COMMON = [
    "-std=c++17",
    "-w",
    "-pipe",
    "-shared",
    "-fPIC",
    "-fno-exceptions",
    "-fno-plt",
    "-nostdlib",
]
# The sanitizers only insert calls, which `runtime.cpp` answers. Their libraries are not linked.
_CHECKED = ["-fsanitize=thread,bounds", "--param=tsan-instrument-func-entry-exit=0"]
# TVM's code reads a value through a pointer of another type, and integers wrap around on a GPU.
_AS_ON_A_GPU = ["-fno-strict-aliasing", "-fwrapv", "-ffp-contract=off", "-Wl,-Bsymbolic"]
_ACCESSES_UNOPTIMIZED = 2 * 10**7  # which take about as long as the optimizer does
_RUNNING = threading.Lock()  # the runtime has one set of threads


class Array(NamedTuple):
    """Global memory that a kernel may use."""

    name: str
    address: int
    size: int  # in bytes


class _Region(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("start", ctypes.c_size_t), ("size", ctypes.c_size_t))


def _compiler() -> str | None:
    names = filter(None, [os.environ.get("CXX"), "g++", "clang++", "c++"])
    return next(filter(None, map(shutil.which, names)), None)


def missing_compiler() -> str | None:
    """Why CUDA cannot be emulated here, or None if it can."""
    return None if _compiler() else "it needs a C++ compiler: put g++ on PATH, or set CXX"


def _compiled(source: str, options: Sequence[str], mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    if (compiler := _compiler()) is None:
        raise SetupError(f"CUDA cannot be emulated: {missing_compiler()}")
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, "emulated.so")
        command = [compiler, *_COMMON, *options, "-o", library, "-x", "c++", "-", "-lgcc"]
        done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
        if done.returncode:
            cause = " ".join(re.findall(r"error: .*", done.stderr)[:3]) or done.stderr[:600]
            raise UnsupportedError(f"{compiler} cannot compile the kernels to emulate: {cause}")
        return ctypes.CDLL(library, mode)


@functools.cache
def _runtime() -> ctypes.CDLL:
    # A fortified `longjmp` refuses to change stacks.
    options = [
        "-O2",
        "-U_FORTIFY_SOURCE",
        "-fcf-protection=none",
        "-Wl,--no-as-needed",
        "-lc",
        "-lm",
    ]
    runtime = _compiled((_FOLDER / "runtime.cpp").read_text(), options, ctypes.RTLD_GLOBAL)
    runtime.emulated_launch.restype = ctypes.c_char_p
    return runtime


class Program:
    """The kernels of one CUDA source. It is compiled quickly, and again if it runs for long."""

    def __init__(self, source: str, kernels: Sequence[str]) -> None:
        self._source, self._accesses = as_cpp(source, kernels), ctypes.c_uint64()
        self._load(optimized=False)

    def _load(self, optimized: bool) -> None:
        with _RUNNING:
            _runtime()
        options = [f"-O{optimized:d}", *_CHECKED, *_AS_ON_A_GPU, "-include", _FOLDER / "device.h"]
        self._library, self._is_optimized = _compiled(self._source, [*map(str, options)]), optimized
        handle = ctypes.c_void_p(self._library._handle)
        weakref.finalize(self, ctypes.CDLL(None).dlclose, handle).atexit = False

    def launch(
        self,
        name: str,
        arguments: bytes,
        arrays: Sequence[Array],
        extents: Sequence[int],
        backwards: bool,
    ) -> None:
        """Run a kernel to its end, or raise at its first fault.

        `arguments` has 8 bytes for each. `extents` are the grid's three, the block's three, and
        the bytes of dynamic shared memory.
        """
        if not self._is_optimized and self._accesses.value > _ACCESSES_UNOPTIMIZED:
            self._load(optimized=True)
        each = (_Region(x.name.encode(), x.address, x.size) for x in arrays)
        regions = (_Region * len(arrays))(*each)
        entry, shape = self._library[f"emulated_{name}"], (ctypes.c_uint * 7)(*extents)
        with _RUNNING:
            fault = _runtime().emulated_launch(
                entry,
                arguments,
                regions,
                len(arrays),
                shape,
                backwards,
                ctypes.byref(self._accesses),
            )
        if fault is not None:
            raise InvalidValueError(f"{name}: {fault.decode()}")
