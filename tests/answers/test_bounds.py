"""No kernel reads or writes outside its arrays, or reads what it has overwritten."""

import numpy as np
import pytest
import tvm
from tvm import relax, s_tir, te, tirx, topi
from tvm.s_tir import dlight
from tvm.script import tirx as T

import tvm_ext
from tests.answers.running import draw, guarded, run

RNG = np.random.default_rng(0)
OUT_OF_RANGE = pytest.raises(tvm_ext.errors.InvalidValueError, match="index is out of range")


def normal(*shape):
    return draw(RNG, shape, "float32")


def each(element):
    return lambda x, *rest: te.compute(x.shape, lambda *i: element(x, *rest, *i))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (topi.matmul, [(4, 12), (8, 3)]),
        (each(lambda x, i: x[i + 1]), [(9,)]),
        (each(lambda x, i: x[i - 1]), [(9,)]),
        (each(lambda x, i, j: x[j, i]), [(3, 5)]),
        (each(lambda x, i: tirx.if_then_else(i < 8, x[i + 2], 0.0)), [(9,)]),
        (each(lambda x, i: x[i * i % 10]), [(9,)]),
        (each(lambda x, i: x[(i.astype("float32") * 1.2).astype("int32")]), [(9,)]),
        (lambda x: topi.exp(x) + each(lambda y, i: y[i + 1])(topi.sin(x)), [(9,)]),
    ],
)
def test_what_is_out_of_range_for_any_data_is_refused_when_it_is_compiled(function, shapes):
    inputs = list(map(te.placeholder, shapes))
    with OUT_OF_RANGE:
        tvm_ext.build([*inputs, function(*inputs)])


@pytest.mark.parametrize(
    ("element", "answer"),
    [
        (lambda x, i: x[i * i % 11], lambda x: x[np.arange(10) ** 2 % 11]),  # never 10
        (lambda x, i: tirx.Select(i > 0, x[i - 1], 0.0), lambda x: np.append(0, x[:-1])),
        (lambda x, i: tirx.all(i < 9, x[i + 1] > 0), lambda x: np.append(x[1:] > 0, False)),
        (lambda x, i: tirx.any(i > 8, x[i + 1] > 0), lambda x: np.append(x[1:] > 0, True)),
    ],
)
@pytest.mark.parametrize("at_end", [False, True])
def test_what_only_seems_out_of_range_is_right(element, answer, at_end):
    x = guarded(normal(10), at_end)
    np.testing.assert_array_equal(tvm_ext.jit(each(element))(x), answer(x))


@pytest.mark.parametrize("index", ["int32", "int64"])
def test_symbolic_sizes_are_checked_at_the_call(index):
    a, b = (te.placeholder([te.var(n, index) for n in names]) for names in ("mk", "ln"))
    kernel = tvm_ext.build([a, b, topi.matmul(a, b)])
    x, y, out = normal(4, 12), normal(12, 3), np.empty((4, 3), "float32")
    kernel(x, y, out)
    np.testing.assert_array_equal(out, x @ y)
    with OUT_OF_RANGE:
        kernel(x, guarded(y[:8]), out)


def test_relax_checks_the_sizes_that_it_cannot_compare():
    with OUT_OF_RANGE:
        run(relax.op.matmul, normal(4, 12), normal(8, 3), shapes=[["m", "k"], ["l", 3]])


def segment_sums(x, starts):
    def segment(i):
        k = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(x[k, 0], axis=k)

    return te.compute((starts.shape[0] - 1,), segment)


def prefix_sums(x, counts):
    def prefix(i):
        k = te.reduce_axis((0, counts[i] + 1))
        return te.sum(x[k, 0], axis=k)

    return te.compute(counts.shape, prefix)


GATHERS = {
    "rows": (lambda x, i: topi.take(x, i, 0), lambda x, i: x[i]),
    "computed rows": (lambda x, i: topi.take(topi.abs(x), i * 1, 0), lambda x, i: abs(x)[i]),
    "in vectors": (
        lambda x, i: te.compute(i.shape, lambda n: tirx.exp(x[i[n], 1])),
        lambda x, i: np.exp(x[i, 1]),
    ),
    "in a sum": (
        lambda x, i: topi.sum(topi.take(x, i, 0), 0),
        lambda x, i: x[i].sum(0),
    ),
    "adv_index": (lambda x, i: topi.adv_index(x, [i]), lambda x, i: x[i]),
    "an extent": (prefix_sums, lambda x, i: x[:, 0].cumsum()[i]),
}


@pytest.mark.parametrize("name", GATHERS)
def test_an_index_from_data_is_checked(name):
    function, answer = GATHERS[name]
    x, good = guarded(normal(50, 37)), RNG.integers(50, size=20011)
    gather = tvm_ext.jit(function)
    for bad in (50, 4096, *([-1, 2**32, -(2**63)] if name != "an extent" else [])):
        with OUT_OF_RANGE:
            gather(x, np.append(good[1:], bad))
    np.testing.assert_allclose(gather(x, good), answer(x, good), rtol=1e-6)


def test_an_index_is_checked_only_where_it_is_used():
    def lookup(x, i):
        return te.compute(i.shape, lambda n: tirx.exp(tirx.Select(i[n] >= 0, x[i[n]], 0.0)))

    got = tvm_ext.jit(lookup)(guarded(np.float32([0, 1]), False), np.int32([-1, 1, -9] * 7))
    np.testing.assert_allclose(got, [1, np.e, 1] * 7, rtol=1e-6)


def test_bounds_from_data_are_checked():
    with OUT_OF_RANGE:
        tvm_ext.jit(segment_sums)(guarded(normal(8, 2)), np.int32([0, 3, 9]))


def test_a_position_under_a_condition_on_data_is_checked_only_if_it_may_be_out_of_range():
    def shifted(by):
        return each(lambda x, i: tirx.if_then_else(x[i] > 0, x[i - i % 2 + by], 0.0))

    a = te.placeholder((8,))
    assert "out of range" not in tvm_ext.build([a, shifted(1)(a)]).mod.inspect_source("ll")
    by_two = tvm_ext.jit(shifted(2))
    assert by_two(np.float32([1, 1, 5, 0, 0, 0, 0, 0])).tolist() == [5, 5, 0, 0, 0, 0, 0, 0]
    with OUT_OF_RANGE:
        by_two(np.ones(8, "float32"))


def test_an_empty_table_has_no_index():
    with OUT_OF_RANGE:
        tvm_ext.jit(lambda x, i: topi.take(x, i, 0))(normal(0, 3), np.int32([0]))


def test_a_constant_index_is_not_clipped_by_folding():
    def take(x):
        table, index = relax.const(normal(3, 2)), relax.const(np.int32([3]))
        return x + relax.BlockBuilder.current().emit_te(topi.take, table, index, 0)

    with OUT_OF_RANGE:
        run(take, normal(1, 2))


@T.prim_func(s_tir=True)
def histogram(keys: T.Buffer((64,), "int32"), counts: T.Buffer((4,), "int32")):
    for i in range(64):
        counts[keys[i]] = counts[keys[i]] + 1


@T.prim_func(s_tir=True)
def histogram_by_while(keys: T.Buffer((64,), "int32"), counts: T.Buffer((4,), "int32")):
    i = T.alloc_buffer((1,), "int32", scope="local")
    i[0] = 0
    while i[0] < 64:
        counts[keys[i[0]]] = counts[keys[i[0]]] + 1
        i[0] = i[0] + 1


@pytest.mark.parametrize("func", [histogram, histogram_by_while])
def test_a_write_at_an_index_from_data_is_checked(func):
    kernel, keys = tvm_ext.build(func), np.arange(64, dtype="int32") % 4
    kernel(keys, counts := guarded(np.zeros(4, "int32")))
    assert counts.tolist() == [16] * 4
    with OUT_OF_RANGE:
        kernel(keys + 1, counts)


@pytest.mark.parametrize(
    ("function", "answer"),
    [
        (lambda x, y: x * 0.5 + topi.abs(x) * y, lambda x, y: x * 0.5 + abs(x) * y),
        (lambda x, y: x - topi.max(x, 0) + y, lambda x, y: x - x.max(0) + y),
        (lambda x, y: x - topi.max(x, 1, True) + y, lambda x, y: x - x.max(1, keepdims=True) + y),
    ],
)
def test_an_update_in_place_is_right(function, answer):
    a, b = te.placeholder((301, 203)), te.placeholder((301, 203))
    x, y = normal(301, 203), normal(301, 203)
    want = answer(x, y)
    tvm_ext.build([a, b, function(a, b)])(x, y, x)
    np.testing.assert_array_equal(x, want)


@pytest.mark.parametrize(
    ("function", "shift"),
    [
        (lambda x: [topi.matmul(x, x)], 0),
        (lambda x: [topi.transpose(x)], 0),
        (lambda x: [x + topi.flip(x, 0)], 0),
        (lambda x: [x * 2, x + 1], 0),
        (lambda x: [x * 2], 1),
    ],
)
def test_other_overlaps_are_refused(function, shift):
    a = te.placeholder((64, 64), name="a")
    results, memory = function(a), normal(64 * 64 + 1)
    x, y = (memory[start : start + 64 * 64].reshape(64, 64) for start in (0, shift))
    with pytest.raises(tvm_ext.errors.InvalidValueError, match=r"'a' and .* must not overlap"):
        tvm_ext.build([a, *results])(x, y, *(np.empty_like(x) for _ in results[1:]))


def test_the_bare_rules_take_unaligned_arrays():
    a, target = te.placeholder((1024,)), tvm.target.Target("llvm")
    with target:
        rules = dlight.ApplyDefaultSchedule(*tvm_ext.schedules.rules(target))
        mod = rules(tvm.IRModule({"main": te.create_prim_func([a, a * 2])}))
    kernel, memory = tvm.compile(mod, target), np.ones(2100, "float32")
    for start in range(4):
        kernel(memory[start : start + 1024], out := memory[1030 + start :][:1024])
        assert (out == 2).all()


def test_a_schedule_of_the_users_is_checked_too():
    x, i = te.placeholder((5, 64)), te.placeholder((40,), "int32")
    sch = s_tir.Schedule(te.create_prim_func([x, i, topi.take(x, i, 0)]))
    rows, columns = sch.get_loops("T_take")
    sch.parallel(rows)
    sch.vectorize(sch.split(columns, [None, 8])[1])
    with OUT_OF_RANGE:
        tvm_ext.build(sch.mod)(normal(5, 64), np.arange(40, dtype="int32"), normal(40, 64))


def test_a_scalar_argument_is_checked_at_the_call():
    x, start = te.placeholder((10,)), te.var("start")
    kernel = tvm_ext.build([x, start, te.compute((4,), lambda i: x[start + i])])
    kernel(np.arange(10, dtype="float32"), 6, out := np.empty(4, "float32"))
    assert out.tolist() == [6, 7, 8, 9]
    for bad in (7, -1):
        with OUT_OF_RANGE:
            kernel(normal(10), bad, out)


def test_a_label_that_picks_from_a_fused_row_is_checked():
    def loss(x, label):
        scores = topi.nn.log_softmax(x)
        return te.compute(label.shape, lambda n: scores[n, label[n]])

    x, labels, picked = guarded(normal(300, 64)), RNG.integers(64, size=300), tvm_ext.jit(loss)
    want = x - np.log(np.exp(x).sum(1, keepdims=True))
    np.testing.assert_allclose(picked(x, labels), want[range(300), labels], rtol=1e-5)
    for bad in (-(10**5), 64, 10**4):
        with OUT_OF_RANGE:
            picked(x, np.append(labels[1:], bad))
