import numpy as np
import pytest
from tvm import te, tirx, topi

import tvm_ext
from tests.autodiff.differences import assert_gradient, with_gradients
from tvm_ext import grad, gradient, jit, ops
from tvm_ext._tirkit import upstream


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def each(function):
    return lambda x: te.compute(x.shape, lambda *i: function(x[i]))


def slopes(function, values, dtype="float32"):
    return jit(grad(lambda x: topi.sum(function(x))))(np.array(values, dtype)).tolist()


def stages(function, *shapes):
    inputs = [te.placeholder(shape) for shape in shapes]
    y = function(*inputs)
    return upstream(gradient(y, inputs, te.placeholder(y.shape)))


def test_every_function_of_one_element():
    inside = [tirx.acos, tirx.asin, tirx.atanh, tirx.tan, tirx.sinh, tirx.exp2, tirx.exp10]
    inside += [tirx.log2, tirx.log10, tirx.floor, lambda x: tirx.acosh(x + 1)]
    inside += [lambda x: tirx.atan2(x, x * x - 1), lambda x: tirx.fmod(x + 3.1, x)]
    inside += [lambda x: tirx.copysign(x, x - 0.5), lambda x: tirx.power(x, 3) + tirx.power(x, 1)]
    inside += [lambda x: tirx.call_pure_extern("float64", "cbrt", x)]
    x = np.linspace(0.11, 0.87, 5)
    assert_gradient(lambda x: topi.stack([each(function)(x) for function in inside], 0), x)


def segment_sums(x, offsets):
    def element(i):
        k = te.reduce_axis((offsets[i], offsets[i + 1]))
        return te.sum(x[k] * x[k], k)

    return te.compute([offsets.shape[0] - 1], element)


def online_softmax_total(x):
    def combine(a, b):
        top = tirx.max(a[0], b[0])
        return top, a[1] * tirx.exp(a[0] - top) + b[1] * tirx.exp(b[0] - top)

    reducer = te.comm_reducer(combine, lambda a, b: (tirx.const(-1e9, a), tirx.const(0, b)))
    k, one = te.reduce_axis((0, x.shape[1])), tirx.const(1, x.dtype)
    top, total = te.compute(x.shape[:1], lambda i: reducer((x[i, k], one), k))
    return top + total


def started_sum(x, start):
    k = te.reduce_axis((0, x.shape[1]))
    return te.compute(start.shape, lambda i: te.sum(x[i, k], k, init=start[i]))


def two_states(x, w):
    h, c = te.placeholder(x.shape, x.dtype), te.placeholder(x.shape, x.dtype)
    first, k = te.compute([1, x.shape[1]], lambda _, i: x[0, i]), te.reduce_axis((0, w.shape[0]))
    mixed = te.compute(x.shape, lambda t, i: te.sum(h[t - 1, k] * w[k, i], k))
    cell = te.compute(x.shape, lambda t, i: c[t - 1, i] * tirx.sigmoid(mixed[t, i]) + x[t, i])
    hidden = te.compute(x.shape, lambda t, i: tirx.tanh(cell[t, i]))
    return te.scan([first, topi.sin(first)], [hidden, cell], [h, c])[0]


PROGRAMS = {
    "grouped convolution": (
        lambda x, w: ops.nn.convolution(x, w, (2, 1), 1, (1, 2), groups=2),
        [normal(2, 7, 6, 4), normal(6, 2, 3, 2)],
    ),
    "average pool": (
        lambda x: topi.nn.pool2d(x, (3, 2), (2, 2), (1, 1), (1, 0, 1, 0), "avg"),
        [normal(1, 2, 7, 6)],
    ),
    "layer norm": (lambda x: ops.nn.normalized(x, 1e-5, centres=True), [normal(3, 8)]),
    "log softmax": (topi.nn.log_softmax, [normal(3, 5)]),
    "a maximum that counts": (lambda x: topi.exp(x - topi.max(x, 1, True)), [normal(3, 5)]),
    "another row's maximum": (
        lambda x: (e := topi.exp(x - topi.max(x, 0, True))) / topi.sum(e, 1, True),
        [normal(4, 4)],
    ),
    "diagonal": (lambda x: te.compute([4], lambda i: x[i, i] * x[3 - i, i]), [normal(4, 4)]),
    "segments": (segment_sums, [normal(9), np.array([0, 2, 2, 8])]),
    "tuple reducer": (online_softmax_total, [normal(3, 4)]),
    "init": (started_sum, [normal(3, 4), normal(3)]),
    "two states": (two_states, [normal(6, 3), normal(3, 3)]),
    "cbrt": (ops.cbrt, [normal(7)]),
    "bpr_loss": (ops.bpr_loss, [normal(3, 5), np.array([[0], [4], [2]])]),
    "grid_sample": (
        lambda x, grid: ops.grid_sample(topi.sin(x), grid * 0.4),
        [normal(1, 2, 4, 5), normal(1, 3, 2, 2)],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_against_finite_differences(name):
    function, arrays = PROGRAMS[name]
    assert_gradient(function, *arrays)


@pytest.mark.parametrize("name", ["grouped convolution", "two states"])
def test_symbolic_sizes(name):
    function, (x, w) = PROGRAMS[name]
    n = te.var("n", "int64")
    inputs = te.placeholder([n, *x.shape[1:]], "float64"), te.placeholder(w.shape, "float64")
    head = te.placeholder(function(*inputs).shape, "float64")
    both = with_gradients(function, 2)
    dy = normal(*jit(function)(x, w).shape)
    want = jit(both)(x, w, dy)
    got = list(map(np.empty_like, want))
    tvm_ext.build([*inputs, head, *both(*inputs, head)])(x, w, dy, *got)
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_a_convolutions_gradient_is_two_plain_contractions():
    made = stages(lambda x, w: ops.nn.convolution(x, w, 2, 1), (1, 9, 9, 8), (16, 8, 3, 3))
    assert not any(isinstance(op, te.ExternOp) for op in made)
    sums = [op for op in made if getattr(op, "reduce_axis", ())]
    depths = sorted(np.prod([int(k.dom.extent) for k in op.reduce_axis]) for op in sums)
    assert depths == [5 * 5, 3 * 3 * 16]
    assert all(isinstance(op.body[0].source[0], tirx.Mul) for op in sums)


def test_a_strided_projection_is_summed_only_where_it_read():
    def by_x(dy, w):
        x = te.placeholder((2, 16, 15, 32))
        return gradient(ops.nn.convolution(x, w, 2), x, dy)[0]

    dy, w = normal(2, 8, 8, 64).astype("float32"), normal(64, 32, 1, 1).astype("float32")
    want = np.zeros((2, 16, 15, 32), "float32")
    want[:, ::2, ::2] = dy @ w[..., 0, 0]
    np.testing.assert_allclose(jit(by_x)(dy, w), want, atol=1e-4)
    [total] = jit(by_x).tensors(dy, w)[-1].op.input_tensors
    assert list(total.shape) == [2, 8, 8, 32]


def test_a_softmax_sends_nothing_through_its_maximum():
    made = stages(topi.nn.softmax, (4, 8))
    assert sum(bool(getattr(op, "reduce_axis", ())) for op in made) == 3


def positive(x):
    return topi.greater(x, 0.0)


@pytest.mark.parametrize(
    ("function", "values", "want"),
    [
        (lambda x: topi.where(positive(x), topi.log(x), x * 0.0), [0, -1, 2], [0, 0, 0.5]),
        (lambda x: topi.where(positive(x), x * topi.log(x), x * 0.0), [0, -1, 1], [0, 0, 1]),
        (lambda x: topi.maximum(topi.sqrt(topi.sum(x * x)), 1.0), [0, 0], [0, 0]),
        (each(lambda x: tirx.Select(x > 0, tirx.sqrt(x), x)), [0, -4, 4], [1, 1, 0.25]),
        (each(lambda x: 1 / (1 + tirx.exp(-x))), [-200, 0, 200], [0, 0.25, 0]),
        (each(lambda x: tirx.logaddexp(x, x * 2)), [200, -200], [2, 1]),
        (each(lambda x: tirx.max(x, 0) + tirx.log1p(tirx.exp(-tirx.abs(x)))), [0], [0.5]),
        (topi.prod, [2, 0, 3], [0, 6, 0]),
        (topi.max, [3, 1, 3], [0.5, 0, 0.5]),
    ],
)
def test_hard_points(function, values, want):
    assert slopes(function, values) == pytest.approx(want)


def test_a_second_derivative_where_the_first_is_zero():
    def squared_logarithm(x):
        y = topi.where(positive(x), topi.log(x), x * 0.0)
        return topi.sum(y * y)

    assert slopes(grad(squared_logarithm), [1, 0]) == [2, 0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_maximum_of_a_formula_finds_its_own_term(dtype):
    def loss(bias, x, y):
        return topi.sum(topi.max(topi.sin(x) * y + bias, 1))

    x, y = normal(64, 37).astype(dtype), normal(37).astype(dtype)
    found = jit(grad(loss))(np.zeros_like(x), x, y)
    np.testing.assert_allclose(found.astype("float32").sum(1), 1, rtol=1e-2)


def test_grad_takes_containers_and_keeps_arguments_apart():
    def loss(weights, x, scale):
        return topi.sum(weights["a"] * weights["b"][0] * x) * scale

    def by_both(x):
        weights, dx = grad(loss, (0, 1))({"a": x, "b": [x * 2.0]}, x, scale=3.0)
        return weights["a"], weights["b"][0], dx

    assert [x.tolist() for x in jit(by_both)(np.float32([2]))] == [[24], [12], [24]]


def test_an_input_may_be_a_stage_or_unused():
    def function(x, unused):
        square = x * x
        return gradient(topi.sum(square * 3.0), [square, x, unused])

    found = jit(function)(np.float32([5]), np.ones(2))
    assert [x.tolist() for x in found] == [[3], [30], [0, 0]]


def test_a_scatter_checks_its_indices():
    spread = jit(grad(lambda x, at: topi.sum(te.compute(at.shape, lambda i: x[at[i]]))))
    assert spread(np.zeros(3), np.array([2, 0, 2])).tolist() == [1, 0, 2]
    with pytest.raises(tvm_ext.Error, match="out of"):
        spread(np.zeros(3), np.array([2, 3, 2]))


X = te.placeholder((3, 4), name="x")


def from_the_first_row(x):
    state, first = te.placeholder(x.shape), te.compute((1, 4), lambda *i: x[i])
    return te.scan(
        first, te.compute(x.shape, lambda t, i: state[0, i] * x[t, i]), state, name="far"
    )


def stage(function):
    return topi.sum(te.compute(X.shape, lambda *i: function(X[i]), name="mine"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gradient(X, [X]), r"output must be 0-D, not \[3, 4\]"),
        (lambda: gradient(X, [X], topi.sum(X)), "head must have the shape of output"),
        (lambda: gradient(X, [X], topi.cast(X, "float64")), "head must be float32"),
        (lambda: gradient(X, [topi.cast(X, "int32")], X), r"inputs\[0\] must hold floats"),
        (lambda: gradient(1.0, [X]), "output must be a te.Tensor"),
        (lambda: grad(topi.sum, 1)(X), "argnums is 1"),
        (lambda: grad(topi.sum, "x"), "argnums must be an integer"),
        (lambda: grad(topi.exp)(X), "the result of function must be 0-D"),
        (
            lambda: gradient(stage(lambda x: tirx.call_pure_extern("float32", "j0f", x)), X),
            "'mine' has no gradient: j0 has no known derivative",
        ),
        (
            lambda: gradient(
                stage(lambda x: tirx.reinterpret("float32", tirx.reinterpret("int32", x) >> 1)), X
            ),
            "'mine' has no gradient: it computes on the bits",
        ),
        (lambda: gradient(ops.c_allreduce_max(X), X, X), "'c_allreduce_max' has no gradient"),
        (lambda: gradient(from_the_first_row(X), X, X), "'far' has no gradient: a step reads"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(tvm_ext.Error, match=message):
        call()
