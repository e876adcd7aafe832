"""The layer kernels keep the promises of `docs/arithmetic.md`."""

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_ext
from tests.pipeline.networks import Weights, kernels, nn, op, with_runtime_weights
from tests.relax.running import module, run

MAGIC = relax.const(1.5 * 2**23, "float32")


def ours(body, x):
    return run(tvm_ext.build(module(body, (x.shape, "float32"))), x)[0]


def ones(*shape):
    return relax.const(np.ones(shape, "float32"))


@pytest.mark.parametrize(
    ("shape", "body", "want"),
    [
        ((3, 200_003), lambda x: op.matmul(x, ones(200_003, 16)), 20_000.3),
        ((1, 2000, 10, 10), lambda x: nn.conv2d(x, ones(16, 2000, 10, 10)), 20_000),
        ((1, 2, 200_000, 1), lambda x: nn.conv2d(x, ones(2, 1, 200_000, 1), groups=2), 20_000),
        ((1, 2, 200_000, 1), lambda x: nn.avg_pool2d(x, (200_000, 1)), 0.1),
        ((1, 3000, 3000, 1), lambda x: op.mean(x, [1, 2], keepdims=True), 0.1),
        ((1, 2_000_000), lambda x: nn.rms_norm(x, ones(2_000_000), -1, 0), 1),
    ],
    ids=["dense", "convolution", "depthwise", "pool", "mean", "norm"],
)
def test_a_long_sum_is_accurate(shape, body, want):
    np.testing.assert_allclose(ours(body, np.full(shape, 0.1, "float32")), want, 2e-5)


@pytest.mark.parametrize("activation", [nn.relu, lambda y: y], ids=["relu", "none"])
def test_a_constant_that_is_added_and_taken_away_rounds(activation):
    x = np.random.default_rng(0).integers(1, 40, (5, 8)).astype("float32") / 16
    bias = np.arange(4, dtype="float32") / 8

    def body(x):
        return activation(op.matmul(x, ones(8, 4)) + relax.const(bias)) + MAGIC - MAGIC

    np.testing.assert_array_equal(ours(body, x), np.rint(x.sum(1, keepdims=True) + bias))


LAYERS = {
    "winograd": (21, lambda x, w: nn.conv2d(x, w(35, 21, 3, 3), padding=(1, 0, 2, 1))),
    "dilated winograd": (16, lambda x, w: nn.conv2d(x, w(16, 16, 3, 3), padding=2, dilation=2)),
    "joined groups": (16, lambda x, w: nn.conv2d(x, w(16, 2, 3, 3), padding=1, groups=8)),
    "transposed": (5, lambda x, w: nn.conv2d_transpose(x, w(5, 6, 3, 3), strides=2)),
}


@pytest.mark.parametrize(
    ("name", "has_runtime_weights"), [*((name, False) for name in LAYERS), ("joined groups", True)]
)
def test_an_outlier_reaches_only_the_windows_that_hold_it(name, has_runtime_weights):
    channels, layer = LAYERS[name]
    shape, rng = (2, channels, 21, 23), np.random.default_rng(0)

    def body(x, w):
        return layer(x, w) * w(1, 1, 1) * relax.const(-2.0)

    constant = module(lambda x: body(x, Weights()), (shape, "float32"))
    assert ("winograd" in kernels(constant)) == ("winograd" in name)
    mod, weights = with_runtime_weights(body, shape) if has_runtime_weights else (constant, ())
    built, plain = tvm_ext.build(mod), tvm.compile(constant, "llvm")
    for outlier in (np.nan, np.inf, -1e9, -3e30):
        x = rng.normal(size=shape).astype("float32")
        x[tuple(rng.integers(0, shape, (6, 4)).T)] = x[1, 0, 0, 0] = x[0, -1, -1, -1] = outlier
        [got], [want] = run(built, x, *weights), run(plain, x)
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("has_runtime_weights", [False, True])
def test_a_dilated_transposed_convolution_has_no_taps_in_between(has_runtime_weights):
    """TOPI's has, so it is no reference."""
    x, weight = np.ones((1, 3, 9, 9), "float32"), np.ones((3, 1, 2, 2), "float32")
    x[0, 0, 4, 4] = np.nan

    def body(x, given):
        given = given if has_runtime_weights else relax.const(weight)
        return nn.conv2d_transpose(x, given, strides=2, dilation=3)

    built = tvm_ext.build(module(body, (x.shape, "float32"), (weight.shape, "float32")))
    [got] = run(built, x, weight)
    assert np.argwhere(np.isnan(got[0, 0])).tolist() == [[8, 8], [8, 11], [11, 8], [11, 11]]
