"""Non-maximum suppression. Paddle gives a row for each detection, so data decide the length."""

from tvm import relax, te

from ... import relax as ours
from ..._tirkit import Extent, int64
from ...errors import InvalidValueError
from ...graph import constant
from ...ops import (
    Arguments,
    first_rows,
    merge_classes,
    nms_in_order,
    row_offsets,
    running_sum,
    span_lengths,
    split_by_class,
    unpad_rows,
)
from .context import Context
from .detection import with_width
from .registry import register_converter


@register_converter("pd_op.multiclass_nms3")
def multiclass_nms(
    ctx: Context,
    boxes: relax.Expr,
    scores: relax.Expr,
    rois_num: relax.Expr | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[relax.Expr, ...]:
    """Scores are `[N, C, M]`, or `[M, C]` for regions that have a box for each class.

    Only regions are split into images, by `rois_num` or else by the LoD of `boxes`.
    """

    def suppress(x: relax.Expr, y: relax.Expr, keep: int, label: int) -> tuple[relax.Expr, ...]:
        limits = score_threshold, max(nms_top_k, -1), max(keep, -1), nms_threshold
        return ctx.unpack(ours.multiclass_nms(x, y, *limits, normalized, nms_eta, max(label, -1)))

    boxes, emit = with_width(ctx, boxes, 4, "boxes"), ctx.builder.emit_te
    if len(ctx.shape(scores)) != 2:
        out, index, counts = suppress(boxes, scores, keep_top_k, background_label)
        return *unpadded(ctx, counts, out, index), counts

    rows, classes = ctx.shape(scores)
    boxes = ctx.require_shape(boxes, [rows, classes, 4], "boxes")
    ctx.require(rows * classes < 2**31, "the boxes must number under 2**31")
    offsets = _offsets(ctx, rois_num, rows)
    longest = length_of(ctx, relax.op.max(emit(span_lengths, offsets)))
    # Each class of each image goes through the operator as an image of one class.
    apart = ctx.unpack(emit(split_by_class, boxes, scores, offsets, longest, background_label))
    _, index, kept = suppress(apart[0], apart[1], -1, -1)
    counts = relax.op.sum(relax.op.reshape(kept, [ctx.shape(offsets)[0] - 1, classes]), [1])
    if 0 <= keep_top_k < 2**31:
        counts = relax.op.minimum(counts, constant(keep_top_k, "int32"))
    counts = ctx.emit(counts)
    total = length_of(ctx, relax.op.sum(counts))
    merged = emit(merge_classes, boxes, scores, offsets, index, kept, counts, longest, total)
    return *ctx.unpack(merged), counts


def unpadded(ctx: Context, counts: relax.Expr, *padded: relax.Expr) -> tuple[relax.Expr, ...]:
    """The rows that `counts` says are in use, of several results that have rows for each image."""
    total = length_of(ctx, relax.op.sum(counts))
    return ctx.unpack(ctx.builder.emit_te(unpad_rows, counts, total, *padded))


def length_of(ctx: Context, count: relax.Expr) -> Extent:
    """A count that the model computes, as an extent."""
    [length] = ctx.new_shape(ctx.extents(ctx.emit(count), "a count"), "the result")
    return length


def _offsets(ctx: Context, rois_num: relax.Expr | None, rows: Extent) -> relax.Expr:
    """The first row of each image, and then `rows`."""
    if rois_num is None:
        if (lod := ctx.lod(0)) is None:
            raise InvalidValueError("scores [M, C] need rois_num, or boxes that declare a LoD")
    elif len(ctx.shape(rois_num)) != 1 or "int" not in ctx.dtype(rois_num):
        raise InvalidValueError("rois_num must hold an integer for each image")
    else:
        lod = ctx.builder.emit_te(running_sum, rois_num)
    ctx.require(ctx.shape(lod)[0] > 1, "there must be an image")
    check = Arguments("multiclass_nms" if rois_num is None else "rois_num, summed to a lod")

    def offsets(lod: te.Tensor, rows: Extent) -> te.Tensor:
        return row_offsets(check, lod, int64(rows))

    return ctx.builder.emit_te(offsets, lod, rows)


@register_converter("pd_op.matrix_nms")
def matrix_nms(
    ctx: Context,
    bboxes: relax.Expr,
    scores: relax.Expr,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[relax.Expr, ...]:
    limits = score_threshold, post_threshold, max(nms_top_k, -1), max(keep_top_k, -1)
    options = use_gaussian, gaussian_sigma, max(background_label, -1), normalized
    call = ours.matrix_nms(with_width(ctx, bboxes, 4, "bboxes"), scores, *limits, *options)
    out, index, counts = ctx.unpack(call)
    return *unpadded(ctx, counts, out, index), counts


@register_converter("pd_op.nms")
def nms(ctx: Context, boxes: relax.Expr, *, threshold: float = 1.0) -> relax.Expr:
    """The boxes are taken in the order given."""
    boxes = with_width(ctx, boxes, 4, "boxes")
    kept, counts = ctx.unpack(ctx.builder.emit_te(nms_in_order, boxes, threshold))
    count = length_of(ctx, ctx.builder.emit_te(first_rows, counts, 1))
    return relax.op.astype(ctx.builder.emit_te(first_rows, kept, count, 0), "int64")
