"""Holding a gradient to finite differences of the compiled function, in float64."""

import numpy as np
from tvm import te

import tvm_ext

_STEP = 1e-6


def with_gradients(function, count):
    """A function of `function`'s `count` arrays and a head, for its result and their gradients."""

    def both(*tensors):
        y, inputs = (
            function(*tensors[:count]),
            [x for x in tensors[:count] if "float" in str(x.dtype)],
        )
        return y, *tvm_ext.gradient(y, inputs, tensors[count])

    return both


def assert_gradient(function, *arrays, seed=0, target="llvm"):
    """Compare along random directions, of which one that crosses a kink is drawn again."""
    rng = np.random.default_rng(seed)
    shape = function(*(te.placeholder(x.shape, x.dtype.name) for x in arrays)).shape
    head = rng.standard_normal(tuple(map(int, shape)))
    both = tvm_ext.jit(with_gradients(function, len(arrays)), target)
    y, *gradients = both(*arrays, head)
    places = [number for number, x in enumerate(arrays) if x.dtype.kind == "f"]

    def slope(number, direction, step):
        moved = [x + step * direction if n == number else x for n, x in enumerate(arrays)]
        return np.sum((both(*map(np.asarray, moved), head)[0] - y) * head) / step

    for number, gradient in zip(places, gradients, strict=True):
        assert gradient.shape == arrays[number].shape
        faults = []
        for _ in range(4):
            direction = rng.standard_normal(gradient.shape)
            want = (slope(number, direction, _STEP) + slope(number, direction, -_STEP)) / 2
            got, size = np.sum(gradient * direction), np.linalg.norm(gradient)
            slack = 1e-5 * (size + abs(want)) + 1e-8 * np.linalg.norm(y * head) + 1e-9
            faults += [] if abs(got - want) <= slack else [(got, want)]
        assert len(faults) <= 1, f"the gradient of argument {number} gives, for slopes: {faults}"
