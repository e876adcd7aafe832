"""Relax's operators check the indices that they take from data."""

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_ext
from tests.answers.running import draw, module, run

R, RNG = relax.op, np.random.default_rng(0)


def _put(x, rows):
    x = x.copy()
    np.add.at(x, (rows, rows), 1)
    return x


def _scattered(x, rows):
    x = x.copy()
    np.add.at(x, (rows, 0), 1)
    return x


def _ones(*shape):
    return relax.const(np.ones(shape, "float32"))


INDEXED = {
    "take": (lambda x, i: R.take(x, i, 0), lambda x, i: x[i]),
    "gather_elements": (
        lambda x, i: R.gather_elements(x, R.reshape(i, [3, 1]), 0),
        lambda x, i: x[i, :1],
    ),
    "gather_nd": (lambda x, i: R.gather_nd(x, R.stack([i, i], 1)), lambda x, i: x[i, i]),
    "index_tensor": (lambda x, i: R.index_tensor(x, [i, i]), lambda x, i: x[i, i]),
    "index_put": (lambda x, i: R.index_put(x, [i, i], _ones(3), True), _put),
    "scatter_nd": (lambda x, i: R.scatter_nd(x, R.stack([i, i], 1), _ones(3), "add"), _put),
    "scatter_elements": (
        lambda x, i: R.scatter_elements(x, R.reshape(i, [3, 1]), _ones(3, 1), 0, "add"),
        _scattered,
    ),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_from_data_is_checked(name):
    function, reference = INDEXED[name]
    x, good = draw(RNG, (4, 5), "float32"), np.int64([3, -4, 3])
    built = tvm_ext.build(module(function, [x, good], [["n", 5], [3]]))
    main = relax.VirtualMachine(built, tvm.cpu())["main"]
    got = main(*map(tvm.runtime.tensor, (x, good))).numpy()
    np.testing.assert_array_equal(got, reference(x, good))
    for bad in (4, -5, 10**12):
        with pytest.raises(tvm_ext.Error, match=f"{name}: an index is out of range"):
            main(*map(tvm.runtime.tensor, (x, np.int64([0, bad, 0]))))


def test_a_label_is_checked_unless_it_is_ignored():
    x = -np.arange(6, dtype="float32").reshape(2, 3)
    assert run(R.nn.nll_loss, x, np.int64([2, -100])) == 2
    with pytest.raises(tvm_ext.Error, match="nll_loss: an index is out of range"):
        run(R.nn.nll_loss, x, np.int64([2, -1]))
