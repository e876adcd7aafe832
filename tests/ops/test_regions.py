"""The operators of two-stage detectors and those that sample, beyond their rows in `SPECS`."""

import dataclasses

import numpy as np
import pytest
from tvm import te

import tvm_ext
from tests.gpu import needs_emulator
from tvm_ext import jit, ops
from tvm_ext.ops._ranking import best_first
from tvm_ext.testing import SPECS, check_grad
from tvm_ext.testing._emulator import EMULATED

DIFFERENTIABLE = ["roi_align", "grid_sample", "deformable_conv"]


def test_the_best_scores_come_in_order_however_they_lie():
    rng, count = np.random.default_rng(0), 50
    rows = [
        rng.normal(size=3001),
        np.arange(3001),
        -np.arange(3001),
        np.zeros(3001),
        rng.integers(0, 3, 3001),
        np.exp(rng.uniform(-80, 80, 3001)),
        rng.choice([np.nan, np.inf, -np.inf, 1], 3001, p=[0.9, 0.005, 0.09, 0.005]),
        np.where(rng.random(3001) < 0.01, 1, np.nan),
        rng.choice([-3e38, 3e38], 3001, p=[0.99, 0.01]),
    ]
    scores = np.array(rows, "float32")
    order, found = jit(lambda x: best_first(x, count))(scores)
    for row, places, length in zip(scores, order, found, strict=False):
        want = np.argsort(-row, kind="stable")[: min(count, (~np.isnan(row)).sum())]
        np.testing.assert_array_equal(places[:length], want)


def test_any_box_is_pooled_in_bounded_time_and_within_the_image():
    boxes = [[0, 0, 4, 4], [2, 2, 2, 2], [3, 3, 1, 1], [np.nan, 0, 4, 4], [-1e9, -1e9, 1e9, 1e9]]
    boxes += [[0, 0, 1e30, 4], [-np.inf, 0, np.inf, 4]]
    pooled = jit(ops.roi_align)(
        np.ones((1, 1, 4, 4), "float32"), np.float32(boxes), None, 1
    ).ravel()
    np.testing.assert_array_equal(pooled[:4], [1, np.nan, np.nan, np.nan])  # with no samples
    assert not (abs(pooled[4:]) > 1e-9).any()


def test_a_level_begins_where_rounding_puts_it():
    sides = np.float32(112) - np.arange(64, dtype="float32") * np.float32(2**-17)
    boxes = np.stack([0 * sides, 0 * sides, sides, sides], -1)
    arguments = boxes, 2, 5, 4, 224
    counts = jit(ops.distribute_fpn_proposals)(*arguments)[2]
    np.testing.assert_array_equal(
        counts, SPECS["distribute_fpn_proposals"].reference(*arguments)[2]
    )
    assert counts[:2].all()


def test_padded_results_feed_the_next_operator_as_they_are():
    def second_stage(of, x, *proposing):
        rois, _, count = of("generate_proposals")(*proposing, 20, 12, 0.1)
        boxes = first(rois)
        levels, _, counts = of("distribute_fpn_proposals")(boxes, 2, 3, 3, 16, False, count)
        return of("roi_align")(x, first(levels), first(counts), 2, 0.25)

    def first(x):
        return tvm_ext.ops.first_rows(x, x.shape[1], 0) if isinstance(x, te.Tensor) else x[0]

    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 20, (32, 2))
    arrays = [rng.normal(size=shape) for shape in [(1, 3, 9, 9), (1, 2, 4, 4), (1, 8, 4, 4)]]
    arrays += [np.full((1, 2), 36.0), np.hstack([corners, corners + 12]), np.full((32, 4), 0.3)]
    want = second_stage(lambda name: SPECS[name].reference, *arrays)
    got = jit(lambda *xs: second_stage(lambda name: getattr(ops, name), *xs))(*arrays)
    np.testing.assert_allclose(got, want, atol=1e-12)
    assert want[0].any() and not want[-1].any()


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.full] * (n != "grid_sample")) for n in DIFFERENTIABLE],
)
def test_gradients(name):
    check_grad(SPECS[name])


@pytest.mark.full
@needs_emulator
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_in_the_emulator(name):
    entry = ops.OPERATORS[name]

    def gradient(dy, y, **arguments):
        made = entry.gradient(dy, y, **arguments)
        given = [key for key in entry.differentiable if key in arguments]
        found = dict(zip(given, [made] if isinstance(made, te.Tensor) else made, strict=True))
        return [found.get(key) for key, x in arguments.items() if isinstance(x, te.Tensor)]

    check_grad(dataclasses.replace(SPECS[name], gradient=gradient), EMULATED)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_point_of_nan_is_off_an_image_of_one_row_too(padding):
    x, grid = np.ones((1, 1, 1, 3), "float32"), np.float32([[[[0, np.nan], [0, 0]]]])
    got = jit(ops.grid_sample)(x, grid, padding_mode=padding, align_corners=True)
    assert got.ravel().tolist() == [0, 1]
