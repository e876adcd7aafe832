import re
import runpy

import ml_dtypes
import numpy as np
import pytest
import scipy.special
import tvm
from tvm import te, topi

import tvm_ext
from tests.helpers import ROOT, assert_same_bits, call
from tvm_ext.ops import cbrt
from tvm_ext.testing import SPECS

run = tvm_ext.jit(cbrt)
sweep = runpy.run_path(str(ROOT / "scripts" / "sweep_cbrt.py"))["sweep"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
WITHOUT_FMA = {"kind": "llvm", "mcpu": "generic"}


@pytest.mark.parametrize("target", ["llvm", WITHOUT_FMA], ids=["host", "generic"])
def test_a_sample_of_the_float32_sweep(target):
    worst, _, inexact = sweep(target, step=1021)
    assert 0.49 < worst < 1
    assert inexact == 0


@pytest.mark.full
def test_the_whole_float32_sweep():
    worst, _, inexact = sweep("llvm")
    assert worst < 1
    assert inexact == 0


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_is_within_half_an_ulp(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        x = x[np.isfinite(x)]
    want = scipy.special.cbrt(x.astype(np.float64))
    ulp = np.ldexp(1.0, np.frexp(want)[1] - 1 - ml_dtypes.finfo(dtype).nmant)
    assert (np.abs(run(x).astype(np.float64) - want) / ulp).max() < 0.501


@pytest.mark.parametrize("target", ["llvm", WITHOUT_FMA], ids=["host", "generic"])
def test_float64_is_within_one_ulp(target):
    """Checked in exact arithmetic: the input lies between the cubes of the result's neighbours."""
    from fractions import Fraction

    bits = np.random.default_rng(0).integers(1, 0x7FF0 << 48, 20_000)
    x = np.concatenate([bits, bits >> 12, bits >> 40]).view(np.float64)
    x = x[x > 0]
    root = tvm_ext.jit(cbrt, target)(x)
    for value, below, above in zip(
        x, np.nextafter(root, 0), np.nextafter(root, np.inf), strict=True
    ):
        assert Fraction(below) ** 3 < Fraction(value) < Fraction(above) ** 3


@pytest.mark.parametrize("target", ["llvm", WITHOUT_FMA], ids=["host", "generic"])
@pytest.mark.parametrize(("dtype", "count"), [("float32", 2**8), ("float64", 208_064)])
def test_exact_cubes_give_exact_roots(dtype, count, target):
    info = np.finfo(dtype)
    scales = 2.0 ** np.array([(info.minexp - info.nmant) // 3 + 1, -5, 0, info.maxexp // 3 - 19])
    roots = (np.arange(1 - count, count) * scales[:, None]).astype(dtype)
    assert_same_bits(tvm_ext.jit(cbrt, target)(roots * roots * roots), roots)


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(dtype):
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan]).astype(dtype)
    assert_same_bits(run(np.tile(x, 7)), np.tile(x, 7))
    info = ml_dtypes.finfo(dtype)
    ends = np.array([info.max, info.min, info.smallest_normal, info.smallest_subnormal], dtype)
    want = SPECS["cbrt"].reference(ends).astype(np.float64)
    np.testing.assert_allclose(run(ends).astype(np.float64), want, rtol=float(info.eps))


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint64"]
)
def test_integers_give_numpys_dtype(dtype):
    x = np.array([0, 1, 8, 27, 125, -1, -64, 100] * 9).astype(dtype)
    got, want = run(x), np.cbrt(x)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=2 * np.finfo(want.dtype).eps)


@pytest.mark.parametrize("dtype", FLOATS)
def test_plain_tvm_compile_with_a_symbolic_shape(dtype):
    x = te.placeholder((te.var("n"), 2), dtype)
    kernel = tvm.compile(te.create_prim_func([x, topi.cbrt(x)]), "llvm")
    (got,) = call(kernel, [np.array([[8, -27]]).astype(dtype)], [((1, 2), dtype)])
    assert got.tolist() == [[2, -3]]


@pytest.mark.parametrize("extent", [4096, 1001, te.var("n", "int64")], ids=str)
@pytest.mark.parametrize(("mcpu", "lanes"), [("haswell", 8), ("znver3", 8), ("skylake-avx512", 16)])
def test_it_is_vector_code_with_no_library_call(extent, mcpu, lanes):
    x = te.placeholder((extent,))
    target = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": mcpu}
    source = tvm_ext.build([x, cbrt(x * 2) + 1], target).mod.inspect_source("ll")
    assert max(map(int, re.findall(r"fdiv <(\d+) x float>", source))) >= lanes
    assert not re.search(r"declare .*(cbrt|pow|exp|log)", source)


def test_roots_of_roots_compile():
    """Inlined into one another, they would keep TVM's analyzer busy for minutes."""
    thrice = tvm_ext.jit(lambda x: cbrt(cbrt(cbrt(x) * 4) * 4))
    assert thrice(np.full(20, 8.0)).tolist() == [2] * 20


def test_it_prints_and_parses_as_tvmscript():
    x = te.placeholder((4,))
    func = te.create_prim_func([x, cbrt(x)])
    tvm.ir.assert_structural_equal(tvm.script.from_source(func.script()), func)


def test_it_refuses_what_is_not_a_tensor():
    with pytest.raises(tvm_ext.Error, match=r"cbrt: x must be a te\.Tensor, not float"):
        cbrt(8.0)
