"""What docs/arithmetic.md guarantees of integers."""

import numpy as np
import pytest
from tvm import relax, te, tirx, topi

import tvm_ext
from tests.answers.running import run

R, RNG = relax.op, np.random.default_rng(0)


def test_an_integer_division_never_traps():
    a, b = np.int32([7, -(2**31), -7]), np.int32([0, -1, 2])
    assert tvm_ext.jit(topi.floor_divide)(a, b).tolist() == [0, -(2**31), -4]
    assert tvm_ext.jit(topi.floor_mod)(a, b).tolist() == [0, 0, 1]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("shape", [(2, 3), (5, 37)])
def test_integers_wrap_around(dtype, shape):
    limits = np.iinfo(dtype)
    a, b = RNG.integers(limits.min, limits.max, (2, *shape), dtype)

    def mixed(a, b):
        return [
            topi.right_shift(a + b, 3),
            topi.greater(a * b, a),
            topi.floor_divide(topi.sum(a, 1), 7),
            topi.cast(a * a - b, "float64"),
        ]

    wanted = [(a + b) >> 3, a * b > a, a.sum(1, dtype) // 7, (a * a - b).astype("float64")]
    for got, want in zip(tvm_ext.jit(mixed)(a, b), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_difference_of_bit_counts_may_be_negative():
    def agreement(a, b):
        def element(i):
            return (tirx.popcount(a[i] & b[i]) - tirx.popcount(~a[i] & b[i])).astype("int16") << 1

        return te.compute(a.shape, element)

    got = tvm_ext.jit(agreement)(np.uint32([0, 1, 7]), np.uint32([7, 7, 7]))
    assert got.tolist() == [-6, -2, 6]


def test_zero_over_itself_is_zero():
    x = np.int32([0, 5, -3])
    assert tvm_ext.jit(lambda x: topi.floor_divide(x, x))(x).tolist() == [0, 1, 1]
    assert run(lambda x: R.floor_divide(x, x), x).tolist() == [0, 1, 1]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64"])
@pytest.mark.parametrize("divide", [topi.floor_divide, topi.floor_mod])
def test_a_divisor_that_turns_out_to_be_zero(divide, dtype):
    x = np.arange(9, dtype=dtype)
    assert not tvm_ext.jit(lambda x: divide(x, x - x))(x).any()


def test_a_sum_over_an_empty_first_axis():
    got = tvm_ext.jit(lambda x: topi.sum(x, 0))(np.ones((0, 5, 5, 2), "int16"))
    np.testing.assert_array_equal(got, np.zeros((5, 5, 2)))


def test_an_int32_index_among_int64_loops():
    argmin = tvm_ext.jit(lambda x: topi.argmin(topi.max(x, 0, keepdims=True), 0))
    assert argmin(np.full(4, np.inf, "float32")) == 0


@pytest.mark.parametrize(
    "element", [lambda i, j, x: i, lambda i, j, x: (x[j] <= i).astype("int64")]
)
def test_an_int64_position_as_a_value(element):
    def positions(x):
        return te.compute((x.shape[0] // 4, x.shape[0]), lambda i, j: element(i, j, x))

    x = np.arange(24) % 5
    want = np.broadcast_to(element(*np.ogrid[:6, :24], x), (6, 24))
    np.testing.assert_array_equal(tvm_ext.jit(positions)(x), want)
