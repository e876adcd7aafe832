"""Running CUDA schedules on the CPU, for the tests of every folder."""

import contextlib
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tvm
from tvm import te

import tvm_ext
from tvm_ext.runtime import _build, _cuda, _jit
from tvm_ext.schedules._tensors import as_program
from tvm_ext.testing import available_targets
from tvm_ext.testing._emulator import EMULATED, Emulator

needs_emulator = pytest.mark.skipif(EMULATED not in available_targets(), reason="no C++ compiler")
needs_nvcc = pytest.mark.skipif(_cuda.find_nvcc() is None, reason="nvcc is not installed")


def function_of(compute, *types):
    inputs = [te.placeholder(*type_) for type_ in types]
    outputs = compute(*inputs)
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    return as_program([*inputs, *outputs])


def cuda_source(what, arch="sm_80"):
    with mock.patch.object(_build, "require_valid_source"):  # which would take nvcc's time
        built = tvm_ext.build(what, {"kind": "cuda", "arch": arch})
    (module,) = _cuda.device_modules(built.mod)
    return module.inspect_source("cuda")


def stand_in_gpu(monkeypatch, backwards=False):
    """Make `jit(..., target="cuda")` work, with emulated kernels on the CPU's memory."""

    def build(self, traced):
        func = as_program(traced.inputs + traced.outputs)
        emulator = Emulator(tvm_ext.schedule(func, self._target))
        emulator.set_backwards(backwards)
        return lambda *tensors: emulator.module["main"](*tensors)

    monkeypatch.setattr(_cuda, "first_gpu", tvm.cpu)
    monkeypatch.setattr(_jit, "gpu_for", lambda _: contextlib.nullcontext(tvm.cpu()))
    monkeypatch.setattr(_jit._JittedForGpu, "_build", build)


def run_emulated(mod, *arrays, both_orders=False):
    """The result of a Relax module's `main` on CUDA. `both_orders` also looks for a race."""
    emulator, results = Emulator(tvm_ext.get_pipeline("cuda")(mod)), []
    machine = tvm.relax.VirtualMachine(emulator.module, tvm.cpu())
    for backwards in (False, True)[: 1 + both_orders]:
        emulator.set_backwards(backwards)
        results.append(machine["main"](*map(tvm.runtime.tensor, arrays)).numpy())
    np.testing.assert_array_equal(results[-1], results[0])
    return results[0]


def idle_driver(folder):
    """Build idle_cuda.c in `folder`, and return the variables that make a process use it."""
    (folder / "versions").write_text("libcudart.so.13 { global: cuda*; };")
    source, script = (
        Path(__file__).with_name("idle_cuda.c"),
        f"-Wl,--version-script={folder}/versions",
    )
    for name in ("libcuda.so.1", "libcudart.so.13"):
        options = ["-shared", "-fPIC", script, f"-Wl,-soname,{name}"]
        subprocess.run(["cc", *options, "-o", folder / name, source], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}
