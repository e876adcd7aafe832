"""What TVM cannot compile is an error that names the operator."""

import numpy as np
import pytest
from tvm import relax, tirx, topi

import tvm_ext
from tests.answers.running import run

R, RNG = relax.op, np.random.default_rng(0)


def test_a_failure_of_tvm_names_the_operator():
    x, one = np.ones((2, 3)), np.ones(3)
    with pytest.raises(tvm_ext.Error, match=r"relax.nn.layer_norm\(float64\[2, 3\], float64"):
        run(lambda x, one: R.nn.layer_norm(x, one, one, [1]), x, one)
    with pytest.raises(tvm_ext.Error, match=r"TVM fails on layer_norm\(float64"):
        tvm_ext.jit(topi.nn.layer_norm)(x, one, one, [1])
    with pytest.raises(ZeroDivisionError):  # the function's own
        tvm_ext.jit(lambda x: x * tirx.const(1 // 0))(x)
