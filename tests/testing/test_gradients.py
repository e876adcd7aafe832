import numpy as np
import pytest
import scipy.special
from tvm import relax, te, tirx, topi

import tvm_ext
from tvm_ext.testing import SPECS, CheckError, OpSpec, check_grad

PRODUCT = [((3, 5), (5, 4))]


def product(gradient):
    return OpSpec(topi.matmul, np.matmul, PRODUCT, gradient=gradient)


def both_gradients(dy, y, a, b):
    return topi.matmul(dy, b, transp_b=True), topi.matmul(a, dy, transp_a=True)


def magnitude(slope_at_zero):
    def gradient(dy, y, x):
        def element(*i):
            at_zero = dy[i] * slope_at_zero
            return tirx.Select(x[i] > 0, dy[i], tirx.Select(x[i] < 0, -dy[i], at_zero))

        return te.compute(x.shape, element)

    return OpSpec(topi.abs, np.abs, [np.array([-2.0, 0.0, 3.0])], gradient=gradient)


@pytest.mark.parametrize(
    "name", [pytest.param("cbrt", marks=pytest.mark.full), "bpr_loss", "c_allreduce_sum"]
)
def test_our_own_gradients(name):
    check_grad(SPECS[name])


@pytest.mark.parametrize(
    "spec",
    [
        product(both_gradients),
        product(None),
        OpSpec(lambda x, i: topi.take(x, i, 0), lambda x, i: x[i], [(np.eye(3), np.array([2, 2]))]),
        product(lambda *arguments: (None, both_gradients(*arguments)[1])),
        OpSpec(
            topi.nn.softmax,
            lambda x: scipy.special.softmax(x, -1),
            [(3, 7)],
            relax=relax.op.nn.softmax,
        ),
        OpSpec(lambda x: relax.op.exp(x) * x, lambda x: np.exp(x) * x, [(9,)]),
        OpSpec(
            topi.matmul,
            np.matmul,
            [((0, 3), (3, 2)), ((2, 3), (3, 2))],
            gradient=lambda dy, y, a, b: (None, topi.matmul(a, dy, transp_a=True)),
        ),
    ],
    ids=[
        "own",
        "derived",
        "derived with indices",
        "second only",
        "relax",
        "relax compute",
        "a sum over no rows",
    ],
)
def test_a_right_gradient_passes(spec):
    check_grad(spec)


@pytest.mark.parametrize(
    ("gradient", "message"),
    [
        (lambda *a: (both_gradients(*a)[0], both_gradients(*a)[1] * 1.0001), "gradient of b"),
        (lambda dy, y, a, b: both_gradients(topi.full_like(dy, 1), y, a, b), "gradient of a"),
        (lambda dy, y, a, b: topi.identity(dy), r"should be float64\[3, 5\]"),
    ],
    ids=["slightly off", "ignores dy", "shape"],
)
def test_a_wrong_gradient_fails(gradient, message):
    with pytest.raises(CheckError, match=message):
        check_grad(product(gradient))


def test_any_subgradient_passes_at_a_kink():
    check_grad(magnitude(0.5))
    with pytest.raises(CheckError, match=r"index \(1,\)"):
        check_grad(magnitude(2))


def test_an_operator_without_a_gradient_is_refused():
    with pytest.raises(tvm_ext.Error, match="has no gradient"):
        check_grad(SPECS["bipartite_match"])


def test_a_derived_gradient_of_another_function_fails():
    with pytest.raises(CheckError, match="the gradient of x"):
        check_grad(OpSpec(topi.sin, np.tanh, [(3,)]), shrink=False)


def each(f):
    return lambda *xs: te.compute(xs[0].shape, lambda *i: f(*(x[i] for x in xs)))


def softplus(slope):
    def compute(x):
        return each(lambda v: tirx.max(v, 0) + tirx.log1p(tirx.exp(-tirx.abs(v))))(x)

    gradient = each(lambda dy, y, x: dy * slope(x))
    return OpSpec(compute, lambda x: np.logaddexp(x, 0), [(5, 7)], gradient=gradient)


def total(x):
    return topi.sum(x, -1, keepdims=True)


def norm(least):
    return OpSpec(
        lambda x: topi.sqrt(total(x * x)),
        lambda x: np.linalg.norm(x, axis=-1, keepdims=True),
        [(3, 7)],
        gradient=lambda dy, y, x: dy * x / topi.maximum(y, tirx.const(least, y.dtype)),
    )


def centred(x):
    return x - total(x) / 7


def inverse_deviation(x):
    return 1 / topi.sqrt(total(centred(x) * centred(x)) / 7 + 1e-5)


def median_gradient(dy, y, x):
    middle = topi.argsort(x, dtype="int32")
    return te.compute(x.shape, lambda i, j: tirx.Select(middle[i, 3] == j, dy[i], dy[i] * 0))


SOUND = {
    "softplus": softplus(tirx.sigmoid),
    "norm": norm(1e-30),
    "tanh": OpSpec(
        topi.tanh,
        np.tanh,
        [(5, 7)],
        ["float16", "float32"],
        gradient=each(lambda dy, y, x: dy * (1 - y * y)),
    ),
    "x + sin(x)": OpSpec(
        each(lambda x: x + tirx.sin(x)),
        lambda x: x + np.sin(x),
        [(5, 7)],
        gradient=each(lambda dy, y, x: dy * (1 + tirx.cos(x))),
    ),
    "log": OpSpec(topi.log, np.log, [(5, 7)], domain=(0, None), gradient=lambda dy, y, x: dy / x),
    "layer norm": OpSpec(
        lambda x: centred(x) * inverse_deviation(x),
        lambda x: (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5),
        [(3, 7)],
        gradient=lambda dy, y, x: (centred(dy) - y * total(dy * y) / 7) * inverse_deviation(x),
    ),
    "median": OpSpec(
        lambda x: te.compute(x.shape[:1], lambda i: topi.sort(x)[i, 3]),
        lambda x: np.median(x, -1),
        [(3, 7)],
        gradient=median_gradient,
    ),
}


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in (1, 2))])
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_gradient_passes_at_hard_values(name, seed):
    check_grad(SOUND[name], seed=seed, shrink=False)


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        (softplus(lambda x: tirx.sigmoid(x) * (x < 50).astype(x.dtype)), "large values"),
        (softplus(lambda x: tirx.sigmoid(x) * (x != 0).astype(x.dtype)), "zeros"),
        (norm(0), "zeros|equal rows"),
        (norm(1e-3), "small values|tiny rows"),
    ],
)
def test_a_gradient_that_is_wrong_only_at_hard_values_fails(spec, kind):
    with pytest.raises(CheckError, match=f"({kind}), the gradient of x"):
        check_grad(spec, shrink=False)


def test_an_overflow_in_the_operators_own_dtype_is_shrunk_and_can_be_repeated():
    spec = softplus(lambda x: tirx.exp(x) / (1 + tirx.exp(x)))
    with pytest.raises(CheckError, match=r"smallest failing input: .*\[\[89.0\]\]") as caught:
        check_grad(spec)
    with pytest.raises(CheckError, match="got nan"):
        eval(str(caught.value).rpartition("to repeat: ")[2].replace(")", ", shrink=False)"))
