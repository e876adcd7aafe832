"""Decoding the output of a YOLO head."""

from collections.abc import Sequence

import numpy as np
from tvm import te, tirx

from .._tirkit import WIDE_FLOATS, dtype_of, equal, static, unravel
from .._vmath import exp, sigmoid, softplus
from ._arguments import Arguments
from ._boxes import by_axis, constants
from ._guards import Requirement, guarded
from ._table import operator

_check = Arguments("yolo_box")
_MAX_ANCHORS = 1024  # their sizes are constants in the kernel
_OBJECTNESS = 4  # an anchor's channels are tx, ty, tw, th, this one, then the classes


@operator(WIDE_FLOATS, vision=True)
def yolo_box(
    x: te.Tensor,
    img_size: te.Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[te.Tensor, te.Tensor]:
    """Decode `x` (`[N, A * (5 + class_num), H, W]`) into boxes in pixels, and class scores.

    `anchors` lists A widths and heights in turn, and `img_size` is int32 `[N, 2]`, height first.
    The results are `[N, A * H * W, 4]` and `[N, A * H * W, class_num]`, and are 0 where the
    confidence is below `conf_thresh`. With `iou_aware`, A channels of IoU logits come first, and
    have the weight `iou_aware_factor` in the confidence.
    """
    _check.tensor("x", x, WIDE_FLOATS, ("N", "C", "H", "W"))
    _check.tensor("img_size", img_size, ["int32"], ("N", 2))
    sides = [_check.integer("anchors", side, 0) for side in _check.sequence("anchors", anchors)]
    if len(sides) % 2 or not 0 < len(sides) <= 2 * _MAX_ANCHORS:
        cause = f"must list 1 to {_MAX_ANCHORS} pairs of width and height, not {len(sides)} numbers"
        raise _check.bad_value("anchors", cause)
    class_num = _check.integer("class_num", class_num, 1)
    stride = _check.integer("downsample_ratio", downsample_ratio, 1)
    clip_bbox, iou_aware = _check.flag("clip_bbox", clip_bbox), _check.flag("iou_aware", iou_aware)
    scale = _check.real("scale_x_y", scale_x_y)
    factor = _check.real("iou_aware_factor", iou_aware_factor)
    dtype, count = dtype_of(x), len(sides) // 2
    threshold = tirx.const(_check.real("conf_thresh", conf_thresh), dtype)
    images, channels, height, width = x.shape
    first = count if iou_aware else 0
    wanted = first + count * (5 + class_num)
    requirements = [
        Requirement(
            equal(channels, wanted), "x", f"must have {wanted} channels for these attributes"
        ),
        Requirement(equal(img_size.shape[0], images), "img_size", "must have a row for each image"),
    ]
    sizes = guarded(_check, img_size, requirements)

    def real(value: float) -> tirx.Expr:
        return tirx.const(value, dtype)

    def logit(n: tirx.Expr, a: tirx.Expr, entry: tirx.Expr | int, cell: tirx.Expr) -> tirx.Expr:
        return x(n, first + a * (5 + class_num) + entry, *unravel(cell, (height, width)))

    def pixels(n: tirx.Expr, axis: tirx.Expr) -> tirx.Expr:
        return sizes[n, 1 - axis].astype(dtype)

    def cell_size(n: tirx.Expr, axis: tirx.Expr) -> tirx.Expr:
        return pixels(n, axis) / by_axis(axis, width.astype(dtype), height.astype(dtype))

    def log_confidence(n: tirx.Var, a: tirx.Var, cell: tirx.Var) -> tirx.Expr:
        iou = x(n, a, *unravel(cell, (height, width)))
        weighted = [(1 - factor, logit(n, a, _OBJECTNESS, cell)), (factor, iou)]
        return sum(softplus(-value) * real(-weight) for weight, value in weighted if weight)

    def confidence(n: tirx.Var, a: tirx.Var, cell: tirx.Var) -> tirx.Expr:
        return exp(logs(n, a, cell)) if iou_aware else sigmoid(logit(n, a, _OBJECTNESS, cell))

    def corner_of_cell(axis: tirx.Var, cell: tirx.Var) -> tirx.Expr:
        row, column = _divide(cell, width)
        return by_axis(axis, column, row).astype(dtype) + real(float(np.float32(1 - scale) / 2))

    def centre(n: tirx.Var, a: tirx.Var, axis: tirx.Var, cell: tirx.Var) -> tirx.Expr:
        within = sigmoid(logit(n, a, axis, cell)) * real(scale)
        return (within + grid[axis, cell]) * cell_size(n, axis)

    def half(n: tirx.Var, a: tirx.Var, axis: tirx.Var, cell: tirx.Var) -> tirx.Expr:
        return exp(logit(n, a, axis + 2, cell)) * (anchor[a * 2 + axis] * cell_size(n, axis))

    # These follow the layout of x, in which they vectorize. The results only rearrange them.
    cells, half_sides = height * width, [side / stride / 2 for side in sides]
    anchor = te.compute(
        (len(sides),), lambda i: constants(i, half_sides, dtype), name="yolo_anchor"
    )
    grid = te.compute((2, cells), corner_of_cell, name="yolo_grid")
    logs = te.compute((images, count, cells), log_confidence, name="yolo_log_confidence")
    conf = te.compute(logs.shape, confidence, name="yolo_confidence")
    centres = te.compute((images, count, 2, cells), centre, name="yolo_centre")
    halves = te.compute(centres.shape, half, name="yolo_half")

    def corner(n: tirx.Var, box: tirx.Var, k: tirx.Var) -> tirx.Expr:
        a, cell = _divide(box, cells)
        at = (n, a, k % 2, cell)
        low, high = centres(*at) - halves(*at), centres(*at) + halves(*at)
        if clip_bbox:
            last = pixels(n, k % 2) - real(1)
            low, high = tirx.Select(low > 0, low, real(0)), tirx.Select(high < last, high, last)
        return tirx.Select(conf[n, a, cell] < threshold, real(0), tirx.Select(k < 2, low, high))

    def score(n: tirx.Var, box: tirx.Var, label: tirx.Var) -> tirx.Expr:
        a, cell = _divide(box, cells)
        kept = conf[n, a, cell] * sigmoid(logit(n, a, label + 5, cell))
        return tirx.if_then_else(conf[n, a, cell] < threshold, real(0), kept)

    return (
        te.compute((images, cells * count, 4), corner, name="yolo_box"),
        te.compute((images, cells * count, class_num), score, name="yolo_score"),
    )


def _divide(index: tirx.Expr, extent: tirx.Expr) -> tuple[tirx.Expr, tirx.Expr]:
    """`divmod`. TVM spends many seconds on the signs in a floor division by a symbolic extent."""
    extent = extent + 1 if static(extent) == 0 else extent
    return tirx.truncdiv(index, extent), tirx.truncmod(index, extent)
