"""Sorts and running totals on CUDA, emulated in both orders of threads."""

import functools

import numpy as np
import pytest
from tvm import relax

from tests.answers.running import module
from tests.gpu import cuda_source, needs_emulator, run_emulated

pytestmark = needs_emulator
RNG = np.random.default_rng(0)
run = functools.partial(run_emulated, both_orders=True)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "is_open"),
    [
        ((2, 700), 1, "int8", True),
        ((405,), None, "float16", False),
        ((2, 70, 3), 1, "float64", False),
        ((9, 40), 0, "int64", False),
    ],
)
@pytest.mark.parametrize("exclusive", [False, True])
def test_a_running_sum(shape, axis, dtype, is_open, exclusive):
    x = RNG.integers(-9, 9, shape).astype(dtype)
    shapes = [["m", "n"]] if is_open else [shape]
    mod = module(lambda x: relax.op.cumsum(x, axis, exclusive=exclusive), [x], shapes)
    np.testing.assert_array_equal(run(mod, x), x.cumsum(axis, dtype) - x * exclusive)


def test_a_running_product_stays_in_order():
    x = np.float64([0, *[1e200] * 999])
    assert not run(module(relax.op.cumprod, [x]), x).any()


@pytest.mark.parametrize(("items", "count"), [(20, 20), (333, 333), (4200, 4200), (3000, 7)])
def test_a_sort_is_stable_and_puts_nan_last(items, count):
    x = RNG.integers(0, 40, (2, items)).astype("float32")
    x[0, ::7] = np.nan
    mod = module(lambda x: relax.op.topk(x, count, ret_type="indices", largest=False), [x])
    np.testing.assert_array_equal(run(mod, x), x.argsort(1, "stable")[:, :count])


def test_a_sort_of_any_length():
    x = np.zeros((2, 3), "float32")
    mod = module(relax.op.sort, [x], [[2, "n"]])
    for x in (RNG.normal(0, 1, (2, n)).astype("float32") for n in (1, 129)):
        np.testing.assert_array_equal(run(mod, x), np.sort(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: relax.op.take(x, i, 0),
        lambda x, i: relax.op.cumsum(i),
        lambda x, i: relax.op.sort(x),
    ],
    ids=["index check", "running sum", "sort"],
)
def test_a_long_row_is_not_left_to_one_thread(function):
    mod = module(function, [np.zeros(150_000, "float32"), np.zeros(150_000, "int64")])
    launches = cuda_source(mod).split("__launch_bounds__(1)")[1:]
    assert [x for x in launches if "for (" in x.partition("__global__")[0]] == []
