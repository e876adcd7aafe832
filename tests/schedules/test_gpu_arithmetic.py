"""The arithmetic page's guarantees on CUDA. The CPU's kernels are the judge."""

import ml_dtypes
import numpy as np
import pytest
from tvm import relax, te, tirx, topi

import tvm_ext
from tests.answers.running import module
from tests.gpu import cuda_source, function_of, needs_emulator, run_emulated, stand_in_gpu

pytestmark = needs_emulator
RNG = np.random.default_rng(0)
FUNCTIONS = [
    "round",
    "sinh",
    "cosh",
    "asin",
    "acos",
    "asinh",
    "acosh",
    "atanh",
    "log1p",
    "exp2",
    "erf",
    "tan",
    "sigmoid",
    "abs",
]


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    stand_in_gpu(monkeypatch)


def assert_as_on_the_cpu(compute, *arrays, rtol=0):
    results = (tvm_ext.jit(compute, target)(*arrays) for target in ("cuda", "llvm"))
    for number, (got, want) in enumerate(zip(*results, strict=True)):
        if rtol:
            got, want = got.astype("float32"), want.astype("float32")
            np.testing.assert_allclose(got, want, rtol, err_msg=f"result {number}")
        else:
            np.testing.assert_array_equal(got, want, f"result {number}")


def together(x, *elements):
    """One stage, and so one kernel, with a row for each element."""

    def element(row, i):
        value = elements[-1](i)
        for number, other in enumerate(elements[:-1]):
            value = tirx.if_then_else(row.equal(number), other(i).astype(value.ty), value)
        return value

    return [te.compute((len(elements), x.shape[0]), element)]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_functions_of_16_bits(dtype):
    def compute(x):
        return together(x, *(lambda i, f=name: getattr(tirx, f)(x[i]) for name in FUNCTIONS))

    x = np.float32([-2.5, -0.7, 0, 0.5, 1.5, 3]).astype(dtype)
    assert_as_on_the_cpu(compute, x, rtol=1e-2)


def test_float16_is_computed_in_float32():
    x = np.float16([300, 0.001, -1000])
    got = tvm_ext.jit(lambda x: topi.sqrt(x * x + x * x), "cuda")(x)
    np.testing.assert_allclose(got, np.abs(x) * 2**0.5, rtol=2e-3)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_integers(dtype):
    def compute(a, b):
        return together(
            a,
            lambda i: (a[i] + b[i]) >> 1,
            lambda i: a[i] * b[i] > a[i],
            lambda i: ~a[i] >> 2,
            lambda i: a[i] << b[i],
            lambda i: a[i] >> b[i],
            lambda i: tirx.truncdiv(a[i], b[i]),
            lambda i: (a[i] - b[i]) // 3,
            lambda i: a[i] % b[i],
            lambda i: a[i] // b[i],
        )

    limits = np.iinfo(dtype)
    values = np.int64([limits.min, limits.max, -7, -1, 0, 1, 5, 64, 100]).astype(dtype)
    assert_as_on_the_cpu(compute, *(x.ravel() for x in np.meshgrid(values, values)))


def test_a_sum_of_bools_is_their_or():
    x = np.array([True, False, True])
    assert tvm_ext.jit(lambda x: (x + x).astype("int32"), "cuda")(x).tolist() == [1, 0, 1]


def test_floats_are_not_cancelled_between_stages():
    def compute(x, y):
        copy = topi.identity(y)
        return [(x + y) - y, copy / y, topi.equal(copy, y), topi.logical_not(topi.less(x, y))]

    x, y = np.float32([1, 1, np.inf, 2, 3]), np.float32([1e9, np.inf, 1, np.nan, 0])
    assert_as_on_the_cpu(compute, x, y)


@pytest.mark.parametrize("length", [5, 700, 40_000])
def test_extremes_of_hard_rows(length):
    def compute(x):
        last = topi.argmin(x, 1, select_last_index=True)
        return [topi.argmax(x, 1), last, topi.max(x, 1), topi.min(x, 1)]

    x = RNG.integers(0, 9, (4, length)).astype("float32")
    x[0], x[1], x[2, [3, -1]] = -np.inf, np.inf, np.nan
    assert tvm_ext.jit(compute)(x)[0].tolist() == x.argmax(1).tolist()
    assert_as_on_the_cpu(compute, x)


def test_extremes_of_bfloat16():
    x = np.float32([[-np.inf] * 3, [1, np.nan, 2], [1, 3, 2]]).astype(ml_dtypes.bfloat16)
    assert_as_on_the_cpu(lambda x: [topi.argmax(x, 1), topi.max(x, 1).astype("float32")], x)


def test_a_long_argmax_is_shared_among_blocks():
    source = cuda_source(function_of(lambda x: topi.argmax(x, 1), ((1, 150_000), "float32")))
    assert "blockIdx.x" in source and "__shfl_xor_sync" in source


def sparse_rows(values, offsets):
    def row(i):
        k = te.reduce_axis((offsets[i], offsets[i + 1]))
        return te.max(values[k], k)

    return te.compute((offsets.shape[0] - 1,), row)


def test_an_index_from_data_is_checked():
    x, take = np.float32([5, 6, -np.inf]), tvm_ext.jit(lambda x, i: topi.take(x, i, 0), "cuda")
    rows = tvm_ext.jit(sparse_rows, "cuda")
    for bad in (4, -2, 2**30):
        for function in (take, rows):
            with pytest.raises(tvm_ext.Error, match="an index is out of range"):
                function(x, np.int32([bad, 0, min(bad, 5)]))
    assert take(x, np.int32([1, 1, 0])).tolist() == [6, 6, 5]
    assert rows(x, np.int32([0, 2, 3])).tolist() == [6, -np.inf]


def test_what_tvm_computes_on_the_host():
    x = np.int32([4, 0, 4, -1])
    assert tvm_ext.jit(lambda x: topi.sort(x), "cuda")(x).tolist() == [-1, 0, 4, 4]
    assert run_emulated(module(relax.op.unique, [x]), x).tolist() == [-1, 0, 4]
