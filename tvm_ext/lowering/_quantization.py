"""Integers that stand for `(codes - zero) * scale`.

Bytes become Relax's `quantize` and `dequantize`, around which the pipeline runs layers in integers.
A scale and a zero point are 0-D, vectors along `axis`, or of the rank of the tensor.
"""

import numpy as np
from tvm import relax

from .._tirkit import BYTES
from ._arithmetic import clip_to_numbers, rounded
from ._terms import Term, where, widened


def _along(parameter: Term, x: Term, axis: int) -> Term:
    """`parameter` in a shape that broadcasts over `x`."""
    return parameter.along(x.axis(axis), x.rank) if parameter.rank == 1 else parameter


def _fitted(x: Term, scale: Term, zero: Term, axis: int) -> tuple[Term, Term, int]:
    """`x` and `zero` with the extents that `scale` implies, and the axis as Relax takes it."""
    if scale.rank == 1:
        shape, axis = x.shape, x.axis(axis)
        shape[axis] = scale.shape[0]
        x = x.require(shape, "x")
    return x, zero.expand(scale.shape, "the zero point"), axis if scale.rank == 1 else -1


def _saturated(x: Term, dtype: str) -> Term:
    return clip_to_numbers(x, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def quantize(x: Term, scale: Term, zero: Term, axis: int) -> Term:
    """Codes of the dtype of `zero`. Halves go to the even neighbour, and the result saturates."""
    x, zero, axis = _fitted(x, scale, zero, axis)
    if x.dtype == "float32" and zero.dtype in BYTES and scale.rank < 2 and x.rank:
        return x.apply(relax.op.quantize, scale, zero, axis, zero.dtype)
    steps = widened(rounded(x / _along(scale, x, axis)))
    return _saturated(steps + _along(zero, x, axis).astype(steps.dtype), zero.dtype)


def dequantize(codes: Term, scale: Term, zero: Term, axis: int) -> Term:
    """Numbers of the dtype of `scale`."""
    codes, zero, axis = _fitted(codes, scale, zero, axis)
    is_stock = codes.dtype in (*BYTES, "int32") and scale.rank < 2 and codes.rank
    if is_stock and scale.dtype == "float32":
        return codes.apply(relax.op.dequantize, scale, zero, axis)
    steps = codes.astype("int32") - _along(zero, codes, axis).astype("int32")
    wide = widened(_along(scale, codes, axis))
    return (steps.astype(wide.dtype) * wide).astype(scale.dtype)


def dequantize_blocks(codes: Term, scale: Term, zero: Term, axis: int) -> Term:
    """As `dequantize`, with a scale and a zero point for each of some equal blocks along `axis`."""
    codes, scale, zero = (
        x.moved(axis, -1) for x in (codes, scale, zero.expand(scale.shape, "zero"))
    )
    blocks = codes.reshape([scale.size, codes.shape[-1] // scale.shape[-1]])
    return dequantize(blocks, scale.flat(), zero.flat(), 0).reshape(codes.shape).moved(-1, axis)


def quantize_dynamically(x: Term) -> tuple[Term, Term, Term]:
    """uint8 codes that span `x` and 0, their scale, and their zero point."""
    low, high = x.reduce("min").at_most(0), x.reduce("max").at_least(0)
    step = (high - low) / 255
    scale = where(step > 0, step, 1)
    zero = rounded(clip_to_numbers(-low / scale, 0, 255))
    return _saturated(rounded(x / scale) + zero, "uint8"), scale, zero.astype("uint8")
