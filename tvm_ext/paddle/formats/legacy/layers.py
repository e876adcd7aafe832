"""Pooling, transposed convolution, resizing and dropout."""

from .op import EXPLICIT_NCHW, OLD_POOLING, LegacyOp, UntranslatableError, rule


@rule("pool2d")
def _pool2d(op: LegacyOp) -> None:
    op.attributes.pop("is_test", None)
    operands = [op.input("X"), op.shape_operand("ksize", op.input("ksize"))]
    op.finish("pd_op.pool2d", operands, **OLD_POOLING)


@rule("conv2d_transpose", "depthwise_conv2d_transpose")
def _conv2d_transpose(op: LegacyOp) -> None:
    op.attributes.pop("is_test", None)
    op.attributes.setdefault("output_size", ())
    size = op.shape_operand("output_size", op.vector("output_size"))
    operands = [op.input("Input"), op.input("Filter"), size]
    op.finish(f"pd_op.{op.type}", operands, "Output", output_padding=(), **EXPLICIT_NCHW)


_RESIZES = ("nearest", "linear", "bilinear", "trilinear", "bicubic")


@rule(*(f"{name}_interp{version}" for name in _RESIZES for version in ("", "_v2")))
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


@rule("dropout")
def _dropout(op: LegacyOp) -> None:
    op.rename(dropout_implementation="mode")
    rate = op.attribute("dropout_prob", float, 0.5)
    operands = [op.input("X"), op.input("Seed")]
    operands.append(op.input("dropout_prob") or op.full(rate, "float32"))
    op.finish(
        "pd_op.dropout", operands, "Out Mask", mode="downgrade_in_infer", seed=0, fix_seed=False
    )
