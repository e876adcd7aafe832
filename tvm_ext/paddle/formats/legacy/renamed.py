"""Operators that differ from PIR's only in names."""

from collections.abc import Sequence
from typing import Any

from .op import EXPLICIT_NCHW, OLD_POOLING, RULES, LegacyOp, Rule


def _plain(
    name: str,
    inputs: str = "X",
    outputs: str = "Out",
    *,
    rename: dict[str, str] | None = None,
    drop: Sequence[str] = (),
    **defaults: Any,
) -> Rule:
    """The rule for an operator that differs only in names. `drop` lists unused attributes."""

    def translate(op: LegacyOp) -> None:
        for attribute in drop:
            op.attributes.pop(attribute, None)
        op.rename(**(rename or {}))
        op.finish(f"pd_op.{name}", [op.input(slot) for slot in inputs.split()], outputs, **defaults)

    return translate


_TRANSPOSE = _plain("transpose", rename={"axis": "perm"}, drop=["data_format"])
_NMS = _plain("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index NmsRoisNum")

RULES |= {
    "fetch": _plain("fetch", outputs=""),
    "assign": _plain("assign"),
    **{
        name: _plain(name, drop=["is_test"])
        for name in (
            *("abs", "ceil", "cos", "erf", "exp", "floor", "gelu", "log", "logical_not", "relu"),
            *("relu6", "rsqrt", "sigmoid", "silu", "sin", "sqrt", "square", "swish", "tanh"),
        )
    },
    **{
        f"{kind}_{name}": _plain(f"{kind}_{name}", "X Y")
        for kind in ("logical", "bitwise")
        for name in ("and", "or", "xor")
    },
    "hard_swish": _plain("hardswish", drop=["is_test"]),
    "hard_sigmoid": _plain("hardsigmoid", drop=["is_test"], slope=0.2, offset=0.5),
    "prelu": _plain("prelu", "X Alpha", drop=["is_test"]),
    "where": _plain("where", "Condition X Y"),
    "shape": _plain("shape", "Input"),
    "layer_norm": _plain("layer_norm", "X Scale Bias", "Y Mean Variance", drop=["is_test"]),
    "max_pool2d_with_index": _plain(
        "max_pool2d_with_index", "X", "Out Mask", rename={"ksize": "kernel_size"}, adaptive=False
    ),
    "pool3d": _plain("pool3d", rename={"ksize": "kernel_size"}, drop=["is_test"], **OLD_POOLING),
    "mean": _plain("mean", keepdim=False),
    "lookup_table_v2": _plain(
        "embedding",
        "Ids W",
        rename={"is_sparse": "sparse"},
        # These say where a parameter server keeps the table in training.
        drop=[
            *("is_distributed", "remote_prefetch", "trainer_id", "slot", "height_sections"),
            *("epmap", "table_names"),
        ],
        padding_idx=-1,
    ),
    "softmax": _plain("softmax", drop=["is_test", "data_format"], axis=-1),
    "flatten_contiguous_range": _plain("flatten"),
    **dict.fromkeys(("transpose", "transpose2"), _TRANSPOSE),
    "matmul_v2": _plain(
        "matmul", "X Y", rename={"trans_x": "transpose_x", "trans_y": "transpose_y"}
    ),
    **{
        name: _plain(name, "Input Filter", "Output", drop=["is_test"], **EXPLICIT_NCHW)
        for name in ("conv2d", "depthwise_conv2d")
    },
    "batch_norm": _plain(
        "batch_norm",
        "X Mean Variance Scale Bias",
        "Y MeanOut VarianceOut SavedMean SavedVariance ReserveSpace",
        rename={"data_layout": "data_format"},
        use_global_stats=False,
        trainable_statistics=False,
    ),
    "bipartite_match": _plain(
        "bipartite_match", "DistMat", "ColToRowMatchIndices ColToRowMatchDist"
    ),
    "box_clip": _plain("box_clip", "Input ImInfo", "Output"),
    "box_coder": _plain(
        "box_coder", "PriorBox PriorBoxVar TargetBox", "OutputBox", axis=0, variance=()
    ),
    "box_decoder_and_assign": _plain(
        "box_decoder_and_assign",
        "PriorBox PriorBoxVar TargetBox BoxScore",
        "DecodeBox OutputAssignBox",
    ),
    "bpr_loss": _plain("bpr_loss", "X Label", "Y"),
    "iou_similarity": _plain("iou_similarity", "X Y", box_normalized=True),
    "prior_box": _plain(
        "prior_box", "Input Image", "Boxes Variances", min_max_aspect_ratios_order=False
    ),
    "yolo_box": _plain(
        "yolo_box",
        "X ImgSize",
        "Boxes Scores",
        clip_bbox=True,
        scale_x_y=1.0,
        iou_aware=False,
        iou_aware_factor=0.5,
    ),
    **dict.fromkeys(("multiclass_nms", "multiclass_nms2", "multiclass_nms3"), _NMS),
    "c_allgather": _plain("all_gather"),
    **{
        f"c_allreduce_{name}": _plain("all_reduce", reduce_type=code)
        for code, name in enumerate(("sum", "max", "min", "prod"))
    },
}
