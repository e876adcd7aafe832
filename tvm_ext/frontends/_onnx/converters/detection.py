"""Regions of interest, and non-maximum suppression."""

from collections.abc import Sequence

from .... import lowering
from ...._tirkit import greatest, same_extent
from ....lowering import Term, check_choice
from .._table import Node, converts, formula


@formula("RoiAlign")
def roi_align(
    node: Node,
    x: Term,
    rois: Term,
    batch_indices: Term,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Term:
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    placement = coordinate_transformation_mode or default
    check_choice("coordinate_transformation_mode", placement, "half_pixel", "output_half_pixel")
    check_choice("mode", mode, "avg")
    rois = rois.require([rois.shape[0], 4], "rois")
    images = batch_indices.require(rois.shape[:1], "batch_indices")
    how = (output_height, output_width), spatial_scale, sampling_ratio, placement == "half_pixel"
    return lowering.roi_align(x, rois, images, *how)


@formula("MaxRoiPool")
def roi_pool(
    x: Term, rois: Term, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Term:
    rois = rois.require([rois.shape[0], 5], "rois")
    images = rois.pick(1, 0).astype("int64")
    return lowering.roi_pool(x, rois.part(1, 1, 4), images, pooled_shape, spatial_scale)


@converts("NonMaxSuppression")
def suppression(
    boxes: Term,
    scores: Term,
    max_output_boxes_per_class: Term | None = None,
    iou_threshold: Term | None = None,
    score_threshold: Term | None = None,
    *,
    center_point_box: int = 0,
) -> Term:
    def number(x: Term | None, dtype: str) -> Term | None:
        return None if x is None or same_extent(x.size, 0) else x.item(dtype)

    boxes.require_rank("boxes", 3)
    boxes = lowering.widened(boxes.require([*boxes.shape[:2], 4], "boxes"))
    first, second = boxes.part(2, 0, 2), boxes.part(2, 2, 2)
    if center_point_box:
        ends = [first - second / 2, first + second / 2]
    else:
        ends = [first.at_most(second), first.at_least(second)]
    most = number(max_output_boxes_per_class, "int64")
    # An exporter writes the largest integer for no limit.
    limit = 0 if most is None else lowering.extent(most.at_least(0).at_most(2**31), "the limit")
    return lowering.suppress_by_class(
        lowering.concat(ends, 2),
        scores.astype(boxes.dtype),
        greatest(limit, 0),
        number(iou_threshold, boxes.dtype) or boxes.like(0),
        number(score_threshold, boxes.dtype),
    )
