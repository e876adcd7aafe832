"""Convolutions and products as people write them. Each takes its fast path, and is right."""

import numpy as np
import pytest
import tvm
from numpy.lib.stride_tricks import sliding_window_view
from tvm import s_tir, te, tirx, topi

import tvm_ext
from tests.answers.running import guarded
from tests.gpu import function_of
from tests.pipeline.drawing import TARGETS
from tests.schedules.exact import whole, whole_schedules  # noqa: F401
from tvm_ext._tirkit import find
from tvm_ext.ops import nn
from tvm_ext.schedules import decisions
from tvm_ext.schedules.inline import inline_all, replay_trace

SEEDS = [*range(10), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(10, 300))]


def check(function, arrays, want, target="llvm", shapes=None):
    shapes = shapes or [array.shape for array in arrays]
    check_function(function_of(function, *((shape,) for shape in shapes)), arrays, want, target)


def check_function(func, arrays, want, target="llvm"):
    got = guarded(np.full(want.shape, np.nan, "float32"))
    tvm_ext.build(func, target).jit()["main"](*map(guarded, arrays), got)
    np.testing.assert_array_equal(got, want)


def convolved(x, w, stride=1, padding=0, dilation=1, groups=1):
    """`x` has its channels last."""
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), *[(padding, padding)] * rank, (0, 0)])
    views = sliding_window_view(
        x, [(k - 1) * dilation + 1 for k in w.shape[2:]], range(1, rank + 1)
    )
    views = views[
        (
            slice(None),
            *[slice(None, None, stride)] * rank,
            slice(None),
            *[slice(None, None, dilation)] * rank,
        )
    ]
    pairs = zip(np.split(views, groups, rank + 1), np.split(w, groups), strict=True)
    return np.concatenate([np.tensordot(a, np.moveaxis(b, 0, -1), rank + 1) for a, b in pairs], -1)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_convolution_of_any_kind_and_layout(seed):
    rng = np.random.default_rng(seed)
    rank, size, stride, dilation = (
        int(rng.choice(x)) for x in ([1, 2, 2, 3], [1, 2, 3, 5], [1, 1, 2], [1, 1, 2])
    )
    groups, inputs, outputs = [
        (1, 3, 40),
        (1, 70, 21),
        (4, 16, 32),
        (3, 5, 24),
        (19, 1, 1),
        (8, 4, 4),
        (6, 2, 3),
    ][seed % 7]
    size, padding = min(size, 3) if rank == 3 else size, int(rng.integers(0, 3))
    sides = rng.integers(0, [0, 60, 14, 4][rank], rank) + (size - 1) * dilation + 1
    x, w = (
        whole(rng, int(rng.integers(1, 3)), *sides, groups * inputs),
        whole(rng, groups * outputs, inputs, *[size] * rank),
    )
    want = np.maximum(convolved(x, w, stride, padding, dilation, groups), 0)
    shape = [
        te.var(f"n{axis}", "int64") if seed % 3 == 2 else n for axis, n in enumerate(x.shape[:-1])
    ]
    shape, axes = [*shape, x.shape[-1]], "DHW"[3 - rank :]

    def ours(x, w):
        return topi.nn.relu(nn.convolution(x, w, stride, padding, dilation, groups))

    def planes(x, w):
        return topi.nn.relu(
            topi.nn.conv(x, w, stride, padding, dilation, groups, f"NC{axes}", f"OI{axes}")
        )

    if seed % 4 == 3:
        x, want, shape = (
            *(np.moveaxis(a, -1, 1).copy() for a in (x, want)),
            [shape[0], shape[-1], *shape[1:-1]],
        )
    check(
        planes if seed % 4 == 3 else ours,
        [x, w],
        want,
        TARGETS[seed // 2 % len(TARGETS)],
        [shape, w.shape],
    )


@pytest.mark.parametrize(
    ("groups", "inputs", "outputs", "rule"),
    [(4, 64, 64, "a contraction"), (32, 4, 4, "a window"), (40, 1, 1, "a window")],
)
def test_groups_are_read_in_whole_vectors(groups, inputs, outputs, rule, caplog):
    shapes = [(1, 14, 14, groups * inputs)], [(groups * outputs, inputs, 3, 3)]
    func = function_of(lambda x, w: topi.nn.relu(nn.convolution(x, w, 1, 1, 1, groups)), *shapes)
    stores = find(
        tvm_ext.schedule(
            func, {"kind": "llvm", "mcpu": "cascadelake", "mtriple": "x86_64-linux-gnu"}
        ),
        tirx.BufferStore,
    )
    assert f"convolution: {rule}" in caplog.text
    assert not [store for store in stores if str(store.value.ty.dtype).startswith("int64x")]


@pytest.mark.parametrize("seed", SEEDS[:4] + SEEDS[10:60])
def test_a_transposed_convolution_skips_the_zeros_between_pixels(seed):
    rng = np.random.default_rng(seed)
    size, stride, side = (int(rng.choice(x)) for x in ([2, 3, 4], [2, 2, 3], range(3, 12)))
    x, w = (
        whole(rng, 2, 17, side, side + 1),
        whole(rng, 17, int(rng.choice([3, 20, 64])), size, size),
    )
    spread = np.zeros((2, (side - 1) * stride + 1, side * stride + 1, 17), "float32")
    spread[:, ::stride, ::stride] = np.moveaxis(x, 1, -1)
    want = np.moveaxis(
        convolved(spread, w.swapaxes(0, 1)[..., ::-1, ::-1], padding=size - 1), -1, 1
    )

    def transposed(x, w):
        return topi.nn.conv2d_transpose_nchw(x, w, (stride, stride), 0, "float32", (0, 0))

    check(transposed, [x, w], want, TARGETS[seed % len(TARGETS)])
    w[0, 0, 0, 0] = np.nan
    assert np.isnan(tvm_ext.jit(transposed)(x, w)).sum() <= 2 * (side + 2) * (side + 3)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("spelling", ["ragged", "masked", "symbolic"])
def test_a_triangular_product(spelling, upper, caplog):
    def product(a, b):
        def element(i, j):
            k = te.reduce_axis(
                (0, a.shape[1])
                if spelling == "masked"
                else (i, a.shape[1])
                if upper
                else (0, i + 1)
            )
            term = a[i, k] * b[k, j]
            masked = tirx.if_then_else(k >= i if upper else k <= i, term, 0.0)
            return te.sum(masked if spelling == "masked" else term, k)

        return te.compute(b.shape, element, name="product")

    rng, n = np.random.default_rng(0), te.var("n", "int64") if spelling == "symbolic" else 45
    a, b, triangle = whole(rng, 45, 45), whole(rng, 45, 70), np.triu if upper else np.tril
    want = triangle(a) @ b
    check(
        product, [np.where(triangle(np.ones_like(a)), a, np.nan), b], want, shapes=[(n, n), (n, 70)]
    )
    assert "product: a contraction" in caplog.text


def test_a_zero_that_is_no_padding_still_spreads_nan():
    def product(a, b):
        k = te.reduce_axis((0, 40))
        return te.compute(
            (9, 32), lambda i, j: te.sum(tirx.if_then_else(k < 5, a[i, k], 0.0) * b[k, j], k)
        )

    a, b = np.ones((9, 40), "float32"), np.ones((40, 32), "float32")
    b[20, 3] = np.inf
    check(product, [a, b], np.broadcast_to(np.where(np.arange(32) == 3, np.nan, 5), (9, 32)))


@pytest.mark.parametrize("after", [topi.nn.relu, topi.transpose])
def test_a_product_keeps_its_tile_after_the_checked_inline(after, caplog):
    sch = s_tir.Schedule(function_of(lambda a, b: after(topi.matmul(a, b)), *[[(50, 50)]] * 2))
    inline_all(sch)
    assert "_acc" in sch.mod.script()
    a, b = whole(np.random.default_rng(0), 2, 50, 50)
    want = (a @ b).T if after is topi.transpose else np.maximum(a @ b, 0)
    check_function(sch.mod, [a, b], want)
    assert "T_matmul: a contraction" in caplog.text


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(5, 777, 1303), (13, 300, 2050), (301, 333, 6)]
)
def test_a_thin_product(rows, depth, columns):
    rng = np.random.default_rng(0)
    a, b = whole(rng, rows, depth), whole(rng, depth, columns)
    check(lambda a, b: topi.nn.relu(topi.matmul(a, b)), [a, b], np.maximum(a @ b, 0))


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_a_join_along_the_last_axis_tests_no_position(target):
    rng = np.random.default_rng(0)
    parts = [whole(rng, 7, width) for width in (24, 1, 58, 16, 3)]
    check(lambda *xs: topi.concatenate(xs, 1) * 2, parts, np.hstack(parts) * 2, target)
    func = function_of(lambda *xs: topi.concatenate(xs, 1), *((x.shape,) for x in parts))
    assert "tvm_ext.pieces" in str(tvm_ext.default_schedule(func, target).trace)


@pytest.mark.parametrize("width", [3, 9, 37, 100])
def test_a_last_vector_overlaps_where_masks_are_dear(width):
    x, n = whole(np.random.default_rng(0), 5, width + 1), te.var("n", "int64")

    def shifted(x):
        return te.compute((5, x.shape[1] - 1), lambda i, j: x[i, j + 1] + x[i, j])

    for shape in (x.shape, (5, n)):
        check(shifted, [x], x[:, 1:] + x[:, :-1], TARGETS[1], [shape])


@pytest.mark.parametrize("symbolic", [False, True])
def test_winograd_is_there_for_the_asking(symbolic):
    def layer(x, w, winograd=True):
        return topi.exp(nn.convolution(x, w, padding=1, winograd=winograd) / 64)

    rng, n = np.random.default_rng(0), te.var("n", "int64") if symbolic else 13
    x, w, got = (
        whole(rng, 2, 13, 18, 21),
        whole(rng, 24, 21, 3, 3),
        tvm.runtime.empty((2, 13, 18, 24)),
    )
    func = function_of(layer, [(2, n, 18, 21)], [w.shape])
    assert "transformed" in tvm_ext.schedule(func).script()
    assert (
        "transformed"
        not in tvm_ext.schedule(
            function_of(lambda *xs: layer(*xs, False), [x.shape], [w.shape])
        ).script()
    )
    for build in (tvm_ext.build, tvm.compile):
        build(func, "llvm")(*map(tvm.runtime.tensor, (x, w)), got)
        np.testing.assert_allclose(got.numpy(), np.exp(convolved(x, w, padding=1) / 64), rtol=2e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"strides": 0}, "strides must be"),
        ({"padding": [1, 2, 3]}, "padding must be 1 or 2 or 4"),
        ({"dilation": 1.5}, "dilation must be integers"),
        ({"groups": 2}, "do not fit 2 groups"),
        ({"dilation": 9}, "larger than the padded input"),
        ({"strides": 2, "winograd": True}, "winograd needs"),
    ],
)
def test_a_convolution_names_a_bad_argument(options, cause):
    with pytest.raises(tvm_ext.Error, match=cause):
        nn.convolution(te.placeholder((1, 9, 9, 4)), te.placeholder((8, 4, 3, 3)), **options)


@pytest.mark.parametrize("symbolic", [False, True])
def test_every_decision_of_a_trace_can_be_changed(symbolic):
    rng, n = np.random.default_rng(0), te.var("n", "int64") if symbolic else 7
    x, w = whole(rng, 1, 7, 7, 200), whole(rng, 100, 200, 3, 3)
    func = function_of(
        lambda x, w: topi.nn.relu(nn.convolution(x, w, padding=1)), [(1, n, 7, 200)], [w.shape]
    )
    made, seen = tvm_ext.default_schedule(func), set()
    assert {"convolution.rows", "convolution.columns"} <= decisions(made).keys()
    for name in ("convolution.rows", "convolution.columns", "convolution.chunk"):
        choice = decisions(made)[name]
        other = (int(made.trace.get_decision(choice)) + 1) % len(choice.attrs[0])
        replay_trace(
            made.trace.with_decision(choice, other, False).as_json(), sch := s_tir.Schedule(func)
        )
        seen.add(sch.mod.script())
        check_function(sch.mod, [x, w], np.maximum(convolved(x, w, padding=1), 0))
    assert len(seen - {made.mod.script()}) == 3


@pytest.mark.parametrize(
    "batch, side", [("int32", "int32"), ("int32", "int64"), ("int64", "int32")]
)
def test_sizes_of_either_width(batch, side):
    rng = np.random.default_rng(0)
    arrays = whole(rng, 1, 7, 7, 16), whole(rng, 64, 16, 3, 3)
    shape = [tirx.const(1, batch), tirx.const(7, side), tirx.const(7, side), 16]
    x, w = te.placeholder(shape), te.placeholder(arrays[1].shape)
    func = te.create_prim_func([x, w, topi.nn.relu(nn.convolution(x, w, padding=1))])
    check_function(func, arrays, np.maximum(convolved(*arrays, padding=1), 0))


def test_a_window_whose_taps_are_wider_than_its_image():
    x = te.placeholder((9, 32))
    padded, tap = topi.nn.pad(x, [1, 0]), te.reduce_axis((0, tirx.const(3, "int64")))
    y = te.compute(x.shape, lambda i, c: te.sum(padded[i + tap, c], tap))
    array = whole(np.random.default_rng(0), 9, 32)
    want = sliding_window_view(np.pad(array, [(1, 1), (0, 0)]), 3, 0).sum(-1)
    check_function(te.create_prim_func([x, y]), [array], want)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("columns", [7, 15])
def test_a_transpose_one_short_of_a_vector_stays_in_its_array(columns, target):
    x = whole(np.random.default_rng(0), columns, 21)
    memory = np.full(x.size + 1, np.nan, "float32")
    given = te.placeholder(x.shape)
    tvm_ext.build([given, topi.transpose(given)], target)(x, memory[:-1].reshape(21, columns))
    np.testing.assert_array_equal(memory, [*x.T.ravel(), np.nan])


BORDERS = {
    "edge": lambda j, n: tirx.min(tirx.max(j, 0), n - 1),
    "wrap": lambda j, n: j % n,
    "reflect": lambda j, n: tirx.if_then_else(j < n, tirx.abs(j), 2 * n - 2 - j),
}


@pytest.mark.parametrize("seed", range(9))
def test_the_border_of_a_stencil_is_apart_from_its_vectors(seed):
    rng, mode = np.random.default_rng(seed), list(BORDERS)[seed % 3]
    x, shifts = whole(rng, 6, rng.integers(40, 200)), rng.choice(range(-4, 5), 3, False).tolist()
    height, width = x.shape

    def stencil(x):
        at = BORDERS[mode]
        return te.compute(
            x.shape, lambda i, j: sum(x[at(i + n, height), at(j + n, width)] for n in shifts)
        )

    padded, target = np.pad(x, 4, mode), TARGETS[seed // 3 % len(TARGETS)]
    check(stencil, [x], sum(padded[4 + n :, 4 + n :][:height, :width] for n in shifts), target)
    trace = tvm_ext.default_schedule(function_of(stencil, (x.shape,)), target).trace
    assert "tvm_ext.pieces" in str(trace)


@pytest.mark.parametrize("mode", BORDERS)
def test_a_border_with_symbolic_sizes(mode):
    def padded(x):
        height, width = x.shape
        return te.compute((height, width + 10), lambda i, j: x[i, BORDERS[mode](j - 3, width)])

    func = function_of(padded, ([te.var(name, "int64") for name in "hw"],))
    assert "tvm_ext.pieces" in str(tvm_ext.default_schedule(func).trace)
    kernel = tvm_ext.build(func).jit()["main"]
    for width in [*range(8, 90), 333]:
        x = whole(np.random.default_rng(0), 3, width)
        kernel(guarded(x), got := guarded(np.empty((3, width + 10), "float32")))
        np.testing.assert_array_equal(got, np.pad(x, [(0, 0), (3, 7)], mode))
