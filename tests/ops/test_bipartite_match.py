import numpy as np
import pytest
import tvm
from tvm import te

import tvm_ext
from tests.helpers import assert_same_bits, call
from tvm_ext.ops import bipartite_match
from tvm_ext.testing import SPECS

run = tvm_ext.jit(bipartite_match)


def check(dist, *args):
    for got, want in zip(
        run(dist, *args), SPECS["bipartite_match"].reference(dist, *args), strict=True
    ):
        assert_same_bits(got, want)


def test_it_is_greedy_and_not_optimal():
    indices, distance = run(np.float32([[0.9, 0.8, 0], [0.85, 0, 0]]))
    assert indices.tolist() == [[0, -1, -1]]
    assert_same_bits(distance, np.float32([[0.9, 0, 0]]))


def test_ties_go_to_the_lowest_column_and_row():
    assert run(np.ones((2, 3), np.float32))[0].tolist() == [[0, 1, -1]]
    assert run(np.ones((2, 3), np.float32), None, "per_prediction")[0].tolist() == [[0, 1, 0]]


def test_the_threshold_is_a_float32_even_for_float64():
    dist = np.array([[0.9, 0.3, float(np.float32(0.3))]])
    assert run(dist, None, "per_prediction", 0.3)[0].tolist() == [[0, -1, 0]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "match", [("bipartite", 0.5), ("per_prediction", 0.5), ("per_prediction", -1)]
)
def test_random_batches_full_of_ties_and_odd_values(dtype, match):
    rng = np.random.default_rng(0)
    odd = [0, -1, -np.nan, np.nan, np.inf, 1e-6, 9.9e-7, 0.25, 0.5, 0.75, 2]
    for _ in range(60):
        lod = np.cumsum([0, *rng.integers(0, rng.choice([4, 30, 150]), 3)])
        shape = (lod[-1] + 5, rng.choice([5, 17, 128, 129, 400]))
        lod[-1] += 5
        pool = rng.choice(odd, rng.integers(1, 8)) if rng.random() < 0.7 else rng.random(500)
        check(rng.choice(pool, shape).astype(dtype), lod, *match)


@pytest.mark.parametrize("flip", [np.asarray, np.flipud, np.fliplr, np.transpose])
def test_long_chains(flip):
    """Every row wants the same column; and a staircase on which each step is a little better."""
    i, j = np.indices((90, 140))
    check(flip(np.float32(1 + 100 * j + i)))
    check(flip(np.float32((i + j + 1) * ((j == i) | (j == i + 1)))))


@pytest.mark.parametrize(
    ("shape", "lod"), [((0, 3), None), ((3, 0), [0, 1, 3]), ((0, 3), [0]), ((1, 1), None)]
)
def test_empty_and_tiny(shape, lod):
    check(np.ones(shape, np.float32), lod, "per_prediction")


def test_plain_tvm_compile_with_symbolic_shapes_and_neighbours():
    dist, lod = te.placeholder((te.var("r"), te.var("c"))), te.placeholder((te.var("l"),), "uint8")
    indices, distance = bipartite_match(dist * 2, lod, "per_prediction")
    kernel = tvm.compile(te.create_prim_func([dist, lod, indices + 1, distance]), "llvm")
    given, offsets = np.random.default_rng(0).random((9, 6), np.float32), np.uint8([0, 4, 4, 9])
    got = call(kernel, [given, offsets], [((3, 6), "int32"), ((3, 6), "float32")])
    want = SPECS["bipartite_match"].reference(given * 2, offsets, "per_prediction")
    assert_same_bits(got[0], want[0] + 1)
    assert_same_bits(got[1], want[1])


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "kind", "message"),
    [
        ((3,), "float32", {}, ValueError, "dist must have shape"),
        ((3, 3), "float16", {}, TypeError, "dist must be float32 or float64"),
        ((3, 3), "float32", {"match_type": "best"}, ValueError, "match_type must be"),
        ((3, 3), "float32", {"dist_threshold": "1"}, TypeError, "dist_threshold must be"),
        ((3, 3), "float32", {"dist_threshold": np.nan}, ValueError, "dist_threshold must not"),
        ((3, 3), "float32", {"lod": [0, 3]}, TypeError, "lod must be a te.Tensor"),
    ],
)
def test_bad_arguments(shape, dtype, options, kind, message):
    with pytest.raises(kind, match=message) as caught:
        bipartite_match(te.placeholder(shape, dtype), **options)
    assert isinstance(caught.value, tvm_ext.Error)
