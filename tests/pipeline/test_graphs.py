"""What the pipeline does across layers: folding, fusion and layout."""

import numpy as np
import onnx
import pytest
import tvm
from tvm import relax, tirx
from tvm.relax.frontend.onnx import from_onnx

import tvm_ext
from tests.pipeline.networks import Weights, check, kernels, nn, op
from tests.relax.running import module, run

SHAPE = (2, 12, 9, 10)
OPEN = (tirx.Var("n", "int64"), 12, tirx.Var("h", "int64"), tirx.Var("w", "int64"))


def emit(expr):
    return relax.BlockBuilder.current().emit(expr)


def conv(x, w, outputs=12, inputs=12):
    return emit(nn.conv2d(x, w(outputs, inputs, 1, 1)))


def batch_norm(x, w):
    variance = relax.const(w.rng.uniform(0.5, 2, 12).astype("float32"))
    return nn.batch_norm(x, w(12), w(12), w(12), variance, axis=1, training=False)[0]


def residual(x, w):
    y = emit(nn.relu(batch_norm(conv(x, w), w)))
    return nn.relu(op.add(batch_norm(conv(y, w), w), y))


def scaled_hard_swish(x, w):
    y = emit(op.add(op.multiply(w(1), op.add(conv(x, w), op.reshape(w(12), (1, 12, 1, 1)))), w(1)))
    gate = op.clip(op.add(y, relax.const(3.0)), 0.0, 6.0)
    return op.subtract(w(12, 1, 1), op.divide(op.multiply(y, gate), relax.const(6.0)))


def squeeze_and_excite(x, w):
    y = conv(x, w)
    gate = op.sigmoid(conv(nn.relu(conv(op.mean(y, [2, 3], keepdims=True), w, 3)), w, 12, 3))
    return op.add(y, op.multiply(y, gate))


def shared_intermediates(x, w):
    """Values in the middle of a chain are needed elsewhere, and two chains meet."""
    y = conv(x, w)
    scaled = emit(op.multiply(y, w(12, 1, 1)))
    other = emit(op.add(conv(scaled, w), scaled))
    return relax.Tuple([emit(op.maximum(other, op.multiply(y, y))), scaled, emit(op.tanh(other))])


def broadcasts(x, w):
    y = op.multiply(conv(x, w), op.sigmoid(conv(x, w, 1)))  # one value for each pixel
    return op.minimum(op.add(y, op.sum(x, [0, 1, 2])), op.sum(x, [0, 3], keepdims=True))


def join_shuffle_and_split(x, w):
    n, _, h, width = x.ty.shape.values
    joined = op.concat([conv(x, w, 5), x, conv(x, w, 1)], axis=1)
    apart = op.permute_dims(op.reshape(joined, (n, 2, 9, h, width)), [0, 2, 1, 3, 4])
    shuffled = op.reshape(apart, (n, 18, h, width))
    return conv(op.strided_slice(shuffled, [1], [3], [15]), w)


def resizes(x, w):
    y = conv(x, w)
    sized = [
        op.image.resize2d(y, (7, 15), method=method) for method in ("nearest_neighbor", "linear")
    ]
    return conv(op.add(*sized), w)


def softmax_after_layer_norm(x, w):
    tokens = op.permute_dims(conv(x, w), [0, 2, 3, 1])
    return nn.softmax(op.matmul(nn.layer_norm(tokens, w(12), w(12), -1), w(12, 37)))


def weights_from_the_input(x, w):
    return nn.conv2d(conv(x, w), op.mean(x, [2, 3], keepdims=True))


def match_cast(x, w):
    y = conv(x, w)
    n, _, h, _ = y.ty.shape.values
    kind = relax.TensorType((n, 12, h, tirx.Var("renamed", "int64")), "float32")
    return op.sum(conv(relax.BlockBuilder.current().match_cast(y, kind), w, 1), [3])


NETWORKS = [
    match_cast,
    residual,
    scaled_hard_swish,
    squeeze_and_excite,
    shared_intermediates,
    broadcasts,
]
NETWORKS += [join_shuffle_and_split, resizes, softmax_after_layer_norm]


@pytest.mark.parametrize("network", [*NETWORKS, weights_from_the_input])
def test_static_shapes(network):
    check(network, SHAPE)


@pytest.mark.parametrize(
    "network", [*NETWORKS[::2], *(pytest.param(n, marks=pytest.mark.full) for n in NETWORKS[1::2])]
)
def test_open_shapes(network):
    check(network, SHAPE, declared=OPEN, sizes=[(1, 12, 3, 1)])


@pytest.mark.parametrize(
    ("network", "layers"),
    [
        (residual, ["conv1x1", "conv1x1"]),
        (scaled_hard_swish, ["conv1x1"]),
        (squeeze_and_excite, ["conv1x1", "conv1x1", "conv1x1", "elementwise", "mean"]),
    ],
)
def test_only_the_layers_and_a_transpose_at_each_end_are_left(network, layers):
    made = kernels(module(lambda x: network(x, Weights()), (SHAPE, "float32")))
    assert made == [*layers, "transpose", "transpose1"]


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_a_module_with_no_kernel_needs_no_c_compiler(target):
    executable = tvm_ext.build(module(lambda x: x, ((3,), "float32")), target)
    assert [code.kind for code in executable.mod.imports] == ["llvm"]


def test_an_empty_batch():
    executable = tvm_ext.build(
        module(lambda x: squeeze_and_excite(x, Weights()), (OPEN, "float32"))
    )
    assert run(executable, np.zeros((0, 12, 4, 4), "float32"))[0].shape == (0, 12, 4, 4)


def test_a_model_from_tvms_onnx_importer():
    graph = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        net (float[1, 3, 20, 20] x) => (float[1, 10] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
            b = BatchNormalization (a, gamma, b1, b1, gamma)
            c = Relu (b)
            d = Conv <pads = [1, 1, 1, 1]> (c, w2)
            e = Add (d, c)
            f = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (e)
            g = GlobalAveragePool (f)
            h = Flatten (g)
            y = Gemm <transB = 1> (h, w3, b3)
        }""")
    rng = np.random.default_rng(0)
    shapes = {
        "w1": (16, 3, 3, 3),
        "b1": 16,
        "gamma": 16,
        "w2": (16, 16, 3, 3),
        "w3": (10, 16),
        "b3": 10,
    }
    for name, shape in shapes.items():
        values = rng.uniform(0.5 if name == "gamma" else -1, 1, shape).astype("float32")
        graph.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    mod = from_onnx(graph)
    layers = [name for name in kernels(mod) if "reshape" not in name]
    assert layers == ["conv3x3", "dense", "max2x2", "mean", "winograd"]
    x = rng.normal(size=(1, 3, 20, 20)).astype("float32")
    want = run(tvm.compile(relax.transform.DecomposeOpsForInference()(mod), "llvm"), x)
    np.testing.assert_allclose(run(tvm_ext.build(mod), x), want, atol=1e-5 * np.abs(want).max())
