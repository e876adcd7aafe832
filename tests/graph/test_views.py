"""Views, against NumPy on seeded chains of reshapes, transposes and slices."""

import numpy as np
import pytest
from tvm import relax, tirx

from tests.pipeline.networks import op
from tvm_ext.graph import Views


def random_step(rng, x, array):
    """One call on `x`, and the same on `array`."""
    kind, axis = rng.integers(5), int(rng.integers(array.ndim))
    extent = array.shape[axis]
    if kind == 0:
        order = rng.permutation(array.ndim).tolist()
        return op.permute_dims(x, order), array.transpose(order)
    if kind == 1:
        start, step = int(rng.integers(-extent, extent)), int(rng.integers(1, 3))
        part = np.arange(extent)[start::step]
        return op.strided_slice(x, [axis], [start], [99999], [step]), array.take(part, axis)
    if kind == 2 and array.ndim > 1:
        index = int(rng.integers(extent))
        return op.take(x, relax.const(index, "int64"), axis), array.take(index, axis)
    if kind == 3 and array.ndim < 5:
        shape = [*array.shape[:axis], 2, *array.shape[axis:]]
        wider = np.broadcast_to(np.expand_dims(array, axis), shape)
        return op.broadcast_to(op.expand_dims(x, axis), shape), wider
    shape = [array.size]
    for factor in rng.choice([1, 2, 3, 4], 3).tolist():
        shape = [shape[0] // factor, factor, *shape[1:]] if shape[0] % factor == 0 else shape
    return op.reshape(x, shape), array.reshape(shape)


@pytest.mark.parametrize("seed", range(60))
def test_a_view_gives_the_elements_of_its_chain(seed):
    rng, builder = np.random.default_rng(seed), relax.BlockBuilder()
    array, x = np.arange(144).reshape(4, 6, 6), relax.Var("x", relax.TensorType((4, 6, 6), "int64"))
    arrays = {x: array}
    builder._begin_dataflow_block()
    for _ in range(4):
        call, array = random_step(rng, x, array)
        x = builder.emit(call)
        arrays[x] = array
    values = {binding.var: binding.value for binding in builder._end_block().bindings}
    view = Views(values).of(x)
    offsets = np.array(view.start.constant)
    for extent, stride in view.runs():
        offsets = np.add.outer(offsets, np.arange(extent.constant) * stride.constant)
    np.testing.assert_array_equal(arrays[view.base].ravel()[offsets].ravel(), array.ravel())


def test_tokens_and_an_image_are_one_tensor_at_any_size():
    n, h, w = (tirx.Var(name, "int64") for name in "nhw")
    rows, columns = (h - 1) // 4 + 1, (w - 1) // 4 + 1
    tokens = relax.Var("x", relax.TensorType((n, rows * columns, 8), "float32"))
    builder = relax.BlockBuilder()
    builder._begin_dataflow_block()
    image = builder.emit(op.reshape(op.permute_dims(tokens, [0, 2, 1]), [n, 8, rows, columns]))
    views = Views({binding.var: binding.value for binding in builder._end_block().bindings})
    assert views.of(image).base.same_as(tokens)
    assert views.is_reshape(views.of(image).permuted([0, 2, 3, 1]))
    assert not views.is_reshape(views.of(image))
