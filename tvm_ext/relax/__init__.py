"""Our operators in Relax, with the signatures of `tvm_ext.ops`.

Each takes Relax expressions for its tensors and returns a call to emit. Given a tensor of
`relax.frontend.nn`, it returns one.
"""

from ._collectives import CollectivesToCCL, IsolateCollectives
from ._table import FORWARD as _FORWARD

__all__ = [
    "CollectivesToCCL",
    "IsolateCollectives",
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

bipartite_match = _FORWARD["bipartite_match"].builder()
box_clip = _FORWARD["box_clip"].builder()
box_coder = _FORWARD["box_coder"].builder()
box_decoder_and_assign = _FORWARD["box_decoder_and_assign"].builder()
bpr_loss = _FORWARD["bpr_loss"].builder()
c_allgather = _FORWARD["c_allgather"].builder()
c_allreduce_max = _FORWARD["c_allreduce_max"].builder()
c_allreduce_min = _FORWARD["c_allreduce_min"].builder()
c_allreduce_prod = _FORWARD["c_allreduce_prod"].builder()
c_allreduce_sum = _FORWARD["c_allreduce_sum"].builder()
cbrt = _FORWARD["cbrt"].builder()
fill_constant = _FORWARD["fill_constant"].builder()
iou_similarity = _FORWARD["iou_similarity"].builder()
multiclass_nms = _FORWARD["multiclass_nms"].builder()
prior_box = _FORWARD["prior_box"].builder()
yolo_box = _FORWARD["yolo_box"].builder()
