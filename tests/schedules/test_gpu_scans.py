"""Loops over time, and other nests that are no stages, on CUDA's threads."""

import numpy as np
import pytest
import tvm
from tvm import te, tirx

import tvm_ext
from tests.gpu import function_of, needs_emulator
from tvm_ext._tirkit import find
from tvm_ext.ops._recurrence import GATES, recurrence
from tvm_ext.testing._run import emulate_kernel, run

pytestmark = needs_emulator
RNG = np.random.default_rng(0)


def scan_of(step):
    def compute(x):
        state = te.placeholder(x.shape)
        first = te.compute((1, x.shape[1]), lambda _, i: x[0, i])
        return te.scan(first, te.compute(x.shape, lambda t, i: step(state, x, t, i)), state)

    return compute


def decay(state, x, t, i):
    return state[t - 1, i] * 0.5 + x[t, i]


def diffusion(state, x, t, i):
    return (state[t - 1, tirx.max(i - 1, 0)] + state[t - 1, i]) * 0.5 + x[t, i]


def checked(compute, arrays, shapes=None):
    """The scheduled function, once it has given the CPU's answers."""
    shapes = shapes or [x.shape for x in arrays]
    types = [(shape, str(x.dtype)) for shape, x in zip(shapes, arrays, strict=True)]
    func = tvm_ext.schedule(function_of(compute, *types), "cuda")
    want = tvm_ext.jit(compute)(*arrays)
    want = want if isinstance(want, list | tuple) else [want]
    for kernel in emulate_kernel(func).values():
        for got, y in zip(
            run(kernel, arrays, [(y.shape, y.dtype) for y in want]), want, strict=True
        ):
            np.testing.assert_allclose(got, y, atol=1e-5)
    return func


def threads(root):
    tags = [(x, x.thread_binding) for x in find(root, tirx.For)]
    return [int(x.extent) for x, tag in tags if tag is not None and tag.thread_tag == "threadIdx.x"]


def launches_in_a_step(func):
    return [n for x in find(func.body, tirx.For) if x.thread_binding is None for n in threads(x)]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("step", "launches"), [(decay, 0), (diffusion, 1)])
def test_a_step_is_launched_apart_only_if_its_columns_meet(step, launches, symbolic):
    x = RNG.normal(0, 1, (6, 300)).astype("float32")
    shapes = [(te.var("t", "int64"), te.var("n", "int64"))] if symbolic else None
    func = checked(scan_of(step), [x], shapes)
    assert set(threads(func.body)) == {256} and len(launches_in_a_step(func)) == launches


@pytest.mark.parametrize(("mode", "batch"), [("LSTM", 2), ("GRU", 9)])
def test_a_recurrent_layer(mode, batch):
    width, state = GATES[mode] * 12, (2, batch, 12)
    shapes = [(4, batch, 2, width), (2, 12, width), (2, width), state, state]
    arrays = [RNG.normal(0, 0.5, shape).astype("float32") for shape in shapes]
    arrays.append(RNG.integers(1, 5, batch))
    assert set(launches_in_a_step(checked(lambda *x: recurrence(*x, mode), arrays))) == {256}


def test_each_row_of_a_triangle_has_a_thread():
    def lower_sums(x):
        def row(i):
            k = te.reduce_axis((0, i + 1))
            return te.sum(x[i, k], k)

        return te.compute(x.shape[:1], row)

    assert threads(checked(lower_sums, [RNG.random((9, 9), "float32")]).body) == [256]


def test_a_loop_that_carries_a_value_keeps_its_order():
    func = tvm.script.from_source(
        """
@T.prim_func(s_tir=True)
def main(x: T.Buffer((5, 7), "int32"), y: T.Buffer((5, 7), "int32")):
    for i, j in T.grid(5, 7):
        with T.sblock():
            y[i, j] = x[i, j] + T.if_then_else(j > 0, y[i, j - 1], 0)
""",
        {"T": tvm.script.tirx},
    )
    x, func = RNG.integers(9, size=(5, 7), dtype="int32"), tvm_ext.schedule(func, "cuda")
    assert threads(func.body) == [256]
    for kernel in emulate_kernel(func).values():
        np.testing.assert_array_equal(run(kernel, [x], [(x.shape, x.dtype)])[0], x.cumsum(1))
