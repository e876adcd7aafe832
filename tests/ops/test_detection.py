"""Edge cases and refusals. tests/ops/test_table.py has the generic checks."""

import numpy as np
import pytest
from tvm import te

import tvm_ext
from tvm_ext import jit, ops

f32 = np.float32
bpr_loss, nms = jit(ops.bpr_loss), jit(ops.multiclass_nms)


def test_bpr_loss_is_finite_for_large_logits_and_keeps_tiny_terms():
    x = f32([[0, 1000], [17, 0], [0, 3e38], [0, -np.inf], [np.inf, 0]])
    want = [1000, np.exp(-17), 3e38, 0, 0]
    np.testing.assert_allclose(bpr_loss(x, np.zeros((5, 1), "int64"))[:, 0], want, 1e-6)
    many = f32([[0] + [3e38] * 99])
    np.testing.assert_allclose(bpr_loss(many, np.zeros((1, 1), "int64")), 3e38, 1e-5)


@pytest.mark.parametrize("label", [-1, 300, 2**32, -(2**63)])
def test_a_label_out_of_range_is_an_exception(label):
    labels = np.zeros((400, 1), "int64")
    labels[399] = label
    with pytest.raises(ValueError, match=r"bpr_loss: label is out of range.* below 300") as caught:
        bpr_loss(np.zeros((400, 300), f32), labels)
    assert isinstance(caught.value, tvm_ext.Error)


def test_which_class_is_assigned():
    scores = f32([[9, 0.5, 0.5], [9, -1, np.nan], [0, np.nan, -0.5], [0, 1, np.inf]])
    prior, shifts = f32([[0, 0, 9, 9]] * 4), f32([[1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0]] * 4)
    _, assigned = jit(ops.box_decoder_and_assign)(prior, np.ones(4, f32), shifts, scores)
    assert assigned[:, 0].tolist() == [20, 0, 30, 30]


def test_iou_of_boxes_with_no_area_is_zero():
    assert jit(ops.iou_similarity)(f32([[1, 1, 1, 1]]), f32([[1, 1, 1, 1]])).tolist() == [[0]]


def test_yolo_keeps_a_confidence_equal_to_the_threshold():
    _, scores = jit(ops.yolo_box)(
        np.zeros((1, 6, 1, 1), f32), np.int32([[8, 8]]), [1, 1], 1, 0.5, 8
    )
    assert scores.tolist() == [[[0.25]]]


def test_nms_orders_by_class_and_counts_its_index_across_images():
    boxes = f32([[[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]]] * 2)
    scores = f32([[[9, 9, 9], [0.3, 0.4, 0.2], [0.1, 0, 0.9]], [[9, 9, 9], [0, 0, 0.5], [0, 0, 0]]])
    out, index, counts = nms(boxes, scores, 0.1, -1, 2)
    assert (counts.tolist(), index.tolist()) == ([2, 1], [[1, 2], [5, -1]])
    assert out[..., 0].tolist() == [[1, 2], [1, -1]]
    assert (out[1, 1] == -1).all()


@pytest.mark.parametrize(
    ("shape", "top", "keep"),
    [((0, 2, 3), 5, 5), ((2, 0, 3), 5, 5), ((2, 2, 3), 0, 5), ((2, 2, 3), 5, 0)],
)
def test_nms_with_nothing_to_keep(shape, top, keep):
    out, _, counts = nms(np.ones((shape[0], 3, 4), f32), np.ones(shape, f32), 0, top, keep)
    assert out.shape == (shape[0], keep, 6)
    assert (out == -1).all()
    assert not counts.any()


def test_symbolic_extents_that_must_agree_are_checked_at_run_time():
    tensors = [
        te.placeholder(s)
        for s in [(te.var("a"), 4), (4,), (te.var("b"), te.var("c")), (te.var("d"), te.var("e"))]
    ]
    kernel = tvm_ext.build([*tensors, *ops.box_decoder_and_assign(*tensors)])
    arrays = [np.zeros(shape, f32) for shape in [(2, 4), (4,), (2, 8), (2, 3), (2, 12), (2, 4)]]
    with pytest.raises(tvm_ext.Error, match="target_box must have 4 columns for each"):
        kernel(*arrays)


def t(*shape, dtype="float32"):
    return te.placeholder(shape, dtype)


def yolo(x=None, img_size=None, anchors=(1, 2), **options):
    options = {"class_num": 3, "conf_thresh": 0.1, "downsample_ratio": 32, **options}
    x = t(1, 8, 2, 2) if x is None else x
    img_size = t(1, 2, dtype="int32") if img_size is None else img_size
    return ops.yolo_box(x, img_size, anchors, **options)


def prior(min_sizes=(8,), **options):
    return ops.prior_box(t(1, 1, 2, 2), t(1, 3, 9, 9), min_sizes, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.bpr_loss(t(5), t(1, dtype="int64")), "x must have shape"),
        (lambda: ops.bpr_loss(t(5, 1), t(5, 1, dtype="int64")), "x must have at least 2 classes"),
        (lambda: ops.bpr_loss(t(5, 3), t(5, 1, dtype="int32")), "label must be int64"),
        (lambda: ops.bpr_loss(t(5, 3), t(5, dtype="int64")), "label must have shape"),
        (lambda: ops.bpr_loss(t(5, 3), t(4, 1, dtype="int64")), "label must match x"),
        (
            lambda: ops.box_decoder_and_assign(t(2, 4), t(2, 4), t(2, 8), t(2, 2)),
            "prior_box_var must",
        ),
        (lambda: ops.box_decoder_and_assign(t(2, 4), t(4), t(2, 9), t(2, 2)), "target_box must"),
        (lambda: ops.box_decoder_and_assign(t(2, 4), t(4), t(2, 8), t(3, 2)), "box_score must"),
        (lambda: ops.iou_similarity(t(2, 4), t(2, 4, dtype="float64")), "y must be float32"),
        (lambda: ops.iou_similarity(t(2, 4), t(2, 4), "no"), "box_normalized must be True or"),
        (lambda: ops.box_coder(t(2, 4), t(4), t(3, 4)), "prior_box_var must have shape"),
        (lambda: ops.box_coder(t(2, 4), t(3, 4), t(3, 4)), "prior_box_var must have a row"),
        (lambda: ops.box_coder(t(2, 4), [1, 2], t(3, 4)), "prior_box_var must hold 4"),
        (lambda: ops.box_coder(t(2, 4), None, t(3, 4), "decode"), "code_type must be"),
        (lambda: ops.box_coder(t(2, 4), None, t(2, 3, 4), "decode_center_size"), "target_box must"),
        (lambda: ops.box_coder(t(2, 4), None, t(3, 4), axis=2), "axis must be at most 1"),
        (lambda: prior([]), "min_sizes must not be empty"),
        (lambda: prior([-8]), "min_sizes must be positive"),
        (lambda: prior(max_sizes=[8]), "max_sizes must exceed"),
        (lambda: prior(max_sizes=[9, 10]), "max_sizes must exceed"),
        (lambda: prior(aspect_ratios=[0]), "aspect_ratios must be positive"),
        (lambda: prior(variance=[0.1]), "variance must hold 4"),
        (lambda: prior(steps=[-1, 1]), "steps must be"),
        (lambda: ops.prior_box(t(1, 1, 2, 2), t(1, 3, 0, 9), [8]), "image must have a height"),
        (lambda: yolo(x=t(1, 9, 2, 2)), "x must have 8 channels"),
        (lambda: yolo(img_size=t(1, 2, dtype="int64")), "img_size must be int32"),
        (lambda: yolo(img_size=t(2, 2, dtype="int32")), "img_size must have a row"),
        (lambda: yolo(anchors=[1, 2, 3]), "anchors must list"),
        (lambda: yolo(downsample_ratio=0), "downsample_ratio must be at least 1"),
        (lambda: ops.multiclass_nms(t(1, 5, 4), t(1, 2, 6), 0, 1, 1), "scores must have a column"),
        (lambda: ops.multiclass_nms(t(1, 5, 8), t(1, 2, 5), 0, 1, 1), "boxes must have shape"),
        (
            lambda: ops.multiclass_nms(t(1, 5, 4), t(1, 2, 5), 0, 1, -2),
            "keep_top_k must be at least",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(tvm_ext.Error, match=message):
        call()
