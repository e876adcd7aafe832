"""Reductions whose bounds depend on the row, as in a sparse matrix."""

import numpy as np
import pytest
import tvm
from tvm import s_tir, te, topi

import tvm_ext
from tests.answers.running import guarded
from tests.pipeline.drawing import TARGETS
from tests.schedules.exact import whole, whole_schedules  # noqa: F401
from tvm_ext.schedules.inline import replay_trace

FOLDS = {"sum": (te.sum, np.add, 0), "max": (te.max, np.maximum, -np.inf)}


def sparse_product(values, places, starts, x, fold=te.sum):
    def element(i, j):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return fold(values[k] * x[places[k], j], k)

    return te.compute((starts.shape[0] - 1, x.shape[1]), element, name="product")


def drawn(rng, rows, columns, dtype="float32"):
    """Some rows are empty."""
    starts = np.cumsum([0, *rng.integers(0, 6, rows)])
    values, x = (whole(rng, *shape).astype(dtype) for shape in ([starts[-1]], [9, columns]))
    return [values, rng.integers(0, 9, starts[-1]), starts, x]


def answer(values, places, starts, x, fold=np.add, start=0):
    rows = np.split((values[:, None] * x[places]).astype(float), starts[1:-1])
    return np.array([fold.reduce(row, 0, initial=start) for row in rows]).astype(x.dtype)


@pytest.mark.parametrize("seed", range(12))
def test_a_sparse_product_runs_in_vectors(seed):
    rng, target = np.random.default_rng(seed), TARGETS[seed % len(TARGETS)]
    in_te, in_numpy, start = FOLDS[rng.choice(list(FOLDS))]
    dtype, columns = rng.choice(["float32", "float64", "float16"]), rng.choice([5, 64, 77, 200])
    arrays = drawn(rng, rng.choice([3, 3000]), columns, dtype)
    inputs = [te.placeholder(array.shape, array.dtype.name) for array in arrays]
    if seed % 3 == 0:
        inputs[3] = te.placeholder((9, te.var("n", "int64")), dtype)
    tensors, want = [*inputs, sparse_product(*inputs, in_te)], answer(*arrays, in_numpy, start)
    got = guarded(np.full_like(want, np.nan))
    tvm_ext.build(tensors, target).jit()["main"](*map(guarded, arrays), got)
    np.testing.assert_array_equal(got, want)
    finished = tvm_ext.schedule(te.create_prim_func(tensors), target).script()
    assert "a ragged reduction" in str(tvm_ext.explain(tensors, target))
    assert "T.Broadcast(T.float" in finished


def test_its_trace_replays_and_is_right_under_plain_tvm():
    arrays = drawn(np.random.default_rng(0), 3000, 70)
    arrays[2] = np.arange(0, 3001)  # as TVM leaves a sum of no terms unwritten
    func = te.create_prim_func(tvm_ext.jit(sparse_product).tensors(*arrays))
    replay_trace(tvm_ext.default_schedule(func).trace, sch := s_tir.Schedule(func))
    assert "T.parallel" in sch.mod.script()
    want = answer(arrays[0][:3000], arrays[1][:3000], *arrays[2:])
    got = tvm.runtime.empty(want.shape, "float32")
    tvm.compile(sch.mod, "llvm").jit()["main"](*map(tvm.runtime.tensor, arrays), got)
    np.testing.assert_array_equal(got.numpy(), want)


@pytest.mark.parametrize("number", [1, 2])
def test_an_index_out_of_range_raises(number):
    arrays = drawn(np.random.default_rng(0), 3000, 70)
    arrays[number][-1] += 9
    with pytest.raises(tvm_ext.Error, match="out of range"):
        tvm_ext.jit(sparse_product)(*map(guarded, arrays))


def test_a_long_row_is_summed_in_blocks():
    count = 2**21
    given = np.full(count, 0.1, "float32"), np.zeros(count, "int64"), np.array([0, 1, count])
    got = tvm_ext.jit(sparse_product)(*given, np.ones((1, 20), "float32"))
    np.testing.assert_allclose(got[1], 0.1 * (count - 1), rtol=1e-5)


def test_an_uneven_adaptive_pool():
    x = whole(np.random.default_rng(0), 2, 5, 3, 20)
    got = tvm_ext.jit(lambda x: topi.nn.adaptive_pool(x, (2, 3), "max", "NHWC"))(x)
    np.testing.assert_array_equal(got, np.stack([x[:, :3].max(1), x[:, 2:].max(1)], 1))
