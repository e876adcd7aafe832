"""An operator of your own: write its compute, and get a schedule and every check with it.

Run it with `python`, or with `pytest`.
"""

import numpy as np
from tvm import te, tirx

import tvm_ext
from tvm_ext.testing import OpSpec, available_targets, check_op


def leaky_relu(x, slope=0.125):
    return te.compute(x.shape, lambda *i: tirx.Select(x[i] < 0, x[i] * slope, x[i]), name="leaky")


def test_leaky_relu():
    spec = OpSpec(leaky_relu, reference=lambda x: np.where(x < 0, x / 8, x), dtypes=["float32"])
    for target in available_targets():
        check_op(spec, target)


def main():
    test_leaky_relu()
    result = tvm_ext.jit(leaky_relu)(np.float32([-8, 3]), slope=0.5)
    print(result)
    return result


if __name__ == "__main__":
    main()
