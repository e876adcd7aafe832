"""A dynamic dimension of 1."""

import itertools
import pickle

import numpy as np
import pytest
import tvm
from tvm import relax

import tvm_ext
from tvm_ext import compile_model
from tvm_ext.paddle import from_paddle

from .programs import Builder, one_operation
from .refusals import refused


def test_a_model_broadcasts_as_numpy_does():
    b = Builder()
    x, y, z = b.input("x", (-1, -1)), b.input("y", (-1, -1)), b.input("z", (-1, 1))
    model = compile_model(b.program(b.op("multiply", b.op("multiply", b.op("add", x, y), z), y)))
    rng = np.random.default_rng(0)
    for rows, first, second, third, fourth, fifth in itertools.product([0, 3], *[[0, 1]] * 5):
        shapes = [(first or rows, second or 5), (third or rows, fourth or 5), (fifth or rows, 1)]
        x, y, z = (rng.random(shape, "float32") for shape in shapes)
        np.testing.assert_allclose(model(x, y, z), (x + y) * z * y, 1e-6, strict=True)


def test_a_known_extent_stretches_a_dynamic_one_also_in_a_stored_model():
    model = compile_model(one_operation("pd_op.add", [(-1,), (3,)]))
    model = pickle.loads(pickle.dumps(model))
    assert model(np.float32([1]), np.float32([1, 2, 3])).tolist() == [2, 3, 4]
    with refused(ValueError, r"pd_op.add \(%2\): axis -1 has the sizes 2 and 3, which do not"):
        model(np.float32([1, 2]), np.float32([1, 2, 3]))


def test_a_module_broadcasts_if_it_is_asked_to():
    def run(**options):
        module = from_paddle(one_operation("pd_op.add", [(-1,), (-1,)]), **options)
        main = relax.VirtualMachine(tvm_ext.build(module), tvm.cpu())["main"]
        return main(*map(tvm.runtime.tensor, (np.float32([1, 2]), np.float32([5])))).numpy()

    assert run(broadcast=True).tolist() == [6, 7]
    with pytest.raises(ValueError, match="broadcast=True"):
        run()
