"""The second stage of a detector: proposing regions, and pooling an image over them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from ... import ops
from ... import relax as ours
from ..._tirkit import Extent, int64
from ...errors import InvalidValueError
from ...graph import constant
from .context import Context, scope_of
from .detection import with_width
from .registry import register_converter
from .sampling import channels_last
from .suppression import unpadded


def _counts(ctx: Context, given: relax.Expr | None, boxes: int) -> relax.Expr | None:
    """Each image's number of boxes: `given`, or else from the LoD of operand number `boxes`."""
    if given is not None:
        return given if len(ctx.shape(given)) == 1 else ctx.emit(relax.op.reshape(given, [-1]))
    if (lod := ctx.lod(boxes)) is None:
        return None
    return ctx.builder.emit_te(ops.span_lengths, lod)


def _over_boxes(
    ctx: Context,
    compute: Callable[..., Any],
    x: relax.Expr,
    boxes: relax.Expr,
    boxes_num: relax.Expr | None,
    *options: Any,
) -> relax.Expr:
    def pooled(x: te.Tensor, boxes: te.Tensor, counts: te.Tensor | None = None) -> Any:
        return compute(x, boxes, counts, *options)

    counts = _counts(ctx, boxes_num, 1)
    operands = x, with_width(ctx, boxes, 4, "boxes"), *([] if counts is None else [counts])
    name = ctx.operation.name.removeprefix("pd_op.")
    return ctx.builder.emit_te(pooled, *operands, primfunc_name_hint=name)


@register_converter("pd_op.generate_proposals")
def generate_proposals(
    ctx: Context,
    scores: relax.Expr,
    bbox_deltas: relax.Expr,
    im_shape: relax.Expr,
    anchors: relax.Expr,
    variances: relax.Expr,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[relax.Expr, ...]:
    tables = with_width(ctx, anchors, 4, "anchors"), with_width(ctx, variances, 4, "variances")
    options = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset
    im_shape = with_width(ctx, im_shape, 2, "im_shape")
    call = ours.generate_proposals(scores, bbox_deltas, im_shape, *tables, *options)
    rois, probs, counts = ctx.unpack(call)
    return *unpadded(ctx, counts, rois, probs), counts


@register_converter("pd_op.distribute_fpn_proposals")
def distribute_fpn_proposals(
    ctx: Context,
    rois: relax.Expr,
    rois_num: relax.Expr | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[relax.Expr], list[relax.Expr], relax.Expr]:
    options = min_level, max_level, refer_level, refer_scale, pixel_offset
    rois, given = with_width(ctx, rois, 4, "fpn_rois"), _counts(ctx, rois_num, 0)
    padded, restore, counts = ctx.unpack(ours.distribute_fpn_proposals(rois, *options, given))
    totals = ctx.extents(ctx.emit(relax.op.sum(counts, [1])), "the levels")
    lengths = [ctx.new_shape([total], "a level")[0] for total in totals]
    emit = ctx.builder.emit_te
    return (
        [emit(ops.first_rows, padded, length, level) for level, length in enumerate(lengths)],
        [
            emit(ops.first_rows, counts, ctx.shape(counts)[1], level)
            for level in range(len(lengths))
        ],
        emit(ops.first_rows, restore, ctx.new_shape([sum(lengths)], "the result")[0]),
    )


@register_converter("legacy.with_counts")
def with_counts(ctx: Context, rows: relax.Expr, counts: relax.Expr) -> relax.Expr:
    """`rows`, with the LoD that each image's number of them gives."""
    scope_of(ctx).lods[ctx.operation.results[0]] = ctx.builder.emit_te(ops.running_sum, counts)
    return rows


@register_converter("pd_op.roi_align")
def roi_align(
    ctx: Context,
    x: relax.Expr,
    boxes: relax.Expr,
    boxes_num: relax.Expr | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> relax.Expr:
    options = (pooled_height, pooled_width), spatial_scale, sampling_ratio, aligned
    last = channels_last(ctx, x)
    return _over_boxes(ctx, ops.roi_align_channels_last, last, boxes, boxes_num, *options)


@register_converter("pd_op.roi_pool")
def roi_pool(
    ctx: Context,
    x: relax.Expr,
    boxes: relax.Expr,
    boxes_num: relax.Expr | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> tuple[relax.Expr, ...]:
    bins = pooled_height, pooled_width
    return ctx.unpack(_over_boxes(ctx, ops.roi_pool, x, boxes, boxes_num, bins, spatial_scale))


@register_converter("pd_op.psroi_pool")
def psroi_pool(
    ctx: Context,
    x: relax.Expr,
    boxes: relax.Expr,
    boxes_num: relax.Expr | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> relax.Expr:
    options = (pooled_height, pooled_width), output_channels, spatial_scale
    return _over_boxes(ctx, ops.psroi_pool, x, boxes, boxes_num, *options)


@register_converter("pd_op.anchor_generator")
def anchor_generator(
    ctx: Context,
    x: relax.Expr,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[relax.Expr, ...]:
    shape, dtype = ctx.shape(x), ctx.dtype(x)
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

    corners = constant(np.concatenate([-half, half], -1), dtype)
    boxes = ctx.builder.emit_te(anchors, corners, constant(steps, dtype), *shape[2:])
    return boxes, relax.op.broadcast_to(constant(variances, dtype), ctx.shape(boxes))
