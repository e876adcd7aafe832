"""An operator of your own: write its compute, and get a schedule and every check with it.

Run it with `python`, or with `pytest`.
"""

import numpy as np
from tvm import te, tirx

import tvm_ext
from tvm_ext.testing import OpSpec, check_grad, check_op, parametrize


def leaky_relu(x, slope=0.125):
    return te.compute(x.shape, lambda *i: tirx.Select(x[i] < 0, x[i] * slope, x[i]), name="leaky")


def leaky_relu_gradient(dy, y, x, slope=0.125):
    return te.compute(x.shape, lambda *i: tirx.Select(x[i] < 0, dy[i] * slope, dy[i]))


SPEC = OpSpec(leaky_relu, lambda x: np.where(x < 0, x / 8, x), gradient=leaky_relu_gradient)


@parametrize(SPEC)
def test_leaky_relu(case):
    case.check()


def main():
    check_op(SPEC)
    check_grad(SPEC)
    result = tvm_ext.jit(leaky_relu)(np.float32([-8, 3]), slope=0.5)
    print(result)
    return result


if __name__ == "__main__":
    main()
