"""Stages that run together, a region at a time, against NumPy."""

import functools

import numpy as np
import pytest
import tvm
from tvm import relax, s_tir, te, tirx, topi

import tvm_ext
from tests.answers.chains import shifted
from tests.answers.running import guarded, module
from tests.schedules.exact import whole, whole_schedules  # noqa: F401
from tvm_ext.schedules.inline import replay_trace


def run(function, arrays, wanted, is_symbolic=False, target="llvm"):
    sizes = {}
    shapes = [
        [sizes.setdefault(n, te.var(f"n{n}", "int64")) if is_symbolic else n for n in array.shape]
        for array in arrays
    ]
    inputs = [te.placeholder(s, str(a.dtype)) for s, a in zip(shapes, arrays, strict=True)]
    results = [guarded(np.full(want.shape, np.nan, "float32")) for want in wanted]
    kernel = tvm_ext.build([*inputs, *function(*inputs)], target).jit()["main"]
    kernel(*map(guarded, arrays), *results)
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(got, want)


def blurred(x):
    return [functools.reduce(lambda y, n: shifted(y, n % 2, 1), range(6), x)]


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_chain_of_stencils_runs_in_tiles(is_symbolic, caplog):
    x = whole(np.random.default_rng(0), 900, 1300)
    run(blurred, [x], blurred(x), is_symbolic)
    [line] = [record.message for record in caplog.records if "together" in record.message]
    assert line.count("compute") == 6


def test_a_fused_schedule_replays_and_is_right_under_plain_tvm():
    x, given = whole(np.random.default_rng(0), 700, 600), te.placeholder((700, 600))
    func = te.create_prim_func([given, *blurred(given), *moments(given, given)])
    replay_trace(tvm_ext.default_schedule(func).trace, sch := s_tir.Schedule(func))
    wanted = [*blurred(x), *moments(x, x)]
    results = [tvm.runtime.empty(want.shape, "float32") for want in wanted]
    tvm.compile(sch.mod, "llvm").jit()["main"](tvm.runtime.tensor(x), *results)
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(got.numpy(), want)


def moments(m, g):
    first, second = m + g, m * m - g
    return [first, second, first * second]


def row_statistics(x, _):
    xp = np if isinstance(x, np.ndarray) else topi
    return [xp.sum(x, -1), xp.max(x, -1)]


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    "function, shape",
    [
        (moments, (300001,)),
        (moments, (90000, 3)),
        (moments, (7, 301, 99)),
        (row_statistics, (999, 301)),
    ],
)
def test_results_that_share_an_input_share_a_pass(function, shape, is_symbolic, caplog):
    arrays = [whole(np.random.default_rng(seed), *shape) for seed in range(2)]
    run(function, arrays, function(*arrays), is_symbolic)
    assert "together" in caplog.text


def test_a_result_that_reads_another_elsewhere_waits_for_it():
    def mirrored(x):
        y = x + 1
        return [y, x * (y[::-1] if isinstance(x, np.ndarray) else topi.flip(y, 0))]

    x = whole(np.random.default_rng(0), 400000)
    run(mirrored, [x], mirrored(x))


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_channel_of_a_batch_is_a_row(is_symbolic, caplog):
    def centred(x):
        return [x - (np if isinstance(x, np.ndarray) else topi).sum(x, (0, 2, 3), keepdims=True)]

    x = whole(np.random.default_rng(0), 3, 40, 19, 21)
    run(centred, [x], centred(x), is_symbolic)
    assert "together" in caplog.text or is_symbolic


@pytest.mark.parametrize("target", ["llvm", {"kind": "llvm", "mcpu": "x86-64"}])
@pytest.mark.parametrize("length", [256, 334])
def test_packed_and_interleaved_operands_are_summed_in_vectors(length, target):
    rng = np.random.default_rng(0)
    packed = rng.integers(0, 256, (5, length // 2), "uint8")
    scales, points = whole(rng, 5, -(-length // 32)), whole(rng, length, 3)

    def product(packed, scales, points):
        k = te.reduce_axis((0, length))

        def term(i, c):
            code = (packed[i, k // 2] >> (k % 2 * 4).astype("uint8")) & 15
            return te.sum(code.astype("float32") * scales[i, k // 32] * points[k, c], k)

        return [te.compute((5, 3), term)]

    codes = np.stack([packed & 15, packed >> 4], -1).reshape(5, length)
    want = codes * scales.repeat(32, 1)[:, :length] @ points
    run(product, [packed, scales, points], [want], target=target)


def test_dead_stages_give_their_memory_to_later_ones():
    def step(x, _):
        return te.compute(x.shape, lambda i: x[tirx.max(i - 1, 0)] + x[tirx.min(i + 1, 99999)])

    x = te.placeholder((100000,))
    source = tvm_ext.build([x, functools.reduce(step, range(12), x)]).mod.inspect_source("ll")
    assert source.count("load ptr, ptr @__TVMBackendAllocWorkspace") == 2


def test_results_that_share_a_pass_may_replace_their_inputs():
    def step(p, m):
        moment = m + 2 * p
        return [moment, p - moment]

    p, m = (whole(np.random.default_rng(seed), 300001) for seed in range(2))
    given, wanted = [te.placeholder(p.shape) for _ in range(2)], step(p, m)
    tvm_ext.build([*given, *step(*given)]).jit()["main"](p, m, m, p)
    np.testing.assert_array_equal([m, p], wanted)


def test_a_gather_of_few_elements_computes_only_those():
    def picked(x, labels):
        y = topi.nn.log_softmax(x)
        return te.compute(labels.shape, lambda i: y[i, labels[i]])

    x, labels = whole(np.random.default_rng(0), 9, 500), np.arange(9) * 55
    want = x[np.arange(9), labels] - np.log(np.exp(x).sum(1))
    kernel = tvm_ext.jit(picked)
    np.testing.assert_allclose(kernel(guarded(x), labels), want, rtol=1e-5)
    with pytest.raises(tvm_ext.Error, match="range"):
        kernel(guarded(x), labels + 60)
    given = [te.placeholder(x.shape), te.placeholder(labels.shape, "int64")]
    made = tvm_ext.default_schedule([*given, picked(*given)]).mod["main"]
    assert all(len(buffer.shape) == 1 for buffer in made.body.block.alloc_buffers)


@pytest.mark.parametrize("scale", [0.3, 0.99, 3.0, -0.5])
def test_places_that_the_lanes_compute(scale):
    x = whole(np.random.default_rng(0), 3, 70)

    def stretched(x):
        def element(i, j):
            return x[i, te.floor(j.astype("float32") * scale).astype("int32") % 70]

        return [te.compute((3, 250), element)]

    places = np.floor(np.arange(250, dtype="float32") * np.float32(scale)).astype(int) % 70
    run(stretched, [x], [x[:, places]])


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("shape", [(3001, 130), (200, 4000)])
def test_a_sum_over_rows_takes_them_while_they_are_in_the_cache(shape, is_symbolic, caplog):
    def gradient(a, x):
        factors = topi.nn.relu(topi.sum(a * x, 1, keepdims=True))
        return [topi.sum(a * factors, 0)]

    rng = np.random.default_rng(0)
    a, x = whole(rng, *shape), whole(rng, shape[1])
    run(gradient, [a, x], [np.maximum(a @ x, 0) @ a], is_symbolic)
    assert "together" in caplog.text


def test_results_of_different_ranks_share_a_pass(caplog):
    def statistics(x):
        xp = np if isinstance(x, np.ndarray) else topi
        return [xp.sum(x, -1, keepdims=True), xp.max(x, -1)]

    x = whole(np.random.default_rng(0), 999, 301)
    run(statistics, [x], statistics(x))
    assert "together" in caplog.text


def stages_together(caplog):
    lines = [record.message for record in caplog.records if "together" in record.message]
    return [line.partition(":")[0].split(", ") for line in lines]


def test_a_pool_takes_a_convolution_tile_by_tile(caplog):
    def network(x, w):
        y = topi.nn.conv2d_nchw(x, w, 1, 0, 1)
        return [topi.nn.pool2d(y, (2, 2), (2, 2), (1, 1), (0,) * 4, "max")]

    rng = np.random.default_rng(0)
    x, w = whole(rng, 2, 3, 194, 226), whole(rng, 16, 3, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    y = np.einsum("nchwij,ocij->nohw", windows, w, optimize=True)
    run(network, [x, w], [y.reshape(2, 16, 96, 2, 112, 2).max((3, 5))])
    assert ["conv2d_nchw", "pool_max"] in stages_together(caplog)


def test_a_product_between_two_others_is_not_stored(caplog):
    rng = np.random.default_rng(0)
    arrays = x, a, b = whole(rng, 6144, 16), whole(rng, 16, 256), whole(rng, 256, 32)

    def network(x, a, b):
        return [topi.matmul(topi.nn.relu(topi.matmul(x, a)), b)]

    run(network, arrays, [np.maximum(x @ a, 0) @ b])
    assert list(map(len, stages_together(caplog))) == [3]


def test_a_result_joins_the_rows_that_read_it(caplog):
    def residual(x, y):
        total = x + y
        return [
            total,
            total - (np if isinstance(x, np.ndarray) else topi).max(total, 1, keepdims=True),
        ]

    arrays = [whole(np.random.default_rng(seed), 700, 500) for seed in range(2)]
    run(residual, arrays, residual(*arrays))
    assert list(map(len, stages_together(caplog))) == [3]


@pytest.mark.parametrize(
    "shape, axes", [((2, 600000), (1,)), ((1, 12, 300, 200), (1, 2, 3)), ((2048, 300), (0,))]
)
def test_the_variance_of_a_long_row_takes_one_pass(shape, axes, caplog):
    def variance(x):
        gaps = x - topi.sum(x, axes, keepdims=True) / count
        return topi.sum(gaps * gaps, axes) / count

    x = np.random.default_rng(0).normal(1e4, 1, shape).astype("float32")
    x[..., -1] += 50
    count = np.prod([shape[axis] for axis in axes]).item()
    got = tvm_ext.jit(variance)(guarded(x))
    np.testing.assert_allclose(got, x.astype("float64").var(axes), rtol=2e-5)
    assert any(all("chunks" in name for name in names) for names in stages_together(caplog))


def test_the_softmax_of_a_long_row_sums_in_one_pass(caplog):
    x = np.random.default_rng(0).normal(0, 30, (5, 2**19)).astype("float32")
    x[1, :300000], x[2], x[3, 7], x[4, 9] = -np.inf, -np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        weights = np.exp(x.astype("float64") - x.max(1, keepdims=True))
    want = weights / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(tvm_ext.jit(topi.nn.softmax)(x), want, rtol=2e-5, atol=1e-30)
    assert any(all("chunks" in name for name in names) for names in stages_together(caplog))


def test_a_graph_is_fused_across_its_reductions():
    def function(x):
        y = relax.op.nn.softmax(x * x)
        return relax.op.max(y / relax.op.sum(y * x, 1, keepdims=True), 1)

    x = np.random.default_rng(0).uniform(1, 2, (50, 300)).astype("float32")
    model, y = tvm_ext.compile_model(module(function, [x])), np.exp(x * x)
    np.testing.assert_allclose(model(x), (y / (y * x).sum(1, keepdims=True)).max(1), rtol=1e-5)
    assert len(model.profile(x)) == 1


def test_a_group_is_normalized_while_it_is_in_the_cache(caplog):
    def centred(x):
        xp = np if isinstance(x, np.ndarray) else topi
        groups = xp.reshape(x, (6, 8, 3, 40, 50))
        groups = groups - xp.max(groups, (2, 3, 4), keepdims=True)
        groups = groups * xp.min(groups, (2, 3, 4), keepdims=True)
        return [xp.reshape(groups, x.shape) + x]

    x = whole(np.random.default_rng(0), 6, 24, 40, 50) * np.arange(24, dtype="f").reshape(24, 1, 1)
    run(centred, [x], centred(x))
    assert "T_add: together, in tiles of 1 x 1" in caplog.text and "T_reshape," not in caplog.text


def test_a_reduction_over_the_channels_of_a_large_image_takes_a_line_at_a_time(caplog):
    def centred(x):
        xp = np if isinstance(x, np.ndarray) else topi
        y = x - xp.max(x, 1, keepdims=True)
        return [y * xp.sum(y, 1, keepdims=True)]

    x = whole(np.random.default_rng(0), 4, 21, 200, 190)
    run(centred, [x], centred(x))
    assert "together, in tiles of 1 x 1" in caplog.text


def test_a_reshape_of_symbolic_sizes_runs_in_vectors():
    def shuffled(x):
        xp, (n, c, h, w) = np if isinstance(x, np.ndarray) else topi, x.shape
        groups = xp.transpose(xp.reshape(x, (n, 4, c // 4, h * w)), (0, 2, 1, 3))
        return xp.reshape(groups, x.shape)

    n, h, w = (te.var(name, "int64") for name in "nhw")
    x = te.placeholder((n, 24, h, w))
    tensors = [x, shuffled(x)]
    assert "lanes" in str(tvm_ext.explain(tensors))
    kernel = tvm_ext.build(tensors).jit()["main"]
    for shape in [(2, 24, 7, 19), (1, 24, 1, 1), (3, 24, 5, 2)]:
        given, got = whole(np.random.default_rng(0), *shape), guarded(np.zeros(shape, "float32"))
        kernel(guarded(given), got)
        np.testing.assert_array_equal(got, shuffled(given))
