"""Operators of the domain com.microsoft, which ONNX Runtime's optimizer and quantizer write."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .... import lowering
from ....errors import InvalidValueError, UnsupportedError
from ....lowering import Term, arange, where
from .._table import converts, formula
from .activations import gelu
from .layers import layer_norm


def _plus(x: Term, *others: Term | None) -> Term:
    return sum(filter(None, others), x)


formula("com.microsoft.Gelu")(lambda x: gelu(x))
formula("com.microsoft.BiasGelu")(lambda x, bias: gelu(x + bias))
formula("com.microsoft.FastGelu")(lambda x, bias=None: gelu(_plus(x, bias), approximate="tanh"))


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Term,
    skip: Term,
    gamma: Term,
    beta: Term | None = None,
    bias: Term | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Any, ...]:
    total = _plus(x, bias, skip)
    return (*layer_norm(total, gamma, beta, epsilon=epsilon), total)


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    input_ids: Term,
    segment_ids: Term | None = None,
    words: Term | None = None,
    positions: Term | None = None,
    segments: Term | None = None,
    gamma: Term | None = None,
    beta: Term | None = None,
    mask: Term | None = None,
    position_ids: Term | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Any, ...]:
    """With a `mask_index_type` of 0, the second output is there only to hold its place."""
    if (
        words is None
        or positions is None
        or gamma is None
        or (segments is None) != (not segment_ids)
    ):
        raise InvalidValueError("it lacks an embedding, or gamma")
    input_ids.require_rank("input_ids", 2)
    ctx, (batch, count) = input_ids.ctx, input_ids.shape
    tables = (
        (words, input_ids),
        (positions, position_ids or arange(ctx, count)),
        (segments, segment_ids),
    )
    total = _plus(*(lowering.gather(x, ids, 0, from_end=False) for x, ids in tables if x and ids))
    lengths = mask.astype("int32").sum([1]) if mask else lowering.full(ctx, [batch], 0, "int32")
    return layer_norm(total, gamma, beta, epsilon=epsilon)[0], lengths, total


@converts("com.microsoft.Attention")
def attention(
    x: Term,
    weights: Term,
    bias: Term | None = None,
    mask_index: Term | None = None,
    past: Term | None = None,
    attention_bias: Term | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] | None = None,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Term:
    if past is not None:
        raise UnsupportedError("its input 'past' is not supported")
    x.require_rank("input", 3)
    (batch, count, _), projected = x.shape, _plus(x @ weights, bias)
    widths = qkv_hidden_sizes or [lowering.divided(projected, 2, 3)] * 3
    q, k, v = (
        z.reshape([batch, count, num_heads, lowering.divided(z, 2, num_heads)]).moved(1, 2)
        for z in lowering.split(projected, 2, widths)
    )
    scores = (q @ k.moved(-1, -2)) * (scale or 1 / math.sqrt(q.shape[3]))
    if mask_index is not None:
        mask_index.require_rank("mask_index", 1, 2, 3)
        if mask_index.rank == 1:  # the length of each sequence
            lengths = mask_index.require([batch], "mask_index").astype("int64")
            mask_index = arange(x.ctx, count) < lengths.unsqueeze(1)
        counts = mask_index.astype("bool").unsqueeze(1)
        counts = counts.unsqueeze(1) if counts.rank < 4 else counts
        scores = scores + where(counts, scores.like(0), mask_filter_value)
    scores = _plus(scores, attention_bias)
    if unidirectional:
        scores = where(lowering.diagonal_numbers(x.ctx, count, count) <= 0, scores, -math.inf)
    return (lowering.softmax(scores, -1) @ v).moved(1, 2).reshape([batch, count, widths[2]])


def _stored(name: str, x: Term) -> np.ndarray:
    if (array := x.value) is None:
        raise UnsupportedError(f"its input {name!r} must be a constant")
    return array


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """The numbers in each row of bytes, whose lowest bits come first."""
    shifts = np.arange(0, 8, bits, dtype="uint8")
    return (packed[..., None] >> shifts & 2**bits - 1).reshape(len(packed), -1)


@converts("com.microsoft.MatMulNBits")
def product_with_packed(
    a: Term,
    b: Term,
    scales: Term,
    zero_points: Term | None = None,
    g_idx: Term | None = None,
    bias: Term | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Term:
    """`accuracy_level` only permits a rougher product."""
    a.ctx.require(bits in (2, 4, 8), f"bits must be 2, 4 or 8, not {bits}")
    a.ctx.require(min(K, N, block_size) > 0, "K, N and block_size must be positive")
    blocks = -(-K // block_size)
    codes = _unpacked(_stored("B", b).reshape(N, blocks * block_size * bits // 8), bits)[:, :K]
    zeros = np.full((N, blocks), 2 ** (bits - 1), "uint8")
    if zero_points is not None:
        zeros = _stored("zero_points", zero_points).reshape(N, -1)
        zeros = zeros if zero_points.is_float else _unpacked(zeros, bits)[:, :blocks]
    if g_idx is None and not K % block_size and zeros.dtype == codes.dtype:
        given, points = (lowering.tensor(a.ctx, x, "uint8") for x in (codes, zeros))
        matrix = lowering.dequantize_blocks(given, scales.reshape([N, blocks]), points, 1)
        return _plus(a @ matrix.moved(0, 1), bias)
    groups = np.arange(K) // block_size if g_idx is None else _stored("g_idx", g_idx)[:K]
    weights = codes.astype("float32") - zeros[:, groups]
    weights *= _stored("scales", scales).reshape(N, blocks)[:, groups]
    return _plus(a @ lowering.tensor(a.ctx, weights.T, a.dtype), bias)
