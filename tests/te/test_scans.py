"""`te.scan` and TVMScript's loops over time, against loops in NumPy."""

import logging

import numpy as np
import pytest
import tvm
from tvm import te, tirx, topi
from tvm.script import tirx as T

import tvm_ext
from tests.answers.running import guarded
from tvm_ext._tirkit import find, static


@pytest.fixture(autouse=True)
def whole_schedules(caplog):
    caplog.set_level(logging.INFO, "tvm_ext")
    yield
    assert not [r.message for r in caplog.get_records("call") if r.levelno >= logging.WARNING]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def running_sum(x):
    state = te.placeholder(x.shape, x.dtype, name="state")
    first = te.compute((1, *x.shape[1:]), lambda _, *i: x(0, *i))
    return te.scan(first, te.compute(x.shape, lambda t, *i: state(t - 1, *i) + x(t, *i)), state)


@pytest.mark.parametrize("shape", [(20, 8), (1, 5), (7,), (9, 3, 70), (5, 70000)])
def test_a_running_sum(shape):
    x = normal(*shape)
    np.testing.assert_allclose(tvm_ext.jit(running_sum)(guarded(x)), x.cumsum(0), atol=1e-5)


@pytest.mark.parametrize("compile_", [tvm_ext.build, tvm.compile])
def test_with_symbolic_sizes_and_under_plain_tvm(compile_):
    x = te.placeholder((te.var("m", "int64"), te.var("n", "int64")))
    kernel = compile_(te.create_prim_func([x, running_sum(topi.abs(x)) * 2]), "llvm").jit()["main"]
    for shape in [(1, 3), (6, 37)]:
        given, got = normal(*shape), tvm.runtime.empty(shape, "float32")
        kernel(tvm.runtime.tensor(given), got)
        np.testing.assert_allclose(got.numpy(), 2 * abs(given).cumsum(0), rtol=1e-5)


def lstm(x, w):
    steps, batch, width = x.shape[0], x.shape[1], w.shape[0]
    shape, k = (steps + 1, batch, width), te.reduce_axis((0, width))
    h, c = te.placeholder(shape, name="h"), te.placeholder(shape, name="c")
    product = te.compute(
        (steps + 1, batch, 4 * width), lambda t, b, j: te.sum(h[t - 1, b, k] * w[k, j], k)
    )

    def gate(n, t, b, j):
        return product[t, b, n * width + j] + x[t - 1, b, n * width + j]

    def opening(*at):
        return te.sigmoid(gate(*at))

    new_c = te.compute(
        shape,
        lambda t, *i: (
            opening(0, t, *i) * c(t - 1, *i) + opening(1, t, *i) * te.tanh(gate(2, t, *i))
        ),
    )
    new_h = te.compute(shape, lambda *i: opening(3, *i) * te.tanh(new_c(*i)))
    zeros = topi.full((1, batch, width), "float32", 0.0)
    hs, cs = te.scan([zeros, zeros], [new_h, new_c], [h, c])
    return hs, te.compute(shape[1:], lambda *i: cs(steps, *i))


@pytest.mark.parametrize("batch", [1, 16])
def test_an_lstm_has_a_register_tile_and_keeps_only_the_last_cell(batch, caplog):
    x, w = normal(12, batch, 4 * 48), normal(48, 4 * 48, seed=1) / 7
    hs, c = [np.zeros((batch, 48))], 0
    for row in x:
        f, i, g, o = np.split(hs[-1] @ w + row, 4, 1)
        c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        hs.append(np.tanh(c) / (1 + np.exp(-o)))
    for got, want in zip(tvm_ext.jit(lstm)(x, w), (hs, c), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
    assert "a contraction" in caplog.text or batch == 1
    given = [te.placeholder(x.shape), te.placeholder(w.shape)]
    made = tvm_ext.schedule(te.create_prim_func([*given, *lstm(*given)]))
    assert [static(b.shape[0]) for b in made.body.block.alloc_buffers if b.name == "c"] == [2]


@pytest.mark.parametrize("seed", range(12))
def test_a_wave_read_at_any_rows(seed):
    rng = np.random.default_rng(seed)
    depth, width = int(rng.integers(1, 4)), int(rng.choice([1, 5, 33]))
    steps = depth + int(rng.integers(0, 9))
    row = int(rng.choice([steps - 1, max(steps - 1 - depth, 0), rng.integers(steps)]))

    def wave(x):
        u = te.placeholder((steps, width), "int32", name="u")
        spread = te.compute(u.shape, lambda t, i: u[t, tirx.max(i - 1, 0)] + u[t, i])
        update = te.compute(u.shape, lambda t, i: spread[t - 1, i] - u[t - depth, width - 1 - i])
        every = te.scan(x, update, u)
        return te.compute((width,), lambda i: every[row, i])

    u = list(x := rng.integers(-9, 9, (depth, width), "int32"))
    while len(u) < steps:
        u.append(u[-1][np.maximum(np.arange(width) - 1, 0)] + u[-1] - u[-depth][::-1])
    np.testing.assert_array_equal(tvm_ext.jit(wave)(guarded(x)), u[row])


@pytest.mark.parametrize("row", [-1, 2, 9])
def test_a_state_read_at_a_row_from_data(row):
    def pick(x, at):
        every = running_sum(x)
        return te.compute(x.shape[1:], lambda i: every[tirx.max(tirx.min(at[0], 5), 0), i])

    x = normal(6, 5)
    got = tvm_ext.jit(pick)(x, np.int64([row]))
    np.testing.assert_allclose(got, x.cumsum(0)[np.clip(row, 0, 5)], atol=1e-5)


def test_a_step_that_reads_its_own_row_is_refused():
    def ahead(x):
        state = te.placeholder(x.shape, name="state")
        first = te.compute((1, 4), lambda _, i: x[0, i])
        return te.scan(first, te.compute(x.shape, lambda t, i: state[t, i] + x[t, i]), state)

    with pytest.raises(tvm_ext.Error, match=r"te\.scan.*'state' at t"):
        tvm_ext.jit(ahead)(normal(5, 4))


@T.prim_func(s_tir=True)
def in_rows(u: T.Buffer((6, 100), "float32")):
    for t, i in T.grid(5, 98):
        with T.sblock("step"):
            vt, vi = T.axis.remap("SS", [t, i])
            u[vt + 1, vi + 1] = u[vt, vi] + u[vt, vi + 2]


@T.prim_func(s_tir=True)
def back_and_forth(u: T.Buffer((6, 100), "float32")):
    old, new = T.sblock_alloc_buffer((100,)), T.sblock_alloc_buffer((100,))
    for i in range(100):
        with T.sblock("first"):
            vi = T.axis.spatial(100, i)
            old[vi] = u[0, vi]
    for t in range(5):
        for i in range(100):
            with T.sblock("step"):
                vt, vi = T.axis.remap("SS", [t, i])
                new[vi] = T.if_then_else(
                    vi > 0 and vi < 99, old[vi - 1] + old[vi + 1], u[vt + 1, vi]
                )
        for i in range(100):
            with T.sblock("back"):
                vi = T.axis.spatial(100, i)
                old[vi] = new[vi]
        for i in range(100):
            with T.sblock("out"):
                vt, vi = T.axis.remap("SS", [t, i])
                u[vt + 1, vi] = new[vi]


@pytest.mark.parametrize("func", [in_rows, back_and_forth])
def test_a_loop_over_time_in_tvmscript_gets_vectors(func):
    want = normal(6, 100)
    got = guarded(want)
    for t in range(5):
        want[t + 1, 1:-1] = want[t, :-2] + want[t, 2:]
    tvm_ext.build(func).jit()["main"](got)
    np.testing.assert_array_equal(got, want)
    assert find(tvm_ext.schedule(func).body, tirx.Ramp)


@pytest.mark.parametrize("compile_", [tvm_ext.build, tvm.compile])
def test_a_step_that_reads_a_matrix_backwards(compile_):
    x, state = te.placeholder((2, 6)), te.placeholder((tirx.const(13, "int64"), 2))
    step = te.compute(state.shape, lambda t, i: state[t - 1, i] + x[(12 - t) // 6, (12 - t) % 6])
    y = te.scan(te.compute((1, 2), lambda *_: x[0, 0]), step, state)
    given = np.arange(12, dtype="float32")
    result = tvm.runtime.empty((13, 2), "float32")
    compile_(te.create_prim_func([x, y]), "llvm")(tvm.runtime.tensor(given.reshape(2, 6)), result)
    np.testing.assert_array_equal(result.numpy()[1:, 0], given[::-1].cumsum())


def test_a_step_that_reads_an_input_and_what_is_made_of_it():
    def recurrence(a):
        b, state = a * a, te.placeholder(a.shape)
        step = te.compute(a.shape, lambda t, i: state[t - 1, i] * a[t, i] + b[t, i])
        return te.scan(te.compute((1, 3), lambda _, i: a[0, i]), step, state)

    got = tvm_ext.jit(recurrence)(np.full((3, 3), 2, "float32"))
    np.testing.assert_array_equal(got[:, 0], [2, 8, 20])
