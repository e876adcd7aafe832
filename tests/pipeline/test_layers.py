"""Each layer kernel on seeded random attributes, against TVM's own operator."""

import functools
import re

import pytest
from tvm import relax, topi

import tvm_ext
from tests.pipeline.drawing import SEEDS, H, N, W, check_at_random, draw, window
from tests.pipeline.networks import Weights, check, kernels, nn, op, with_runtime_weights
from tests.relax.running import module


def emit(x):
    return relax.BlockBuilder.current().emit(x)


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed):
    pick = draw(seed)
    groups, inputs, outputs = pick([1, 1, 2, 6]), pick([1, 3, 8, 21]), pick([1, 3, 8, 25, 40])
    size, attrs = pick([1, 1, 2, 3, 5], 2), window(pick)

    def body(x, w):
        y = nn.conv2d(x, w(groups * outputs, inputs, *size), groups=groups, **attrs)
        return nn.relu(op.add(y, w(groups * outputs, 1, 1)))

    check_at_random(seed, body, groups * inputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_winograd(seed):
    pick = draw(seed)
    inputs, outputs, padding = pick([16, 21, 40]), pick([16, 24, 35]), pick([0, 1, 2], 4)

    def body(x, w):
        return nn.leakyrelu(
            op.add(nn.conv2d(x, w(outputs, inputs, 3, 3), padding=padding), w(outputs, 1, 1))
        )

    assert (
        kernels(module(lambda x: body(x, Weights()), ((1, inputs, 20, 20), "float32")))[-1]
        == "winograd"
    )
    check_at_random(seed, body, inputs, least=3 if seed % 2 else 30)


@pytest.mark.parametrize("seed", SEEDS)
def test_depthwise(seed):
    pick = draw(seed)
    channels, size, attrs = pick([2, 7, 16, 27]), pick([1, 3, 4, 5], 2), window(pick)
    check_at_random(
        seed,
        lambda x, w: nn.silu(nn.conv2d(x, w(channels, 1, *size), groups=channels, **attrs)),
        channels,
    )


def test_two_channels_at_an_open_size():
    def body(x, w):
        y = nn.max_pool2d(nn.conv2d(x, w(2, 1, 1, 1), groups=2), 2)
        return op.mean(nn.conv2d(y, w(2, 2, 1, 1)), [2, 3], keepdims=True)

    check(body, (1, 2, 5, 11), declared=(N, 2, H, W))


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution(seed):
    pick = draw(seed)
    groups, inputs, outputs = pick([1, 1, 3]), pick([2, 9]), pick([1, 5, 16])
    size, strides = pick([1, 2, 3, 4], 2), pick([1, 2, 3], 2)
    attrs = {
        "padding": [pick(range(k)) for k in size * 2],
        "output_padding": [pick(range(s)) for s in strides],
        "groups": groups,
    }

    def body(x, w):
        y = nn.conv2d_transpose(x, w(groups * inputs, outputs, *size), strides, **attrs)
        return op.sigmoid(
            op.multiply(nn.relu(op.add(y, w(groups * outputs, 1, 1))), w(groups * outputs, 1, 1))
        )

    check_at_random(seed, body, groups * inputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_pooling(seed):
    pick = draw(seed)
    size = pick([2, 3, 4], 2)
    attrs = {
        "strides": pick([1, 2], 2),
        "padding": pick([0, 1], 4),
        "ceil_mode": pick([True, False]),
    }

    def body(x, _):
        averages = [
            nn.avg_pool2d(x, size, count_include_pad=flag, **attrs) for flag in (True, False)
        ]
        pools = [nn.max_pool2d(x, size, **attrs), *averages, nn.adaptive_avg_pool2d(x, 1)]
        return op.concat([op.flatten(pool) for pool in pools])

    check_at_random(seed, body, pick([1, 5, 19]))


@pytest.mark.parametrize("seed", SEEDS)
def test_dense(seed):
    pick = draw(seed)
    rows, inputs, outputs = pick([1, 3, 13], pick([0, 1, 2])), pick([1, 7, 64]), pick([1, 10, 131])

    def body(x, w):
        return op.clip(op.subtract(w(outputs), op.matmul(x, w(inputs, outputs))), -1.0, 2.0)

    declared = (N, *rows[1:], inputs) if rows and seed % 2 else None
    check(body, (*rows, inputs), declared=declared, runtime_weights=seed % 5 > 2)


@pytest.mark.parametrize("seed", SEEDS[:4] + SEEDS[8:])
def test_layers_that_come_with_their_channels_last(seed):
    pick = draw(seed)
    groups, inputs, outputs = [(1, 17, 20), (3, 2, 5), (10, 1, 1), (1, 3, 9)][seed % 4]
    order, attrs = pick(["HWIO", "OHWI", "OIHW"]), window(pick) if seed % 8 else {}
    sizes = {"O": groups * outputs, "I": inputs, "H": 3, "W": 3}

    def body(x, w):
        weight = w(*map(sizes.get, order))
        y = nn.conv2d(x, weight, groups=groups, data_layout="NHWC", kernel_layout=order, **attrs)
        y = nn.max_pool2d(nn.relu(op.add(y, w(groups * outputs))), 2, padding=1, layout="NHWC")
        return op.mean(y, [1, 2], keepdims=True) if seed % 3 == 2 else y

    made = kernels(module(lambda x: body(x, Weights()), ((1, 9, 9, groups * inputs), "float32")))
    assert len(made) == 2 + (seed % 3 == 2) and "max2x2" in made
    check_at_random(seed, body, groups * inputs, least=14, layout="NHWC")


@pytest.mark.parametrize("seed", SEEDS[:4] + SEEDS[8:])
def test_convolution_along_one_axis(seed):
    pick = draw(seed)
    groups, size = pick([1, 2, 12]), pick([1, 3, 10])
    attrs = {"strides": pick([1, 2, 5]), "padding": pick([0, 1, 4], 2), "dilation": pick([1, 2])}

    def body(x, w):
        return nn.conv1d(x, w(12, 12 // groups, size), groups=groups, **attrs)

    made = kernels(module(lambda x: body(x, Weights()), ((1, 12, 40), "float32")))
    assert {f"conv1x{size}", f"depthwise1x{size}"} & set(made)
    declared = (N, 12, W) if seed % 2 else None
    check(body, (2, 12, 40), declared=declared, runtime_weights=seed % 5 > 2)


def test_convolutions_by_an_argument_get_the_same_kernels():
    def body(x, w):
        gamma, beta, mean, deviation = (w(6) for _ in range(4))
        y = nn.conv2d(nn.conv2d(x, w(6, 4, 3, 3)), w(6, 1, 3, 3), groups=6)
        y = nn.batch_norm(y, gamma, beta, mean, op.square(deviation), axis=1, training=False)[0]
        return op.linear(nn.relu(y), w(30, 7), w(30))

    made = kernels(with_runtime_weights(body, (2, 4, 11, 11))[0])
    assert {"conv3x3", "depthwise3x3"} <= set(made)
    assert not re.search("relu|batch_norm|conv2d|transpose", " ".join(made))
    check(body, (2, 4, 11, 11), runtime_weights=True)


@pytest.mark.parametrize("function", [op.erf, op.tanh, nn.gelu, nn.gelu_tanh])
def test_a_smooth_activation_is_vector_code_after_a_layer_and_alone(function):
    def body(x, w):
        return function(op.matmul(function(x), w(9, 20)))

    check(body, (3, 9))
    mod = module(lambda x: body(x, Weights()), ((3, 9), "float32"))
    assert len(kernels(mod)) == 2
    source = tvm_ext.build(mod).mod.imports[0].inspect_source("ll")
    assert not re.search(r"declare .*(erf|exp|tanh|pow)", source)


@pytest.mark.parametrize(
    "function",
    [
        op.exp,
        tvm_ext.relax.cbrt,
        lambda y: op.where(op.greater(y, op.sin(y)), op.abs(y), op.square(y)),
        lambda y: relax.BlockBuilder.current().emit_te(lambda t: topi.cos(t) * t, y),
        lambda y: functools.reduce(
            lambda x, _: emit(x * op.tanh(x)) + x, range(12), y * relax.const(0.02)
        ),
    ],
    ids=["exp", "cbrt", "where", "te", "long"],
)
def test_an_epilogue_holds_any_elementwise_work(function):
    def body(x, w):
        return function(emit(nn.conv2d(x, w(20, 3, 3, 3))))

    assert kernels(module(lambda x: body(x, Weights()), ((1, 3, 9, 9), "float32"))) == [
        "conv3x3",
        "transpose",
    ]
    check(body, (1, 3, 9, 9))


def test_any_kernel_has_its_constant_weights_packed_once():
    def body(x, w):
        return nn.conv3d(x, w(20, 6, 3, 3, 3), padding=1)

    mod = tvm_ext.get_pipeline()(module(lambda x: body(x, Weights()), ((1, 6, 4, 5, 5), "float32")))
    assert (
        "R.Tensor((20, 6, 3, 3, 3)" not in mod.script()
        and "(20), T.int64(6), T.int64(3)" not in mod.script()
    )
    check(body, (1, 6, 4, 5, 5))


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ({"mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}, r"vfmadd\w+ps\s.*%ymm"),
        ({"mtriple": "x86_64-linux-gnu", "mcpu": "skylake-avx512"}, r"vfmadd\w+ps\s.*%zmm2\d"),
        ({"mtriple": "aarch64-linux-gnu", "mcpu": "neoverse-n1"}, r"fmla\s+v2\d\.4s"),
    ],
    ids=["avx2", "avx512", "neon"],
)
def test_tiles_follow_the_targets_registers(target, instruction):
    """Compiled only. The other tests run whichever of these the host has."""

    def body(x, w=Weights()):  # noqa: B008
        y = nn.conv2d(nn.conv2d(x, w(64, 64, 1, 1)), w(64, 64, 3, 3), padding=1)
        return nn.conv2d(y, w(64, 1, 3, 3), groups=64)

    executable = tvm_ext.build(
        module(body, ((1, 64, 28, 28), "float32")), {"kind": "llvm", **target}
    )
    assert re.search(instruction, executable.mod.imports[0].inspect_source("asm"))
