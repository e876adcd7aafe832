"""Products of floats with integer weights, which stay as narrow in memory as they were stored."""

import numpy as np
from tvm import relax

from ...graph import Block, constant, operator_of
from ...ops import nn
from ._narrow import LEAST_WEIGHTS


def _block_length(scales: np.ndarray) -> int:
    """The most rows that always share their scales."""
    changes = np.flatnonzero((scales[1:] != scales[:-1]).any(1)) + 1
    return int(np.gcd.reduce([len(scales), *changes]))


def _in_blocks(
    block: Block, x: relax.Expr, integers: np.ndarray, scales: np.ndarray
) -> relax.Expr | None:
    length = _block_length(scales)
    blocks = integers.reshape(-1, length, integers.shape[1])
    least, most = blocks.min(1), blocks.max(1)
    bits = 4 if (most - least).max() < 2**4 else 8
    if length % (32 // bits) or (most - least).max() >= 2**bits or abs(least).max() > 255:
        return None
    if bits == 8 and length == len(scales):
        return None
    half, operands = 2 ** (bits - 1), [constant(scales[::length], "float32")]
    if least.min() < -half or most.max() >= half:
        blocks = blocks - (least + half)[:, None]
        operands.append(constant(least + half, "float16"))
    words = constant(nn.packed_words(blocks.reshape(integers.shape), bits), "int32")
    name = f"dense_int{bits}"
    return block.builder.call_te(nn.dense_in_blocks, x, words, *operands, primfunc_name_hint=name)


def with_scaled_weights(
    block: Block, call: relax.Call, integers: np.ndarray, scales: np.ndarray
) -> relax.Expr | None:
    """A product or a convolution whose weights are `integers * scales`, if they are many.

    Scales by channel move to the result, and the layer then finds that bytes hold its weights.
    """
    is_product = operator_of(call) == "matmul"
    if integers.size < LEAST_WEIGHTS or (is_product and integers.ndim != 2):
        return None
    if is_product and (made := _in_blocks(block, call.args[0], integers, scales)) is not None:
        return made
    if (each := by_output(call, scales)) is None:
        return None
    sums = relax.Call(call.op, [call.args[0], constant(integers, "float32")], call.attrs)
    return relax.op.multiply(sums, constant(each, "float32"))


def by_output(call: relax.Call, scales: np.ndarray) -> np.ndarray | None:
    """The weights' scales in a shape that broadcasts over the result, if each output has one."""
    attrs, is_product = call.attrs, operator_of(call) == "matmul"
    scales = np.moveaxis(scales, 1 if is_product else str(attrs.kernel_layout).index("O"), 0)
    each = scales[(slice(None), *[slice(1)] * (scales.ndim - 1))]
    inner = [] if is_product else [1] * (3 - str(attrs.out_layout).index("C"))
    return each.reshape(-1, *inner) if (scales == each).all() else None
