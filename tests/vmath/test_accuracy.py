import re

import numpy as np
import pytest
from tvm import te, tirx

import tvm_ext
from tvm_ext import _vmath, ops
from tvm_ext.testing._compare import difference


def erf(x):
    """In long double, by a series of positive terms."""
    t = np.minimum(np.abs(x), 7)
    term = total = t
    for n in range(1, 200):
        term = term * 2 * t * t / (2 * n + 1)
        total = total + term
    return np.copysign(total * np.exp(-t * t) / np.sqrt(np.arctan(np.longdouble(1))), x)


FUNCTIONS = {
    "atanh": (tirx.atanh, np.arctanh),
    "cos": (tirx.cos, np.cos),
    "erf": (tirx.erf, erf),
    "exp": (tirx.exp, np.exp),
    "exp10": (tirx.exp10, lambda x: 10**x),
    "expm1": (_vmath.expm1, np.expm1),
    "log": (tirx.log, np.log),
    "log1p": (tirx.log1p, np.log1p),
    "sigmoid": (tirx.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "sin": (tirx.sin, np.sin),
    "softplus": (_vmath.softplus, lambda x: np.logaddexp(0, x)),
    "tanh": (tirx.tanh, np.tanh),
}
TARGETS = pytest.mark.parametrize(
    "target", ["llvm", {"kind": "llvm", "mcpu": "generic"}], ids=["host", "generic"]
)
DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64"])


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 2.5, 3, 2**info.nmant + 1, info.max, np.inf, info.smallest_subnormal]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def elementwise(function, target="llvm"):
    return tvm_ext.jit(
        lambda *xs: te.compute(xs[0].shape, lambda i: function(*(x(i) for x in xs))), target
    )


def assert_within_4_ulp(got, want):
    assert difference(got, want, ulps=4) is None
    assert (np.signbit(got) == np.signbit(want))[want == 0].all()


@TARGETS
@DTYPES
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_4_ulp_over_the_whole_range(name, dtype, target):
    rng, (function, reference) = np.random.default_rng(0), FUNCTIONS[name]
    anything = rng.integers(0, 256, 400_000, np.uint8).view(dtype)
    ranges = [rng.uniform(-limit, limit, 40_000) for limit in (0.1, 2, 5, 110, 760, 2**20)]
    quarter_turns = np.pi / 2 * rng.integers(0, 2**17, 40_000)
    with np.errstate(all="ignore"):
        x = np.concatenate([anything, edges(dtype), quarter_turns, *ranges]).astype(dtype)
        want = reference(x.astype(np.longdouble)).astype(dtype)
    got = elementwise(function, target)(x)
    if name == "softplus":  # which may flush a subnormal result
        want[(want < np.finfo(dtype).smallest_normal) & (got == 0)] = 0
    assert_within_4_ulp(got, want)


@TARGETS
@DTYPES
def test_pow_is_too(dtype, target):
    rng, largest = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    bases = np.exp(rng.normal(size=100_000) * 10.0 ** rng.uniform(-7, 1.3, 100_000)).astype(dtype)
    with np.errstate(all="ignore"):
        pairs = [
            (bases, rng.uniform(-1.2, 1.1, len(bases)) * largest / np.log(bases)),
            (-bases, rng.integers(-30, 30, len(bases))),
            rng.integers(0, 256, (2, 200_000), np.uint8).view(dtype),
            [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))],
        ]
        x, y = (np.concatenate(side).astype(dtype) for side in zip(*pairs, strict=True))
        want = np.power(x.astype(np.longdouble), y.astype(np.longdouble)).astype(dtype)
    assert_within_4_ulp(elementwise(tirx.pow, target)(x, y), want)


@pytest.mark.parametrize("exponent", [-2, -1, 0, 0.5, 1, 2, 3, 4])
def test_pow_with_a_constant_exponent(exponent):
    x = np.concatenate([np.random.default_rng(0).normal(0, 9, 9999), edges("float32")]).astype("f")
    with np.errstate(all="ignore"):
        want = np.power(x.astype(np.longdouble), np.full(len(x), exponent, np.longdouble)).astype(
            "f"
        )
    assert_within_4_ulp(
        elementwise(lambda x: tirx.pow(x, tirx.const(exponent, "float32")))(x), want
    )


def test_functions_nest_to_any_depth_and_stay_vector_code():
    def nested(m, x):
        for _ in range(3):
            x = m.log(m.exp(m.tanh(m.sin(x))) + 1) + m.cos(x)
        return x

    x = np.linspace(-3, 3, 1001, dtype="float32")
    got = elementwise(lambda x: nested(tirx, x))(x)
    np.testing.assert_allclose(got, nested(np, x.astype(float)), atol=1e-5)
    a = te.placeholder((1024,))
    built = tvm_ext.build([a, te.compute(a.shape, lambda i: nested(tirx, a[i]))])
    assert not re.search(r"declare .*(exp|log|tanh)", built.mod.inspect_source("ll"))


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
