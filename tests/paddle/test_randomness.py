import numpy as np
import pytest
import scipy.stats

from tests.helpers import run_python
from tvm_ext import compile_model
from tvm_ext.ops import next_key
from tvm_ext.paddle import seed

from .programs import Builder

COUNT = 20_000


def uniform(b, **attributes):
    shape, low, high = (b.weight(np.array(values)) for values in ([COUNT], [-1.0], [3.0]))
    return b.op("uniform", shape, low, high, dtype="float32", **attributes)


def test_each_call_and_each_operator_draws_anew_until_the_seed_is_set():
    b = Builder()
    model = compile_model(b.program(uniform(b), uniform(b), uniform(b, seed=5)))
    seed(1)
    first, second = np.array(model()), np.array(model())
    seed(1)
    np.testing.assert_array_equal(model(), first)
    np.testing.assert_array_equal(first[2], second[2])
    assert abs(np.corrcoef([*first, *second[:2]]) - np.eye(5)).max() < 0.05


def test_the_distributions():
    b = Builder()
    shape, odds = b.weight(np.array([COUNT])), b.weight(np.tile(np.float32([1, 0, 3]), (COUNT, 1)))
    one, two = b.weight(np.array([1])), b.weight(np.array([2]))
    outputs = [
        uniform(b),
        b.op("gaussian", shape, mean=2.0, std=3.0, dtype="float64"),
        b.op("randint", shape, low=-2, high=2, dtype="int32"),
        b.op("randperm", n=100, dtype="int64"),
        b.op("bernoulli", b.weight(np.full(COUNT, 0.25, "float32"))),
        b.op("multinomial", odds, one, replacement=True),
        b.op("multinomial", odds, two),
        b.op("gumbel_softmax", b.op("log", odds), hard=True),
    ]
    seed(0)
    flat, normal, whole, order, coins, once, twice, chosen = compile_model(b.program(*outputs))()
    assert scipy.stats.kstest(flat, "uniform", (-1, 4)).pvalue > 1e-3
    assert scipy.stats.kstest(normal, "norm", (2, 3)).pvalue > 1e-3
    assert np.bincount(whole + 2) / COUNT == pytest.approx([0.25] * 4, abs=0.02)
    assert sorted(order) == list(range(100)) != list(order)
    assert coins.mean() == pytest.approx(0.25, abs=0.02)
    for drawn in (once[:, 0], twice[:, 0], chosen.argmax(1)):
        assert np.bincount(drawn) / COUNT == pytest.approx([0.25, 0, 0.75], abs=0.02)
    assert (twice.sum(1) == 2).all()


def test_each_process_draws_its_own_numbers_and_a_seed_repeats_them():
    code = """
        import os, tvm_ext
        from tvm_ext.ops import next_key, seed

        def draw():
            for _ in range(2):
                if not (child := os.fork()):
                    print(next_key(None)[0], flush=True)
                    os._exit(0)
                os.waitpid(child, 0)
            print(next_key(None)[0], flush=True)

        draw(), seed(0), draw()
    """
    first, second = (run_python(code).split() for _ in range(2))
    assert len({*first, *second[:3]}) == 9 and first[3:] == second[3:]
    seed(0)
    assert int(first[5]) == next_key(None)[0]  # as if it had not forked
