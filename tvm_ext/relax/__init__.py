"""Our operators in Relax, with the signatures of `tvm_ext.ops`.

Each takes Relax expressions for its tensors and returns a call to emit. Given a tensor of
`relax.frontend.nn`, it returns one.
"""

from ._table import FORWARD as _FORWARD

__all__ = [
    "bipartite_match",
    "box_clip",
    "box_coder",
    "box_decoder_and_assign",
    "bpr_loss",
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
cbrt = _FORWARD["cbrt"].builder()
fill_constant = _FORWARD["fill_constant"].builder()
iou_similarity = _FORWARD["iou_similarity"].builder()
multiclass_nms = _FORWARD["multiclass_nms"].builder()
prior_box = _FORWARD["prior_box"].builder()
yolo_box = _FORWARD["yolo_box"].builder()
