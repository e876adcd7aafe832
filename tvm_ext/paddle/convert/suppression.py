"""Non-maximum suppression. Paddle gives a row for each detection, so data decide the length."""

from tvm import te

from ... import relax as ours
from ..._tirkit import Extent, int64
from ...errors import InvalidValueError
from ...lowering import Term, length_of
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
from .dialect import as_terms, movement


@movement("multiclass_nms3")
def multiclass_nms(
    ctx: Context,
    boxes: Term,
    scores: Term,
    rois_num: Term | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Term, ...]:
    """Scores are `[N, C, M]`, or `[M, C]` for regions that have a box for each class.

    Only regions are split into images, by `rois_num` or else by the LoD of `boxes`.
    """

    def suppress(x: Term, y: Term, keep: int, label: int) -> tuple[Term, ...]:
        limits = score_threshold, max(nms_top_k, -1), max(keep, -1), nms_threshold
        return x.apply_several(ours.multiclass_nms, y, *limits, normalized, nms_eta, max(label, -1))

    boxes = with_width(boxes, 4, "boxes")
    if scores.rank != 2:
        out, index, counts = suppress(boxes, scores, keep_top_k, background_label)
        return *unpadded(counts, out, index), counts
    rows, classes = scores.shape
    boxes = boxes.require([rows, classes, 4], "boxes")
    ctx.require(rows * classes < 2**31, "the boxes must number under 2**31")
    offsets = _offsets(ctx, rois_num, rows)
    longest = length_of(offsets.compute(span_lengths).reduce("max"))
    # Each class of each image goes through the operator as an image of one class.
    apart = boxes.compute(split_by_class, scores, offsets, longest, background_label)
    _, index, kept = suppress(apart[0], apart[1], -1, -1)
    counts = kept.reshape([offsets.size - 1, classes]).sum([1])
    counts = counts.at_most(keep_top_k) if 0 <= keep_top_k < 2**31 else counts
    most = counts.size * keep_top_k if 0 <= keep_top_k < 2**31 else rows * classes
    total = length_of(counts.sum(), most)
    return *boxes.compute(
        merge_classes, scores, offsets, index, kept, counts, longest, total
    ), counts


def unpadded(counts: Term, *padded: Term) -> tuple[Term, ...]:
    """The rows that `counts` says are in use, of several results that have rows for each image."""
    images, rows, *_ = padded[0].shape
    return counts.compute(unpad_rows, length_of(counts.sum(), images * rows), *padded)


def _offsets(ctx: Context, rois_num: Term | None, rows: Extent) -> Term:
    """The first row of each image, and then `rows`."""
    if rois_num is None:
        if (lod := as_terms(ctx, ctx.lod(0))) is None:
            raise InvalidValueError("scores [M, C] need rois_num, or boxes that declare a LoD")
    elif rois_num.rank != 1 or "int" not in rois_num.dtype:
        raise InvalidValueError("rois_num must hold an integer for each image")
    else:
        lod = rois_num.compute(running_sum)
    ctx.require(lod.shape[0] > 1, "there must be an image")
    check = Arguments("multiclass_nms" if rois_num is None else "rois_num, summed to a lod")

    def offsets(lod: te.Tensor, rows: Extent) -> te.Tensor:
        return row_offsets(check, lod, int64(rows))

    return lod.compute(offsets, rows)


@movement("matrix_nms")
def matrix_nms(
    bboxes: Term,
    scores: Term,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Term, ...]:
    limits = score_threshold, post_threshold, max(nms_top_k, -1), max(keep_top_k, -1)
    options = use_gaussian, gaussian_sigma, max(background_label, -1), normalized
    bboxes = with_width(bboxes, 4, "bboxes")
    out, index, counts = bboxes.apply_several(ours.matrix_nms, scores, *limits, *options)
    return *unpadded(counts, out, index), counts


@movement("nms")
def nms(boxes: Term, *, threshold: float = 1.0) -> Term:
    """The boxes are taken in the order given."""
    kept, counts = with_width(boxes, 4, "boxes").compute(nms_in_order, threshold)
    count = length_of(counts.compute(first_rows, 1), boxes.shape[0])
    return kept.compute(first_rows, count, 0).astype("int64")
