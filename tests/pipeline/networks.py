"""Small Relax networks with seeded weights, and TVM's own unscheduled answers for them."""

import re

import numpy as np
import tvm
from tvm import relax

import tvm_ext
from tests.relax.running import module, run
from tvm_ext.testing._compare import difference

op, nn = relax.op, relax.op.nn


class Weights:
    def __init__(self, seed=0):
        self.rng, self.arrays = np.random.default_rng(seed), []

    def __call__(self, *shape):
        fan_in = np.prod(shape[1:]) if len(shape) == 4 else 1
        self.arrays.append((self.rng.normal(size=shape) / np.sqrt(fan_in)).astype("float32"))
        return relax.const(self.arrays[-1])


def with_runtime_weights(body, shape):
    """A module that takes the weights after its input, and those weights."""
    weights = Weights()
    module(lambda x: body(x, weights), (shape, "float32"))

    def taking_weights(x, *given):
        given = iter(given)
        return body(x, lambda *_: next(given))

    shapes = [shape, *(array.shape for array in weights.arrays)]
    return module(taking_weights, *((dims, "float32") for dims in shapes)), weights.arrays


def kernels(mod, target="llvm"):
    """The names of the kernels that our pipeline makes, with no layer's count of channels."""
    functions = tvm_ext.get_pipeline(target)(mod).functions_items()
    names = [name.name_hint for name, f in functions if "tirx.is_scheduled" in f.attrs]
    names = [name for name in names if not name.startswith(("shape_func", "compute_symbolic"))]
    return sorted(re.sub(r"_\d+ch\d*$", "", name) for name in names)


def check(body, shape, *, declared=None, target="llvm", sizes=(), runtime_weights=False):
    """Compare `body(x, weights)` through our pipeline with the same through plain tvm.compile."""

    def make(dims):
        return module(lambda x: body(x, Weights()), (dims, "float32"))

    given = declared or shape
    mod, weights = with_runtime_weights(body, given) if runtime_weights else (make(given), ())
    ours = tvm_ext.build(mod, target)
    for dims in (shape, *sizes):
        x = np.random.default_rng(1).normal(size=dims).astype("float32")
        plain = tvm.compile(relax.transform.DecomposeOpsForInference()(make(dims)), "llvm")
        for got, want in zip(run(ours, x, *weights), run(plain, x), strict=True):
            assert got.shape == want.shape
            assert difference(got.ravel(), want.ravel(), tolerance=2e-5) is None
