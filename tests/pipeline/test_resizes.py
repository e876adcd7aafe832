"""Resizes between layers, and dilated convolutions, against TVM's own operators."""

import numpy as np
import pytest
from tvm import relax

import tvm_ext
from tests.pipeline.drawing import GENERIC, SEEDS, H, N, W, check_at_random, draw, kernels_of, shape
from tests.pipeline.networks import Weights, check, nn, op
from tests.relax.running import module, run

SAMPLINGS = [
    ("linear", "half_pixel"),
    ("linear", "align_corners"),
    ("nearest_neighbor", "asymmetric", "floor"),
    ("linear", "asymmetric"),
    ("linear", "pytorch_half_pixel"),
    ("nearest_neighbor", "half_pixel", "round_prefer_floor"),
]


def resized(x, sizes, sampling=SAMPLINGS[0]):
    return op.image.resize2d(x, list(sizes), None, "NCHW", *sampling)


def conv(x, w, outputs, size=1, **attributes):
    y = nn.conv2d(x, w(outputs, int(shape(x)[1]), size, size), **attributes)
    return relax.BlockBuilder.current().emit(y + w(outputs, 1, 1))


READERS = [
    lambda y, x, w: y,
    lambda y, x, w: conv(y, w, 8, 3),
    lambda y, x, w: nn.relu(conv(x, w, int(shape(y)[1])) + y),
    lambda y, x, w: conv(op.concat([y, conv(x, w, 4), y * y], 1), w, 24),
    lambda y, x, w: conv(op.concat([conv(x, w, 8), y, x], 1), w, 24),
    lambda y, x, w: op.argmax(y, 1).astype("float32"),
    lambda y, x, w: op.sigmoid(y),
]


def test_a_last_partial_vector_does_not_reuse_the_weights_of_the_one_before():
    def body(x, w):
        return resized(conv(x, w, 19, strides=3), [13, 31])

    check(body, (2, 5, 13, 31), target=GENERIC)


@pytest.mark.parametrize("seed", SEEDS)
def test_resize(seed):
    pick, sampling = draw(seed), SAMPLINGS[seed % 6]
    channels, stride = pick([2, 19, 32]), pick([2, 3])
    sizes = [n * stride + (sampling[0] == "linear") for n in pick(range(2, 12), 2)]

    def body(x, w):
        y = resized(conv(x, w, channels, strides=stride), sizes, sampling)
        return READERS[seed % 7](relax.BlockBuilder.current().emit(y), x, w)

    dims = (2, 5, *sizes)
    assert not any("resize2d" in name for name in kernels_of(body, dims))
    check(
        body,
        dims,
        declared=(N, *dims[1:]) if seed % 2 else None,
        target=GENERIC if seed % 3 else "llvm",
    )


def decoder(x, w):
    levels = [resized(conv(x, w, 32, strides=n), shape(x)[2:]) for n in (4, 2)]
    return nn.relu(conv(op.concat([*levels, conv(x, w, 32)], 1), w, 16))


@pytest.mark.parametrize("dims", [(1, 3, 17, 22), (N, 3, H, W)])
def test_a_decoder_neither_writes_nor_joins_its_enlarged_levels(dims):
    assert set(kernels_of(decoder, dims)) == {"conv1x1", "transpose"}
    check(decoder, (1, 3, 17, 22), declared=dims, sizes=[(2, 3, 9, 40)] * (dims[0] is N))


def test_the_largest_channel_of_a_resize_is_the_first_nan_or_the_first_of_equals():
    def body(x):
        return op.argmax(resized(op.permute_dims(x, [0, 3, 1, 2]), (2, 40), SAMPLINGS[2]), 1)

    x = np.random.default_rng(0).integers(0, 3, (1, 2, 20, 6)).astype("float32")
    x[0, 0, ::3, 2::2] = np.nan
    assert kernels_of(lambda x, _: body(x), x.shape) == ["resize_argmax"]
    [got] = run(tvm_ext.build(module(body, (x.shape, "float32"))), x)
    np.testing.assert_array_equal(got, x.argmax(3).repeat(2, 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_dilated_winograd(seed):
    pick = draw(seed)
    attributes = {"dilation": pick([1, 2, 3, 4], 2), "padding": pick([0, 2, 4], 4)}

    def body(x, w):
        return nn.relu(nn.conv2d(x, w(24, 16, 3, 3), **attributes))

    assert "winograd" in kernels_of(lambda x, _: body(x, Weights()), (1, 16, 40, 40))
    check_at_random(seed, body, 16, least=9 if seed % 2 else 30)


def test_a_convolution_after_a_resize_of_a_dynamic_number_of_channels():
    def body(x, w):
        return nn.conv2d(resized(x, (8, 8)), w(4, 16, 1, 1))

    check(body, (1, 16, 4, 4), declared=(1, N, 4, 4))
