"""What is timed: an operator, its arguments, and the peers that can run in this process."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage
import scipy.special
import tvm
from tvm import te, tirx

from ..testing import random_boxes

_SSD_PRIORS = 8732
_PPYOLO_BOXES = 22743
Arguments = dict[str, Any]
Call = Callable[[], object]


class Workload(NamedTuple):
    operator: str
    title: str
    # From a generator and a scale, which multiplies the size of the input.
    arguments: Callable[[np.random.Generator, int], Arguments]
    peers: Mapping[str, Callable[..., Call]]  # each takes the arguments
    in_paddle: bool = True


def _stock_pow(x: np.ndarray) -> Call:
    a = te.placeholder(x.shape, x.dtype.name)
    third = tirx.const(1 / 3, x.dtype.name)
    root = te.compute(x.shape, lambda i: tirx.copysign(tirx.pow(tirx.abs(a[i]), third), a[i]))
    kernel = tvm.compile(te.create_prim_func([a, root]), "llvm").jit()["main"]
    given = tvm.runtime.tensor(x)
    return lambda: kernel(given, tvm.runtime.empty(x.shape, x.dtype.name))


def _cbrt(title: str, count: int, dtype: str, **more_peers: Callable[..., Call]) -> Workload:
    return Workload(
        "cbrt",
        f"{dtype}, {title}",
        lambda rng, scale: {"x": rng.uniform(-1000, 1000, count * scale).astype(dtype)},
        {"NumPy": lambda x: lambda: np.cbrt(x), **more_peers},
        in_paddle=False,
    )


def _box_clip(title: str, ragged: bool) -> Workload:
    def arguments(rng: np.random.Generator, scale: int) -> Arguments:
        count, images = 1_000_000 * scale, 8
        boxes = rng.uniform(-100, 900, (count, 4)).astype("float32")
        im_info = rng.uniform([400, 400, 0.5], [800, 800, 2], (images, 3)).astype("float32")
        if not ragged:
            return {"boxes": boxes.reshape(images, -1, 4), "im_info": im_info}
        lod = np.sort([0, count, *rng.integers(0, count, images - 1)])
        return {"boxes": boxes, "im_info": im_info, "lod": lod}

    return Workload("box_clip", title, arguments, {"copy": lambda boxes, **_: boxes.copy})


def _bipartite_match(images: int, rows: int, cols: int, match_type: str) -> Workload:
    def arguments(rng: np.random.Generator, scale: int) -> Arguments:
        shape = (images * rows, cols * scale)
        dist = rng.random(shape, np.float32) * (rng.random(shape, np.float32) < 0.3)
        return {"dist": dist, "lod": np.arange(images + 1) * rows, "match_type": match_type}

    return Workload("bipartite_match", f"{images} of {rows} x {cols}, {match_type}", arguments, {})


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _box_decoder_and_assign(rng: np.random.Generator, scale: int) -> Arguments:
    rows = 2000 * scale
    return {
        "prior_box": random_boxes(rng, (rows,), "float32", 800),
        "prior_box_var": np.array([0.1, 0.1, 0.2, 0.2], "float32"),
        "target_box": _normal(rng, rows, 4 * 81),
        "box_score": rng.random((rows, 81), np.float32),
    }


def _bpr_loss(rng: np.random.Generator, scale: int) -> Arguments:
    return {
        "x": _normal(rng, 1024 * scale, 1000),
        "label": rng.integers(0, 1000, (1024 * scale, 1)),
    }


def _iou_similarity(rng: np.random.Generator, scale: int) -> Arguments:
    x, y = (random_boxes(rng, (count,), "float32") for count in (20, _SSD_PRIORS * scale))
    return {"x": x, "y": y}


def _box_coder(code_type: str, title: str) -> Workload:
    def arguments(rng: np.random.Generator, scale: int) -> Arguments:
        priors = _SSD_PRIORS * scale
        encode = code_type.startswith("encode")
        return {
            "prior_box": random_boxes(rng, (priors,), "float32"),
            "prior_box_var": np.tile(np.array([0.1, 0.1, 0.2, 0.2], "float32"), (priors, 1)),
            "target_box": random_boxes(rng, (20,), "float32")
            if encode
            else _normal(rng, 1, priors, 4),
            "code_type": code_type,
        }

    return Workload("box_coder", title, arguments, {})


def _prior_box(_: np.random.Generator, scale: int) -> Arguments:
    return {
        "input": np.zeros((1, 512, 38 * scale, 38), "float32"),
        "image": np.zeros((1, 3, 300 * scale, 300), "float32"),
        "min_sizes": [30.0],
        "max_sizes": [60.0],
        "aspect_ratios": [2.0],
        "flip": True,
        "clip": True,
    }


def _yolo_box(side: int, objectness: float, title: str) -> Workload:
    def arguments(rng: np.random.Generator, scale: int) -> Arguments:
        x = _normal(rng, scale, 3, 85, side, side)
        x[:, :, 4] = 2 * x[:, :, 4] + objectness
        return {
            "x": x.reshape(scale, 255, side, side),
            "img_size": np.full((scale, 2), 416, "int32"),
            "anchors": [10, 13, 16, 30, 33, 23],
            "class_num": 80,
            "conf_thresh": 0.01,
            "downsample_ratio": 416 // side,
        }

    return Workload("yolo_box", f"YOLOv3, {side} x {side}, 80 classes, {title}", arguments, {})


def _multiclass_nms(rng: np.random.Generator, scale: int) -> Arguments:
    logits = 2 * _normal(rng, 1, 21, _SSD_PRIORS * scale)
    logits[:, 0] += 8  # most boxes are background: about 8% of the other scores pass
    return {
        "boxes": random_boxes(rng, (1, _SSD_PRIORS * scale), "float32"),
        "scores": scipy.special.softmax(logits, axis=1),
        "score_threshold": 0.01,
        "nms_top_k": 400,
        "keep_top_k": 200,
        "nms_threshold": 0.45,
    }


def _proposed_boxes(rng: np.random.Generator, count: int, low: float, high: float) -> np.ndarray:
    """Boxes on an image of 800 x 1333, whose sizes are spread evenly in the logarithm."""
    side, ratio = np.exp(rng.uniform(np.log([low, 0.7]), np.log([high, 1.4]), (count, 2))).T
    centre = rng.uniform(0, [1333, 800], (count, 2))
    half = np.stack([side * ratio, side / ratio], -1) / 2
    return np.hstack([centre - half, centre + half]).clip(0, [1333, 800] * 2).astype("float32")


def _generate_proposals(level: int) -> Workload:
    step = 2**level
    rows, columns = -(-800 // step), -(-1344 // step)

    def arguments(rng: np.random.Generator, scale: int) -> Arguments:
        centres = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)[:, :, None] * step
        half = 4 * step * np.array([0.5, 1, 2])[:, None] ** [-0.5, 0.5]
        anchors = np.concatenate([centres - half, centres + half], -1).astype("float32")
        # Scores vary smoothly, so that the best anchors overlap, as they do on a real image.
        logits = scipy.ndimage.gaussian_filter(_normal(rng, scale, 3, rows, columns), (0, 0, 2, 2))
        return {
            "scores": 10 * logits - 5,
            "bbox_deltas": _normal(rng, scale, 12, rows, columns) / 5,
            "img_size": np.tile(np.array([800, 1333], "float32"), (scale, 1)),
            "anchors": anchors,
            "variances": np.ones_like(anchors),
            **{"pre_nms_top_n": 1000, "post_nms_top_n": 1000, "nms_thresh": 0.7, "min_size": 0.0},
        }

    title = f"Faster R-CNN, level {level}, 1000 of {rows} x {columns} x 3"
    return Workload("generate_proposals", title, arguments, {})


def _distribute_fpn_proposals(rng: np.random.Generator, scale: int) -> Arguments:
    return {
        "fpn_rois": _proposed_boxes(rng, 1000 * scale, 16, 800),
        **{"min_level": 2, "max_level": 5, "refer_level": 4, "refer_scale": 224},
        "rois_num": np.full(scale, 1000, "int32"),
    }


def _roi_align(level: int, count: int, bins: int) -> Workload:
    step = 2**level
    rows, columns = 800 // step, 1344 // step

    def arguments(rng: np.random.Generator, scale: int) -> Arguments:
        return {
            "x": _normal(rng, 1, 256, rows, columns),
            "boxes": _proposed_boxes(
                rng, count * scale, 16 if level == 2 else 14 * step, 28 * step
            ),
            "boxes_num": np.array([count * scale], "int32"),
            **{"output_size": bins, "spatial_scale": 1 / step, "sampling_ratio": 0},
        }

    title = f"{count} boxes to {bins} x {bins}, from 256 x {rows} x {columns}"
    return Workload("roi_align", title, arguments, {})


def _matrix_nms(mean: float, title: str) -> Workload:
    def arguments(rng: np.random.Generator, scale: int) -> Arguments:
        return {
            "bboxes": random_boxes(rng, (scale, _PPYOLO_BOXES), "float32", 608),
            "scores": scipy.special.expit(2 * _normal(rng, scale, 80, _PPYOLO_BOXES) + mean),
            **{"score_threshold": 0.01, "post_threshold": 0.01, "nms_top_k": -1, "keep_top_k": 100},
            **{"background_label": -1, "normalized": False},
        }

    return Workload("matrix_nms", f"PP-YOLO, 22743 boxes, 80 classes, {title}", arguments, {})


def _deformable_conv(rng: np.random.Generator, scale: int) -> Arguments:
    return {
        "x": _normal(rng, scale, 512, 19, 19),
        "offset": _normal(rng, scale, 18, 19, 19),
        "weight": _normal(rng, 512, 512, 3, 3) / 64,
        "mask": rng.random((scale, 9, 19, 19), np.float32),
        "padding": 1,
    }


def _attention_samples(rng: np.random.Generator, scale: int) -> Arguments:
    grid = rng.uniform(-1, 1, (8 * scale, 300, 4, 2)).astype("float32")
    return {"x": _normal(rng, 8 * scale, 32, 80, 80), "grid": grid, "align_corners": False}


def _unwarping(rng: np.random.Generator, scale: int) -> Arguments:
    x, y = np.meshgrid(np.linspace(-1, 1, 488), np.linspace(-1, 1, 712))
    grid = np.stack([x + np.sin(3 * y) / 20, y + np.cos(3 * x) / 20], -1).astype("float32")
    return {"x": _normal(rng, scale, 3, 712, 488), "grid": np.tile(grid, (scale, 1, 1, 1))}


WORKLOADS = [
    _cbrt("4 Mi", 2**22, "float32", copy=lambda x: x.copy, **{"stock TVM's pow": _stock_pow}),
    _cbrt("256 Ki", 2**18, "float32"),
    _cbrt("1 Mi", 2**20, "float64"),
    _cbrt("8 (the cost of a call)", 8, "float32"),
    Workload(
        "fill_constant",
        "float32, 4 Mi",
        lambda _, scale: {"shape": [2**22 * scale], "dtype": "float32", "value": 1.5},
        {"NumPy": lambda shape, dtype, value: lambda: np.full(shape, value, dtype)},
    ),
    _box_clip("1 M boxes, 8 images by lod", ragged=True),
    _box_clip("1 M boxes, 8 dense images", ragged=False),
    _bipartite_match(8, 20, 8732, "per_prediction"),
    _bipartite_match(1, 300, 3000, "bipartite"),
    Workload("box_decoder_and_assign", "2000 boxes, 81 classes", _box_decoder_and_assign, {}),
    Workload("bpr_loss", "1024 x 1000", _bpr_loss, {}),
    Workload("iou_similarity", "SSD300, 20 x 8732", _iou_similarity, {}),
    _box_coder("encode_center_size", "SSD300, encoding 20 x 8732"),
    _box_coder("decode_center_size", "SSD300, decoding 8732"),
    Workload("prior_box", "SSD300, 38 x 38 x 4", _prior_box, {}),
    _yolo_box(52, 0, "99% of boxes kept"),
    _yolo_box(52, -7, "11% of boxes kept"),
    Workload("multiclass_nms", "SSD300, 8732 boxes, 21 classes", _multiclass_nms, {}),
    _matrix_nms(-11, "0.07% pass"),
    _matrix_nms(-9, "1.4% pass"),
    _generate_proposals(2),
    _generate_proposals(4),
    Workload("distribute_fpn_proposals", "Faster R-CNN, 1000 boxes", _distribute_fpn_proposals, {}),
    _roi_align(2, 500, 7),
    _roi_align(4, 150, 7),
    _roi_align(3, 30, 14),
    Workload("deformable_conv", "PP-YOLO, 3 x 3, 512 x 19 x 19", _deformable_conv, {}),
    Workload("grid_sample", "RT-DETR, 1200 points of 8 x 32 x 80 x 80", _attention_samples, {}),
    Workload("grid_sample", "UVDoc, 3 x 712 x 488", _unwarping, {}),
]
