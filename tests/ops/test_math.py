import re

import numpy as np
import pytest
from scipy import special
from tvm import te

import tvm_ext
from tvm_ext import _vmath, ops
from tvm_ext.testing._compare import difference

REFERENCES = {
    "erf": lambda x: special.erf(x.astype(float)),
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "softplus": lambda x: np.logaddexp(0, x),
}


@pytest.mark.parametrize(
    "target", ["llvm", {"kind": "llvm", "mcpu": "generic"}], ids=["host", "generic"]
)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(n, "float32") for n in REFERENCES] + [(n, "float64") for n in REFERENCES if n != "erf"],
)
def test_within_a_few_ulp_over_the_whole_range(name, dtype, target):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 256, 400_000, np.uint8).view(dtype)
    edges = [0, -0.0, 1, np.inf, -np.inf, np.nan, np.finfo(dtype).smallest_subnormal]
    ranges = [rng.uniform(-limit, limit, 50_000) for limit in (2, 5, 110, 760)]
    with np.errstate(all="ignore"):
        x = np.concatenate([anything, edges, *ranges]).astype(dtype)
        want = REFERENCES[name](x.astype(np.longdouble)).astype(dtype)
    function = getattr(_vmath, name)
    got = tvm_ext.jit(lambda x: te.compute(x.shape, lambda i: function(x(i))), target)(x)
    if name == "softplus":  # which may flush a subnormal result
        want[(want < np.finfo(dtype).smallest_normal) & (got == 0)] = 0
    assert difference(got, want, ulps=4) is None


@pytest.mark.parametrize("rows", [100, te.var("n", "int64")], ids=str)
def test_the_operators_that_use_them_are_vector_code(rows):
    x, label = te.placeholder((rows, 81)), te.placeholder((rows, 1), "int64")
    decoder = [te.placeholder(shape) for shape in [(rows, 4), (4,), (rows, 324)]] + [x]
    target = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}
    for tensors in (
        [x, label, ops.bpr_loss(x, label)],
        [*decoder, ops.box_decoder_and_assign(*decoder)[0]],
    ):
        source = tvm_ext.build(tensors, target).mod.inspect_source("ll")
        assert re.search(r"shl (nuw |nsw )*<(8|16|32) x i32>", source)  # exp building 2**n
        assert not re.search(r"declare .*(exp|log)", source)
