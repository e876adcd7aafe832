"""How a `jit` function fits its caller: `out`, floats, closed-over arrays, nesting and results."""

import math

import numpy as np
import pytest
import tvm
from tvm import te, tirx, topi

import tvm_ext
from tests.helpers import assert_same_bits
from tvm_ext import grad, jit
from tvm_ext.runtime import _jit

X = np.float32([[1, 2], [3, 4]])
TABLE = np.float32([10, 20])
pair = jit(lambda x: {"twice": x + x, "turned": [topi.transpose(x)]})
product = jit(lambda a, b: topi.matmul(a, b))


@pytest.fixture
def compiles(monkeypatch):
    made, build = [], _jit.build
    monkeypatch.setattr(_jit, "build", lambda *a, **k: made.append(a) or build(*a, **k))
    return made


def test_results_keep_their_structure_and_library():
    got = pair(tvm.runtime.tensor(X))
    assert list(got) == ["twice", "turned"] and type(got["turned"]) is list
    assert_same_bits(got["turned"][0].numpy(), X.T)


def test_out_is_written_and_returned():
    out = {"turned": [np.empty_like(X)], "twice": np.empty((2, 4), "float32")[:, ::2]}
    assert pair(X, out=out) is out
    assert_same_bits(out["twice"], X + X)
    assert_same_bits(out["turned"][0], X.T)


def test_out_may_be_an_input():
    x = X.copy()
    assert jit(lambda x: x * 2.0)(x, out=x) is x
    product(x, x, out=x)
    assert_same_bits(x, 4 * X @ X)
    a, b = X.copy(), -X
    jit(lambda a, b: (b, a))(a, b, out=(a, b))
    assert_same_bits(np.stack([a, b]), np.stack([-X, X]))


def test_a_parameter_called_out_is_the_functions():
    assert jit(lambda x, out: x + out)(X, out=X).tolist() == (X + X).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: product(X, X, out=np.empty((2, 2))), "out has dtype float64"),
        (lambda: product(X, X, out=TABLE), r"out has shape \(2,\)"),
        (lambda: product(X, X, out=np.broadcast_to(X, (2, 2))), "out is read-only"),
        (lambda: product(X, X, out=(X,)), "out must be an array"),
        (lambda: pair(X, out=(X, X)), "out must be a dict with the keys"),
        (lambda: pair(X, out={"twice": (y := X.copy()), "turned": [y]}), "must not overlap"),
    ],
)
def test_a_bad_out(call, message):
    with pytest.raises(tvm_ext.Error, match=message):
        call()


def adam(w, g, rate, beta=0.5):
    step = rate / (1 - beta**2)
    return te.compute(w.shape, lambda *i: w[i] - step * g[i] / (tirx.abs(g[i]) + rate))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("function", "most"),
    [
        (lambda w, g, rate: w - rate * g, 4),
        (adam, 4),
        (lambda w, g, rate: w * rate if rate > 0.5 else g / -rate, 5),
        (lambda w, g, rate: w * math.sqrt(rate), 8),
        (lambda w, g, rate: w * rate if isinstance(rate, float) else g * rate, 8),
    ],
)
def test_a_float_that_changes_stops_costing_compiles(function, most, dtype, compiles):
    w, g, warm = X.astype(dtype), X.T.astype(dtype), jit(function)
    rates = [0.1, 0.2, 0.3, 0.4, 0.6, 0.45, 0.7, 0.35]
    got = [warm(w, g, rate) for rate in rates]
    assert len(compiles) == most
    for number in (-2, -1):
        want = jit(function)(w, g, rates[number])
        np.testing.assert_allclose(got[number], want, rtol=4 * np.finfo(dtype).eps)


def test_floats_and_sizes_change_together(compiles):
    scaled = jit(lambda x, gain, offset: x * gain + offset)
    for n in range(2, 30):
        assert scaled(np.ones(n), n / 4, offset=0.5).tolist() == [n / 4 + 0.5] * n
    assert len(compiles) <= 7
    assert scaled(np.ones(29), 2.0, offset=1.5).tolist() == [3.5] * 29


def test_a_float_keeps_its_digits_beside_mixed_dtypes():
    scaled = jit(lambda wide, narrow, gain: wide * gain)
    for gain in np.linspace(0.1, 0.7, 5).tolist():
        assert scaled(np.ones(1), X, gain).tolist() == [gain]


def test_closed_over_arrays_are_inputs(compiles):
    first = second = X.copy()
    layers = {"gain": TABLE.copy()}

    def helper(x):
        return te.compute(x.shape, lambda i, j: x[i, j] * layers["gain"][j] + TABLE[i])

    function = jit(lambda x: helper(topi.matmul(x, first)) - second)

    def check():
        assert_same_bits(function(X), X @ first * layers["gain"] + TABLE[:, None] - second)

    check()
    second = X * 3
    check()
    first += 1
    second, layers = X * 5, {"gain": -TABLE}
    check()
    assert len(compiles) == 2


def test_a_closed_over_array_may_still_be_read_as_numbers():
    assert jit(lambda x: x * float(TABLE[1]))(X).tolist() == (X * 20).tolist()


def test_functions_nest():
    scale, weights = 2.0, X.copy()
    inner = jit(lambda x: product(x, weights) * scale)
    outer = jit(grad(lambda x: topi.sum(inner(x))))
    assert outer(X).tolist() == [[6, 14]] * 2
    scale = 3.0
    assert outer(X).tolist() == [[9, 21]] * 2
