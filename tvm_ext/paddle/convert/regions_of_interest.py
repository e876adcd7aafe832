"""The second stage of a detector: proposing regions, and pooling an image over them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import te, tirx

from ... import lowering, ops
from ... import relax as ours
from ..._tirkit import Extent, int64
from ...errors import InvalidValueError
from ...lowering import Term, extents, kernel, tensor
from .context import Context
from .detection import with_width
from .dialect import movement
from .suppression import unpadded


def _counts(ctx: Context, given: Term | None, boxes: int) -> Term | None:
    """Each image's number of boxes: `given`, or else from the LoD of operand number `boxes`."""
    if given is not None:
        return given.flat()
    return None if (lod := ctx.lod(boxes)) is None else kernel(ctx, ops.span_lengths, lod)


def _over_boxes(
    ctx: Context,
    compute: Callable[..., Any],
    x: Term,
    boxes: Term,
    boxes_num: Term | None,
    *options: Any,
) -> Any:
    def pooled(x: te.Tensor, boxes: te.Tensor, counts: te.Tensor | None) -> Any:
        return compute(x, boxes, counts, *options)

    pooled.__name__ = ctx.operation.name.removeprefix("pd_op.")
    return x.compute(pooled, with_width(boxes, 4, "boxes"), _counts(ctx, boxes_num, 1))


@movement("generate_proposals")
def generate_proposals(
    scores: Term,
    bbox_deltas: Term,
    im_shape: Term,
    anchors: Term,
    variances: Term,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[Term, ...]:
    tables = with_width(anchors, 4, "anchors"), with_width(variances, 4, "variances")
    options = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset
    im_shape = with_width(im_shape, 2, "im_shape")
    operands = bbox_deltas, im_shape, *tables
    rois, probs, counts = scores.apply_several(ours.generate_proposals, *operands, *options)
    return *unpadded(counts, rois, probs), counts


@movement("distribute_fpn_proposals")
def distribute_fpn_proposals(
    ctx: Context,
    rois: Term,
    rois_num: Term | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Term], list[Term], Term]:
    options = min_level, max_level, refer_level, refer_scale, pixel_offset
    rois, given = with_width(rois, 4, "fpn_rois"), _counts(ctx, rois_num, 0)
    padded, restore, counts = rois.apply_several(ours.distribute_fpn_proposals, *options, given)
    totals = extents(counts.sum([1]), "the levels")
    lengths = [ctx.limited(ctx.new_shape([total], "a level")[0], rois.shape[0]) for total in totals]
    return (
        [padded.compute(ops.first_rows, length, level) for level, length in enumerate(lengths)],
        [counts.compute(ops.first_rows, counts.shape[1], level) for level in range(len(lengths))],
        restore.compute(ops.first_rows, ctx.new_shape([sum(lengths)], "the result")[0]),
    )


@movement("legacy.with_counts")
def with_counts(ctx: Context, rows: Term, counts: Term) -> Term:
    """`rows`, with the LoD that each image's number of them gives."""
    ctx.scope.lods[ctx.operation.results[0]] = counts.compute(ops.running_sum).expr
    return rows


@movement("roi_align")
def roi_align(
    ctx: Context,
    x: Term,
    boxes: Term,
    boxes_num: Term | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Term:
    options = (pooled_height, pooled_width), spatial_scale, sampling_ratio, aligned
    last = lowering.to_channels_last(x)
    return _over_boxes(ctx, ops.roi_align_channels_last, last, boxes, boxes_num, *options)


@movement("roi_pool")
def roi_pool(
    ctx: Context,
    x: Term,
    boxes: Term,
    boxes_num: Term | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[Term, ...]:
    bins = pooled_height, pooled_width
    return _over_boxes(ctx, ops.roi_pool, x, boxes, boxes_num, bins, spatial_scale)


@movement("psroi_pool")
def psroi_pool(
    ctx: Context,
    x: Term,
    boxes: Term,
    boxes_num: Term | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> Term:
    options = (pooled_height, pooled_width), output_channels, spatial_scale
    return _over_boxes(ctx, ops.psroi_pool, x, boxes, boxes_num, *options)


@movement("anchor_generator")
def anchor_generator(
    ctx: Context,
    x: Term,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Term, ...]:
    shape, dtype = x.shape, x.dtype
    if len(shape) != 4 or "float" not in dtype:
        raise InvalidValueError(f"the input must be images of floats, not {dtype}{shape}")
    if (len(stride), len(variances)) != (2, 4) or not (anchor_sizes and aspect_ratios):
        raise InvalidValueError("there must be 2 strides, 4 variances, a size and an aspect ratio")
    if not all(n > 0 for n in (*stride, *aspect_ratios)):
        raise InvalidValueError("stride and aspect_ratios must be positive")
    steps, ratios, sizes = (np.array(v, dtype) for v in (stride, aspect_ratios, anchor_sizes))
    widths = np.floor(np.sqrt(steps.prod() / ratios).astype("float64") + 0.5).astype(dtype)
    heights = np.floor((widths * ratios).astype("float64") + 0.5).astype(dtype)
    sides = np.stack([widths, heights], -1)[:, None] * (sizes[:, None] / steps)
    half = (sides.reshape(-1, 2) - 1) / 2

    def anchors(corners: te.Tensor, steps: te.Tensor, rows: Extent, columns: Extent) -> te.Tensor:
        def element(y: tirx.Var, x: tirx.Var, kind: tirx.Var, k: tirx.Var) -> tirx.Expr:
            cell, step = tirx.Select(k % 2 < 1, x, y).astype(dtype), steps(k % 2)
            return cell * step + (step - 1) * tirx.const(offset, dtype) + corners(kind, k)

        return te.compute([int64(rows), int64(columns), *corners.shape], element, name="anchors")

    corners = tensor(ctx, np.concatenate([-half, half], -1), dtype)
    boxes = corners.compute(anchors, tensor(ctx, steps, dtype), *shape[2:])
    return boxes, tensor(ctx, variances, dtype).expand(boxes.shape, "variances")
