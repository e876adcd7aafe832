"""Convolutions."""

import functools
from collections.abc import Sequence

from tvm import relax, te, tirx

from ..._tirkit import Extent, simplified
from ...errors import InvalidValueError
from ...graph import constant
from . import windows
from .context import Context
from .registry import register_converter


def _pad_same(
    x: te.Tensor, axes: Sequence[int], kernel: Sequence[int], strides: Sequence[int]
) -> te.Tensor:
    """SAME padding for a dynamic dimension. Relax's convolution takes only constant padding."""
    shape, before = list(x.shape), [0] * len(x.shape)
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
    count = 3 if "3d" in ctx.operation.name else 2
    windows.check_positive("strides", strides, count)
    windows.check_positive("dilations", dilations, count)
    shape = ctx.shape(weight)
    if len(shape) != count + 2 or not all(isinstance(n, int) for n in shape):
        raise InvalidValueError(f"the filter must have {count + 2} known extents, not {shape}")
    return shape


@register_converter("pd_op.conv3d")
@register_converter("pd_op.conv2d", "pd_op.depthwise_conv2d")
def convolution(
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
    count = len(strides)
    layout, axes = windows.spatial_axes(shape, data_format, count)
    if groups < 1 or weight_shape[0] % groups:
        raise InvalidValueError(f"groups is {groups}, but there are {weight_shape[0]} filters")
    shape[layout.index("C")] = weight_shape[1] * groups
    x = ctx.require_shape(x, shape, "x")

    if padding_algorithm == "SAME":
        dilations = (1,) * count  # as Paddle does
    sizes = [shape[axis] for axis in axes]
    reach = [(k - 1) * d + 1 for k, d in zip(weight_shape[2:], dilations, strict=True)]
    padding = windows.resolve_padding(padding_algorithm, paddings, sizes, reach, strides)
    if padding is None:
        x = ctx.builder.emit_te(_pad_same, x, axes, reach, strides, primfunc_name_hint="pad_same")
        padding = [(0, 0)] * count
    else:
        windows.check_fit(ctx, sizes, reach, padding)
    window = strides, windows.relax_padding(padding), dilations, groups
    convolve = getattr(relax.op.nn, f"conv{count}d")
    return convolve(x, weight, *window, layout, "OI" + "DHW"[-count:])


def _crop(x: te.Tensor, before: Sequence[Extent], sizes: Sequence[Extent]) -> te.Tensor:
    """The part of channels-first images that starts at `before` and has `sizes`. Beyond is 0."""

    def element(n: Extent, c: Extent, *at: Extent) -> Extent:
        source = [i + offset for i, offset in zip(at, before, strict=True)]
        inside = tirx.all(*(i < size for i, size in zip(source, x.shape[2:], strict=True)))
        return tirx.if_then_else(inside, x(n, c, *source), tirx.const(0, x.dtype))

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
    count = len(strides)
    is_last = windows.spatial_axes(ctx.shape(x), data_format, count)[0].endswith("C")
    if groups < 1 or weight_shape[0] % groups:
        raise InvalidValueError(f"groups is {groups}, but there are {weight_shape[0]} channels")
    if is_last:  # TVM has a kernel only for channels first
        x = ctx.emit(relax.op.permute_dims(x, [0, count + 1, *range(1, count + 1)]))
    batch, _, *sizes = ctx.shape(x)
    x = ctx.require_shape(x, [batch, weight_shape[0], *sizes], "x")
    if padding_algorithm == "SAME":
        dilations = (1,) * count  # as Paddle does, which also pads as for a convolution of x
    reach = [(k - 1) * d + 1 for k, d in zip(weight_shape[2:], dilations, strict=True)]
    padding = windows.resolve_padding(padding_algorithm, paddings, sizes, reach, strides)
    pairs = padding or list(map(windows.same_padding, sizes, reach, strides))
    natural = [(sizes[i] - 1) * strides[i] + reach[i] - sum(pairs[i]) for i in range(count)]
    wanted = [] if output_size is None else ctx.extents(output_size, "output_size")
    if {len(wanted), len(output_padding)} - {0, count}:
        raise InvalidValueError(f"output_size and output_padding must have {count} items or none")
    extra = [simplified(wanted[i] - natural[i]) for i in range(len(wanted))]
    extra = extra or list(output_padding or (0,) * count)
    for i in range(count):
        ctx.require(sizes[i] > 0, "the image is empty")
        ctx.require(natural[i] + extra[i] > 0, "the padding leaves nothing of the image")
        for fits in (extra[i] >= 0, extra[i] < max(strides[i], dilations[i])):
            ctx.require(fits, "output_size or output_padding must add from 0 to under a stride")

    stock = getattr(relax.op.nn, f"conv{count}d_transpose")
    convolve = functools.partial(stock, x, weight, strides, dilation=dilations, groups=groups)
    if padding and all(
        isinstance(extra[i], int) and extra[i] < strides[i] and max(padding[i]) < reach[i]
        for i in range(count)
    ):
        y = convolve(windows.relax_padding(padding), extra)
    else:
        shape = ctx.new_shape([natural[i] + extra[i] for i in range(count)], "the result")
        y = ctx.builder.emit_te(_crop, ctx.emit(convolve()), [pair[0] for pair in pairs], shape)
    return relax.op.permute_dims(y, [0, *range(2, count + 2), 1]) if is_last else y


@register_converter("pd_op.conv3d_transpose")
def conv3d_transpose(
    ctx: Context,
    x: relax.Expr,
    weight: relax.Expr,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    output_padding: Sequence[int] = (),
    output_size: Sequence[int] = (),
    padding_algorithm: str,
    groups: int,
    dilations: Sequence[int],
    data_format: str,
) -> relax.Expr:
    return conv2d_transpose(
        ctx,
        x,
        weight,
        constant(output_size, "int64"),
        strides=strides,
        paddings=paddings,
        output_padding=output_padding,
        padding_algorithm=padding_algorithm,
        groups=groups,
        dilations=dilations,
        data_format=data_format,
    )
