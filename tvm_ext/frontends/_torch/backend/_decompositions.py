"""What AOTAutograd rewrites in other operators, on the way to those that have converters."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from .._table import converter_of

aten = torch.ops.aten

# Core ATen keeps these, and we have converters for what they are made of.
_FURTHER = (
    aten._native_batch_norm_legit,
    aten._unsafe_index,
    aten._unsafe_index_put,
    aten.native_batch_norm,
    aten.native_batch_norm_backward,
    aten.native_group_norm_backward,
    aten.native_layer_norm_backward,
)


def _attention_backward(
    dy: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    y: torch.Tensor,
    _logsumexp: torch.Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: torch.Tensor | None = None,
    scale: float | None = None,
) -> tuple[torch.Tensor, ...]:
    """The weights are computed again, so the forward pass keeps nothing of a square's size."""
    dtype, heads = query.dtype, key.shape[1]
    wide = torch.promote_types(dtype, torch.float32)
    dy, query, key, value, y = (x.to(wide) for x in (dy, query, key, value, y))
    if (group := query.shape[1] // heads) != 1:
        key, value = (x.repeat_interleave(group, 1) for x in (key, value))
    scale = 1 / torch.sym_sqrt(query.shape[-1]) if scale is None else scale
    scores = query @ key.mT * scale
    if is_causal:
        is_past = torch.ones(scores.shape[-2:], dtype=torch.bool, device=y.device).tril()
        scores = torch.where(is_past, scores, -math.inf)
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:  # a query may have no key
        weights = aten._safe_softmax(scores + attn_mask, -1)
    d_scores = weights * (dy @ value.mT - (dy * y).sum(-1, keepdim=True)) * scale
    shared = d_scores.mT @ query, weights.mT @ dy
    if group != 1:
        shared = tuple(x.unflatten(1, (heads, group)).sum(2) for x in shared)
    return tuple(x.to(dtype) for x in (d_scores @ key, *shared))


def _max_pool_backward(count: int) -> Callable[..., torch.Tensor]:
    def backward(dy: torch.Tensor, x: torch.Tensor, *settings: Any) -> torch.Tensor:
        places, zeros = settings[-1].flatten(-count), x.new_zeros(x.shape).flatten(-count)
        return zeros.scatter_add(-1, places, dy.flatten(-count)).view(x.shape)

    return backward


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Random operators stay whole, so that they draw what they would in eager PyTorch."""
    table = {**core_aten_decompositions(), **get_decompositions(_FURTHER)}
    table[aten._scaled_dot_product_flash_attention_for_cpu_backward.default] = _attention_backward
    table[aten.max_pool2d_with_indices_backward.default] = _max_pool_backward(2)
    table[aten.max_pool3d_with_indices_backward.default] = _max_pool_backward(3)
    return {
        op: rule for op, rule in table.items() if converter_of(op) is None and not is_random(op)
    }


def is_random(op: Any) -> bool:
    """PyTorch tags an attention too, for a dropout that its kernel for the CPU does not have."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
    return is_tagged and "_attention_for_cpu" not in str(op)
