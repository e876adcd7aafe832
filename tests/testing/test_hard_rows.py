"""Faults that show only on whole rows or in a formula's digits, beside their sound forms."""

import numpy as np
import pytest
import scipy.special as sp
from tvm import te, tirx, topi

from tvm_ext.testing import CheckError, OpSpec, check_op

N = 37
ROWS, PAIR = [(5, N)], [((5, N), (5, N))]


def spec(compute, reference, samples=ROWS, dtypes=("float32",), **options):
    return OpSpec(compute, reference, samples, dtypes, nonfinite=False, symbolic=False, **options)


def each(f):
    return lambda x: te.compute(x.shape, lambda *i: f(x[i]))


def wide(reference):
    return lambda *xs: reference(*(x.astype("float64") for x in xs))


def total(x):
    return topi.sum(x, -1, keepdims=True)


def mean(x, axis=-1):
    return topi.sum(x, axis, keepdims=True) / tirx.const(int(x.shape[axis]), x.dtype)


def top(x):
    return topi.max(x, -1, keepdims=True)


def extreme_from(fold, start):
    def compute(x):
        k = te.reduce_axis((0, x.shape[1]))
        return te.compute(x.shape[:1], lambda i: fold(x[i, k], k, init=tirx.const(start, x.dtype)))

    return compute


def variance(x):
    return mean((x - mean(x)) * (x - mean(x)))


def logsumexp(x):
    return top(x) + topi.log(total(topi.exp(x - top(x))))


def nearest(x, centres):
    apart = topi.expand_dims(x, 1) - centres
    return topi.argmin(topi.sum(apart * apart, -1), 1).astype("int64")


def np_var(x, axis=-1):
    return x.var(axis, keepdims=True)


def np_mean(x):
    return x.mean(-1, keepdims=True)


def np_rms_norm(x):
    return x / np.sqrt(np_mean(x * x) + 1e-5)


def np_layer_norm(x):
    return (x - np_mean(x)) / np.sqrt(np_var(x) + 1e-5)


def np_covariance(x, y):
    return np_mean((x - np_mean(x)) * (y - np_mean(y)))


def np_gelu(x):
    return x * sp.ndtr(x)


gelu = each(lambda v: v * 0.5 * (1 + tirx.erf(v * 0.5**0.5)))
np_log_softmax = wide(lambda x: sp.log_softmax(x, -1))
QUERIES = [((5, 16), (9, 16))]

WRONG = {
    "epsilon outside the root": spec(lambda x: x / (topi.sqrt(mean(x * x)) + 1e-5), np_rms_norm),
    "no epsilon": spec(lambda x: (x - mean(x)) / topi.sqrt(variance(x)), wide(np_layer_norm)),
    "variance in one pass": spec(lambda x: mean(x * x) - mean(x) * mean(x), np_var),
    "the same down columns, of positive doubles": spec(
        lambda x: mean(x * x, 0) - mean(x, 0) * mean(x, 0),
        lambda x: np_var(x, 0),
        [(N, 5)],
        ["float64"],
        domain=(0, None),
    ),
    "layer norm in one pass": spec(
        lambda x: (x - mean(x)) / topi.sqrt(topi.abs(mean(x * x) - mean(x) * mean(x)) + 1e-5),
        np_layer_norm,
    ),
    "covariance in one pass": spec(
        lambda x, y: mean(x * y) - mean(x) * mean(y), np_covariance, PAIR
    ),
    "maximum from 0": spec(extreme_from(te.max, 0), lambda x: x.max(1)),
    "minimum from 1e30": spec(extreme_from(te.min, 1e30), lambda x: x.min(1)),
    "exp(x) - 1": spec(each(lambda v: tirx.exp(v) - 1), np.expm1),
    "log(1 + x)": spec(each(lambda v: tirx.log(1 + v)), np.log1p, domain=(0, None)),
    "1 - cos(x)": spec(each(lambda v: 1 - tirx.cos(v)), wide(lambda x: 2 * np.sin(x / 2) ** 2)),
    "a difference of roots": spec(
        each(lambda v: tirx.sqrt(v + 1) - tirx.sqrt(v)),
        wide(lambda x: 1 / (np.sqrt(x + 1) + np.sqrt(x))),
        domain=(0, None),
    ),
    "a tail, when it is asked for": spec(gelu, wide(np_gelu), domain=(-9, 9), atol=0),
}
RIGHT = {
    "rms norm": spec(lambda x: x / topi.sqrt(mean(x * x) + 1e-5), np_rms_norm),
    "variance": spec(variance, np_var, dtypes=["float16", "float32", "float64"]),
    "deviation": spec(lambda x: topi.sqrt(variance(x)), wide(lambda x: np_var(x) ** 0.5)),
    "covariance": spec(lambda x, y: mean((x - mean(x)) * (y - mean(y))), np_covariance, PAIR),
    "x - logsumexp": spec(lambda x: x - logsumexp(x), np_log_softmax),
    "product": spec(lambda x: topi.prod(x, -1), wide(lambda x: x.prod(-1))),
    "gated gelu": spec(lambda x, y: gelu(x) * y, wide(lambda x, y: np_gelu(x) * y), PAIR),
    "gelu of a norm": spec(
        lambda x: gelu(x / topi.sqrt(mean(x * x) + 1e-5)), wide(lambda x: np_gelu(np_rms_norm(x)))
    ),
    "as rough as its reference": spec(each(lambda v: tirx.exp(v) - 1), lambda x: np.exp(x) - 1),
    "attention's weights": spec(
        lambda q, k: topi.nn.softmax(topi.nn.dense(q, k) * 0.25),
        wide(lambda q, k: sp.softmax(q @ k.T / 4, -1)),
        QUERIES,
    ),
    "nearest centre": spec(
        nearest, lambda x, c: ((x[:, None] - c) ** 2).sum(-1).argmin(1), QUERIES, domain=(-1e4, 1e4)
    ),
}
SEEDS = [0, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 2, 3))]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_operator_fails(name, seed):
    with pytest.raises(CheckError, match="is wrong in"):
        check_op(WRONG[name], seed=seed, shrink=False)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_operator_passes(name, seed):
    check_op(RIGHT[name], seed=seed, shrink=False)
