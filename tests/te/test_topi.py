"""TOPI's computes that are wrong as they stand, and the Relax operators that are made of them."""

import numpy as np
import pytest
from tvm import relax, te, tirx, topi

import tvm_ext
from tests.answers.running import assert_right, draw, run, wide

R, RNG = relax.op, np.random.default_rng(0)
HARD = [0, -0.0, 1, -1, 0.1, 0.2, 2, 7, -7, 1e-9, -1e-9, 1e9, 3e38, np.inf, -np.inf, np.nan]


def pairs(dtype):
    drawn = RNG.standard_normal((2, 999)) * 10.0 ** RNG.integers(-3, 5, (2, 999))
    with np.errstate(over="ignore"):
        return np.hstack([drawn, np.reshape(np.meshgrid(HARD, HARD), (2, -1))]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floor_division_and_remainder_of_floats(dtype):
    x, y = pairs(dtype)
    got = tvm_ext.jit(lambda a, b: [topi.floor_divide(a, b), topi.floor_mod(a, b), topi.mod(a, b)])
    quotient, *remainders = got(x, y)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(remainders, [x % y, np.fmod(x, y)])
        is_whole = abs(x / y) < 2.0**20  # beyond its digits, a quotient is only near
        np.testing.assert_array_equal(quotient[is_whole], (x // y)[is_whole])
        np.testing.assert_allclose(quotient, x // y, rtol=np.finfo(dtype).eps * 2)
        np.testing.assert_array_equal(run(R.floor_mod, x, y), x % y)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_logarithms_keep_their_range_and_digits(dtype):
    x = np.array([-200, -60, -18, -1e-3, 0, 1e-7, 19, 60, 200, np.inf, -np.inf, np.nan], dtype)

    def compute(x):
        small = te.compute(x.shape, lambda i: tirx.log1p(x[i]))
        return topi.log_add_exp(x, x), topi.nn.softplus(x, 2.0, 1000.0), small

    with np.errstate(all="ignore"):
        exact = wide(x)
        wanted = np.logaddexp(exact, exact), np.logaddexp(2 * exact, 0) / 2, np.log1p(exact)
        selu = 1.0507009873554805 * np.where(x > 0, exact, 1.6732632423543772 * np.expm1(exact))
    tiny = float(np.finfo(dtype).tiny)
    for got, want in zip(
        [*tvm_ext.jit(compute)(x), run(R.nn.selu, x)], [*wanted, selu], strict=True
    ):
        assert_right(got, want, scale=tiny / np.finfo(dtype).eps)


def test_the_sign_of_nan_is_nan():
    x = np.float32([np.nan, -2, 0, 3])
    np.testing.assert_array_equal([tvm_ext.jit(topi.sign)(x), run(R.sign, x)], [np.sign(x)] * 2)


@pytest.mark.parametrize(
    ("dtype", "axis"), [("float32", 1), ("bfloat16", 0), ("float64", -1), ("uint32", 1)]
)
def test_nan_is_the_greatest_value_of_a_sort(dtype, axis):
    x = draw(RNG, (3, 40, 5), dtype, special=True)
    x.flat[::7] = np.nan if "float" in dtype else 2**32 - 1

    def compute(x):
        order = topi.argsort(x, axis=axis, dtype="int32")
        return topi.sort(x, axis), order, *topi.topk(x, 2, axis)

    values, order, top, places = tvm_ext.jit(compute)(x)
    np.testing.assert_array_equal(order, np.argsort(wide(x), axis, kind="stable"))
    np.testing.assert_array_equal(wide(values), np.sort(wide(x), axis))
    np.testing.assert_array_equal(wide(top), np.sort(wide(x), axis).take([-1, -2], axis))
    np.testing.assert_array_equal(wide(np.take_along_axis(x, places, axis)), wide(top))


def test_a_top_k_of_a_symbolic_row():
    def top(x):
        return R.topk(x, 2, ret_type="values", largest=False)

    assert run(top, np.float32([3, np.nan, 1]), shapes=[["n"]]).tolist() == [1, 3]
    with pytest.raises(tvm_ext.Error, match="k is above"):
        run(top, np.float32([3]), shapes=[["n"]])


def test_a_sort_of_the_valid_part_of_each_row():
    sort = tvm_ext.jit(lambda x, valid: topi.argsort(x, valid, 1, False))
    got = sort(np.float32([[1, np.nan, 2, 9], [1, 2, 3, 4]]), np.int32([3, 2]))
    assert got.tolist() == [[1, 2, 0, 3], [1, 0, 2, 3]]


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((300_000,), 0, "float32"),
        ((5000, 3), 0, "float16"),
        ((4, 4, 4), 1, "float64"),
        ((1, 70_000), None, "float64"),
        ((3, 1), 1, "float32"),
        ((0, 3), 1, "int32"),
    ],
)
def test_a_running_sum_is_as_exact_as_a_sum(shape, axis, dtype):
    x = (RNG.integers(1, 3, shape) * 0.1).astype(dtype)
    sums = tvm_ext.jit(lambda x: [topi.cumsum(x, axis), topi.cumsum(x, axis, exclusive=True)])
    want = np.cumsum(x, axis, np.longdouble)
    for got, exact in zip(sums(x), (want, want - x.reshape(want.shape)), strict=True):
        assert_right(got, exact, ulps=200 if dtype == "float64" else 1)


def test_a_mean_of_bytes_does_not_wrap_around():
    x = np.full((1, 1, 4, 4), 200, "uint8")
    assert run(R.mean, x) == 200
    pool = tvm_ext.jit(lambda x: topi.nn.pool2d(x, [2, 2], [2, 2], [1, 1], [0] * 4, "avg"))
    assert (pool(x) == 200).all()


@pytest.mark.parametrize("function", [R.mean, R.sum, R.variance])
def test_a_folded_sum_is_as_exact_as_a_kernels(function):
    table = np.full((200_000, 2), 0.1, "float32")
    table[::2] = 0.3
    got = run(lambda x: x + function(relax.const(table), 0), np.zeros(2, "float32"))
    want = getattr(np, function.__name__.replace("variance", "var"))(wide(table), 0)
    np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["bfloat16", "int32"])
def test_topis_winograd_is_refused_where_its_matrices_are_wrong(dtype):
    x, w = te.placeholder((1, 4, 4, 4), dtype), te.placeholder((4, 4, 3, 3), dtype)
    with pytest.raises(tvm_ext.Error, match=f"conv2d_winograd is wrong in {dtype}"):
        tvm_ext.build([x, w, topi.nn.conv2d_winograd_nchw(x, w, (1, 1), 1, (1, 1), dtype)])
