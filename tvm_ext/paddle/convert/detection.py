"""The operators of `tvm_ext.ops`: boxes, matching, and two that belong to no family."""

from collections.abc import Sequence

from tvm import relax, te

from ... import relax as ours
from ...errors import UnsupportedError
from ...ops._serial import Buffer, Variable, int64, loop, serial_kernel, store
from .context import Context
from .extents import Extent
from .registry import register_converter


def _results(ctx: Context, call: relax.Expr) -> tuple[relax.Expr, ...]:
    results = ctx.emit(call)
    return tuple(ctx.emit(results[index]) for index in range(len(results.ty.fields)))


@register_converter("pd_op.cbrt")
def cbrt(ctx: Context, x: relax.Expr) -> relax.Expr:
    return ours.cbrt(x)


@register_converter("pd_op.bpr_loss")
def bpr_loss(ctx: Context, x: relax.Expr, label: relax.Expr) -> relax.Expr:
    return ours.bpr_loss(x, label)


@register_converter("pd_op.bipartite_match")
def bipartite_match(
    ctx: Context, dist: relax.Expr, *, match_type: str = "bipartite", dist_threshold: float = 0.5
) -> tuple[relax.Expr, ...]:
    return _results(ctx, ours.bipartite_match(dist, ctx.lod(0), match_type, dist_threshold))


@register_converter("pd_op.box_clip")
def box_clip(ctx: Context, boxes: relax.Expr, im_info: relax.Expr) -> relax.Expr:
    return ours.box_clip(boxes, im_info, ctx.lod(0))


@register_converter("pd_op.iou_similarity")
def iou_similarity(
    ctx: Context, x: relax.Expr, y: relax.Expr, *, box_normalized: bool
) -> relax.Expr:
    return ours.iou_similarity(x, y, box_normalized)


@register_converter("pd_op.box_coder")
def box_coder(
    ctx: Context,
    priors: relax.Expr,
    prior_variance: relax.Expr | None,
    targets: relax.Expr,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: Sequence[float],
) -> relax.Expr:
    spread = (variance or None) if prior_variance is None else prior_variance
    return ours.box_coder(priors, spread, targets, code_type, box_normalized, axis)


@register_converter("pd_op.box_decoder_and_assign")
def box_decoder_and_assign(
    ctx: Context,
    priors: relax.Expr,
    prior_variance: relax.Expr,
    targets: relax.Expr,
    scores: relax.Expr,
    *,
    box_clip: float = 4.135,
) -> tuple[relax.Expr, ...]:
    call = ours.box_decoder_and_assign(priors, prior_variance, targets, scores, box_clip)
    return _results(ctx, call)


@register_converter("pd_op.prior_box")
def prior_box(
    ctx: Context,
    x: relax.Expr,
    image: relax.Expr,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    min_max_aspect_ratios_order: bool,
) -> tuple[relax.Expr, ...]:
    sizes = min_sizes, max_sizes or None, aspect_ratios
    placing = (step_w, step_h), offset, min_max_aspect_ratios_order
    return _results(ctx, ours.prior_box(x, image, *sizes, variances, flip, clip, *placing))


@register_converter("pd_op.yolo_box")
def yolo_box(
    ctx: Context,
    x: relax.Expr,
    img_size: relax.Expr,
    *,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[relax.Expr, ...]:
    options = conf_thresh, downsample_ratio, clip_bbox, scale_x_y, iou_aware, iou_aware_factor
    return _results(ctx, ours.yolo_box(x, img_size, anchors, class_num, *options))


def _unpad(out: te.Tensor, index: te.Tensor, counts: te.Tensor, total: Extent) -> list[te.Tensor]:
    """The first `counts[i]` rows of each image `i`, end to end."""

    def body(out: Buffer, index: Buffer, counts: Buffer, rows: Buffer, places: Buffer) -> None:
        row = Variable(int64(0))
        with loop(counts.shape[0]) as image, loop(counts[image]) as k:
            with loop(6) as column:
                store(rows, [row.value, column], out[image, k, column])
            store(places, [row.value, 0], index[image, k])
            row.value = row.value + 1

    results = {"rows": ([total, 6], str(out.dtype)), "places": ([total, 1], "int32")}
    return serial_kernel("unpad", body, {"out": out, "index": index, "counts": counts}, results)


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
    """Paddle's results have a row for each detection, so their length comes from the data."""
    if rois_num is not None or len(ctx.shape(scores)) == 2:
        raise UnsupportedError("only boxes [N, M, 4] with scores [N, C, M] are supported")
    limits = score_threshold, max(nms_top_k, -1), max(keep_top_k, -1), nms_threshold
    call = ours.multiclass_nms(boxes, scores, *limits, normalized, nms_eta, background_label)
    out, index, counts = _results(ctx, call)
    total = ctx.new_shape(ctx.extents(ctx.emit(relax.op.sum(counts)), "the count"), "the result")
    return *_results(ctx, ctx.builder.emit_te(_unpad, out, index, counts, *total)), counts
