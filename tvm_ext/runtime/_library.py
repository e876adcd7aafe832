"""Compiled code as a shared library: linking one, and loading it."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tvm
import tvm_ffi
from tvm.support import cc

from .._files import Contents, release, set_aside
from .._lock import COMPILING
from .._tirkit import HOST_PLATFORM
from ..errors import Error, SetupError, WriteError
from . import _cuda


class LibraryError(Error):
    """Code that is right cannot be made a shared library, or loaded as one."""


class _NoRoomError(LibraryError, WriteError):
    pass


class _ToolError(LibraryError, SetupError):
    pass


def _code_bytes(module: tvm.runtime.Module) -> int:
    """More than the module's object files take: the length of its source text."""
    own = len(module.inspect_source()) if module.kind in ("llvm", "cuda") else 0
    return own + sum(map(_code_bytes, module.imports))


def _require_room(size: int) -> None:
    """LLVM ends the whole process if it cannot write an object file."""
    try:
        with tempfile.TemporaryFile() as probe:
            probe.write(bytes(size))
    except OSError as error:
        raise _NoRoomError(
            f"linking needs {size / 2**20:.1f} MiB in the temporary folder, which TMPDIR "
            f"chooses: {error.strerror}"
        ) from error


def can_link() -> bool:
    return cc.get_cc() is not None


def in_memory(library: tvm.runtime.Module, kernels: list[str]) -> tvm.runtime.Module:
    """An LLVM module with its machine code made now, and not when a kernel is first looked up."""
    library.get_function(kernels[0])
    return library


def write_object(library: tvm.runtime.Module, path: Path, data_bytes: int = 0) -> None:
    """Write an LLVM module's machine code to a temporary folder, with the data that it includes."""
    _require_room(_code_bytes(library) + data_bytes)
    library.write_to_file(str(path))


def as_object_file(library: tvm.runtime.Module, kernels: list[str]) -> tvm.runtime.Module:
    """An LLVM module as machine code that `link` only has to copy. It cannot run until then."""
    with tempfile.TemporaryDirectory() as folder:
        write_object(library, path := Path(folder, "kernels.o"))
        return tvm.runtime.load_static_library(str(path), kernels)


def _cross_compiler(platform: str) -> str:
    system, _, machine = platform.partition(" ")
    triple = f"{machine}-{system}-gnu" if machine else platform
    if shutil.which(compiler := f"{triple}-gcc") is None:
        package = f"gcc-{triple}".replace("_", "-")
        advice = f" On Debian or Ubuntu, run: apt-get install {package}." if machine else ""
        raise _ToolError(
            f"linking code for {platform} needs the cross compiler {compiler}, which is not on "
            f"PATH.{advice} tvm_ext.export needs none"
        )
    return compiler


def link(executable: tvm.runtime.Executable, platform: str = HOST_PLATFORM) -> Contents | None:
    """`executable` as a shared library, or `None` if the host has no C compiler of its own."""
    compiler = cc.get_cc() if platform == HOST_PLATFORM else _cross_compiler(platform)
    if compiler is None:
        return None
    with COMPILING:
        _require_room(_code_bytes(executable.mod))
    try:
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "model.so")
            with COMPILING:  # LLVM crashes if two threads write out one module
                executable.export_library(str(library), workspace_dir=folder, cc=compiler)
            return set_aside(lambda: [library.read_bytes()])
    except (OSError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise _ToolError(f"cannot link the machine code with {compiler}: {cause}") from error


@contextlib.contextmanager
def _executable(path: Path) -> Iterator[Path]:
    """On Linux, make `path` a link to a file in memory, as its folder may be mounted `noexec`."""
    if not hasattr(os, "memfd_create"):
        yield path
        return
    with open(os.memfd_create(path.name), "wb") as file:
        path.symlink_to(f"/proc/self/fd/{file.fileno()}")
        yield path


def load_library(library: Contents) -> tvm.runtime.Module:
    """The module that `link` stored. Raises `SetupError` if the system will not load it."""
    try:
        # The system knows a library by its path, so each gets a new one.
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            _executable(Path(folder, "model.so")) as path,
        ):
            path.write_bytes(library)
            release(library)
            # Kernels that were built with no GPU are stored as source, and compiled now.
            with _cuda.ieee_arithmetic(_cuda.local_arch()):
                return tvm_ffi.load_module(path, keep_module_alive=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise _ToolError(f"it cannot be loaded: {' '.join(str(error).split())[:300]}") from error
