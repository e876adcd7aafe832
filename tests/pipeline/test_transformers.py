"""Attention, the norms and what lies around them, against TVM's own operators."""

import math

import numpy as np
import pytest
from tvm import relax

import tvm_ext
from tests.pipeline.attentions import MASKS, PROJECTIONS, attention, linear, number
from tests.pipeline.drawing import GENERIC, SEEDS, H, N, W, draw, kernels_of, shape
from tests.pipeline.networks import check, kernels, nn, op
from tests.relax.running import module, run


@pytest.mark.parametrize("seed", SEEDS)
def test_attention(seed):
    pick = draw(seed)
    body = attention(
        PROJECTIONS[seed // 2 % 4], MASKS[seed % 5], pick([1, 3]), pick([3, 8, 20, 64])
    )
    dims, target = (pick([1, 2]), pick([5, 49, 70, 450]), 12), GENERIC if seed % 3 == 0 else "llvm"
    declared = (N, H, 12) if seed % 2 else None
    assert "attention" in kernels_of(body, declared or dims)
    check(
        body, dims, declared=declared, sizes=[(3, 1, 12), (1, 333, 12)] * (seed % 2), target=target
    )


@pytest.mark.parametrize("project", PROJECTIONS)
@pytest.mark.parametrize("dims", [(2, 30, 12), (N, H, 12)])
def test_attention_needs_one_product_before_it_and_no_copy(project, dims):
    assert kernels_of(attention(project, MASKS[0], 3, 8), dims) == ["attention", "dense", "dense"]


@pytest.mark.parametrize("mask", [None, "TopLeft"])
def test_relaxs_own_attention(mask):
    def body(x, w):
        return nn.attention(x, x * x, x + number(1), w(2, 3, 20, 20), causal_mask=mask)

    assert "attention" in kernels_of(body, (2, 20, 3, 8))
    check(body, (2, 20, 3, 8))


def test_attention_over_special_values_and_no_keys():
    def body(q, k, bias):
        return op.matmul(nn.softmax(op.matmul(q, op.permute_dims(k)) + bias), k)

    built = tvm_ext.build(
        module(body, ((N, 8), "float32"), ((H, 8), "float32"), ((N, H), "float32"))
    )
    rng = np.random.default_rng(0)
    q, k = (rng.normal(size=(rows, 8)).astype("float32") for rows in (6, 900))
    bias = np.zeros((6, 900), "float32")
    bias[0], bias[1, :800], bias[2, 500], bias[3] = -np.inf, -np.inf, np.nan, np.finfo("f").min
    bias[4, 7] = 1e30
    with np.errstate(invalid="ignore"):
        scores = q @ k.T + bias
        weights = np.exp(scores - scores.max(1, keepdims=True))
    want = weights @ k / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(run(built, q, k, bias)[0], want, atol=1e-5)
    np.testing.assert_array_equal(run(built, q, k[:0], bias[:, :0])[0], np.zeros((6, 8)))


def test_weights_that_are_also_a_result_are_computed():
    def body(x, _):
        weights = relax.BlockBuilder.current().emit(nn.softmax(op.matmul(x, op.permute_dims(x))))
        return relax.Tuple([op.matmul(weights, x), weights])

    check(body, (9, 8))


def spelled_layer_norm(x, w):
    centred = relax.BlockBuilder.current().emit(x - op.mean(x, -1, True))
    variance = op.mean(op.power(centred, number(2)), -1, True)
    return centred / op.sqrt(variance + number(1e-3)) * w(int(shape(x)[-1])) + number(2)


NORMS = {
    "layer_norm": lambda x, w: nn.layer_norm(x, w(int(shape(x)[-1])), w(int(shape(x)[-1])), -1),
    "layer_norm, spelled out": spelled_layer_norm,
    "rms_norm": lambda x, w: nn.rms_norm(x, w(int(shape(x)[-1]))),
    "rms_norm, spelled out": lambda x, _: op.rsqrt(op.mean(x * x, -1, True) + number(1e-3)) * x,
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("channels", [3, 32, 91])
def test_normalization(name, channels):
    def body(x, w):
        return nn.relu(NORMS[name](x, w)) + x

    assert kernels_of(body, (N, 7, channels)) == [name.partition(",")[0]]
    check(body, (2, 7, channels), declared=(N, 7, channels))


def test_a_mean_along_another_axis_is_no_norm():
    check(lambda x, _: x * op.rsqrt(op.mean(x * x, 0, True) + number(1e-3)), (8, 8))


@pytest.mark.parametrize("dims", [(2, 8, 5, 6), (N, 8, H, W)])
def test_an_image_becomes_tokens_and_back_with_no_copy(dims):
    def body(x, w):
        batch, _, height, width = shape(x)

        def tokens(image):
            return op.permute_dims(op.reshape(image, [batch, 16, height * width]), [0, 2, 1])

        y = relax.BlockBuilder.current().emit(linear(tokens(nn.conv2d(x, w(16, 8, 1, 1))), w, 16))
        image = op.reshape(op.permute_dims(y, [0, 2, 1]), [batch, 16, height, width])
        mixed = tokens(nn.conv2d(image, w(16, 1, 3, 3), padding=1, groups=16))
        return nn.gelu(mixed + w(16)) + y

    assert kernels_of(body, dims) == ["conv1x1", "dense", "depthwise3x3", "transpose"]
    check(body, (2, 8, 5, 6), declared=dims)


def test_a_layers_gelu():
    x = np.float32([*np.linspace(-14, 14, 100_000), -1e30, 1e30, np.inf, np.nan])[:, None]
    mod = module(
        lambda x: nn.gelu(op.matmul(x, relax.const(np.ones((1, 16), "f")))), (x.shape, "float32")
    )
    want = x * (1 + np.vectorize(math.erf)(x.astype(float) / math.sqrt(2))) / 2
    np.testing.assert_allclose(run(tvm_ext.build(mod), x)[0][:, :1], want, rtol=2e-7, atol=1e-6)


def test_a_layer_may_give_an_attention_its_bias():
    def body(x, w):
        emit = relax.BlockBuilder.current().emit
        bias = emit(nn.relu(nn.conv2d(x, w(4, 4, 1, 1))))
        scores = op.matmul(x, op.permute_dims(x, [0, 1, 3, 2])) + bias
        return op.matmul(nn.softmax(scores), x)

    check(body, (2, 4, 8, 8))


@pytest.mark.parametrize("queries, keys", [(70, 70), (5, 900), (450, 40), (333, 700)])
@pytest.mark.parametrize("spelling", ["TopLeft", "BottomRight", "symbolic", "added", "hidden"])
def test_causal_attention_makes_no_mask(spelling, queries, keys):
    ahead = {"TopLeft": 0, "added": 3, "hidden": 1}.get(spelling, keys - queries)
    seen = np.tri(queries, keys, ahead, bool)

    def body(q, k):
        if spelling not in ("added", "hidden"):
            return nn.attention(q, k, k, causal_mask=spelling.replace("symbolic", "BottomRight"))
        q, k = op.reshape(q, [queries, 16]), op.reshape(k, [keys, 16])
        scores = op.matmul(q, op.permute_dims(k)) * number(0.25)
        if spelling == "added":
            return op.matmul(nn.softmax(scores + number(np.where(seen, 0, -np.inf))), k)
        return op.matmul(nn.softmax(op.where(relax.const(~seen), number(-np.inf), scores)), k)

    sizes = (N, H) if spelling == "symbolic" else (queries, keys)
    mod = module(body, *(((1, n, 1, 16), "float32") for n in sizes))
    assert kernels(mod) == ["attention"]
    rng = np.random.default_rng(0)
    q, k = (rng.normal(size=(rows, 16)).astype("float32") for rows in (queries, keys))
    with np.errstate(invalid="ignore"):
        weights = np.exp(q @ k.T / 4) * seen
        want = weights @ k / weights.sum(1, keepdims=True)
    [got] = run(tvm_ext.build(mod), q[None, :, None], k[None, :, None])
    np.testing.assert_allclose(got.reshape(want.shape), want, atol=1e-5)
