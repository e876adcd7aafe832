"""What each operator computes, in plain NumPy: slow, and independent of the kernels."""

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.special

Array = np.ndarray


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
