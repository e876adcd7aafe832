"""Layers of bytes, against NumPy bit for bit."""

import numpy as np
import pytest
from tvm import relax

import tvm_ext
from tests.pipeline.drawing import SEEDS, TARGETS, H, N, W, draw, window
from tests.pipeline.networks import kernels, nn, op
from tests.relax.running import module, run


def convolved(x, weights, groups=1, strides=(1, 1), dilation=(1, 1), padding=(0, 0, 0, 0)):
    x = np.pad(x.astype("int64"), [(0, 0), (0, 0), padding[::2], padding[1::2]])
    reach = [(k - 1) * d + 1 for k, d in zip(weights.shape[2:], dilation, strict=True)]
    views = np.lib.stride_tricks.sliding_window_view(x, reach, (2, 3))
    views = views[:, :, :: strides[0], :: strides[1], :: dilation[0], :: dilation[1]]
    pairs = zip(np.split(views, groups, 1), np.split(weights.astype("int64"), groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)


def codes(rng, dtype, *shape):
    """Half of them are the extremes, on which a saturating sum would fail."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return rng.integers(2 * low - high, 2 * high - low, shape).clip(low, high).astype(dtype)


@pytest.mark.parametrize("seed", [*SEEDS[:8], 108, 109, 110, 111, *SEEDS[8:]])
def test_convolution(seed):
    pick, rng = draw(seed), np.random.default_rng(seed)
    groups, inputs, outputs = pick([1, 1, 2, 6]), pick([1, 3, 8, 21]), pick([1, 3, 8, 25, 40])
    groups, inputs, outputs = (pick([5, 24]), 1, 1) if seed % 5 == 4 else (groups, inputs, outputs)
    dtype, attributes = pick(["int8", "uint8"]), window(pick) | {"groups": groups}
    weights = codes(
        rng, pick(["int8", "int8", "uint8"]), groups * outputs, inputs, *pick([1, 1, 3], 2)
    )
    x, zero = codes(rng, dtype, 2, groups * inputs, 9, 12), codes(rng, dtype)

    def body(x, zero):
        centred = x.astype("int32") - zero.astype("int32")
        return nn.conv2d(centred, relax.const(weights.astype("int32")), **attributes)

    mod = module(body, ((N, x.shape[1], H, W) if seed % 2 else x.shape, dtype), ((), dtype))
    assert any("int8" in name or "depthwise" in name for name in kernels(mod))
    [got] = run(tvm_ext.build(mod, TARGETS[seed % len(TARGETS)]), x, np.array(zero))
    np.testing.assert_array_equal(got, convolved(x.astype("int64") - zero, weights, **attributes))


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("depth", [64, 4099])
def test_a_product_of_bytes(target, depth):
    rng = np.random.default_rng(0)
    x, matrix = codes(rng, "int8", 3, 5, depth), codes(rng, "int8", depth, 50)
    x[0], matrix[:, 0] = -128, -128
    mod = module(lambda x: op.matmul(x, relax.const(matrix), "int32"), (x.shape, "int8"))
    assert kernels(mod, target) == ["dense_int8"]
    np.testing.assert_array_equal(run(tvm_ext.build(mod, target), x)[0], x.astype(int) @ matrix)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ({"mcpu": "cascadelake", "mtriple": "x86_64-linux-gnu"}, "vpdpbusd"),
        ({"mcpu": "alderlake", "mtriple": "x86_64-linux-gnu"}, "vpdpbusd"),
        ({"mcpu": "znver3", "mtriple": "x86_64-linux-gnu"}, "vpmaddwd"),
        ({"mcpu": "neoverse-n1", "mtriple": "aarch64-linux-gnu"}, "sdot"),
    ],
)
def test_each_machine_gets_its_instruction(target, instruction):
    matrix = relax.const(codes(np.random.default_rng(0), "int8", 64, 32))
    mod = module(lambda x: op.matmul(x, matrix, "int32"), ((20, 64), "uint8"))
    [library] = tvm_ext.build(mod, {"kind": "llvm", **target}).mod.imports
    assert instruction in library.inspect_source("asm")


def instructions(mod, mcpu):
    target = {"kind": "llvm", "mcpu": mcpu, "mtriple": "x86_64-linux-gnu"}
    return "".join(part.inspect_source("asm") for part in tvm_ext.build(mod, target).mod.imports)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("largest", [64, 65])
@pytest.mark.parametrize("columns", [5, 50])
def test_bytes_are_multiplied_in_pairs_if_the_weights_are_small(dtype, largest, columns):
    rng = np.random.default_rng(0)
    x, matrix = codes(rng, dtype, 9, 67), codes(rng, "int8", 67, columns).clip(-largest, largest)
    x[0], matrix[:, 0], matrix[:, 1] = np.iinfo(dtype).max, largest, -largest
    mod = module(lambda x: op.matmul(x, relax.const(matrix), "int32"), (x.shape, dtype))
    for mcpu in ("nehalem", "haswell", "skylake-avx512"):
        assert ("pmaddubsw" in instructions(mod, mcpu)) == (largest == 64)
    for target in TARGETS:
        [got] = run(tvm_ext.build(mod, target), x)
        np.testing.assert_array_equal(got, x.astype(int) @ matrix)


def pooled(x):
    return x.reshape(1, 8, 3, 2, 3, 2).max((3, 5))


# What gives a layer's input, in Relax and in NumPy, its zero point, and whether it has seven bits.
BEFORE = {
    "relu": (nn.relu, lambda x: x.clip(0), 0, True),
    "relu6": (lambda x: op.clip(x, 0, 6), lambda x: x.clip(0, 6), 0, True),
    "pool": (lambda x: nn.max_pool2d(nn.relu(x), 2, 2), lambda x: pooled(x.clip(0)), 0, True),
    "pool alone": (lambda x: nn.max_pool2d(x, 2, 2), pooled, 0, False),
    "clip": (lambda x: op.clip(x, -6, 6), lambda x: x.clip(-6, 6), 0, False),
    "negated": (lambda x: nn.relu(x) * relax.const(-1.0), lambda x: -x.clip(0), 0, False),
    "shifted": (nn.relu, lambda x: x.clip(0), -128, False),
    "joined": (
        lambda x: op.concat([nn.relu(x), x], 1),
        lambda x: np.concatenate([x.clip(0), x], 1),
        0,
        False,
    ),
}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("before", BEFORE)
def test_bytes_are_multiplied_in_pairs_if_they_have_seven_bits(before, dtype):
    in_relax, in_numpy, zero, has_seven_bits = BEFORE[before]
    rng = np.random.default_rng(0)
    x = rng.integers(-400, 400, (1, 8, 6, 6)).astype("float32") / 32
    weights = codes(rng, "int8", 16, in_numpy(x).shape[1], 3, 3)

    def body(x):
        given = relax.const(1 / 32), relax.const(zero + np.iinfo(dtype).min + 128, dtype)
        y = op.dequantize(op.quantize(in_relax(x), *given, out_dtype=dtype), *given)
        return nn.conv2d(y, relax.const(weights.astype("float32")), padding=1)

    mod = module(body, (x.shape, "float32"))
    assert ("pmaddubsw" in instructions(mod, "haswell")) == has_seven_bits
    centred = (in_numpy(x) * 32 + zero).clip(-128, 127) - zero
    expected = convolved(centred, weights, padding=(1, 1, 1, 1)) / 32
    np.testing.assert_array_equal(run(tvm_ext.build(mod, TARGETS[-1]), x)[0], expected)


def test_one_tensor_is_quantized_to_both_kinds_of_byte():
    x = np.arange(-40, 280, dtype="float32").reshape(20, 16)

    def body(x):
        y = relax.BlockBuilder.current().emit(nn.relu(x))
        given = [(relax.const(1.0), relax.const(0, dtype)) for dtype in ("int8", "uint8")]
        a, b = (op.dequantize(op.quantize(y, *g, out_dtype=str(g[1].ty.dtype)), *g) for g in given)
        return a + b

    [got] = run(tvm_ext.build(module(body, (x.shape, "float32")), TARGETS[-1]), x)
    np.testing.assert_array_equal(got, x.clip(0, 127) + x.clip(0, 255))


def test_a_wide_layer_with_one_zero_point_is_of_integers():
    rng = np.random.default_rng(0)
    x, matrix = codes(rng, "int8", 3, 8), codes(rng, "int8", 8, 5000)

    def body(x):
        zero, scales = relax.const(0, "int8"), relax.const(np.ones(5000, "float32"))
        weights = op.dequantize(relax.const(matrix), scales, op.broadcast_to(zero, (5000,)))
        return op.matmul(op.dequantize(x, relax.const(1.0), zero), weights)

    mod = module(body, (x.shape, "int8"))
    assert kernels(mod) == ["dense_int8"]
    np.testing.assert_array_equal(run(tvm_ext.build(mod), x)[0], x.astype(int) @ matrix)


class Quantized:
    """Builds a network in the form of ONNX's QDQ, and works out its result beside it.

    The scales are powers of two, so float32 is exact and there is one right answer.
    """

    def __init__(self, dtype):
        self.dtype, self.rng = dtype, np.random.default_rng(0)

    def rounded(self, pair, scale, zero):
        (x, values), limits = pair, np.iinfo(self.dtype)
        zero += limits.min
        given = relax.const(scale, "float32"), relax.const(zero, self.dtype)
        y = op.dequantize(op.quantize(x, *given, out_dtype=self.dtype), *given)
        values = (np.clip(np.rint(values / scale) + zero, limits.min, limits.max) - zero) * scale
        return relax.BlockBuilder.current().emit(y), values

    def layer(self, pair, outputs, size, groups=1):
        (x, values), padding = pair, [size // 2] * 4
        weights = self.rng.integers(
            -9, 10, (outputs, values.shape[1] // groups, size, size), "int8"
        )
        scales = np.float32(2) ** self.rng.integers(-6, -3, outputs).astype("float32")
        bias = self.rng.integers(-40, 40, (outputs, 1, 1), "int32")
        zeros = relax.const(np.zeros(outputs, "int8"))
        real = op.dequantize(relax.const(weights), relax.const(scales), zeros, 0)
        shift = op.dequantize(
            relax.const(bias), relax.const(1 / 64, "float32"), relax.const(0, "int32")
        )
        sums = convolved(values * 2**10, weights, groups, padding=padding) / 2**10
        y = nn.conv2d(x, real, padding=padding, groups=groups) + shift
        return y, sums * scales[:, None, None] + bias / 64

    def network(self, x, values):
        def relu(pair):
            return nn.relu(pair[0]), np.maximum(pair[1], 0)

        first = self.rounded(
            relu(self.layer(self.rounded((x, values), 1 / 32, 131), 16, 3)), 1 / 16, 7
        )
        y = self.rounded(self.layer(first, 16, 3, groups=16), 1 / 16, 128)
        y = self.rounded(self.layer(y, 16, 1), 1 / 4, 121)
        y = self.rounded(relu((y[0] + first[0], y[1] + first[1])), 1 / 8, 0)
        y, self.result = self.layer(y, 5, 1)
        return y


@pytest.mark.parametrize("target", TARGETS, ids=str)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantized_network_has_bytes_between_its_layers(dtype, target):
    x = np.random.default_rng(1).integers(-300, 300, (2, 3, 9, 11)).astype("float32") / 64
    made = Quantized(dtype)
    mod = module(lambda given: made.network(given, x), (x.shape, "float32"))
    layers = ["conv1x1_int8", "conv1x1_int8", "conv3x3_int8", "depthwise3x3"]
    assert kernels(mod, target) == [*layers, "elementwise", "quantize", "transpose"]
    np.testing.assert_array_equal(run(tvm_ext.build(mod, target), x)[0], made.result)
