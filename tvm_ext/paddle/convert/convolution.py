"""Convolutions."""

from collections.abc import Sequence

from ... import lowering
from ..._tirkit import simplified
from ...errors import InvalidValueError
from ...lowering import Term, Terms, check_positive, extents, tensor
from .context import Context
from .dialect import movement
from .windows import image_sizes, resolve_padding


def _dilations(
    ctx: Context, strides: Sequence[int], dilations: Sequence[int], algorithm: str
) -> Sequence[int]:
    count = 3 if "3d" in ctx.operation.name else 2
    check_positive("strides", strides, count)
    check_positive("dilations", dilations, count)
    return (1,) * count if algorithm == "SAME" else dilations  # as Paddle does


@movement("conv2d", "depthwise_conv2d", "conv3d")
def convolution(
    ctx: Context,
    x: Term,
    weight: Term,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    dilations: Sequence[int],
    groups: int,
    data_format: str,
) -> Term:
    dilations = _dilations(ctx, strides, dilations, padding_algorithm)
    sizes, is_last = image_sizes(x, data_format, len(strides))
    if padding_algorithm == "SAME":
        return lowering.convolution(x, weight, strides, "same", dilations, groups, is_last)
    padding = resolve_padding(padding_algorithm, paddings, sizes, (), ())
    return lowering.convolution(x, weight, strides, padding, dilations, groups, is_last)


@movement("conv2d_transpose", "depthwise_conv2d_transpose")
def conv2d_transpose(
    ctx: Context,
    x: Term,
    weight: Term,
    output_size: Terms | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    output_padding: Sequence[int],
    padding_algorithm: str,
    groups: int,
    dilations: Sequence[int],
    data_format: str,
) -> Term:
    """For SAME, Paddle pads as it would for a convolution of `x`."""
    dilations, count = _dilations(ctx, strides, dilations, padding_algorithm), len(strides)
    sizes, is_last = image_sizes(x, data_format, count)
    reach = lowering.reach_of(lowering.filter_shape(weight, count)[2:], dilations)
    padding = resolve_padding(padding_algorithm, paddings, sizes, reach, strides)
    natural = lowering.transposed_sizes(sizes, reach, strides, padding)
    wanted = [] if output_size is None else extents(output_size, "output_size")
    if {len(wanted), len(output_padding)} - {0, count}:
        raise InvalidValueError(f"output_size and output_padding must have {count} items or none")
    extra = [simplified(wanted[i] - natural[i]) for i in range(len(wanted))]
    extra = extra or list(output_padding or (0,) * count)
    for i in range(count):
        for fits in (extra[i] >= 0, extra[i] < max(strides[i], dilations[i])):
            ctx.require(fits, "output_size or output_padding must add from 0 to under a stride")
    window = strides, padding, extra, dilations
    return lowering.transposed_convolution(x, weight, *window, groups, is_last)


@movement("conv3d_transpose")
def conv3d_transpose(
    ctx: Context,
    x: Term,
    weight: Term,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    output_padding: Sequence[int] = (),
    output_size: Sequence[int] = (),
    padding_algorithm: str,
    groups: int,
    dilations: Sequence[int],
    data_format: str,
) -> Term:
    return conv2d_transpose(
        ctx,
        x,
        weight,
        tensor(ctx, output_size, "int64"),
        strides=strides,
        paddings=paddings,
        output_padding=output_padding,
        padding_algorithm=padding_algorithm,
        groups=groups,
        dilations=dilations,
        data_format=data_format,
    )


@movement("deformable_conv")
def deformable_conv(
    x: Term,
    offset: Term,
    weight: Term,
    mask: Term | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    deformable_groups: int,
    groups: int,
    im2col_step: int = 1,
) -> Term:
    """`im2col_step` only says how many images Paddle takes at a time."""
    options = strides, paddings, dilations, deformable_groups, groups
    return lowering.deformable_convolution(x, offset, weight, mask, *options)
