"""Compiled Relax code: whether this machine can run it, running it, and storing it."""

import contextlib
import functools
import hashlib
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.support import cc
from tvm.target import Target, codegen

from .._tvm import SUPPORTED
from ..errors import SetupError
from ..schedules._targets import is_cpu, resolve_target
from . import _cuda
from ._arrays import taking_numpy
from ._device_arrays import on_device
from ._lock import COMPILING
from ._saved_files import Contents, release, set_aside
from ._threads import configure_threads

# LLVM lists a CPU's preferences beside its instructions. One that is missed here costs a recompile.
_PREFERENCE = re.compile(
    r"(slow|fast|faster|false-deps|prefer|tuning|no-bypass|use|allow|idiv.|fuse|sbb|lea|pad)-"
    r"|.*fusion$|vzeroupper$|branch-hint$|ermsb$|fsrm$"
)
_CHATTER = re.compile(rb"executable\.cc:\d+: Warning: Scope (Saving|Loaded):")


def _instructions(target: Target) -> set[str]:
    changes = [str(change) for change in target.attrs.get("mattr", ())]
    features = {*map(str, codegen.llvm_get_cpu_features(target))}
    features |= {change[1:] for change in changes if change.startswith("+")}
    features -= {change[1:] for change in changes if change.startswith("-")}
    return {feature for feature in features if not _PREFERENCE.match(feature)}


@functools.cache
def _software() -> dict[str, str]:
    # Any change to tvm_ext may mend a kernel or alter how it is called, whatever the version says.
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    versions = {name: metadata.version(name) for name in SUPPORTED}
    return {**versions, "tvm_ext": digest.hexdigest()[:16]}


def needs(target: Target) -> dict[str, Any]:
    """What the code that we now compile for `target` needs of a machine, as plain JSON values."""
    triple = codegen.llvm_get_system_triple()
    native = is_cpu(target) and target.attrs.get("mtriple", triple) == triple
    foreign = target.attrs.get("mtriple", target.kind.name)
    cuda = target.kind.name == "cuda"
    return {
        **_software(),
        **({"gpu": str(target.attrs["arch"])} if cuda else {}),
        "platform": f"{sys.platform} {platform.machine()}" if native or cuda else str(foreign),
        "instructions": sorted(_instructions(target)) if native else [],
    }


def _gpu_arch() -> str:
    return str(resolve_target("cuda").attrs["arch"])


def _gpu_misfit(arch: str) -> str | None:
    def generation(name: str) -> int:
        return int(re.sub(r"\D", "", name) or 0)

    if (reason := _cuda.missing()) is not None:
        return reason
    return f"this one is {_gpu_arch()!r}" if generation(_gpu_arch()) < generation(arch) else None


def misfit(needed: Mapping[str, Any]) -> str | None:
    """Why code with these `needs` cannot run here, or `None` if it can."""
    here = needs(resolve_target("llvm"))
    for name in sorted((here.keys() | needed.keys()) - {"instructions", "gpu"}):
        if needed.get(name) != here.get(name):
            return f"it is for {name!s} {needed.get(name)!r}, and this is {here.get(name)!r}"
    if "gpu" in needed and (reason := _gpu_misfit(str(needed["gpu"]))) is not None:
        return f"it is for a CUDA GPU, {needed['gpu']!r}, and {reason}"
    listed = needed.get("instructions")
    if not isinstance(listed, list):
        return "it does not say which instructions it uses"
    missing = sorted(set(map(str, listed)) - set(here["instructions"]))
    return f"it uses instructions that this CPU lacks: {missing}" if missing else None


@contextlib.contextmanager
def _without_chatter() -> Iterator[None]:
    """Hold back stderr, and pass on all but the warning that TVM logs for each stored constant."""
    with COMPILING, tempfile.TemporaryFile() as held, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.writelines(line for line in held if not _CHATTER.search(line))


def link(executable: tvm.runtime.Executable) -> Contents | None:
    """`executable` as a shared library, or `None` if there is no C compiler to link it."""
    if cc.get_cc() is None:
        return None
    try:
        with tempfile.TemporaryDirectory() as folder, _without_chatter():
            library = Path(folder, "model.so")
            executable.export_library(str(library), workspace_dir=folder)
            return set_aside(lambda: [library.read_bytes()])
    except (OSError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise SetupError(f"cannot link the machine code with {cc.get_cc()}: {cause}") from error


def load_library(library: Contents) -> tvm.runtime.Module:
    """The module that `link` stored. Raises `SetupError` if the system will not load it."""
    try:
        # The system knows a library by its path, so each gets a new one.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "model.so")
            path.write_bytes(library)
            release(library)
            # Kernels that were built with no GPU are stored as source, and compiled now.
            with _without_chatter(), _cuda.ieee_arithmetic(_gpu_arch()):
                return tvm.runtime.load_module(str(path))
    except (OSError, RuntimeError, ValueError) as error:
        raise SetupError(f"it cannot be loaded: {' '.join(str(error).split())[:300]}") from error


class Machines:
    """Calls a module's `main` on NumPy arrays, from any number of threads."""

    def __init__(self, module: tvm.runtime.Module, fixed_shapes: bool) -> None:
        configure_threads()
        self._module = module
        self._gpu = _cuda.first_gpu() if any(True for _ in _cuda.device_modules(module)) else None
        # TVM's pool keeps a block of every size that it has ever been asked for.
        self._allocator = "pooled" if fixed_shapes else "naive"
        # A virtual machine serves one call at a time. A lock instead could be held across a fork.
        with COMPILING:  # LLVM makes the machine code when it is first looked up
            self._idle = [self._start()]

    def _start(self) -> Any:
        machine = relax.VirtualMachine(self._module, self._gpu or tvm.cpu(), self._allocator)
        return machine, machine["main"]

    def __call__(self, arrays: Sequence[np.ndarray]) -> Any:
        try:
            machine, main = self._idle.pop()
        except IndexError:
            machine, main = self._start()
        if self._gpu is None:
            result = taking_numpy(main, [(array.shape, array.dtype) for array in arrays])(*arrays)
        else:
            result = main(*[on_device(self._gpu, array) for array in arrays])
        self._idle.append((machine, main))
        # Copies, because a result may be a view of an input or of a weight.
        return tuple(map(_copy, result)) if isinstance(result, Sequence) else _copy(result)


def _copy(tensor: Any) -> np.ndarray:
    return tvm.runtime.Tensor.numpy(tensor)
