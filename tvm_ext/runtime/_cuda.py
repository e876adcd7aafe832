"""The CUDA toolchain and the GPU: whether they are there, and compiling with IEEE arithmetic."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import tvm
import tvm_ffi
from tvm.target import Target

from .._lock import COMPILING
from .._tirkit import resolve_target
from ..errors import SetupError, UnsupportedError

_CALLBACK = "tvm_callback_cuda_compile"
_NO_NVCC = "the CUDA toolchain is missing: nvcc is not on PATH, nor under CUDA_HOME or CUDA_PATH"


def find_nvcc() -> str | None:
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    folders = [*os.get_exec_path(), *(str(Path(home, "bin")) for home in homes)]
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def missing_gpu() -> str | None:
    """Why TVM cannot use a GPU here, or None if it can."""
    if tvm.cuda().exist:
        return None
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return "there is no GPU: NVIDIA's driver is not installed"
    if tvm_ffi.get_global_func("device_api.cuda", allow_missing=True) is None:
        return (
            "TVM cannot load its CUDA runtime, which needs CUDA 13's libcudart on the library path"
        )
    return "there is no GPU: NVIDIA's driver shows no device to this process"


def missing_cuda() -> str | None:
    """All that this machine lacks to compile and run CUDA code, or None."""
    return ", and ".join(filter(None, [missing_gpu(), None if find_nvcc() else _NO_NVCC])) or None


def first_gpu() -> tvm.runtime.Device:
    if (reason := missing_cuda()) is not None:
        raise SetupError(f"target cuda cannot run here: {reason}")
    return tvm.cuda()


def local_arch() -> str:
    """That of the first GPU, or the default if there is none."""
    return str(resolve_target("cuda").attrs["arch"])


def _nvcc(source: str, arch: str, kind: str, *options: str) -> tuple[bytes, str]:
    program = find_nvcc()
    if program is None:
        raise SetupError(_NO_NVCC)
    with tempfile.TemporaryDirectory() as folder:
        given, made = Path(folder, "kernels.cu"), Path(folder, f"kernels.{kind}")
        given.write_text(source)
        command = [
            program,
            f"--{kind}",
            f"-arch={arch}",
            "-O3",
            "-w",
            *options,
            "-o",
            str(made),
            str(given),
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            cause = " ".join((done.stderr or done.stdout).split())[:600]
            raise UnsupportedError(f"nvcc cannot compile the kernels for {arch}: {cause}")
        return made.read_bytes(), done.stderr


def nvcc(source: str, arch: str, kind: str = "fatbin") -> bytes:
    """Compile CUDA `source` to a "cubin", to "ptx", or to a "fatbin" that later GPUs run too."""
    return _nvcc(source, arch, kind)[0]


def resource_usage(source: str, arch: str) -> str:
    """What `ptxas -v` says of each kernel."""
    return _nvcc(source, arch, "cubin", "--resource-usage")[1]


@contextlib.contextmanager
def _compiling_with(compile_: Callable[[str], bytes]) -> Iterator[None]:
    with COMPILING:
        stock = tvm_ffi.get_global_func(_CALLBACK)
        tvm_ffi.register_global_func(_CALLBACK, lambda code: compile_(str(code)), override=True)
        try:
            yield
        finally:
            tvm_ffi.register_global_func(_CALLBACK, stock, override=True)


def ieee_arithmetic(arch: str) -> contextlib.AbstractContextManager[None]:
    """Have TVM compile CUDA source with `nvcc` above, within this block.

    TVM's own callback asks for fast math, which flushes subnormals and makes division inexact:
    `box_clip` would round some image sizes the wrong way.
    """
    return _compiling_with(lambda source: nvcc(source, arch))


def cuda_source(kernels: tvm.IRModule, target: Target) -> str:
    """TVM's source for lowered kernels. It is not compiled, even where there is a GPU."""
    with _compiling_with(lambda _: b"\0"):
        return str(tvm.get_global_func("target.build.cuda")(kernels, target).inspect_source("cuda"))


def device_modules(module: tvm.runtime.Module) -> Iterator[tvm.runtime.Module]:
    """The CUDA modules that `module` imports, at any depth."""
    for imported in module.imports:
        if imported.kind == "cuda":
            yield imported
        yield from device_modules(imported)


def require_valid_source(module: tvm.runtime.Module, target: Target) -> None:
    """Have nvcc read a module's CUDA source, if it is here. With no GPU, TVM does not call it."""
    if target.kind.name == "cuda" and find_nvcc() and not tvm.cuda().exist:
        for kernels in device_modules(module):
            source = kernels.inspect_source("cuda")
            _nvcc(source, str(target.attrs["arch"]), "ptx", "--fdevice-syntax-only")
