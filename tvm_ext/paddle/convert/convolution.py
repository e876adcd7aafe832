"""Convolutions."""

import functools
from collections.abc import Sequence

from tvm import relax, te, tirx

from ..._tirkit import Extent, simplified
from ...errors import InvalidValueError
from . import windows
from .context import Context
from .registry import register_converter


def _pad_same(
    x: te.Tensor, axes: Sequence[int], kernel: Sequence[int], strides: Sequence[int]
) -> te.Tensor:
    """SAME padding for a dynamic dimension. Relax's convolution takes only constant padding."""
    shape, before = list(x.shape), [0] * 4
    for axis, window, stride in zip(axes, kernel, strides, strict=True):
        before[axis] = windows.same_padding(shape[axis], window, stride)[0]
        shape[axis] = (shape[axis] - 1) // stride * stride + window

    def element(*index: Extent) -> Extent:
        source = [i - offset for i, offset in zip(index, before, strict=True)]
        inside = [tirx.all(source[axis] >= 0, source[axis] < x.shape[axis]) for axis in axes]
        return tirx.if_then_else(tirx.all(*inside), x(*source), tirx.const(0, x.dtype))

    return te.compute(shape, element, name="pad_same")


def _filter_shape(
    ctx: Context, weight: relax.Expr, strides: Sequence[int], dilations: Sequence[int]
) -> list[int]:
    windows.check_positive("strides", strides)
    windows.check_positive("dilations", dilations)
    shape = ctx.shape(weight)
    if len(shape) != 4 or not all(isinstance(n, int) for n in shape):
        raise InvalidValueError(f"the filter must have 4 known extents, not {shape}")
    return shape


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
    shape, weight_shape = ctx.shape(x), _filter_shape(ctx, weight, strides, dilations)
    layout, axes = windows.spatial_axes(shape, data_format)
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
        windows.check_fit(ctx, sizes, reach, padding)
    return relax.op.nn.conv2d(
        x, weight, strides, windows.relax_padding(padding), dilations, groups, layout, "OIHW"
    )


def _crop(x: te.Tensor, before: Sequence[Extent], sizes: Sequence[Extent]) -> te.Tensor:
    """The part of NCHW images that starts at `before` and has `sizes`, with zeros beyond them."""

    def element(n: Extent, c: Extent, i: Extent, j: Extent) -> Extent:
        row, column = i + before[0], j + before[1]
        inside = tirx.all(row < x.shape[2], column < x.shape[3])
        return tirx.if_then_else(inside, x[n, c, row, column], tirx.const(0, x.dtype))

    return te.compute([*x.shape[:2], *sizes], element, name="crop")


@register_converter("pd_op.conv2d_transpose", "pd_op.depthwise_conv2d_transpose")
def conv2d_transpose(
    ctx: Context,
    x: relax.Expr,
    weight: relax.Expr,
    output_size: relax.Expr | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    output_padding: Sequence[int],
    padding_algorithm: str,
    groups: int,
    dilations: Sequence[int],
    data_format: str,
) -> relax.Expr:
    weight_shape = _filter_shape(ctx, weight, strides, dilations)
    layout, _ = windows.spatial_axes(ctx.shape(x), data_format)
    if groups < 1 or weight_shape[0] % groups:
        raise InvalidValueError(f"groups is {groups}, but there are {weight_shape[0]} channels")
    if layout == "NHWC":  # TVM has a kernel only for NCHW
        x = ctx.emit(relax.op.permute_dims(x, [0, 3, 1, 2]))
    batch, _, *sizes = ctx.shape(x)
    x = ctx.require_shape(x, [batch, weight_shape[0], *sizes], "x")
    if padding_algorithm == "SAME":
        dilations = (1, 1)  # as Paddle does, which also pads as for a convolution of x
    reach = [(k - 1) * d + 1 for k, d in zip(weight_shape[2:], dilations, strict=True)]
    padding = windows.resolve_padding(padding_algorithm, paddings, sizes, reach, strides)
    pairs = padding or list(map(windows.same_padding, sizes, reach, strides))
    natural = [(sizes[i] - 1) * strides[i] + reach[i] - sum(pairs[i]) for i in range(2)]
    wanted = [] if output_size is None else ctx.extents(output_size, "output_size")
    if {len(wanted), len(output_padding)} - {0, 2}:
        raise InvalidValueError("output_size and output_padding must each have 2 items or none")
    extra = [simplified(wanted[i] - natural[i]) for i in range(len(wanted))]
    extra = extra or list(output_padding or (0, 0))
    for i in range(2):
        ctx.require(sizes[i] > 0, "the image is empty")
        ctx.require(natural[i] + extra[i] > 0, "the padding leaves nothing of the image")
        for fits in (extra[i] >= 0, extra[i] < max(strides[i], dilations[i])):
            ctx.require(fits, "output_size or output_padding must add from 0 to under a stride")

    convolve = functools.partial(
        relax.op.nn.conv2d_transpose, x, weight, strides, dilation=dilations, groups=groups
    )
    if padding and all(
        isinstance(extra[i], int) and extra[i] < strides[i] and max(padding[i]) < reach[i]
        for i in range(2)
    ):
        y = convolve(windows.relax_padding(padding), extra)
    else:
        shape = ctx.new_shape([natural[i] + extra[i] for i in range(2)], "the result")
        y = ctx.builder.emit_te(_crop, ctx.emit(convolve()), [pair[0] for pair in pairs], shape)
    return relax.op.permute_dims(y, [0, 2, 3, 1]) if layout == "NHWC" else y
