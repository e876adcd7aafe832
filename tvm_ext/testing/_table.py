"""One row for each of our operators."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import ops
from ..ops._arguments import ALL_DTYPES, FLOATS, WIDE_FLOATS
from . import _references
from ._spec import OpSpec

Rng = np.random.Generator
_REDUCTIONS = ("max", "min", "prod", "sum")
Samples = Iterator[dict[str, Any]]


def random_boxes(rng: Rng, shape: tuple[int, ...], dtype: str, extent: float = 1) -> np.ndarray:
    """Boxes in and around a square image with sides of `extent`."""
    centre, half = rng.uniform(0, 1, (*shape, 2)), rng.uniform(0.01, 0.2, (*shape, 2))
    return (np.concatenate([centre - half, centre + half], axis=-1) * extent).astype(dtype)


def _lod(rng: Rng, rows: int, images: int) -> np.ndarray:
    return np.sort([0, rows, *rng.integers(0, rows + 1, images - 1)])


def _fill_constant(dtype: str) -> Samples:
    for shape in [(), (3, 0), (5, 67)]:
        yield {"shape": shape, "dtype": dtype, "value": 2.75}
    yield {"shape": (7,), "dtype": dtype, "value": np.ones(1, dtype)}


def _c_allgather(rng: Rng, dtype: str, size: int) -> Samples:
    yield {"x": rng.integers(0, 100, () if size == 1 else (size, 3)).astype(dtype), "nranks": 1}


def _box_clip(rng: Rng, dtype: str, size: int) -> Samples:
    im_info = rng.uniform([200, 200, 0.5], [600, 600, 2], (5, 3)).astype(dtype)
    boxes = random_boxes(rng, (5, size), dtype, 500)
    yield {"boxes": boxes.reshape(-1, 4), "im_info": im_info, "lod": _lod(rng, 5 * size, 5)}
    yield {"boxes": boxes, "im_info": im_info}


def _bipartite_match(rng: Rng, dtype: str, size: int) -> Samples:
    dist = (rng.integers(-3, 9, (size, 3 * size + 2)) / 8).astype(dtype)  # many ties
    yield {"dist": dist, "lod": _lod(rng, size, 3), "match_type": "per_prediction"}
    if size < 9:
        yield {"dist": dist.T}


def _box_decoder_and_assign(rng: Rng, dtype: str, size: int) -> Samples:
    classes = size // 3 + 1
    yield {
        "prior_box": random_boxes(rng, (size,), dtype, 500),
        "prior_box_var": np.array([0.1, 0.15, 0.2, 0.25], dtype),
        "target_box": rng.normal(0, 8, (size, 4 * classes)).astype(dtype),
        "box_score": (rng.integers(-6, 4, (size, classes)) / 4).astype(dtype),
    }


def _bpr_loss(rng: Rng, dtype: str, size: int) -> Samples:
    rows = (size,) if size != 7 else (3, size)
    x = rng.normal(0, 3, (*rows, size + 2)) * rng.choice([1, 300], (*rows, 1))
    yield {"x": x.astype(dtype), "label": rng.integers(0, size + 2, (*rows, 1))}


def _iou_similarity(rng: Rng, dtype: str, size: int) -> Samples:
    pixels = size == 7
    x, y = (random_boxes(rng, (n,), dtype, 50 if pixels else 1) for n in (size // 2 + 1, size))
    yield {"x": x, "y": y, "box_normalized": not pixels}


def _box_coder(rng: Rng, dtype: str, size: int) -> Samples:
    variances = [rng.uniform(0.1, 0.3, (size, 4)).astype(dtype), [0.1, 0.15, 0.2, 0.25], None]
    pixels, axis = size == 7, int(size == 7)
    common = {"prior_box": random_boxes(rng, (size,), dtype, 50), "box_normalized": not pixels}
    target = random_boxes(rng, (3,), dtype, 50)
    yield {**common, "prior_box_var": variances[size == 7], "target_box": target}
    yield {
        **common,
        "prior_box_var": variances[{1: 2, 67: 1}.get(size, 0)],
        "target_box": rng.normal(0, 1, (size, 5, 4) if axis else (5, size, 4)).astype(dtype),
        "code_type": "decode_center_size",
        "axis": axis,
    }


def _prior_box(dtype: str, size: int) -> Samples:
    shapes = {"input": np.zeros((1, 2, 5, size), dtype), "image": np.zeros((1, 3, 40, 90), dtype)}
    sizes = {"min_sizes": [8, 20.5], "max_sizes": [16, 33], "aspect_ratios": [2, 3, 0.5]}
    options = {"steps": [15, 17], "offset": 0.25, "min_max_aspect_ratios_order": True}
    yield shapes | sizes | (options if size == 7 else {"flip": True, "clip": True})


def _yolo_box(rng: Rng, dtype: str, size: int) -> Samples:
    options = {"clip_bbox": False, "scale_x_y": 1.25, "iou_aware": True, "iou_aware_factor": 0.4}
    channels = 3 * (5 + 11 + (size == 7))
    yield {
        "x": rng.normal(0, 1.5, (2, channels, 5, size)).astype(dtype),
        "img_size": np.array([[320, 416], [200, 100]], "int32"),
        "anchors": [10, 13, 16, 30, 33, 23],
        "class_num": 11,
        "conf_thresh": 0.3,
        "downsample_ratio": 32,
        **(options if size == 7 else {}),
    }


def _multiclass_nms(rng: Rng, dtype: str, size: int) -> Samples:
    options = {"normalized": False, "nms_eta": 0.8, "nms_threshold": 0.7, "background_label": -1}
    yield {
        "boxes": random_boxes(rng, (2, 3 * size), dtype, 20 if size == 7 else 1),
        "scores": (rng.integers(0, 40, (2, 5, 3 * size)) / 40).astype(dtype),  # many ties
        "score_threshold": 0.25,
        "nms_top_k": 100 if size != 7 else -1,
        "keep_top_k": 90 if size != 7 else -1,
        **(options if size == 7 else {}),
    }


def _row(name: str, samples: Any, dtypes: Any = WIDE_FLOATS, **options: Any) -> tuple[str, OpSpec]:
    return name, OpSpec(getattr(ops, name), getattr(_references, name), samples, dtypes, **options)


SPECS: dict[str, OpSpec] = dict(
    [
        _row("bipartite_match", _bipartite_match, ulps=0),
        _row("box_clip", _box_clip, ulps=0),
        _row("box_coder", _box_coder),
        _row("box_decoder_and_assign", _box_decoder_and_assign),
        _row("bpr_loss", _bpr_loss),
        # In one process. tests/collectives runs them on several, and in every dtype.
        _row("c_allgather", _c_allgather, ("bool", "int64", "bfloat16", "float32"), ulps=0),
        *(_row(f"c_allreduce_{kind}", None, ("float32",), ulps=0) for kind in _REDUCTIONS),
        _row("cbrt", None, (*FLOATS, "int32"), ulps=1),
        _row("fill_constant", _fill_constant, ALL_DTYPES, ulps=0),
        _row("iou_similarity", _iou_similarity),
        _row("multiclass_nms", _multiclass_nms, ulps=0),
        _row("prior_box", _prior_box),
        _row("yolo_box", _yolo_box),
    ]
)
