"""Non-maximum suppression. Paddle gives a row for each detection, so data decide the length."""

import math

from tvm import relax, te, tirx

from ... import relax as ours
from ...errors import InvalidValueError
from ...ops._arguments import Arguments
from ...ops._guards import equal, row_offsets
from ...ops._heap import Heap
from ...ops._serial import Buffer, Variable, each_element, int64, loop, serial_kernel, store, when
from .context import Context
from .detection import with_width
from .extents import Extent
from .folding import constant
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
        total = _length(ctx, relax.op.sum(counts))
        return *ctx.unpack(emit(_unpad, out, index, counts, total)), counts

    rows, classes = ctx.shape(scores)
    boxes = ctx.require_shape(boxes, [rows, classes, 4], "boxes")
    ctx.require(rows * classes < 2**31, "the boxes must number under 2**31")
    offsets = _offsets(ctx, rois_num, rows)
    longest = _length(ctx, relax.op.max(emit(_spans, offsets)))
    # Each class of each image goes through the operator as an image of one class.
    apart = ctx.unpack(emit(_by_class, boxes, scores, offsets, longest, background_label))
    _, index, kept = suppress(apart[0], apart[1], -1, -1)
    counts = relax.op.sum(relax.op.reshape(kept, [ctx.shape(offsets)[0] - 1, classes]), [1])
    if 0 <= keep_top_k < 2**31:
        counts = relax.op.minimum(counts, constant(keep_top_k, "int32"))
    counts = ctx.emit(counts)
    total = _length(ctx, relax.op.sum(counts))
    merged = emit(_merge, boxes, scores, offsets, index, kept, counts, longest, total)
    return *ctx.unpack(merged), counts


def _length(ctx: Context, count: relax.Expr) -> Extent:
    [length] = ctx.new_shape(ctx.extents(ctx.emit(count), "a count"), "the result")
    return length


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


def _offsets(ctx: Context, rois_num: relax.Expr | None, rows: Extent) -> relax.Expr:
    """The first row of each image, and then `rows`."""
    if rois_num is None:
        if (lod := ctx.lod(0)) is None:
            raise InvalidValueError("scores [M, C] need rois_num, or boxes that declare a LoD")
    elif len(ctx.shape(rois_num)) != 1 or "int" not in ctx.dtype(rois_num):
        raise InvalidValueError("rois_num must hold an integer for each image")
    else:
        lod = ctx.builder.emit_te(_running_sum, rois_num)
    ctx.require(ctx.shape(lod)[0] > 1, "there must be an image")
    check = Arguments("multiclass_nms" if rois_num is None else "rois_num, summed to a lod")

    def offsets(lod: te.Tensor, rows: Extent) -> te.Tensor:
        return row_offsets(check, lod, int64(rows))

    return ctx.builder.emit_te(offsets, lod, rows)


def _running_sum(counts: te.Tensor) -> te.Tensor:
    def body(counts: Buffer, sums: Buffer) -> None:
        store(sums, [0], 0)
        with loop(counts.shape[0]) as i:
            store(sums, [i + 1], sums[i] + int64(counts[i]))

    results = {"sums": ([counts.shape[0] + 1], "int64")}
    return serial_kernel("running_sum", body, {"counts": counts}, results)[0]


def _spans(offsets: te.Tensor) -> te.Tensor:
    return te.compute([offsets.shape[0] - 1], lambda i: offsets[i + 1] - offsets[i], name="spans")


def _by_class(
    boxes: te.Tensor, scores: te.Tensor, offsets: te.Tensor, longest: Extent, background: int
) -> list[te.Tensor]:
    """Boxes `[N * C, longest, 4]`, and scores `[N * C, 1, longest]` padded with -inf."""
    groups, dtype = (offsets.shape[0] - 1) * scores.shape[1], str(scores.dtype)

    def body(
        boxes: Buffer, scores: Buffer, offsets: Buffer, corners: Buffer, ranks: Buffer
    ) -> None:
        with each_element(ranks.shape) as at:
            store(ranks, at, -math.inf)
        with each_element(corners.shape) as at:
            store(corners, at, 0)
        classes = scores.shape[1]
        with (
            each_element([offsets.shape[0] - 1, classes]) as (image, label),
            when(tirx.Not(equal(label, background))),
            loop(offsets[image + 1] - offsets[image]) as i,
        ):
            group, row = image * classes + label, offsets[image] + i
            store(ranks, [group, 0, i], scores[row, label])
            for k in range(4):
                store(corners, [group, i, k], boxes[row, label, k])

    inputs = {"boxes": boxes, "scores": scores, "offsets": offsets}
    results = {"corners": ([groups, longest, 4], dtype), "ranks": ([groups, 1, longest], dtype)}
    return serial_kernel("by_class", body, inputs, results)


def _merge(
    boxes: te.Tensor,
    scores: te.Tensor,
    offsets: te.Tensor,
    index: te.Tensor,
    kept: te.Tensor,
    counts: te.Tensor,
    longest: Extent,
    total: Extent,
) -> list[te.Tensor]:
    """The `counts[i]` best of the boxes that image `i` has kept, by class and then by row."""
    classes, width = int64(scores.shape[1]), tirx.max(int64(longest), 1)

    def body(*buffers: Buffer) -> None:
        boxes, scores, offsets, index, kept, counts, rows, places, waiting, chosen = buffers
        written = Variable(int64(0))
        with loop(counts.shape[0]) as image:
            # A candidate is `label * width + i`, so ties go to the lower class, as in Paddle.
            first, found = offsets[image], Variable(int64(0))
            with loop(classes) as label, loop(kept[image * classes + label]) as k:
                place = int64(index[image * classes + label, k]) % width
                store(waiting, [0, found.value], label * width + place)
                found.value += 1
            heap = Heap(
                waiting,
                int64(0),
                found.value,
                lambda n: scores[first + n % width, n // width].astype("float32"),
            )
            with loop(classes * width) as n:
                store(chosen, [n], 0)
            with loop(counts[image]):
                store(chosen, [heap.pop()], 1)
            with loop(classes) as label, loop(width) as i, when(chosen[label * width + i] > 0):
                box = [boxes[first + i, label, k] for k in range(4)]
                for k, value in enumerate([label, scores[first + i, label], *box]):
                    store(rows, [written.value, k], value)
                store(places, [written.value, 0], (first + i) * classes + label)
                written.value += 1

    inputs = {"boxes": boxes, "scores": scores, "offsets": offsets}
    inputs |= {"index": index, "kept": kept, "counts": counts}
    results = {
        "rows": ([total, 6], str(scores.dtype)),
        "places": ([total, 1], "int32"),
        "waiting": ([1, classes * width + 1], "int64"),
        "chosen": ([classes * width + 1], "int32"),
    }
    return serial_kernel("merge_regions", body, inputs, results)[:2]
