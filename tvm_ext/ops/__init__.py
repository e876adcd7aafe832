"""What to compute: operators that take and return `te.Tensor`, as TOPI's do."""

from ._bipartite_match import bipartite_match
from ._box_clip import box_clip
from ._box_coder import box_coder
from ._box_decoder_and_assign import box_decoder_and_assign
from ._bpr_loss import bpr_loss
from ._cbrt import cbrt
from ._collectives import (
    c_allgather,
    c_allreduce_max,
    c_allreduce_min,
    c_allreduce_prod,
    c_allreduce_sum,
)
from ._fill_constant import fill_constant
from ._iou_similarity import iou_similarity
from ._multiclass_nms import multiclass_nms
from ._prior_box import prior_box
from ._yolo_box import yolo_box

__all__ = [
    "bipartite_match",
    "box_clip",
    "box_coder",
    "box_decoder_and_assign",
    "bpr_loss",
    "c_allgather",
    "c_allreduce_max",
    "c_allreduce_min",
    "c_allreduce_prod",
    "c_allreduce_sum",
    "cbrt",
    "fill_constant",
    "iou_similarity",
    "multiclass_nms",
    "prior_box",
    "yolo_box",
]
