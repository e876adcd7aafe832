"""Convolutions."""

from collections.abc import Sequence

from tvm import relax, te, tirx

from ...errors import InvalidValueError
from . import windows
from .context import Context, Extent
from .registry import register_converter


def _pad_same(
    x: te.Tensor, axes: Sequence[int], kernel: Sequence[int], strides: Sequence[int]
) -> te.Tensor:
    """SAME padding for an open size. Relax's convolution takes only constant padding."""
    shape, before = list(x.shape), [0] * 4
    for axis, window, stride in zip(axes, kernel, strides, strict=True):
        before[axis] = windows.same_padding(shape[axis], window, stride)[0]
        shape[axis] = (shape[axis] - 1) // stride * stride + window

    def element(*index: Extent) -> Extent:
        source = [i - offset for i, offset in zip(index, before, strict=True)]
        inside = [tirx.all(source[axis] >= 0, source[axis] < x.shape[axis]) for axis in axes]
        return tirx.if_then_else(tirx.all(*inside), x(*source), tirx.const(0, x.dtype))

    return te.compute(shape, element, name="pad_same")


@register_converter("pd_op.conv2d", "pd_op.depthwise_conv2d")
def conv2d(
    ctx: Context,
    x: relax.Expr,
    weight: relax.Expr,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    dilations: Sequence[int],
    groups: int,
    data_format: str,
) -> relax.Expr:
    shape, weight_shape = ctx.shape(x), ctx.shape(weight)
    layout, axes = windows.spatial_axes(shape, data_format)
    windows.check_pair("strides", strides)
    windows.check_pair("dilations", dilations)
    if len(weight_shape) != 4 or not all(isinstance(n, int) for n in weight_shape):
        raise InvalidValueError(f"the filter must have 4 known extents, not {weight_shape}")
    if groups < 1 or weight_shape[0] % groups:
        raise InvalidValueError(f"groups is {groups}, but there are {weight_shape[0]} filters")
    shape[layout.index("C")] = weight_shape[1] * groups
    x = ctx.require_shape(x, shape, "x")

    if padding_algorithm == "SAME":
        dilations = (1, 1)  # as Paddle does
    sizes = [shape[axis] for axis in axes]
    reach = [(k - 1) * d + 1 for k, d in zip(weight_shape[2:], dilations, strict=True)]
    padding = windows.resolve_padding(padding_algorithm, paddings, sizes, reach, strides)
    if padding is None:
        x = ctx.builder.emit_te(_pad_same, x, axes, reach, strides, primfunc_name_hint="pad_same")
        padding = [(0, 0), (0, 0)]
    else:
        windows.check_fit(sizes, reach, padding)
    return relax.op.nn.conv2d(
        x, weight, strides, windows.relax_padding(padding), dilations, groups, layout, "OIHW"
    )
