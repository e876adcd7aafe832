"""What each operator computes, in plain NumPy: slow, and independent of the kernels."""

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.special

Array = np.ndarray


def _alone(x: Array, ring_id: int = 0) -> Array:
    """A reduction over one rank."""
    return x


c_allreduce_sum = c_allreduce_max = c_allreduce_min = c_allreduce_prod = _alone


def c_allgather(x: Array, nranks: int, ring_id: int = 0) -> Array:
    return np.concatenate([np.atleast_1d(x)] * nranks)


def cbrt(x: Array) -> Array:
    dtype = x.dtype if "float" in x.dtype.name else np.cbrt(x[..., None][..., :0]).dtype
    if dtype != np.float64:
        return np.asarray(scipy.special.cbrt(x.astype(np.float64))).astype(dtype)
    return np.asarray(np.cbrt(x.astype(np.float64).astype(np.longdouble))).astype(dtype)


def fill_constant(shape: Any, dtype: str, value: Any) -> Array:
    return np.full(shape, np.asarray(value).reshape(()).astype(dtype))


def _spans(lod: Any, rows: int) -> list[slice]:
    return [slice(int(a), int(b)) for a, b in pairwise([0, rows] if lod is None else lod)]


def box_clip(boxes: Array, im_info: Array, lod: Any = None) -> Array:
    if lod is None and boxes.ndim == 3:
        lod = range(len(boxes) + 1)
    clipped = np.empty_like(boxes)
    for span, (height, width, scale) in zip(_spans(lod, len(boxes)), im_info, strict=False):
        fraction, whole = np.modf(np.array([width, height, width, height]) / scale)
        limit = whole + (fraction >= 0.5) - 1
        below = np.where(boxes[span] > limit, limit, boxes[span])
        clipped[span] = np.where(below < 0, 0, below)
    return clipped


def bipartite_match(
    dist: Array, lod: Any = None, match_type: str = "bipartite", dist_threshold: float = 0.5
) -> tuple[Array, Array]:
    spans = _spans(lod, len(dist))
    indices = np.full((len(spans), dist.shape[1]), -1, np.int32)
    distance = np.zeros(indices.shape, dist.dtype)
    for image, span in enumerate(spans):
        usable = np.where(dist[span] >= dist.dtype.type(1e-6), dist[span], 0)
        left = usable.T.copy()  # column by column, so that argmax breaks ties as Paddle does
        while left.any():
            col, row = np.unravel_index(left.argmax(), left.shape)
            indices[image, col], distance[image, col] = row, left[col, row]
            left[col, :] = left[:, row] = 0
        if match_type == "per_prediction" and len(usable):
            best = usable.max(axis=0)
            take = (indices[image] < 0) & (best > 0) & (best >= np.float32(dist_threshold))
            indices[image, take], distance[image, take] = usable.argmax(axis=0)[take], best[take]
    return indices, distance


def _float32(value: Any) -> Any:
    """An attribute as Paddle keeps it, in float64."""
    return np.asarray(value, np.float32).astype(np.float64)


def _decode(prior: Array, shift: Array, growth: Array, pixel: int) -> Array:
    size = prior[..., 2:] - prior[..., :2] + pixel
    centre, half = prior[..., :2] + size / 2 + shift * size, np.exp(growth) * size / 2
    return np.concatenate([centre - half, centre + half - pixel], axis=-1)


def box_decoder_and_assign(
    prior_box: Array,
    prior_box_var: Array,
    target_box: Array,
    box_score: Array,
    box_clip: float = 4.135,
) -> tuple[Array, Array]:
    deltas = target_box.astype(np.float64).reshape(*box_score.shape, 4) * prior_box_var
    growth = np.minimum(deltas[..., 2:], _float32(box_clip))
    decoded = _decode(prior_box[:, None].astype(np.float64), deltas[..., :2], growth, 1)
    score = np.where(box_score > -1, box_score, -np.inf)
    score[:, 0] = -np.inf
    best = score.argmax(axis=1)
    assigned = np.where(best[:, None] > 0, decoded[np.arange(len(best)), best], prior_box)
    return decoded.reshape(target_box.shape), assigned


def bpr_loss(x: Array, label: Array) -> Array:
    wide = x.astype(np.float64)
    terms = np.logaddexp(0, wide - np.take_along_axis(wide, label, axis=-1))
    np.put_along_axis(terms, label, 0, axis=-1)
    return terms.sum(axis=-1, keepdims=True) / (x.shape[-1] - 1)


def iou_similarity(x: Array, y: Array, box_normalized: bool = True) -> Array:
    a, b, pixel = x[:, None].astype(np.float64), y[None].astype(np.float64), int(not box_normalized)
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]) + pixel
    common = np.maximum(sides, 0).prod(axis=-1)
    areas = sum((box[..., 2:] - box[..., :2] + pixel).prod(axis=-1) for box in (a, b))
    return common / (areas - common + 1e-10)


def box_coder(
    prior_box: Array,
    prior_box_var: Any,
    target_box: Array,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
) -> Array:
    prior, target = prior_box.astype(np.float64), target_box.astype(np.float64)
    if not isinstance(prior_box_var, np.ndarray):
        prior_box_var = np.broadcast_to(_float32(prior_box_var or 1), prior.shape)
    pixel = int(not box_normalized)
    if code_type == "decode_center_size":
        deltas = target * np.expand_dims(prior_box_var, axis)
        return _decode(np.expand_dims(prior, axis), deltas[..., :2], deltas[..., 2:], pixel)
    # In the inputs' own dtype: a small prior box magnifies the rounding of the two centres.
    low, high = target_box[:, None, :2], target_box[:, None, 2:]
    size = prior_box[:, 2:] - prior_box[:, :2] + pixel
    shift = ((low + high) / 2 - (prior_box[:, :2] + size / 2)) / size
    growth = np.log(np.abs((high - low + pixel) / size))
    return np.concatenate([shift, growth], axis=-1, dtype=np.float64) / prior_box_var


def prior_box(
    input: Array,
    image: Array,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = (1,),
    variance: Any = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Any = (0, 0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Array, Array]:
    ratios = [1.0]
    for ratio in _float32(aspect_ratios):
        if np.abs(ratio - np.array(ratios)).min() >= 1e-6:
            ratios += [ratio, *[_float32(1 / ratio)] * flip]
    roots, sizes = np.sqrt(np.array(ratios, np.float32)), []
    for i, small in enumerate(np.array(min_sizes, np.float32)):
        own = list(np.stack([small * roots, small / roots], axis=1))
        square = [np.sqrt([small * np.float32(max_sizes[i])] * 2)] if max_sizes else []
        sizes += own[:1] + square + own[1:] if min_max_aspect_ratios_order else own + square
    pixels, half = np.array(image.shape[:1:-1]), np.array(sizes) / 2
    step = _float32(steps) if all(steps) else pixels / np.array(input.shape[:1:-1])
    cells = np.moveaxis(np.indices(input.shape[2:])[::-1], 0, -1)[:, :, None]
    centre = (cells + _float32(offset)) * step
    boxes = np.concatenate([(centre - half) / pixels, (centre + half) / pixels], axis=-1)
    return boxes.clip(0, 1) if clip else boxes, np.broadcast_to(_float32(variance), boxes.shape)


def yolo_box(
    x: Array,
    img_size: Array,
    anchors: Any,
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Array, Array]:
    (n, _, h, w), count = x.shape, len(anchors) // 2
    wide = x.astype(np.float64)
    logits = np.moveaxis(wide[:, count * iou_aware :].reshape(n, count, 5 + class_num, h, w), 2, -1)
    odds = scipy.special.expit(logits)
    conf = odds[..., 4:5]
    if iou_aware:
        iou, factor = scipy.special.expit(wide[:, :count, ..., None]), _float32(iou_aware_factor)
        conf = conf ** (1 - factor) * iou**factor
    pixels, scale = img_size[:, None, None, None, ::-1], _float32(scale_x_y)
    cells, cell_size = np.moveaxis(np.indices((h, w))[::-1], 0, -1), pixels / np.array([w, h])
    centre = (cells + scale * odds[..., :2] - _float32(scale - 1) / 2) * cell_size
    half = np.exp(logits[..., 2:4]) * np.reshape(anchors, (count, 1, 1, 2)) * cell_size
    low, high = centre - half / downsample_ratio / 2, centre + half / downsample_ratio / 2
    if clip_bbox:
        low, high = np.fmax(low, 0), np.fmin(high, pixels - 1)
    dropped = conf < _float32(conf_thresh)
    boxes = np.where(dropped, 0, np.concatenate([low, high], axis=-1))
    scores = np.where(dropped, 0, conf * odds[..., 5:])
    return boxes.reshape(n, count * h * w, 4), scores.reshape(n, count * h * w, class_num)


def _nms_overlaps(box: Array, others: Array, pixel: int) -> Array:
    def area(b: Array) -> Array:
        inverted = (b[..., 2:] < b[..., :2]).any(axis=-1)
        return np.where(inverted, 0, (b[..., 2:] - b[..., :2] + pixel).prod(axis=-1))

    low, high = np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:])
    common = (high - low + pixel).prod(axis=-1)
    apart = ((others[:, :2] > box[2:]) | (others[:, 2:] < box[:2])).any(axis=-1)
    return np.where(apart, 0, common / (area(box) + area(others) - common))


def multiclass_nms(
    boxes: Array,
    scores: Array,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Array, Array, Array]:
    images, classes, count = scores.shape
    each = count if nms_top_k < 0 else min(count, nms_top_k)
    rows = keep_top_k if keep_top_k >= 0 else classes * each
    out, index = np.full((images, rows, 6), -1, boxes.dtype), np.full((images, rows), -1, np.int32)
    for image in range(images):
        found = []
        for label in (label for label in range(classes) if label != background_label):
            score, threshold = scores[image, label], boxes.dtype.type(np.float32(nms_threshold))
            order = np.argsort(-score, kind="stable")
            kept: list[int] = []
            for i in order[score[order] > np.float32(score_threshold)][:each]:
                overlaps = _nms_overlaps(boxes[image, i], boxes[image, kept], int(not normalized))
                if (overlaps <= threshold).all():
                    kept.append(i)
                    threshold *= np.float32(nms_eta) if nms_eta < 1 and threshold > 0.5 else 1
            found += [(label, score[i], i) for i in kept]
        best = sorted(found, key=lambda entry: -np.float32(entry[1]))[:rows]
        for row, (label, value, i) in enumerate(sorted(best, key=lambda entry: entry[0])):
            out[image, row], index[image, row] = (label, value, *boxes[image, i]), image * count + i
    return out, index, (index >= 0).sum(axis=1, dtype=np.int32)
