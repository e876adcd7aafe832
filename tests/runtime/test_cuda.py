"""`jit` for CUDA. Where a kernel must run, the CPU's memory stands in for the GPU's."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tvm
import tvm_ffi

import tvm_ext
from tests.gpu import idle_driver, needs_emulator, needs_nvcc, stand_in_gpu
from tests.helpers import ROOT
from tvm_ext import errors, ops
from tvm_ext.runtime import _cuda, _device_arrays


@pytest.mark.parametrize(("gpu", "toolchain"), [(False, False), (False, True), (True, False)])
def test_says_what_is_missing(monkeypatch, gpu, toolchain):
    monkeypatch.setattr(tvm.runtime.Device, "exist", gpu)
    monkeypatch.setattr(_cuda, "find_nvcc", lambda: "nvcc" if toolchain else None)
    with pytest.raises(errors.SetupError) as caught:
        tvm_ext.jit(ops.cbrt, {"kind": "cuda", "arch": "sm_80"})
    assert ("no GPU" in str(caught.value)) != gpu
    assert ("nvcc" in str(caught.value)) != toolchain


def test_refuses_another_gpu_target():
    with pytest.raises(errors.UnsupportedError, match="llvm or cuda"):
        tvm_ext.jit(ops.cbrt, "vulkan")


@needs_nvcc
def test_tvm_compiles_with_our_nvcc_call_only_inside_the_block():
    stock = tvm_ffi.get_global_func("tvm_callback_cuda_compile")
    with _cuda.ieee_arithmetic("sm_80"):
        compile_ = tvm_ffi.get_global_func("tvm_callback_cuda_compile")
        assert bytes(compile_("__global__ void f() {}"))[:4] == b"\x50\xed\x55\xba"  # a fatbin
        with pytest.raises(errors.UnsupportedError, match=r"nvcc cannot compile.*undefined"):
            compile_("__global__ void f() { g(); }")
    assert tvm_ffi.get_global_func("tvm_callback_cuda_compile").same_as(stock)


class OnDevice:
    """A DLPack producer on the stand-in GPU."""

    def __init__(self, array, place=(1, 0)):
        self.array, self.place, self.streams = array, place, []

    def __dlpack_device__(self):
        return self.place

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__()


@pytest.fixture
def cbrt(monkeypatch):
    stand_in_gpu(monkeypatch)
    return tvm_ext.jit(ops.cbrt, "cuda")


@pytest.fixture
def device_arrays(monkeypatch):
    accept = _device_arrays.accept
    monkeypatch.setattr(_device_arrays, "HOST_DEVICES", ())
    monkeypatch.setattr(
        tvm_ext.runtime._jit,
        "accept",
        lambda device, name, x: x if isinstance(x, np.ndarray) else accept(device, name, x),
    )


@needs_emulator
def test_numpy_in_and_numpy_out_at_any_size(cbrt):
    for count in (0, 1, 2, 3, 700, 701):
        roots = np.arange(2 * count, dtype="float64")
        np.testing.assert_array_equal(cbrt((roots**3)[::2]), roots[::2], strict=True)


@needs_emulator
def test_device_arrays_are_not_copied_and_results_stay_there(cbrt, device_arrays):
    x = OnDevice(np.arange(9, dtype="float32")[1:] ** 3)
    viewed = _device_arrays.accept(tvm.cpu(), "x", x)
    assert _device_arrays.on_device(tvm.cpu(), viewed).data_ptr() == x.array.ctypes.data
    result = cbrt(x=x)
    assert isinstance(result, tvm.runtime.Tensor)
    np.testing.assert_array_equal(np.from_dlpack(result), np.arange(1, 9))
    assert set(x.streams) == {1}
    assert cbrt(OnDevice(np.ones((0, 3), "float32"))).shape == (0, 3)


@needs_emulator
def test_bad_device_arrays_are_named(cbrt, device_arrays):
    x = np.ones((4, 4), "float32")
    with pytest.raises(errors.InvalidValueError, match="x must be C-contiguous"):
        cbrt(OnDevice(x.T))
    with pytest.raises(errors.InvalidValueError, match=r"x is on DLPack device \(2, 1\)"):
        cbrt(OnDevice(x, (2, 1)))
    with pytest.raises(errors.InvalidTypeError, match="x has dtype"):
        cbrt(OnDevice(x.astype("complex64")))


WITH_A_DRIVER = """
import os, pathlib, sys
import numpy as np, pytest, tvm, tvm_ext
from tests.paddle.writers import save_linear

clip = tvm_ext.jit(tvm_ext.ops.box_clip, "cuda")
boxes, im_info = np.ones((700, 4), "float32"), np.ones((1, 3), "float32")
assert type(clip(boxes, im_info, [0, 700])) is np.ndarray
there = tvm.runtime.tensor(boxes, tvm.cuda())
print("boxes", there.data_ptr(), file=sys.stderr, flush=True)
assert clip(there, im_info, [0, 700]).__dlpack_device__() == (2, 0)

folder = pathlib.Path(sys.argv[1])
tvm_ext.compile_model(save_linear(folder, ".json"), target="cuda").save(folder / "model")
assert tvm_ext.load_model(folder / "model")(np.ones((5, 3), "float32")).shape[0] == 5

spec = tvm_ext.testing.OpSpec(tvm_ext.ops.cbrt, np.cbrt, [(5,)])
assert "cuda" in tvm_ext.testing.available_targets()
with pytest.raises(tvm_ext.testing.CheckError, match="is wrong in 5 of 5"):
    tvm_ext.testing.check_op(spec, "cuda")

os.environ["IDLE_CUDA_READS_ONES"] = "1"
with pytest.raises(tvm_ext.errors.InvalidValueError, match="lod must start at 0"):
    clip(there, im_info, [0, 700])
"""


def run_with_idle_driver(script, folder):
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", script, folder]
    env = {**os.environ, **idle_driver(folder)}
    done = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


@needs_nvcc
def test_the_host_side_against_tvms_own_cuda_runtime(tmp_path):
    done = run_with_idle_driver(WITH_A_DRIVER, tmp_path)
    address = done.stderr.partition("boxes ")[2].split()[0]
    assert f"launch main_kernel_2 of 3 x 256, first argument {address}" in done.stderr
    assert "matmul" in done.stderr


A_MODEL_ON_TWO_GPUS = """
import ctypes, os, pathlib, sys, threading, zipfile
import numpy as np, pytest, tvm, tvm_ext
from tests.paddle.writers import save_linear
from tvm_ext.model import _model
from tvm_ext.runtime import _cuda

def mark(text):
    print("--", text, file=sys.stderr, flush=True)

folder, cuda, x = pathlib.Path(sys.argv[1]), ctypes.CDLL("libcudart.so.13"), np.ones((5, 3), "f")
model = tvm_ext.compile_model(save_linear(folder, ".json"), target="cuda")
there = tvm.runtime.tensor(x, tvm.cuda(1))
cuda.cudaSetDevice(0)
mark("first")
model(there)
model(there)  # the machine holds its last result during a call
mark("again")
for _ in range(5):
    model(there)
result = model(there)
assert result.__dlpack_device__() == (2, 1) and result.shape[0] == 5
result.__dlpack__(stream=1)
mark("another stream")
result.__dlpack__(stream=77)
mark("host")
assert result.numpy().shape == result.shape
cuda.cudaGetDevice(ctypes.byref(current := ctypes.c_int()))
assert current.value == 0
model(x)
model(x)
mark("host again")
assert type(model(x)) is np.ndarray
mark("done")
assert model.profile(there)

model.save(folder / "code.tvm")
with pytest.MonkeyPatch.context() as patch:
    patch.setattr(_model, "link", lambda *_: None)
    with pytest.warns(RuntimeWarning):
        model.save(folder / "bare.tvm")
with pytest.warns(RuntimeWarning, match="recompiling"):
    assert tvm_ext.load_model(folder / "bare.tvm")(there).__dlpack_device__() == (2, 1)
_cuda.find_nvcc = lambda: None
assert tvm_ext.load_model(folder / "code.tvm")(there).__dlpack_device__() == (2, 1)
with pytest.warns(RuntimeWarning, match="is now a CPU model, as the CUDA toolchain is missing"):
    assert type(tvm_ext.load_model(folder / "bare.tvm")(x)) is np.ndarray
"""


@needs_nvcc
def test_a_model_keeps_to_its_arrays_gpu_and_neither_allocates_nor_waits_again(tmp_path):
    done = run_with_idle_driver(A_MODEL_ON_TWO_GPUS, tmp_path)
    log = dict(part.split("\n", 1) for part in done.stderr.split("-- ")[1:])
    assert " on 1" in log["first"] and " on 0" not in log["first"]
    assert {line.split()[0] for line in log["again"].splitlines()} == {"launch"}
    assert log["another stream"] == "order stream 77\n"
    assert "allocate" not in log["host again"]


A_CALLER_ON_THE_SECOND_GPU = """
import ctypes, os, pathlib, sys, threading, weakref
import numpy as np, tvm, tvm_ext
from tvm import relax, topi
from tests.answers.running import module
from tests.paddle.writers import save_linear

cuda = ctypes.CDLL("libcudart.so.13")
model = tvm_ext.compile_model(save_linear(pathlib.Path(sys.argv[1]), ".json"), target="cuda")
there = tvm.runtime.tensor(np.ones((5, 3), "f"), tvm.cuda(1))
count = tvm.get_global_func("testing.object_use_count")

class AsPyTorch:
    __dlpack_device__ = there.__dlpack_device__

    def __dlpack__(self, **_):
        cuda.cudaGetDevice(ctypes.byref(current := ctypes.c_int()))
        assert current.value == 1
        return there.__dlpack__()

def call(x):
    (thread := threading.Thread(target=model, args=[x])).start()  # which has no context
    thread.join()

call(AsPyTorch())
unused = count(there)
os.environ["IDLE_CUDA_IS_BUSY"] = "1"
for _ in range(3):
    call(AsPyTorch())
assert count(there) == unused + 3
del os.environ["IDLE_CUDA_IS_BUSY"]
call(AsPyTorch())
assert count(there) == unused
print("-- dropped", file=sys.stderr, flush=True)
del model

x = np.ones(9, "int32")
tvm_ext.jit(lambda x: topi.argsort(x), "cuda")(x)
main = relax.VirtualMachine(tvm_ext.build(module(relax.op.nonzero, [x]), "cuda"), tvm.cuda())
assert main["main"](tvm.runtime.tensor(x, tvm.cuda())).device == tvm.cuda()
"""


@needs_nvcc
def test_inputs_are_held_no_other_gpu_is_touched_and_the_host_gets_copies(tmp_path):
    script = f"import tvm_ffi.testing{A_CALLER_ON_THE_SECOND_GPU}"
    calls, rest = run_with_idle_driver(script, tmp_path).stderr.split("-- dropped\n")
    assert "Traceback" not in calls and "context for 0" not in calls
    assert "wait for an event" in rest and "wait for an event" not in calls


@needs_nvcc
def test_with_no_gpu_a_build_still_fails_on_what_nvcc_rejects():
    x = tvm.te.placeholder((4,))
    y = tvm.te.compute(x.shape, lambda i: tvm.tirx.call_pure_extern("float32", "absent", x[i]))
    with pytest.raises(errors.UnsupportedError, match=r"nvcc cannot compile.*absent"):
        tvm_ext.build([x, y], "cuda")
