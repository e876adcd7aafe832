"""Random computes that use their own indices as values, as masks and one-hot codes do."""

import operator

import numpy as np
import pytest
from tvm import te, tirx

import tvm_ext

# Each as TE's, and as NumPy's.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (tirx.min, np.minimum),
    (tirx.max, np.maximum),
    (lambda a, b: (a + b) // 6,) * 2,
    (lambda a, b: (a - b) % 5,) * 2,
    (lambda a, b: (a <= b).astype("int64"),) * 2,
    (lambda a, b: tirx.Select(tirx.EQ(a, b), a, b + 1), lambda a, b: np.where(a == b, a, b + 1)),
    (lambda a, b: tirx.if_then_else(a < b, a, b * 2), lambda a, b: np.where(a < b, a, b * 2)),
]


def formula(rng, depth):
    """A function of the form's number and of the four leaves."""
    if depth == 0:
        leaf = rng.integers(4)
        return lambda _, leaves: leaves[leaf]
    forms = OPERATIONS[rng.integers(len(OPERATIONS))]
    left, right = formula(rng, depth - 1), formula(rng, rng.integers(depth))
    return lambda form, leaves: forms[form](left(form, leaves), right(form, leaves))


@pytest.mark.parametrize("seed", range(30))
def test_a_formula_of_positions_and_elements(seed):
    rng = np.random.default_rng(seed)
    x, y = (rng.integers(0, 9, rng.integers(2, 40)) for _ in range(2))
    value, is_summed = formula(rng, rng.integers(1, 4)), seed % 3 == 0

    def compute(x, y):
        if is_summed:
            k = te.reduce_axis((0, y.shape[0]))
            return te.compute(x.shape, lambda i: te.sum(value(0, (i, k.var, x[i], y[k])), axis=k))
        return te.compute((*x.shape, *y.shape), lambda i, j: value(0, (i, j, x[i], y[j])))

    want = value(1, np.broadcast_arrays(*np.ogrid[: len(x), : len(y)], x[:, None], y))
    got = tvm_ext.jit(compute)(x, y)
    np.testing.assert_array_equal(got, want.sum(1) if is_summed else want)
