import numpy as np
import pytest
import tvm
from tvm import te

import tvm_ext
from tests.helpers import assert_same_bits, call
from tvm_ext.ops import box_clip
from tvm_ext.testing import SPECS

run = tvm_ext.jit(box_clip)


@pytest.mark.parametrize("lod", [None, [0, 2]])
@pytest.mark.parametrize(
    ("im_info", "x_limit", "y_limit"),
    [
        ([601, 603, 2], 301, 300),  # halves go away from zero
        ([500, 500, 1.6], 312, 312),  # 312.5 in float32
        ([0, 0, 1], 0, 0),
        ([10, 10, 0], 1e9, 1e9),
        ([0, 0, 0], 1e9, 1e9),
        ([8388609, 0.49999997, 1], 0, 8388608),  # adding a half would round both up
    ],
)
def test_limits(im_info, x_limit, y_limit, lod):
    boxes = np.float32([[-3, np.nan, 1e9, 1e9], [0, -np.inf, 0, 0]])
    want = np.float32([[0, np.nan, x_limit, y_limit], [0, 0, 0, 0]])
    assert_same_bits(run(boxes, np.float32([im_info]), lod), want)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rank", [2, 3])
def test_random_batches(dtype, rank):
    rng = np.random.default_rng(rank)
    for most_rows in [0, 1, 5, 9, 40, 40, 700, 3000, 3000, 9000]:
        lod = np.cumsum([0, *rng.integers(0, most_rows + 1, 6) * (rng.random(6) < 0.8)])
        shape = (lod[-1], *rng.integers(5, 8, rank - 2), 4)
        boxes = rng.uniform(-100, 900, shape).astype(dtype)
        im_info = rng.uniform([200, 200, 0.5], [800, 800, 2], (8, 3)).astype(dtype)
        assert_same_bits(run(boxes, im_info, lod), SPECS["box_clip"].reference(boxes, im_info, lod))


@pytest.mark.parametrize(
    "shape", [(3, 0, 4), (0, 5, 4), (3, 7, 4), (3, 30_001, 4), (0, 4), (70_001, 4)]
)
def test_without_a_lod(shape):
    boxes = np.random.default_rng(0).uniform(-100, 900, shape).astype("float32")
    im_info = np.float32([[600, 400, 1], [300, 800, 2], [50, 70, 0.5]])
    assert_same_bits(run(boxes, im_info), SPECS["box_clip"].reference(boxes, im_info))


def test_rows_with_no_boxes():
    assert run(np.ones((2, 0, 4)), np.ones((1, 3)), [0, 2]).shape == (2, 0, 4)


@pytest.mark.parametrize("build", [tvm_ext.build, lambda t: tvm.compile(te.create_prim_func(t))])
@pytest.mark.parametrize("ragged", [True, False])
def test_symbolic_shapes_are_checked_at_run_time(build, ragged):
    boxes, im_info = te.placeholder((te.var("r"), te.var("n"), 4)), te.placeholder((te.var("b"), 3))
    lod = [te.placeholder((te.var("l"),), "int32")] if ragged else []
    kernel = build([boxes, im_info, *lod, box_clip(boxes, im_info, *lod)])
    given = np.full((2, 3, 4), 50, np.float32)
    offsets = [np.int32([0, 1, 2])] if ragged else []
    info = np.float32([[10, 10, 1], [20, 20, 1]])
    (got,) = call(kernel, [given, info, *offsets], [(given.shape, "float32")])
    assert got[:, 2, 3].tolist() == [9, 19]
    with pytest.raises(tvm_ext.Error, match="im_info must have a row for each image"):
        call(kernel, [given, info[:1], *offsets], [(given.shape, "float32")])


@pytest.mark.parametrize(
    ("boxes", "im_info", "lod", "kind", "message"),
    [
        (((5, 3), "float32"), ((1, 3), "float32"), None, ValueError, r"boxes .* not \[5, 3\]"),
        (((4,), "float32"), ((1, 3), "float32"), None, ValueError, "boxes must have shape"),
        (((5, 4), "int32"), ((1, 3), "int32"), None, TypeError, "boxes must be float32 or"),
        (((5, 4), "float32"), ((1, 3), "float64"), None, TypeError, "im_info must be float32"),
        (((5, 4), "float32"), ((1, 2), "float32"), None, ValueError, "im_info must have shape"),
        (((2, 5, 4), "float32"), ((1, 3), "float32"), None, ValueError, "im_info must have a row"),
        (((5, 4), "float32"), ((1, 3), "float32"), ((3,), "int64"), ValueError, "im_info must"),
        (((5, 4), "float32"), ((1, 3), "float32"), ((2,), "float32"), TypeError, "lod must be"),
        (((5, 4), "float32"), ((1, 3), "float32"), ((1, 2), "int64"), ValueError, "lod must have"),
        (((5, 4), "float32"), ((1, 3), "float32"), ((0,), "int64"), ValueError, "lod must not be"),
    ],
)
def test_bad_arguments(boxes, im_info, lod, kind, message):
    with pytest.raises(kind, match=message) as caught:
        box_clip(te.placeholder(*boxes), te.placeholder(*im_info), lod and te.placeholder(*lod))
    assert isinstance(caught.value, tvm_ext.Error)
