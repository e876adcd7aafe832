"""What docs/arithmetic.md guarantees of floats."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
from tvm import relax, te, tirx, topi

import tvm_ext
from tests.answers.running import call, draw, module, run, wide
from tests.gpu import needs_emulator, run_emulated, stand_in_gpu

R, RNG = relax.op, np.random.default_rng(0)


@pytest.fixture(params=["llvm", pytest.param("cuda", marks=needs_emulator)])
def target(request, monkeypatch):
    if request.param == "cuda":
        stand_in_gpu(monkeypatch)
    return request.param


def run_on(target, function, *arrays):
    if target == "llvm":
        return run(function, *arrays)
    return run_emulated(module(function, arrays), *arrays)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_is_taken_in_blocks(target, axis):
    x = np.full((2**18, 2) if axis == 0 else (2, 2**22), 0.1, "float32")
    got = tvm_ext.jit(lambda x: topi.sum(x, axis), target)(x)
    np.testing.assert_allclose(got, x.sum(axis, "float64"), rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "answer"),
    [
        (lambda x: R.sum(x, [3]), 9000),
        (lambda x: R.mean(x, [2, 3]), 3),
        (lambda x: R.nn.avg_pool2d(x, (8, 3000)), 3),
        (lambda x: R.matmul(x, R.permute_dims(x, [0, 1, 3, 2])), 27008),  # 27,000, rounded
    ],
)
def test_float16_accumulates_in_float32(target, function, answer):
    assert (run_on(target, function, np.full((1, 1, 8, 3000), 3, "float16")) == answer).all()


@pytest.mark.parametrize("name", ["group_norm", "instance_norm"])
def test_a_variance_far_from_zero(name):
    x, one = RNG.normal(1000, 1, (2, 4, 500)).astype("float32"), np.ones(4, "float32")
    want = (wide(x) - wide(x).mean(2, keepdims=True)) / wide(x).std(2, keepdims=True) + 1
    rest = (4, 1, [2]) if name == "group_norm" else (1, [2])
    in_te = tvm_ext.jit(lambda *given: getattr(topi.nn, name)(*given, *rest))(x, one, one)
    in_relax = run(lambda *given: getattr(R.nn, name)(*given, *rest), x, one, one)
    np.testing.assert_allclose([in_te, in_relax], [want, want], atol=1e-3)


def test_a_reduction_keeps_its_where_and_its_init(target):
    def compute(x, start):
        j, k = (te.reduce_axis((0, x.shape[0])) for _ in range(2))
        return (
            te.compute(x.shape, lambda i: te.sum(x[j], axis=j, where=j < i, init=start[i])) * 2,
            te.compute(x.shape, lambda i: te.max(x[k], axis=k, where=k <= i)),
        )

    sums, _ = tvm_ext.jit(compute, target)(np.float32([1, 2, 3]), np.float32([10, 20, 30]))
    assert sums.tolist() == [20, 42, 66]
    assert tvm_ext.jit(compute, target)(*[np.float32([-3, 2, 1])] * 2)[1].tolist() == [-3, 2, 2]


@pytest.mark.parametrize(
    "tail",
    [
        R.nn.relu,
        lambda x: R.clip(x, 0.0, 6.0),
        lambda x: R.nn.max_pool2d(x, 2, 2),
        lambda x: R.minimum(x, R.tanh(x)),
        lambda x: R.max(x, [2]),
    ],
)
def test_nan_passes_through_a_layer(target, tail):
    x, weight = draw(RNG, (2, 16, 16, 16), "float32"), draw(RNG, (16, 16, 3, 3), "float32")
    x[0, 3, 4, 4] = np.nan
    y = run_on(target, lambda x: tail(R.nn.conv2d(x, relax.const(weight), padding=1)), x)
    assert np.isnan(y[0]).reshape(16, -1).any(1).all() and not np.isnan(y[1]).any()


CANCELLING = {
    "(x + y) - y": lambda op, x, y: (x + y) - y,
    "y - (x + y)": lambda op, x, y: y - (x + y),
    "y - y": lambda op, x, y: y - y,
    "y / y": lambda op, x, y: y / y,
    "y == y": lambda op, x, y: op.equal(y, y),
    "y != y": lambda op, x, y: op.not_equal(y, y),
    "y >= y": lambda op, x, y: op.greater_equal(y, y),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_floats_are_not_cancelled(name):
    def in_one_stage(x, y):
        scalars = SimpleNamespace(equal=tirx.EQ, not_equal=tirx.NE, greater_equal=tirx.GE)
        return te.compute(x.shape, lambda i: CANCELLING[name](scalars, x[i] + 0.0, y[i] + 0.0))

    x, y = np.float32([1, 1, np.inf, 2, 3] * 4), np.float32([1e9, np.inf, 1, np.nan, 0] * 4)
    with np.errstate(all="ignore"):
        want = CANCELLING[name](np, x, y)
    np.testing.assert_array_equal(run(functools.partial(CANCELLING[name], R), x, y), want)
    for function in (in_one_stage, lambda x, y: CANCELLING[name](topi, x, y)):
        np.testing.assert_array_equal(tvm_ext.jit(function)(x, y), want)


@pytest.mark.parametrize("name", [*list(CANCELLING)[:4], "y * 0"])
def test_floats_are_not_cancelled_in_a_layers_epilogue(name):
    def after_layer(x):
        y = R.nn.conv2d(x, relax.const(np.ones((16, 1, 1, 1), "float32")))
        if name == "y * 0":
            return R.nn.relu(y) * relax.const(0.0)
        y = relax.BlockBuilder.current().emit(y)
        return CANCELLING[name](R, R.nn.relu(y), y)

    x = np.float32([0, np.inf, -1, np.nan] * 4).reshape(1, 1, 4, 4)
    y = x.repeat(16, 1)
    with np.errstate(all="ignore"):
        want = y * 0 if name == "y * 0" else CANCELLING[name](np, np.maximum(y, 0), y)
    np.testing.assert_array_equal(run(after_layer, x), want)


def test_constants_are_folded_with_our_arithmetic():
    def folded(function, constant, x):
        mod = module(lambda x: x + function(relax.const(constant, str(constant.dtype))), [x])
        kernels = tvm_ext.get_pipeline("llvm")(mod).functions.values()
        assert sum(len(getattr(func, "params", ())) == 3 for func in kernels) == 1
        return call(tvm_ext.build(mod), [x]).tolist()

    zero, ones = np.zeros(1, "float16"), np.ones((1, 4096), "float16")
    assert folded(lambda c: R.flip(R.matmul(c, R.permute_dims(c)), 0), ones, zero) == [[4096]]
    assert np.isnan(folded(R.max, np.float16([1, np.nan, 2]), zero))
    pairs = np.int32([[3, -3], [1, 1]])
    assert folded(lambda c: R.sum(R.abs(c), 1) // R.sum(c, 1), pairs, np.int32([0])) == [0, 1]


@pytest.mark.parametrize("term", [lambda x, y: y * y, lambda x, y: (x + y) - x + y * (y - 1)])
def test_two_sums_in_one_reduction_need_not_be_a_variance(term):
    def sums(x, y):
        both = te.comm_reducer(
            lambda a, b: (a[0] + b[0], a[1] + b[1]),
            lambda *types: [tirx.const(0, t) for t in types],
        )
        k = te.reduce_axis((0, x.shape[0]))
        return te.compute((1,), lambda _: both((x[k], term(x[k], y[k])), axis=k))

    assert np.ravel(tvm_ext.jit(sums)(np.float32([1, 2]), np.float32([3, 4]))).tolist() == [3, 25]
