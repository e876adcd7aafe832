"""Non-maximum suppression that gives the places of the boxes that it keeps."""

from .. import ops
from .._tirkit import Extent, least
from ._indexing import gathered, places_of
from ._sorting import ranked
from ._terms import Term, arange, stack, where


def suppress_by_class(
    corners: Term, scores: Term, limit: Extent, overlap: Term, least_score: Term | None
) -> Term:
    """The image, the class and the box of each that is kept, by class and then by score.

    `corners` is `[images, boxes, 4]`, the lesser corner first, and `scores` is
    `[images, classes, boxes]`. Each class keeps up to `limit` of the boxes that score above
    `least_score`, and drops those whose IoU with a kept one exceeds `overlap`.
    """
    ctx = scores.ctx
    scores.require_rank("scores", 3)
    images, classes, count = scores.shape
    corners, rows = corners.require([images, count, 4], "boxes"), images * classes
    scores = scores.reshape([rows, count])
    is_usable = scores.equals(scores) if least_score is None else scores > least_score
    counts = is_usable.astype("int64").sum([1])
    # Most boxes of a detector score too low, and need no sorting.
    most = ctx.count_in(counts.reduce("max", keep=True).at_least(0).expr, count)
    _, order = ranked(where(is_usable, scores, scores.like(float("nan"))) * -1, 1, most, False)
    divisor = counts.like(classes).at_least(1)
    boxes = gathered(corners, [(arange(ctx, rows) // divisor).unsqueeze(1), order])
    [limit] = ctx.new_shape([least(limit, most)], "the number of boxes")
    threshold = overlap.astype(boxes.dtype).reshape([1])
    kept, totals = boxes.compute(ops.keep_by_overlap, counts, limit, threshold)
    row, slot = places_of(arange(ctx, limit) < totals.part(0, 0, rows).astype("int64").unsqueeze(1))
    box = gathered(order, [row, gathered(kept, [row, slot]).astype("int64")])
    return stack([row // divisor, row % divisor, box], 1)
