"""Quantized operators, in the forms that the pipeline runs as layers of integers."""

from collections.abc import Sequence

import numpy as np

from .... import lowering
from ...._tirkit import same_extent
from ....lowering import Term
from .._table import converts, dtype_of_code
from .windows import Numbers, convolution


def _single(parameter: Term) -> Term:
    """A vector of one item stands for the whole tensor."""
    return parameter.reshape([]) if same_extent(parameter.size, 1) else parameter


def _parameters(x: Term, given: Sequence[Term], axis: int, block_size: int) -> list[Term]:
    """A scale and a zero point, with those of a block repeated for each of its items."""
    if not block_size:
        return list(map(_single, given))
    shape, axis = x.shape, x.axis(axis)
    blocks = lowering.arange(x.ctx, shape[axis]) // block_size
    shape[axis] = (shape[axis] + block_size - 1) // block_size
    return [z.expand(shape, "the scale").take(blocks, axis) for z in given]


@converts("QuantizeLinear")
def quantize(
    x: Term,
    scale: Term,
    zero: Term | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Term:
    """`saturate` concerns only floats of 8 bits, which are refused."""
    zero = zero or lowering.number(
        x.ctx, 0, dtype_of_code(output_dtype) if output_dtype else "uint8"
    )
    dtype = dtype_of_code(precision) if precision else lowering.as_float(scale).dtype
    scale, zero = _parameters(x, [scale.astype(dtype), zero], axis, block_size)
    return lowering.quantize(x.astype(dtype), scale, zero, axis)


@converts("DequantizeLinear")
def dequantize(
    x: Term,
    scale: Term,
    zero: Term | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Term:
    dtype = dtype_of_code(output_dtype) if output_dtype else scale.dtype
    given, shape, along = [scale.astype(dtype), zero or x.like(0)], x.shape, axis % max(x.rank, 1)
    if (
        block_size
        and x.value is not None
        and x.value.size
        and shape[x.axis(axis)] % block_size == 0
    ):
        shape[along] //= block_size
        given[1] = zero or lowering.tensor(x.ctx, np.zeros(shape, x.dtype), x.dtype)
        return lowering.dequantize_blocks(x, given[0].expand(shape, "the scale"), given[1], along)
    scale, zero = _parameters(x, given, axis, block_size)
    return lowering.dequantize(x, scale, zero, axis)


converts("DynamicQuantizeLinear")(lambda x: lowering.quantize_dynamically(x))


def _centred(x: Term, zero: Term | None, axis: int) -> Term:
    """`x` less its zero point in int32. A vector of those lies along `axis`."""
    if zero is None:
        return x.astype("int32")
    zero = _single(zero).astype("int32")
    return x.astype("int32") - (zero.along(x.axis(axis), x.rank) if zero.rank == 1 else zero)


@converts("MatMulInteger")
def integer_product(
    a: Term, b: Term, a_zero: Term | None = None, b_zero: Term | None = None
) -> Term:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@converts("QLinearMatMul")
def quantized_product(
    a: Term,
    a_scale: Term,
    a_zero: Term,
    b: Term,
    b_scale: Term,
    b_zero: Term,
    y_scale: Term,
    y_zero: Term,
) -> Term:
    left = dequantize(a, a_scale.astype("float32"), a_zero, axis=-2)
    right = dequantize(b, b_scale.astype("float32"), b_zero, axis=-1)
    return quantize(left @ right, y_scale.astype("float32"), y_zero, axis=-2)


@converts("ConvInteger")
def integer_convolution(
    x: Term,
    weight: Term,
    x_zero: Term | None = None,
    w_zero: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Term:
    pair = _centred(x, x_zero and x_zero.item(x_zero.dtype), 0), _centred(weight, w_zero, 0)
    return convolution(
        *pair,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@converts("QLinearConv")
def quantized_convolution(
    x: Term,
    x_scale: Term,
    x_zero: Term,
    weight: Term,
    w_scale: Term,
    w_zero: Term,
    y_scale: Term,
    y_zero: Term,
    bias: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Term:
    x_scale = x_scale.item("float32")
    pair = dequantize(x, x_scale, x_zero), dequantize(weight, w_scale, w_zero, axis=0)
    bias = bias and bias.astype("float32") * (x_scale * w_scale)
    y = convolution(
        *pair,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return quantize(y, y_scale.item("float32"), y_zero)
