"""`te.create_prim_func` and `emit_te` mean what the tensors say, and are TVM's own otherwise."""

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax, te, tirx, topi

import tvm_ext
from tests.answers.running import run
from tests.helpers import call, run_python
from tvm_ext._te import stock_prim_func

X, W = te.placeholder((4, 8, 8, 8)), te.placeholder((8, 8, 3, 3))
BYTES, PICKS = te.placeholder((8, 8), "int8"), te.placeholder((3,), "int32")


@pytest.mark.parametrize(
    "tensors",
    [
        [X, W, topi.nn.relu(topi.nn.conv2d_nchw(X, W, 1, 1, 1))],
        [X, topi.nn.softmax(X)],
        [X, topi.nn.log_softmax(X)],
        [X, topi.argmax(X, 1)],
        [X, topi.reshape(topi.nn.adaptive_pool(X, (3, 3), "avg"), (32, 9))],
        [X, PICKS, topi.take(X, PICKS, 1, mode="wrap")],
        [BYTES, topi.nn.dense(BYTES, BYTES, out_dtype="int32")],
        [PICKS, te.compute((3,), lambda i: tirx.max(PICKS[i] * 3 + 1, 0))],
        [PICKS, topi.sort(PICKS)],
    ],
)
def test_a_program_that_tvm_gets_right_is_left_alone(tensors):
    assert tvm_ffi.structural_equal(te.create_prim_func(tensors), stock_prim_func(tensors))


def head_sum(x):
    k = te.reduce_axis((0, x.shape[0]))
    return te.compute((1,), lambda _: te.sum(x[k], axis=k, where=k < 3, init=x[0]))


@pytest.mark.parametrize(
    ("function", "want"),
    [
        (head_sum, [7]),
        (lambda x: te.compute((1,), lambda _: x[3] - x[3]), [np.nan]),
        (lambda x: te.compute((1,), lambda _: tirx.Select(x[0] > 2, x[1], x[3]) - x[3]), [np.nan]),
    ],
)
def test_under_plain_compile_and_in_relax(function, want):
    x, a = np.float32([1, 2, 3, np.inf]), te.placeholder((4,))
    kernel = tvm.compile(te.create_prim_func([a, function(a)]), "llvm")
    np.testing.assert_array_equal(call(kernel, [x], [((1,), "float32")])[0], want)
    emitted = run(lambda x: relax.BlockBuilder.current().emit_te(function, x), x)
    np.testing.assert_array_equal(emitted, want)


def test_importing_tvm_alone_changes_nothing():
    code = "from tvm import te; print(type(te._ffi_api.CreatePrimFunc).__name__)"
    assert run_python(code) == "Function"


def test_a_tuple_reduction_takes_where_and_init():
    both = te.comm_reducer(
        lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *types: [tirx.const(0, t) for t in types]
    )

    def positive(x):
        k, one = te.reduce_axis((0, x.shape[1])), tirx.const(1, "int32")
        return te.compute(
            x.shape[:1], lambda i: both((x[i, k], one), k, x[i, k] > 0, (x[i, 0], one))
        )

    total, count = tvm_ext.jit(positive)(np.float32([[1, -2, 3], [-1, -1, -1]]))
    assert (total.tolist(), count.tolist()) == ([5, -1], [3, 1])


def test_a_corrected_weight_keeps_its_place_in_a_dense_layer():
    x = np.float32([[2, -3]])
    assert tvm_ext.jit(lambda x: topi.nn.dense(x, topi.sign(x)))(x) == 5
