"""Programs that real Paddle exports and prints for the tests, but does not run.

Each gives its inputs and its outputs, or `None` if this version of Paddle lacks its operators.
"""

from .building import NMS_OUTPUTS, is_legacy, legacy


def control_flow(p):
    x = p.static.data("x", [-1, 3])
    y = p.static.nn.cond(x.sum() > 0, lambda: x * 2, lambda: p.lgamma(x))
    start = [p.full([1], 0, "int64"), y]
    _, y = p.static.nn.while_loop(lambda i, y: i < 3, lambda i, y: [i + 1, p.lgamma(y)], start)
    array = p.tensor.array_write(y, start[0])
    return [x], [p.concat(p.split(y, 3, axis=1)), p.digamma(x), p.tensor.array_length(array)]


def detection(p):
    if not is_legacy(p):
        return None
    boxes = p.static.data("boxes", [-1, 4], lod_level=1)
    shapes = {"prior": [6, 4], "info": [-1, 3], "var": [4], "deltas": [6, 8], "score": [6, 2]}
    shapes |= {"image": [1, 14, 4, 4], "batch": [1, 6, 4], "scores": [1, 2, 6]}
    v = {name: p.static.data(name, shape) for name, shape in shapes.items()}
    label, size = p.static.data("label", [6, 1], "int64"), p.static.data("size", [1, 2], "int32")
    nms = {"score_threshold": 0.5, "nms_top_k": 4, "keep_top_k": 3}
    nms_inputs = {"BBoxes": v["batch"], "Scores": v["scores"]}
    [iou] = legacy(p, "iou_similarity", {"X": boxes, "Y": v["prior"]})
    decoder_inputs = {
        "PriorBox": v["prior"],
        "PriorBoxVar": v["var"],
        "TargetBox": v["deltas"],
        "BoxScore": v["score"],
    }
    matches = ["ColToRowMatchIndices:int32", "ColToRowMatchDist"]
    outputs = [
        *legacy(p, "bipartite_match", {"DistMat": iou}, matches),
        *legacy(p, "box_clip", {"Input": boxes, "ImInfo": v["info"]}, ["Output"]),
        *legacy(p, "box_decoder_and_assign", decoder_inputs, ["DecodeBox", "OutputAssignBox"]),
        *legacy(p, "bpr_loss", {"X": v["score"], "Label": label}, ["Y"]),
        p.vision.ops.box_coder(v["prior"], [0.5] * 4, boxes),
        *p.vision.ops.prior_box(v["image"], v["image"], [2.0]),
        *p.vision.ops.yolo_box(v["image"], size, [1, 2, 3, 4], 2, 0.5, 8),
        *legacy(p, "multiclass_nms", nms_inputs, **nms),
        *legacy(p, "multiclass_nms2", nms_inputs, ["Out", "Index:int32"], **nms),
        *legacy(p, "multiclass_nms3", nms_inputs, NMS_OUTPUTS, **nms),
        *legacy(p, "c_allreduce_min", {"X": v["var"]}, ring_id=3, use_calc_stream=True),
        *legacy(p, "c_allgather", {"X": v["var"]}, nranks=2),
        p.full([p.shape(boxes)[0], 2], 1.5),
    ]
    return [boxes, *v.values(), label, size], outputs


UNRUN = {"control_flow": control_flow, "detection": detection}
