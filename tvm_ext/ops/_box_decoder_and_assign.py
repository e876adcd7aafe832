"""Decoding a box for each class, and picking the best class's."""

from tvm import te, tirx

from .._tirkit import WIDE_FLOATS, dtype_of, equal, int64
from .._vmath import at_most, exp
from ._arguments import Arguments
from ._boxes import decoded_corner
from ._guards import Requirement, guarded
from ._table import operator

_check = Arguments("box_decoder_and_assign")
_NO_CLASS = 2**31 - 1


@operator(WIDE_FLOATS, vision=True)
def box_decoder_and_assign(
    prior_box: te.Tensor,
    prior_box_var: te.Tensor,
    target_box: te.Tensor,
    box_score: te.Tensor,
    box_clip: float = 4.135,
) -> tuple[te.Tensor, te.Tensor]:
    """Decode each class's offsets against a pixel box, and pick the best-scoring class's box.

    The inputs are `[R, 4]`, `[4]`, `[R, 4 * C]` and `[R, C]`, and the results are `decoded`
    (`[R, 4 * C]`) and `assigned` (`[R, 4]`). `box_clip` caps the logarithm of a side's growth.
    Class 0 is the background and is never picked, nor is a score of -1 or less, or NaN. The lowest
    class wins a tie, and with no class to pick the prior box is kept.
    """
    _check.tensor("prior_box", prior_box, WIDE_FLOATS, ("R", 4))
    dtype = dtype_of(prior_box)
    _check.tensor("prior_box_var", prior_box_var, [dtype], (4,))
    _check.tensor("target_box", target_box, [dtype], ("R", "4 * C"))
    _check.tensor("box_score", box_score, [dtype], ("R", "C"))
    cap = tirx.const(_check.real("box_clip", box_clip), dtype)
    rows, classes = prior_box.shape[0], box_score.shape[1]
    each_row = "must have a row for each prior box"
    requirements = [
        Requirement(equal(target_box.shape[0], rows), "target_box", each_row),
        Requirement(equal(box_score.shape[0], rows), "box_score", each_row),
        Requirement(int64(classes) > 0, "box_score", "must have a column for the background"),
        Requirement(int64(classes) < _NO_CLASS, "box_score", "must have under 2**31 columns"),
        Requirement(
            equal(target_box.shape[1], int64(classes) * 4),
            "target_box",
            "must have 4 columns for each column of box_score",
        ),
    ]
    variance = guarded(_check, prior_box_var, requirements)

    def corner(row: tirx.Expr, label: tirx.Expr, k: tirx.Expr) -> tirx.Expr:
        shift, growth = (variance[e] * target_box[row, label * 4 + e] for e in (k % 2, k % 2 + 2))
        return decoded_corner(prior_box, row, k, shift, exp(at_most(growth, cap)), pixel=1)

    best = _best_class(box_score)

    def assign(row: tirx.Var, k: tirx.Var) -> tirx.Expr:
        label = best[row].astype(classes.ty)
        return tirx.if_then_else(best[row] < _NO_CLASS, corner(row, label, k), prior_box[row, k])

    decoded = te.compute((rows, classes * 4), lambda r, j: corner(r, j // 4, j % 4), name="decoded")
    return decoded, te.compute((rows, 4), assign, name="assigned")


def _best_class(score: te.Tensor) -> te.Tensor:
    """Two plain reductions, which vectorize where one argmax would not."""
    floor = tirx.const(-1, dtype_of(score))

    def counts(row: tirx.Var, label: tirx.Var) -> tirx.Expr:
        return tirx.all(label.astype("int32") > 0, score[row, label] > floor)

    def top(row: tirx.Var) -> tirx.Expr:
        label = te.reduce_axis((0, score.shape[1]), "label")
        return te.max(tirx.Select(counts(row, label.var), score(row, label), floor), axis=label)

    top_score = te.compute(score.shape[:1], top, name="top_score")

    def first(row: tirx.Var) -> tirx.Expr:
        label = te.reduce_axis((0, score.shape[1]), "label")
        is_top = tirx.all(counts(row, label.var), score[row, label] >= top_score[row])
        return te.min(tirx.Select(is_top, label.var.astype("int32"), _NO_CLASS), axis=label)

    return te.compute(score.shape[:1], first, name="best_class")
