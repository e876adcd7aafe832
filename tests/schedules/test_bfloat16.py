"""Contractions of bfloat16, which take `vdpbf16ps` where that is faster."""

import numpy as np
import pytest
import tvm
from tvm import te, topi

import tvm_ext
from tests.answers.running import guarded
from tests.schedules.exact import whole

ZEN = {"kind": "llvm", "mcpu": "znver4", "mtriple": "x86_64-linux-gnu"}
CONTRACTIONS = {
    "product": (topi.matmul, [(50, 70), (70, 90)]),
    "odd sum": (topi.nn.dense, [(53, 33), (70, 33)]),
    "transposed": (lambda a, b: topi.matmul(topi.transpose(a), b), [(64, 30), (64, 50)]),
    "computed operand": (lambda a, b: topi.nn.relu(topi.matmul(a * a, b)), [(20, 32), (32, 24)]),
    "batches": (topi.nn.batch_matmul, [(3, 40, 18)] * 2),
    "planes": (lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 1), [(1, 6, 9, 40), (20, 6, 3, 3)]),
    "pixels": (lambda x, w: topi.nn.conv2d_nhwc(x, w, 2, 1, 1), [(2, 9, 9, 5), (3, 3, 5, 48)]),
}


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_a_contraction_sums_in_float32_and_takes_the_instruction(name):
    function, shapes = CONTRACTIONS[name]
    arrays = [whole(np.random.default_rng(seed), *shape) for seed, shape in enumerate(shapes)]
    kernel, narrow = tvm_ext.jit(function), [x.astype("bfloat16") for x in arrays]
    got = kernel(*map(guarded, narrow))
    np.testing.assert_array_equal(got, kernel(*arrays).astype(got.dtype))
    assert "vdpbf16ps" in tvm_ext.build(kernel.tensors(*narrow), ZEN).mod.inspect_source("asm")


def test_with_symbolic_sizes():
    m, k, n = (te.var(name, "int64") for name in "mkn")
    a, b = te.placeholder((m, k), "bfloat16"), te.placeholder((k, n), "bfloat16")
    kernel = tvm_ext.build([a, b, topi.matmul(a, b)])
    for shape in [(1, 1, 1), (7, 33, 65), (20, 64, 16)]:
        x, y = (whole(np.random.default_rng(n), *shape[n : n + 2]) for n in (0, 1))
        got = tvm.runtime.empty(shape[::2], "bfloat16")
        kernel(*(tvm.runtime.tensor(z.astype("bfloat16")) for z in (x, y)), got)
        np.testing.assert_array_equal(got.numpy(), (x @ y).astype("bfloat16"))


def test_an_infinity_stays_in_its_group_of_an_odd_number_of_channels():
    x, w = np.ones((1, 6, 6, 18), "bfloat16"), np.ones((32, 9, 3, 3), "bfloat16")
    x[..., 9] = np.inf
    y = tvm_ext.jit(lambda x, w: tvm_ext.ops.nn.convolution(x, w, groups=2))(x, w)
    np.testing.assert_array_equal(y[0, 0, 0].astype("float32"), [81] * 16 + [np.inf] * 16)
