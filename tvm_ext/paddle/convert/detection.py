"""Boxes: making, coding, clipping and matching them."""

from collections.abc import Sequence
from typing import Any

from ... import relax as ours
from ...lowering import Term
from .context import Context
from .dialect import movement


def with_width(x: Term, width: int, name: str) -> Term:
    """`x`, whose last extent must be `width`. A program may have left it dynamic."""
    return x.require([*x.shape[:-1], width], name)


@movement("bipartite_match")
def bipartite_match(
    ctx: Context, dist: Term, *, match_type: str = "bipartite", dist_threshold: float = 0.5
) -> tuple[Term, ...]:
    return dist.apply_several(ours.bipartite_match, ctx.lod(0), match_type, dist_threshold)


@movement("box_clip")
def box_clip(ctx: Context, boxes: Term, im_info: Term) -> Term:
    boxes, im_info = with_width(boxes, 4, "boxes"), with_width(im_info, 3, "im_info")
    return boxes.apply(ours.box_clip, im_info, ctx.lod(0))


@movement("iou_similarity")
def iou_similarity(x: Term, y: Term, *, box_normalized: bool) -> Term:
    x, y = with_width(x, 4, "x"), with_width(y, 4, "y")
    return x.apply(ours.iou_similarity, y, box_normalized)


@movement("box_coder")
def box_coder(
    priors: Term,
    prior_variance: Term | None,
    targets: Term,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: Sequence[float],
) -> Term:
    priors, targets = with_width(priors, 4, "priors"), with_width(targets, 4, "targets")
    variances: Any = variance or None
    if prior_variance is not None:
        variances = with_width(prior_variance, 4, "prior_variance")
    return priors.apply(ours.box_coder, variances, targets, code_type, box_normalized, axis)


@movement("box_decoder_and_assign")
def box_decoder_and_assign(
    priors: Term,
    prior_variance: Term,
    targets: Term,
    scores: Term,
    *,
    box_clip: float = 4.135,
) -> tuple[Term, ...]:
    priors = with_width(priors, 4, "priors")
    prior_variance = with_width(prior_variance, 4, "prior_variance")
    return priors.apply_several(
        ours.box_decoder_and_assign, prior_variance, targets, scores, box_clip
    )


@movement("prior_box")
def prior_box(
    x: Term,
    image: Term,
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
) -> tuple[Term, ...]:
    sizes = min_sizes, max_sizes or None, aspect_ratios
    placing = (step_w, step_h), offset, min_max_aspect_ratios_order
    return x.apply_several(ours.prior_box, image, *sizes, variances, flip, clip, *placing)


@movement("yolo_box")
def yolo_box(
    x: Term,
    img_size: Term,
    *,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[Term, ...]:
    img_size = with_width(img_size, 2, "img_size")
    options = conf_thresh, downsample_ratio, clip_bbox, scale_x_y, iou_aware, iou_aware_factor
    return x.apply_several(ours.yolo_box, img_size, anchors, class_num, *options)
