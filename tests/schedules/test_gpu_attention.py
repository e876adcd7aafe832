"""Attention as one CUDA kernel, emulated against the CPU's answers."""

import re

import numpy as np
import pytest

import tvm_ext
from tests.gpu import cuda_source, needs_emulator, needs_nvcc, run_emulated
from tests.pipeline.attentions import MASKS, PROJECTIONS, attention
from tests.pipeline.drawing import H, N, draw
from tests.pipeline.networks import Weights, kernels, nn, op
from tests.relax.running import module, run
from tvm_ext.runtime import resource_usage

pytestmark = needs_emulator
RNG = np.random.default_rng(0)


def assert_as_on_the_cpu(mod, *arrays):
    [want] = run(tvm_ext.build(mod), *arrays)
    got = run_emulated(mod, *arrays, both_orders=True)
    np.testing.assert_allclose(got, want, atol=2e-5 * np.nanmax(np.abs(want), initial=1))


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


def plain(*shapes, **options):
    return module(lambda *x: nn.attention(*x, **options), *((x, "float32") for x in shapes))


@pytest.mark.parametrize(
    "seed", [n if n in (2, 4) else pytest.param(n, marks=pytest.mark.full) for n in range(20)]
)
def test_the_forms_that_importers_give(seed):
    pick = draw(seed)
    form = PROJECTIONS[seed // 2 % 4], MASKS[seed % 5]
    body = attention(*form, pick([1, 3]), pick([3, 8, 20, 64]))
    x = normal(pick([1, 2]), pick([5, 49, 70]), 12)
    mod = module(lambda x: body(x, Weights()), ((N, H, 12) if seed % 2 else x.shape, "float32"))
    assert "attention" in kernels(mod, "cuda")
    assert_as_on_the_cpu(mod, x)


@pytest.mark.parametrize(
    ("queries", "keys", "heads", "mask"),
    [
        (37, 150, 1, "BottomRight"),
        pytest.param(70, 20, 66, "BottomRight", marks=pytest.mark.full),  # tiles of 64 queries
        pytest.param(40, 70, 66, "TopLeft", marks=pytest.mark.full),
    ],
)
def test_causal_attention_is_one_kernel(queries, keys, heads, mask):
    arrays = [normal(1, n, heads, width) for n, width in [(queries, 6), (keys, 6), (keys, 40)]]
    mod = plain(*(x.shape for x in arrays), causal_mask=mask)
    assert kernels(mod, "cuda") == ["attention"]
    assert_as_on_the_cpu(mod, *arrays)


def test_special_values_and_no_keys():
    def body(q, k, bias):
        return op.matmul(nn.softmax(op.matmul(q, op.permute_dims(k)) + bias), k)

    mod = module(body, *((shape, "float32") for shape in [(N, 8), (H, 8), (N, H)]))
    q, k, bias = normal(6, 8), normal(200, 8), np.zeros((6, 200), "float32")
    bias[0], bias[1, :150], bias[2, 100], bias[3] = -np.inf, -np.inf, np.nan, np.finfo("f").min
    bias[4, 7] = 1e30
    assert_as_on_the_cpu(mod, q, k, bias)
    assert not run_emulated(mod, q, k[:0], bias[:, :0]).any()


def test_a_head_that_is_too_wide_keeps_its_three_kernels():
    assert "attention" not in kernels(plain(*[(1, 32, 2, 512)] * 3), "cuda")


@needs_nvcc
@pytest.mark.full
@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
@pytest.mark.parametrize("width", [64, 128, 192])
def test_large_tiles_fit_the_registers(width, arch):
    source = cuda_source(plain(*[(4, 1024, 16, width)] * 3), arch)
    # Unless told that one block is enough, ptxas may spill a word or two to make room for another.
    source, bounded = re.subn(r"__launch_bounds__\((\d+)\)", r"__launch_bounds__(\1, 1)", source)
    assert bounded and "attention" in source
    assert set(re.findall(r"(\d+) bytes spill stores", resource_usage(source, arch))) == {"0"}
