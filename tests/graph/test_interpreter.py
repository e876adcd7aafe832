import numpy as np
import pytest
from tvm import relax, te, topi

import tvm_ext
from tests.relax.running import module, run
from tvm_ext.graph import interpret

PROGRAMS = {
    "softmax": lambda x: topi.nn.softmax(x, 0),
    "product": lambda x: topi.matmul(x, x, transp_b=True),
    "pool": lambda x: topi.nn.pool1d(topi.expand_dims(x, 0), [3], [2], [1], [1, 1], "max"),
    "whole": lambda x: topi.min(topi.sum(topi.exp(x), 1, keepdims=True)),
    "padded": lambda x: topi.nn.pad(topi.flip(x, 1), (1, 2)),
    "integers": lambda x: topi.divide(topi.floor_mod(topi.cast(x * 9, "int32"), 4), -2),
    "one row": lambda x: topi.sum(topi.strided_slice(x, [0], [1]), 0),
}


def interpreted(compute, x):
    given = te.placeholder(x.shape, x.dtype.name)
    return interpret(te.create_prim_func([given, compute(given)]), [x])


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_what_the_compiled_kernel_gives(name):
    x = np.random.default_rng(0).standard_normal((5, 7), "float32")
    [got], want = interpreted(PROGRAMS[name], x), tvm_ext.jit(PROGRAMS[name])(x)
    np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize(
    ("compute", "dtype"),
    [(topi.cumsum, "float32"), (topi.sum, "float16"), (lambda x: topi.divide(x + 1, x), "int32")],
    ids=["sequential", "narrow", "by zero"],
)
def test_it_leaves_the_rest_to_the_compiler(compute, dtype):
    assert interpreted(compute, np.zeros(3, dtype)) is None


def test_a_difference_of_constant_bools_is_folded_to_what_a_kernel_gives():
    a, b = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)
    types = [((4,), "bool")] * 2
    [computed] = run(tvm_ext.build(module(relax.op.subtract, *types)), a, b)
    constants = module(lambda *_: relax.const(a) - relax.const(b), *types)
    [folded] = run(tvm_ext.build(constants), a, b)
    assert folded.tolist() == computed.tolist() == [False, True, True, False]
