"""TOPI's sorts, running totals and scatters, which become kernels of ours."""

import numpy as np
import pytest
from tvm import te, topi

import tvm_ext
from tests.answers.running import guarded

TARGETS = ["llvm", {"kind": "llvm", "mcpu": "haswell"}]


def of_any_shape(function, target):
    x = te.placeholder([te.var(name, "int64") for name in "mn"])
    y = function(x)
    built = tvm_ext.build([x, y], target)
    kernel = built.jit()["main"]

    def call(array):
        kernel(guarded(array), result := guarded(np.zeros(array.shape, str(y.dtype))))
        return result

    return call, built.mod.inspect_source("ll")


@pytest.mark.parametrize("target", TARGETS)
def test_a_sort_in_vectors_is_stable(target):
    order, source = of_any_shape(lambda x: topi.argsort(x, dtype="int64"), target)
    assert "llvm.smin.v" in source
    rng = np.random.default_rng(0)
    for length in [*range(1, 70), 96, 97, 160, 1000, 4097]:
        x = rng.integers(-length // 4, length, (3, length)).astype("float32")
        x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
        np.testing.assert_array_equal(order(x), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "name, exclusive", [("cumsum", False), ("cumsum", True), ("cumprod", False)]
)
def test_running_totals_with_a_row_in_each_lane(name, exclusive, target):
    totals, source = of_any_shape(lambda x: getattr(topi, name)(x, 1, exclusive=exclusive), target)
    assert "x double>" in source
    for shape in [(1, 40), (8, 16), (9, 15), (17, 33), (40, 2500)]:
        x = np.random.default_rng(0).uniform(0.98, 1.02, shape).astype("float32")
        terms = np.pad(x, [(0, 0), (1, 0)])[:, :-1] if exclusive else x
        np.testing.assert_array_equal(totals(x), getattr(np, name)(terms, 1, float).astype(x.dtype))


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("mode, combine", [("add", np.add), ("max", np.maximum)])
def test_a_scatter_of_fewer_elements_than_the_data_has(axis, mode, combine):
    rng = np.random.default_rng(axis)
    x, updates = (rng.integers(-9, 9, shape).astype("float32") for shape in [(3, 4, 5), (2, 2, 3)])
    indices, want = rng.integers(-3, 3, updates.shape), x.copy()
    places = list(np.indices(updates.shape))
    places[axis] = indices
    combine.at(want, tuple(places), updates)
    scatter = tvm_ext.jit(lambda *given: topi.scatter_elements(*given, axis, mode))
    np.testing.assert_array_equal(scatter(x, indices, updates), want)
    with pytest.raises(tvm_ext.Error, match="out of range"):
        scatter(x, indices + 9, updates)


def test_a_scatter_of_rows_adds_repeated_ones():
    rng = np.random.default_rng(0)
    x, updates = (rng.integers(-9, 9, shape).astype("float32") for shape in [(4, 5, 33), (60, 33)])
    indices, want = rng.integers(0, 4, (2, 60)), x.copy()
    np.add.at(want, tuple(indices), updates)
    scatter = tvm_ext.jit(lambda *given: topi.scatter_nd(*given, "add"))
    np.testing.assert_array_equal(scatter(x, indices, updates), want)
    with pytest.raises(tvm_ext.Error, match="out of range"):
        scatter(x, indices + np.array([[0], [2]]), updates)


def test_a_gather_that_fetches_rows_ahead_stays_within_its_indices():
    rng = np.random.default_rng(0)
    table, rows = rng.random((9000, 48), "float32"), rng.integers(0, 9000, 20)
    take = tvm_ext.jit(lambda table, rows: te.compute((20, 48), lambda i, j: table[rows[i], j]))
    np.testing.assert_array_equal(take(guarded(table), guarded(rows)), table[rows])
    assert "prefetch" in tvm_ext.build(take.tensors(table, rows)).mod.inspect_source("ll")
