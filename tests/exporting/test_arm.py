"""Code for Arm, run under qemu. It is never timed."""

import dataclasses

import numpy as np
import pytest
import tvm
from tvm import relax, te, topi

from tests.exporting.arm import check_fuzzed, check_spec
from tests.exporting.running import ARM_CORES, Exported, StatusError, cpu
from tests.pipeline.networks import Weights, nn, op
from tests.relax.running import module, run
from tvm_ext.testing import SPECS

FULL = pytest.mark.full
OLD, DOTS, NEW = ARM_CORES


def sampled(cases, *quick):
    return [pytest.param(*case, marks=[] if case in quick else [FULL]) for case in cases]


ROWS = [
    (name, dtype, core)
    for name, spec in SPECS.items()
    for dtype in spec.dtypes
    for core in (OLD, NEW)
    if not name.startswith("c_all")
]


@pytest.mark.parametrize(("name", "dtype", "core"), sampled(ROWS, ("bpr_loss", "float32", OLD)))
def test_an_operator(name, dtype, core):
    errors = SPECS[name].errors if dtype == "float32" else ()
    check_spec(dataclasses.replace(SPECS[name], dtypes=[dtype], errors=errors), core)


@pytest.mark.parametrize(
    ("first", "core"),
    sampled([(n, core) for n in range(0, 300, 5) for core in (OLD, NEW)], (0, NEW)),
)
def test_fuzzed_programs(first, core):
    assert sum(bool(check_fuzzed(seed, core)) for seed in range(first, first + 5)) >= 3


@pytest.mark.parametrize(
    ("seed", "core"),
    sampled([(n, core) for n in range(24) for core in ARM_CORES], (0, NEW), (1, NEW), (2, DOTS)),
)
def test_a_product_of_bytes_or_of_bfloat16_is_exact(seed, core):
    """At sizes that leave over rows, columns, and steps of the sum."""
    rng = np.random.default_rng(seed)
    rows, depth, columns = (int(rng.integers(low, 5 * low)) for low in (3, 33, 7))
    data, weights = [("int8",) * 2, ("bfloat16",) * 2, ("uint8",) * 2, ("uint8", "int8")][seed % 4]

    def draw(dtype, *shape):
        low, high = (-99, 99) if dtype == "bfloat16" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return rng.integers(2 * low - high, 2 * high - low, shape).clip(low, high).astype(dtype)

    x, w = draw(data, rows, depth), draw(weights, depth, columns)
    total, k = "float32" if data == "bfloat16" else "int32", te.reduce_axis((0, depth))
    a, b = te.placeholder(x.shape, data), te.placeholder(w.shape, weights)
    c = te.compute(
        (rows, columns), lambda i, j: te.sum(a[i, k].astype(total) * b[k, j].astype(total), k)
    )
    np.testing.assert_array_equal(
        Exported([a, b, c], cpu(core))(x, w), x.astype(int) @ w.astype(int)
    )


@pytest.mark.parametrize(
    ("seed", "core"), sampled([(n, OLD) for n in range(24)], (0, OLD), (1, OLD))
)
def test_a_convolution_whose_rows_are_neighbouring_pixels(seed, core):
    rng, stride = np.random.default_rng(seed), 1 + seed % 2
    side, width = int(rng.choice([1, 3, 5])), int(rng.choice([7, 8, 13, 14, 16, 21]))
    shapes = (1, 9, 6, (width - 1) * stride + side), (int(rng.choice([8, 12, 21])), 9, side, side)
    x, w = (rng.integers(-9, 9, shape).astype("float32") for shape in shapes)
    a, b = map(te.placeholder, shapes)
    got = Exported([a, b, topi.nn.conv2d_nchw(a, b, stride, 0, 1)], cpu(core))(x, w)
    windows = np.lib.stride_tricks.sliding_window_view(x, (side, side), (2, 3))
    np.testing.assert_array_equal(
        got, np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], w)
    )


def network(is_quantized):
    """A stem, a 3 x 3 layer that is Winograd's in float32, a separable one, a pool and a head."""
    weights = Weights()

    def coded(x, scale):
        parameters = relax.const(scale, "float32"), relax.const(0, "int8")
        return op.dequantize(op.quantize(x, *parameters), *parameters) if is_quantized else x

    def layer(x, *shape, **options):
        w = coded(weights(*shape), 1 / 128)
        return nn.relu(nn.conv2d(coded(x, 1 / 32), w, padding=shape[-1] // 2, **options))

    def body(x):
        x = layer(layer(x, 32, 3, 3, 3, strides=2), 32, 32, 3, 3)
        x = layer(layer(x, 32, 1, 3, 3, groups=32), 50, 32, 1, 1)
        return op.matmul(op.mean(nn.max_pool2d(x, 2, 2), [2, 3]), weights(50, 10))

    return module(body, ((1, 3, 54, 46), "float32"))


TOLERANCES = {"float32": 1e-5, "bfloat16": 1e-2, "int8": 1e-3}


@pytest.mark.parametrize(
    ("kind", "core"),
    sampled(
        [(kind, core) for kind in TOLERANCES for core in ARM_CORES],
        *[("float32", OLD), ("bfloat16", NEW), ("int8", NEW)],
    ),
)
def test_a_network(kind, core):
    mod, precision = network(kind == "int8"), "bfloat16" if kind == "bfloat16" else "float32"
    x = np.random.default_rng(0).normal(size=(1, 3, 54, 46)).astype("float32")
    [want] = run(tvm.compile(mod, "llvm"), x)
    got = Exported(mod, cpu(core), precision=precision)(x)
    np.testing.assert_allclose(got, want, atol=TOLERANCES[kind] * abs(want).max())


def test_an_older_core_is_a_status_and_a_message():
    exported = Exported(module(op.exp, ((3,), "float32")), cpu(DOTS), ["qemu-aarch64", "-cpu", OLD])
    with pytest.raises(StatusError, match=r"this CPU lacks \w+ instructions"):
        exported(np.zeros(3, "float32"))
