"""How each of Paddle 2's operators is written in PIR."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..ir import Symbol, TensorType, Value, VectorType
from . import messages
from .legacy_op import CPU, LegacyOp, UntranslatableError, tensor_type

Rule = Callable[[LegacyOp], None]
RULES: dict[str, Rule] = {}


def _rule(*types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(types, rule))
        return rule

    return register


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

    def rule(op: LegacyOp) -> None:
        for attribute in drop:
            op.attributes.pop(attribute, None)
        op.rename(**(rename or {}))
        op.finish(f"pd_op.{name}", [op.input(slot) for slot in inputs.split()], outputs, **defaults)

    return rule


_EXPLICIT_NCHW: dict[str, Any] = {"padding_algorithm": "EXPLICIT", "data_format": "NCHW"}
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
    "leaky_relu": _plain("leaky_relu", rename={"alpha": "negative_slope"}, drop=["is_test"]),
    "prelu": _plain("prelu", "X Alpha", drop=["is_test"]),
    "where": _plain("where", "Condition X Y"),
    "shape": _plain("shape", "Input"),
    "layer_norm": _plain("layer_norm", "X Scale Bias", "Y Mean Variance", drop=["is_test"]),
    "max_pool2d_with_index": _plain(
        "max_pool2d_with_index", "X", "Out Mask", rename={"ksize": "kernel_size"}, adaptive=False
    ),
    "pool3d": _plain("pool3d", rename={"ksize": "kernel_size"}, drop=["is_test"]),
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
    "transpose2": _plain("transpose", rename={"axis": "perm"}, drop=["data_format"]),
    "matmul_v2": _plain(
        "matmul", "X Y", rename={"trans_x": "transpose_x", "trans_y": "transpose_y"}
    ),
    **{
        name: _plain(name, "Input Filter", "Output", drop=["is_test"], **_EXPLICIT_NCHW)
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


def _dtype(op: LegacyOp, attribute: str) -> str:
    return Symbol(messages.dtype_name(op.attribute(attribute, int)))


@_rule("cast")
def _cast(op: LegacyOp) -> None:
    op.attributes.pop("in_dtype", None)
    op.finish("pd_op.cast", [op.input("X")], dtype=_dtype(op, "out_dtype"))


@_rule("fill_constant")
def _fill_constant(op: LegacyOp) -> None:
    dtype, value = _dtype(op, "dtype"), op.attribute("value", int | float | complex, 0.0)
    # `value` is only a float32, so Paddle writes the exact number as text too.
    if text := op.attribute("str_value", str, ""):
        try:
            value = float(text)
        except ValueError:
            raise UntranslatableError from None
        if "int" in dtype:
            with contextlib.suppress(ValueError):
                value = int(text)
    if not op.inputs:
        op.finish("pd_op.full", (), shape=op.integers("shape"), value=value, dtype=dtype, place=CPU)
        return
    shape = op.shape_operand("shape", op.input("ShapeTensor"), op.vector("ShapeTensorList"))
    fill = op.input("ValueTensor") or op.full(value, dtype)
    op.finish("pd_op.full_with_tensor", [fill, shape], dtype=dtype)


@_rule("pool2d")
def _pool2d(op: LegacyOp) -> None:
    op.attributes.pop("is_test", None)
    operands = [op.input("X"), op.shape_operand("ksize", op.input("ksize"))]
    op.finish("pd_op.pool2d", operands, exclusive=True, adaptive=False, **_EXPLICIT_NCHW)


@_rule("reshape", "reshape2")
def _reshape(op: LegacyOp) -> None:
    shape = op.shape_operand("shape", op.vector("ShapeTensor"), op.input("Shape"))
    op.finish("pd_op.reshape", [op.input("X"), shape])


@_rule("squeeze", "squeeze2")
def _squeeze(op: LegacyOp) -> None:
    axes = op.shape_operand("axes", op.vector("axes"))
    op.finish("pd_op.squeeze", [op.input("X"), axes])


@_rule("unsqueeze", "unsqueeze2")
def _unsqueeze(op: LegacyOp) -> None:
    axes = op.shape_operand("axes", op.vector("AxesTensorList"), op.input("AxesTensor"))
    op.finish("pd_op.unsqueeze", [op.input("X"), axes])


@_rule("scale")
def _scale(op: LegacyOp) -> None:
    factor = op.attribute("scale", int | float, 1.0)
    operands = [op.input("X"), op.input("ScaleTensor") or op.full(factor, "float32")]
    op.finish("pd_op.scale", operands, bias=0.0, bias_after_scale=True)


@_rule("dropout")
def _dropout(op: LegacyOp) -> None:
    op.rename(dropout_implementation="mode")
    rate = op.attribute("dropout_prob", float, 0.5)
    operands = [op.input("X"), op.input("Seed")]
    operands.append(op.input("dropout_prob") or op.full(rate, "float32"))
    op.finish(
        "pd_op.dropout", operands, "Out Mask", mode="downgrade_in_infer", seed=0, fix_seed=False
    )


_ELEMENTWISE = {
    "elementwise_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_pow": "elementwise_pow",
    "elementwise_mod": "remainder",
    "elementwise_floordiv": "floor_divide",
    **{name: name for name in ("equal", "not_equal", "less_than", "less_equal")},
    **{name: name for name in ("greater_than", "greater_equal")},
}


@_rule(*_ELEMENTWISE)
def _elementwise(op: LegacyOp) -> None:
    """`axis` says where the shorter shape starts in the longer. PIR aligns their ends."""
    axis, operands = op.attribute("axis", int, -1), [op.input("X"), op.input("Y")]
    rank = max(len(tensor_type(operand).shape) for operand in operands)
    for index, operand in enumerate(operands):
        old = tensor_type(operand)
        if axis == -1 or len(old.shape) in (0, rank):
            continue
        missing = rank - axis - len(old.shape)
        if axis < 0 or missing < 0:
            raise UntranslatableError
        if missing:
            axes = op.int_array(range(len(old.shape), len(old.shape) + missing))
            new = TensorType(old.shape + (1,) * missing, old.dtype)
            operands[index] = op.emit("pd_op.unsqueeze", [operand, axes], new)
    op.finish(f"pd_op.{_ELEMENTWISE[op.type]}", operands)


def _result_type(op: LegacyOp) -> TensorType:
    return tensor_type(op.outputs["Out"][0] if "Out" in op.outputs else None)


@_rule("matmul")
def _matmul(op: LegacyOp) -> None:
    op.rename(transpose_X="transpose_x", transpose_Y="transpose_y")
    alpha, operands = op.attribute("alpha", float, 1.0), [op.input("X"), op.input("Y")]
    if alpha == 1:
        op.finish("pd_op.matmul", operands)
        return
    flags = {name: op.attribute(name, bool, False) for name in ("transpose_x", "transpose_y")}
    product = op.emit("pd_op.matmul", operands, _result_type(op), **flags)
    op.finish("pd_op.scale", [product, op.full(alpha, "float32")], bias=0.0, bias_after_scale=True)


def _merge_axes(op: LegacyOp, value: Value | None, start: int, stop: int) -> Value | None:
    old = tensor_type(value)
    merged = old.shape[start:stop]
    if start < 0 or not merged:
        raise UntranslatableError
    if len(merged) == 1:
        return value
    extent = -1 if -1 in merged else math.prod(merged)
    new = TensorType((*old.shape[:start], extent, *old.shape[stop:]), old.dtype, old.lod_level)
    return op.emit("pd_op.flatten", [value], new, start_axis=start, stop_axis=stop - 1)


@_rule("mul")
def _mul(op: LegacyOp) -> None:
    """The product behind Paddle 1's `fc`, which views each operand as a matrix."""
    x, y = op.input("X"), op.input("Y")
    x_split, y_split = (op.attribute(f"{name}_num_col_dims", int, 1) for name in "xy")
    if len(tensor_type(y).shape) != y_split + 1:
        raise UntranslatableError
    x = _merge_axes(op, x, x_split, len(tensor_type(x).shape))
    y = _merge_axes(op, y, 0, y_split)
    op.finish("pd_op.matmul", [x, y], transpose_x=False, transpose_y=False)


@_rule("clip")
def _clip(op: LegacyOp) -> None:
    bounds = [op.scalar_operand(name, name.title(), "float32") for name in ("min", "max")]
    op.finish("pd_op.clip", [op.input("X"), *bounds])


@_rule("conv2d_transpose", "depthwise_conv2d_transpose")
def _conv2d_transpose(op: LegacyOp) -> None:
    op.attributes.pop("is_test", None)
    op.attributes.setdefault("output_size", ())
    size = op.shape_operand("output_size", op.vector("output_size"))
    operands = [op.input("Input"), op.input("Filter"), size]
    op.finish(f"pd_op.{op.type}", operands, "Output", output_padding=(), **_EXPLICIT_NCHW)


_RESIZES = ("nearest", "linear", "bilinear", "trilinear", "bicubic")


@_rule(*(f"{name}_interp{version}" for name in _RESIZES for version in ("", "_v2")))
def _resize(op: LegacyOp) -> None:
    op.rename(data_layout="data_format")
    operands = [op.input("X"), op.input("OutSize"), op.vector("SizeTensor"), op.input("Scale")]
    if not op.type.endswith("_v2"):
        # The first version uses a scale only for the size, which is the same if it is whole.
        scale = op.attribute("scale", float, 0.0)
        if operands[3] is not None or (scale > 0 and scale % 1):
            raise UntranslatableError
        op.attributes["scale"] = (scale,) if scale > 0 and operands[1] is None else ()
    op.finish(
        f"pd_op.{op.type.removesuffix('_v2')}", operands, data_format="NCHW", centre_single=False
    )


@_rule("slice", "strided_slice")
def _slice(op: LegacyOp) -> None:
    names = ("starts", "ends", "strides")[: 2 if op.type == "slice" else 3]
    if op.type == "strided_slice":
        # Going backwards, an end of -1 meant past the first item, and not the last one.
        pairs = zip(op.integers("ends"), op.attributes.get("strides", ()), strict=False)
        op.attributes["ends"] = tuple(
            -(2**31) if end == -1 and by < 0 else end for end, by in pairs
        )
    bounds = [
        op.shape_operand(n, op.input(f"{n.title()}Tensor"), op.vector(f"{n.title()}TensorList"))
        for n in names
    ]
    op.finish(f"pd_op.{op.type}", [op.input("Input"), *bounds])


@_rule("concat")
def _concat(op: LegacyOp) -> None:
    op.finish("pd_op.concat", [op.vector("X"), op.scalar_operand("axis", "AxisTensor", "int32")])


@_rule("stack")
def _stack(op: LegacyOp) -> None:
    op.finish("pd_op.stack", [op.vector("X")], "Y")


@_rule("split")
def _split(op: LegacyOp) -> None:
    x, axis = op.input("X"), op.scalar_operand("axis", "AxisTensor", "int32")
    num, listed = op.attribute("num", int, 0), op.vector("SectionsTensorList")
    parts = op.outputs.get("Out", [])
    result = VectorType(tuple(map(tensor_type, parts)))
    if num > 0 and listed is None:
        op.attributes.pop("sections", None)
        items = op.emit("pd_op.split_with_num", [x, axis], result, num=num)
    else:
        items = op.emit("pd_op.split", [x, op.shape_operand("sections", listed), axis], result)
    op.outputs = {str(index): [part] for index, part in enumerate(parts)}
    op.finish("builtin.split", [items], " ".join(op.outputs))


@_rule("expand_v2")
def _expand(op: LegacyOp) -> None:
    shape = op.shape_operand("shape", op.input("Shape"), op.vector("expand_shapes_tensor"))
    op.finish("pd_op.expand", [op.input("X"), shape])


@_rule("tile")
def _tile(op: LegacyOp) -> None:
    given = op.input("RepeatTimes"), op.vector("repeat_times_tensor")
    op.finish("pd_op.tile", [op.input("X"), op.shape_operand("repeat_times", *given)])


@_rule("gather")
def _gather(op: LegacyOp) -> None:
    op.attributes.pop("overwrite", None)  # it concerns only the gradient
    op.attributes.setdefault("axis", 0)
    axis = op.scalar_operand("axis", "Axis", "int32")
    op.finish("pd_op.gather", [op.input("X"), op.input("Index"), axis])


@_rule("range")
def _range(op: LegacyOp) -> None:
    bounds = [op.input(slot) for slot in ("Start", "End", "Step")]
    op.finish("pd_op.arange", bounds, dtype=Symbol(tensor_type(bounds[0]).dtype))


@_rule("fill_any_like")
def _fill_any_like(op: LegacyOp) -> None:
    op.attributes.pop("dtype", None)  # the result's type says the same, and is never -1
    operands = [op.input("X"), op.full(op.attribute("value", int | float, 0.0), "float64")]
    op.finish("pd_op.full_like", operands, dtype=Symbol(_result_type(op).dtype))


@_rule("assign_value")
def _assign_value(op: LegacyOp) -> None:
    names = [name for name in op.attributes if name.endswith("values")]
    values = tuple(value for name in names for value in op.attribute(name, tuple))
    op.finish("pd_op.assign_value", (), dtype=_dtype(op, "dtype"), values=values)


@_rule("reduce_sum", "reduce_mean", "reduce_max", "reduce_min")
def _reduce(op: LegacyOp) -> None:
    op.rename(keep_dim="keepdim")
    axes = op.shape_operand("dim", op.vector("dim"))
    if op.attribute("reduce_all", bool, False):
        axes = op.int_array(())
    op.attributes.pop("in_dtype", None)
    op.attributes.pop("out_dtype", None)  # the result's type says the same, and is never -1
    if op.type == "reduce_sum":
        op.attributes["dtype"] = Symbol(_result_type(op).dtype)
    op.finish(op.type.replace("reduce_", "pd_op."), [op.input("X"), axes], keepdim=False)


@_rule("arg_max", "arg_min")
def _search(op: LegacyOp) -> None:
    op.attributes["dtype"] = Symbol(_result_type(op).dtype)
    operands = [op.input("X"), op.scalar_operand("axis", "axis", "int64")]
    op.finish(f"pd_op.{op.type.replace('_', '')}", operands, keepdims=False, flatten=False)
