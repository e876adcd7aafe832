"""The CUDA rules for products, windows and rows, emulated at odd and at symbolic sizes."""

import re

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import te, topi

import tvm_ext
from tests.gpu import cuda_source, function_of, needs_emulator, needs_nvcc
from tvm_ext.runtime import nvcc
from tvm_ext.schedules import gpu
from tvm_ext.testing._emulator import Emulator

CUDA = tvm.target.Target({"kind": "cuda", "arch": "sm_90"})


def layer(x, w, bias):
    return topi.nn.relu(topi.nn.conv2d_nchw(x, w, 2, 1, 1) + bias)


def attention(q, k, v):
    return topi.nn.batch_matmul(
        topi.nn.softmax(topi.nn.batch_matmul(q, k) * 0.3), v, transpose_b=False
    )


def pool(kind):
    return lambda x: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), kind)


# The compute, its shapes, and how many kernels it takes. A negative extent may be symbolic.
PROGRAMS = {
    "matmul": (topi.matmul, [(-37, -45), (-45, -70)], 1),
    "large tiles": (topi.nn.dense, [(1400, 9), (1500, 9)], 1),
    "split sum": (lambda a, b: topi.nn.dense(a, b) * 2, [(-19, 700), (21, 700)], 2),
    "vectors": (topi.matmul, [(-40, -136), (-136, -72)], 2),
    "transposed vectors": (lambda a, b: topi.matmul(a, b, True, True), [(-104, 24), (9, -104)], 1),
    "padded with ones": (
        lambda a, b: topi.nn.dense(topi.nn.pad(a, (0, 2), pad_value=1), b),
        [(-20, 100), (24, 104)],
        1,
    ),
    "padded vectors": (
        lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 1, 1, x.dtype),
        [(-2, 5, 6, 8), (3, 3, 8, 16)],
        1,
    ),
    "batch": (topi.nn.batch_matmul, [(-3, 17, 20), (-3, 33, 20)], 1),
    "convolution": (layer, [(-2, 5, -13, -11), (19, 5, 3, 3), (19, 1, 1)], 1),
    "channels last": (
        lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 1, 2),
        [(-2, 9, 8, 11), (3, 3, 11, 9)],
        1,
    ),
    "groups": (
        lambda x, w: topi.nn.group_conv2d_nchw(x, w, 1, 1, 1, 3),
        [(-2, 6, 7, 9), (27, 2, 3, 3)],
        1,
    ),
    "depthwise": (
        lambda x, w: topi.nn.relu(topi.nn.depthwise_conv2d_nchw(x, w, 2, 1, 1)),
        [(-2, 5, -9, -8), (5, 1, 3, 3)],
        1,
    ),
    "max pool": (pool("max"), [(-2, 3, -9, -8)], 1),
    "average pool": (pool("avg"), [(-2, 3, 9, 8)], 1),
    "softmax": (topi.nn.softmax, [(-11, -301)], 1),
    "softmax of channels": (lambda x: topi.nn.softmax(x, 1), [(-2, 7, 30, -11)], 1),
    "layer norm": (
        lambda x, g, b: topi.nn.layer_norm(x, g, b, [2]),
        [(-2, -5, 77), (77,), (77,)],
        1,
    ),
    "attention": (attention, [(2, -21, 16)] * 3, 3),
    "long sum": (topi.sum, [(-70_001,)], 2),
}


def function(name, symbolic=False, dtype="float32"):
    compute, shapes, _ = PROGRAMS[name]
    sizes = {n: te.var(f"n{-n}", "int64") if symbolic else -n for s in shapes for n in s if n < 0}
    return function_of(compute, *(([sizes.get(n, n) for n in shape], dtype) for shape in shapes))


def at_offset(x, offset):
    """A copy of `x` that begins `offset` elements after an address that suits vectors."""
    whole = np.empty(x.size + 16, x.dtype)
    part = whole[-whole.ctypes.data % 16 // x.itemsize + offset :][: x.size].reshape(x.shape)
    part[...] = x
    return tvm_ffi.from_dlpack(part)


def assert_emulated(name, func, dtype, tolerance, target=CUDA):
    compute, shapes, _ = PROGRAMS[name]
    rng = np.random.default_rng(0)
    arrays = [rng.normal(0.1, 1, np.abs(shape)).astype(dtype) for shape in shapes]
    want = tvm_ext.jit(compute)(*(x.astype("float32") for x in arrays))
    emulator = Emulator(tvm_ext.schedule(func, target))
    for backwards, offset in [(False, 0), (True, 0), (False, 1)][: 2 + ("vectors" in name)]:
        emulator.set_backwards(backwards)
        got = tvm.runtime.tensor(np.full(want.shape, np.nan, dtype))
        emulator.module["main"](*(at_offset(x, offset) for x in arrays), got)
        np.testing.assert_allclose(got.numpy(), want, atol=tolerance * np.abs(want).max())


@needs_emulator
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_each_rule(name, symbolic):
    assert_emulated(name, function(name, symbolic), "float32", 1e-5)


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_surrounds_a_reduction_shares_its_kernel(name):
    assert cuda_source(function(name)).count("__global__") == 2 * PROGRAMS[name][2]


@pytest.mark.parametrize("name", ["matmul", "convolution", "groups"])
def test_symbolic_sizes_keep_the_tiles(name):
    assert "__shared__" in cuda_source(function(name, symbolic=True))


@needs_emulator
@pytest.mark.parametrize(
    ("name", "symbolic"),
    [
        *[("matmul", True), ("convolution", False), ("split sum", False)],
        *[("vectors", True), ("transposed vectors", False), ("padded vectors", False)],
    ],
)
def test_tensor_cores_as_cuda_documents_them(name, symbolic):
    assert_emulated(name, function(name, symbolic, "float16"), "float16", 2e-3)


@needs_nvcc
@pytest.mark.parametrize(
    ("dtype", "name"), [("float16", "f32.f32"), ("bfloat16", "f32.bf16.bf16.f32")]
)
def test_narrow_floats_compile_to_tensor_cores_that_sum_in_float32(dtype, name):
    ptx = nvcc(cuda_source(function("convolution", True, dtype)), "sm_80", "ptx").decode()
    assert f"wmma.mma.sync.aligned.row.row.m16n16k16.{name}" in ptx


@needs_nvcc
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_product_copies_128_bits_at_a_time_and_two_slices_ahead(dtype):
    source = cuda_source(function_of(topi.matmul, *[((256, 256), dtype)] * 2))
    ptx = nvcc(source, "sm_80", "ptx").decode()
    assert (
        re.search(r"cp\.async\.cg\.shared\.global .*, 16", ptx) and "cp.async.wait_group 1" in ptx
    )
    assert dtype == "float16" or "ld.shared.v4" in ptx


@needs_emulator
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_gpu_before_sm_80_gets_neither_copies_nor_tensor_cores(dtype):
    source = cuda_source(func := function("vectors", dtype=dtype), "sm_75")
    assert "cp.async" not in source and "mma_sync" not in source
    assert_emulated("vectors", func, dtype, 2e-3, {"kind": "cuda", "arch": "sm_75"})


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.full)])
def test_dlight_loads_no_vector_from_an_argument(dtype):
    func = function_of(topi.nn.dense, ((256, 256), dtype), ((256, 256), dtype))
    with CUDA:
        scheduled = gpu.Dlight().apply(func, CUDA, False).mod["main"]
    source = cuda_source(scheduled.with_attr("tirx.is_scheduled", True))
    arguments = "|".join(re.findall(r"__restrict__ (\w+)", source))
    assert arguments and not re.search(rf"\d\*\)\(({arguments}) \+", source)


def test_only_threads_that_talk_through_global_memory_lose_restrict():
    def match(dist):
        return tvm_ext.ops.bipartite_match(dist)

    kernels = cuda_source(function_of(match, ((30, 40), "float32"))).split("__global__")
    assert [k for k in kernels if "__syncthreads" in k and "__restrict__" in k] == []
    assert "__restrict__" in cuda_source(function("matmul"))
