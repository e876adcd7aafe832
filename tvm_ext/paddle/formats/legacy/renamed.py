"""Operators that differ from PIR's only in names."""

from collections.abc import Sequence
from typing import Any

from ...ir import Value
from .op import EXPLICIT_NCHW, OLD_POOLING, RULES, LegacyOp, Rule


def _operand(op: LegacyOp, form: str) -> Value | None:
    """`form` is a slot, or `Slot*` for a list, or an attribute that becomes an operand.

    `name[]` is a list of integers and `name:dtype` a number. After `=` come the slots that stand in
    for it when they are filled, with `|` between them.
    """
    attribute, _, listed = form.partition("=")
    slots = listed.split("|") if listed else []
    if attribute.endswith("[]"):
        name = attribute.removesuffix("[]")
        return op.shape_operand(name, *[op.vector(slot) for slot in (*slots, name)])
    name, _, dtype = attribute.partition(":")
    if dtype:
        return op.scalar_operand(name, listed or name, dtype)
    return op.vector(form.removesuffix("*")) if form.endswith("*") else op.input(form)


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
        operands = [_operand(op, form) for form in inputs.split()]
        op.rename(**(rename or {}))
        for attribute in {"dtype", "out_dtype"} & op.attributes.keys():
            op.attributes[attribute] = op.dtype(attribute)
        op.finish(name if "." in name else f"pd_op.{name}", operands, outputs, **defaults)

    return translate


def _activation(name: str, **rename: str) -> Rule:
    return _plain(name, rename=rename, drop=["is_test"])


_SHAPE = "shape[]=ShapeTensor|ShapeTensorList"
_NORM = _plain(
    "batch_norm",
    "X Mean Variance Scale Bias",
    "Y MeanOut VarianceOut SavedMean SavedVariance ReserveSpace",
    rename={"data_layout": "data_format"},
    use_global_stats=False,
    trainable_statistics=False,
)
_ACTIVATIONS = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil celu cos cosh elu erf exp expm1 floor gelu
    log log10 log1p log2 logical_not logit logsigmoid reciprocal relu relu6 rsqrt selu sigmoid sign
    silu sin sinh soft_relu softplus softsign sqrt square stanh swish tan tanh tanh_shrink
    thresholded_relu trunc
"""
_FAKES = ("quantize", "quantize_dequantize")
_TRANSPOSE = _plain("transpose", rename={"axis": "perm"}, drop=["data_format"])
_NMS = _plain("multiclass_nms3", "BBoxes Scores RoisNum", "Out Index NmsRoisNum")

RULES |= {
    "fetch": _plain("fetch", outputs=""),
    "assert": _plain("assert", "Cond", outputs=""),
    "assign": _plain("assign"),
    **{name: _activation(name) for name in _ACTIVATIONS.split()},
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
    **{
        name: _plain(name, "X", "Out Mask", rename={"ksize": "kernel_size"}, adaptive=False)
        for name in ("max_pool2d_with_index", "max_pool3d_with_index")
    },
    "pool3d": _plain("pool3d", rename={"ksize": "kernel_size"}, drop=["is_test"], **OLD_POOLING),
    "mean": _plain("mean", keepdim=False),
    "lookup_table_v2": _plain(
        "embedding",
        "Ids W",
        rename={"is_sparse": "sparse"},
        # These say where a parameter server keeps the table in training.
        drop=[
            *("is_distributed", "remote_prefetch", "trainer_id", "slot", "height_sections"),
            *("epmap", "table_names", "entry", "entry_config", "table_class"),
            *("grad_inplace", "is_test"),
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
        for name in ("conv2d", "depthwise_conv2d", "conv3d", "conv3d_transpose")
    },
    **dict.fromkeys(("batch_norm", "sync_batch_norm"), _NORM),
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
    "generate_proposals_v2": _plain(
        "generate_proposals",
        "Scores BboxDeltas ImShape Anchors Variances",
        "RpnRois RpnRoiProbs RpnRoisNum",
        rename={"pre_nms_topN": "pre_nms_top_n", "post_nms_topN": "post_nms_top_n"},
    ),
    "generate_proposals": _plain(
        "legacy_generate_proposals",
        "Scores BboxDeltas ImInfo Anchors Variances",
        "RpnRois RpnRoiProbs RpnRoisNum",
        rename={"pre_nms_topN": "pre_nms_top_n", "post_nms_topN": "post_nms_top_n"},
    ),
    **{name: _plain(name, "X ROIs RoisNum") for name in ("roi_align", "psroi_pool")},
    "roi_pool": _plain("roi_pool", "X ROIs RoisNum", "Out Argmax"),
    "matrix_nms": _plain("matrix_nms", "BBoxes Scores", "Out Index RoisNum"),
    "nms": _plain("nms", "Boxes", "KeepBoxesIdxs", rename={"iou_threshold": "threshold"}),
    "anchor_generator": _plain("anchor_generator", "Input", "Anchors Variances"),
    **dict.fromkeys(
        ("deformable_conv", "deformable_conv_v1"),
        _plain("deformable_conv", "Input Offset Filter Mask", "Output"),
    ),
    # Elementwise.
    "brelu": _activation("hardtanh"),
    "hard_shrink": _activation("legacy.hard_shrink"),
    "softshrink": _activation("softshrink", **{"lambda": "threshold"}),
    "mish": _activation("mish", threshold="lambda"),
    "round": _activation("legacy.round_away"),
    "increment": _activation("increment", step="value"),
    "rrelu": _plain("rrelu", outputs="Out Noise"),
    **{f"{name}_v2": _plain(name) for name in ("isfinite", "isinf", "isnan")},
    "atan2": _plain("atan2", "X1 X2"),
    "lerp": _plain("lerp", "X Y Weight"),
    "affine_channel": _plain("affine_channel", "X Scale Bias"),
    "label_smooth": _plain("label_smooth", "X PriorDist"),
    "sum": _plain("add_n", "X*"),
    # Reductions, products and norms.
    "cumsum": _plain("cumsum", "X axis:int32"),
    "frobenius_norm": _plain("frobenius_norm", "X dim[]", drop=["in_dtype", "out_dtype"]),
    "addmm": _plain("addmm", "Input X Y", rename={"Alpha": "alpha", "Beta": "beta"}),
    "bilinear_tensor_product": _plain("bilinear", "X Y Weight Bias"),
    "cross": _plain("cross", "X Y", rename={"dim": "axis"}),
    "einsum": _plain("einsum", "Operands*"),
    "group_norm": _plain("group_norm", "X Scale Bias", "Y", rename={"data_layout": "data_format"}),
    "instance_norm": _plain("instance_norm", "X Scale Bias", "Y"),
    "norm": _plain("norm", outputs="Out Norm"),
    "lrn": _plain("lrn", drop=["is_test"]),
    "spectral_norm": _plain("spectral_norm", "Weight U V"),
    "data_norm": _plain(
        "data_norm",
        "X BatchSize BatchSum BatchSquareSum scale_w bias",
        "Y Means Scales",
        drop=["epsilon", "summary_decay_rate", "sync_stats", "data_layout"],
    ),
    "rnn": _plain("rnn", "Input PreState* WeightList* SequenceLength", "Out DropoutState State*"),
    # Losses.
    "softmax_with_cross_entropy": _plain(
        "cross_entropy_with_softmax", "Logits Label", "Softmax Loss"
    ),
    **dict.fromkeys(
        ("cross_entropy", "cross_entropy2"),
        _plain("cross_entropy_with_softmax", "X Label", "Softmax Y", use_softmax=False),
    ),
    # Without pos_weight, which Paddle 2 applies to a part of the term that it should.
    "sigmoid_cross_entropy_with_logits": _plain(
        "sigmoid_cross_entropy_with_logits", "X Label", normalize=False
    ),
    "nll_loss": _plain("nll_loss", "X Label Weight", "Out Total_weight"),
    "log_loss": _plain("log_loss", "Predicted Labels", "Loss"),
    # Sorts, gathers and scatters.
    "argsort": _plain("argsort", outputs="Out Indices"),
    **dict.fromkeys(("top_k", "top_k_v2"), _plain("topk", "X k:int32=K", "Out Indices")),
    "unique": _plain("unique", outputs="Out Indices Index Counts", is_sorted=False),
    "unique_consecutive": _plain("unique_consecutive", outputs="Out Index Counts"),
    "where_index": _plain("nonzero", "Condition"),
    "index_select": _plain("index_select", "X Index", rename={"dim": "axis"}),
    "take_along_axis": _plain("take_along_axis", "Input Index", "Result", rename={"Axis": "axis"}),
    "put_along_axis": _plain(
        "put_along_axis",
        "Input Index Value",
        "Result",
        rename={"Axis": "axis", "Reduce": "reduce", "Include_self": "include_self"},
    ),
    "index_add": _plain("index_add", "X Index AddValue"),
    "index_put": _plain("index_put", "x indices* value", "out"),
    "multiplex": _plain("multiplex", "X* Ids"),
    # Shapes and fills.
    "size": _plain("numel", "Input"),
    "expand": _plain("tile", "X expand_times[]=ExpandTimes|expand_times_tensor"),
    "expand_as_v2": _plain("expand_as", "X Y"),
    "meshgrid": _plain("meshgrid", "X*", "Out*"),
    "unstack": _plain("unstack", outputs="Y*"),
    "unbind": _plain("unbind", outputs="Out*"),
    "reverse": _plain("reverse", "X axis[]"),
    "roll": _plain("roll", "X shifts[]=ShiftsTensor"),
    "diag_v2": _plain("diag"),
    "pad": _plain("pad", "X pad_value:float32"),
    "pad2d": _plain("pad2d", "X paddings[]=Paddings"),
    "pad3d": _plain("pad3d", "X paddings[]=Paddings", rename={"value": "pad_value"}),
    "crop_tensor": _plain("crop", "X shape[]=Shape|ShapeTensor offsets[]=Offsets|OffsetsTensor"),
    **{name: _plain(name, "X*") for name in ("partial_concat", "partial_sum")},
    "sequence_mask": _plain("sequence_mask", "X maxlen:int32=MaxLenTensor", "Y"),
    "eye": _plain("eye", "num_rows:int64 num_columns:int64"),
    "empty": _plain("empty", _SHAPE),
    "linspace": _plain("linspace", "Start Stop Num"),
    # Images.
    "affine_grid": _plain("affine_grid", "Theta output_shape[]=OutputShape", "Output"),
    "unpool": _plain(
        "unpool", "X Indices output_size[]", rename={"paddings": "padding"}, drop=["unpooling_type"]
    ),
    "unpool3d": _plain("unpool3d", "X Indices", drop=["unpooling_type"]),
    # Quantization. The outputs that only training reads are left out.
    **{
        name: _plain(name, "X Scale ZeroPoint InAccum InState", "Y")
        for name in ("quantize_linear", "dequantize_linear")
    },
    **{
        f"fake_{name}_abs_max": _plain(f"fake_{name}_abs_max", inputs, "Out OutScale")
        for name, inputs in [
            *((step, "X") for step in (*_FAKES, "channel_wise_quantize_dequantize")),
            *((f"{step}_moving_average", "X InScale InAccum InState") for step in _FAKES),
        ]
    },
    "fake_quantize_range_abs_max": _plain(
        "fake_quantize_range_abs_max", "X InScale Iter", "Out OutScale"
    ),
    "fake_dequantize_max_abs": _plain("fake_dequantize_max_abs", "X Scale"),
    "fake_channel_wise_dequantize_max_abs": _plain(
        "fake_channel_wise_dequantize_max_abs", "X Scales*"
    ),
    "moving_average_abs_max_scale": _plain("moving_average_abs_max_scale", "X InAccum InState"),
    # Random numbers.
    "gaussian_random": _plain("gaussian", _SHAPE),
    "uniform_random": _plain("uniform", f"{_SHAPE} min:float32 max:float32"),
    "randint": _plain("randint", _SHAPE),
    "randperm": _plain("randperm", ""),
    "multinomial": _plain("multinomial", "X num_samples:int32"),
    "c_allgather": _plain("all_gather"),
    **{
        f"c_allreduce_{name}": _plain("all_reduce", reduce_type=code)
        for code, name in enumerate(("sum", "max", "min", "prod"))
    },
}
