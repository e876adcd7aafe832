"""Operators that exporters spell out, found by their formulas and named again."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from tvm import relax

from ..._tirkit import same_extent, simplify, static, working_dtype
from ...errors import UnsupportedError
from ...graph import (
    Block,
    Dataflow,
    Match,
    Matcher,
    Pattern,
    block_pass,
    calls,
    dims,
    is_shaped,
    operator_of,
    same_shape,
    scalar_of,
    shape_of,
)

_X, _EPSILON = Pattern(), Pattern()


def _mean_square(x: Pattern) -> Pattern:
    return calls.mean(x * x | calls.square(x) | x**2)


def _normalized(x: Pattern, variance: Pattern) -> Pattern:
    padded = variance + _EPSILON
    return x / calls.sqrt(padded) | x * calls.rsqrt(padded)


_MEAN = calls.mean(_X)
_CENTRED = _X - _MEAN
_VARIANCE, _POWER = _mean_square(_CENTRED) | calls.variance(_X), _mean_square(_X)
_GATE = calls.erf(_X / math.sqrt(2) | _X * math.sqrt(0.5)) + 1
_GELU = _X * _GATE * 0.5 | _X * 0.5 * _GATE | _X * (_GATE * 0.5)


def _norm(x: relax.Expr, match: Match) -> relax.Expr | None:
    means = [match[pattern].attrs for pattern in (_MEAN, _VARIANCE, _POWER) if pattern in match]
    epsilon, channels, last = scalar_of(match[_EPSILON]), static(dims(x)[-1]), x.ty.ndim - 1
    if epsilon is None or channels is None:
        return None
    if not all(m.keepdims and [int(a) % (last + 1) for a in m.axis or ()] == [last] for m in means):
        return None
    ones, zeros = (relax.const(np.full(channels, value, "float32")) for value in (1, 0))
    if _POWER in match:
        return relax.op.nn.rms_norm(x, ones, last, epsilon)
    return relax.op.nn.layer_norm(x, ones, zeros, last, epsilon)


_IDIOMS: Sequence[tuple[Pattern, Callable[[relax.Expr, Match], relax.Expr | None]]] = (
    (_normalized(_CENTRED, _VARIANCE), _norm),
    (_normalized(_X, _POWER), _norm),
    (_GELU, lambda x, _: relax.op.nn.gelu(x)),
)


@block_pass("erf", "sqrt", "rsqrt")
def name_idioms(bindings: Sequence[relax.Binding], block: Block) -> None:
    matcher = Matcher(Dataflow(bindings))

    def named(binding: relax.Binding) -> relax.Expr | None:
        if operator_of(binding.value) not in ("multiply", "divide") or not shape_of(binding.var):
            return None
        for pattern, rewrite in _IDIOMS:
            if match := matcher.match(pattern, binding.value):
                x = matcher.tensor(match[_X])
                if same_shape(shape_of(x) or [], dims(binding.var)):
                    return rewrite(x, match)
        return None

    for binding in bindings:
        block.replace(binding, named(binding))


def _spelled_out(call: relax.Call) -> relax.Expr:
    op, attrs, (q, k, v, *bias) = relax.op, call.attrs, call.args
    dtype, (_, queries, heads, width), (batch, keys, key_heads, _) = (
        str(q.ty.dtype),
        *map(dims, (q, k)),
    )
    if attrs.window_size is not None:
        raise UnsupportedError(f"{call.op.name}: window_size is not supported")
    if not same_extent(heads, key_heads):  # neighbouring heads of Q share one of K and of V
        k, v = (
            op.reshape(
                op.broadcast_to(
                    op.expand_dims(x, 3), [batch, keys, key_heads, heads // key_heads, dims(x)[3]]
                ),
                [batch, keys, heads, dims(x)[3]],
            )
            for x in (k, v)
        )
    wide = working_dtype(dtype)
    q, k, v, *bias = (x if dtype == wide else op.astype(x, wide) for x in (q, k, v, *bias))
    scores = op.matmul(op.permute_dims(q, [0, 2, 1, 3]), op.permute_dims(k, [0, 2, 3, 1]))
    if attrs.scale is None and static(width) is None:
        count = op.reshape(op.shape_to_tensor(relax.ShapeExpr([width])), [])
        scale = op.rsqrt(op.astype(count, wide))
    else:
        scale = relax.const(
            max(int(width), 1) ** -0.5 if attrs.scale is None else float(attrs.scale), wide
        )
    scores = sum(bias, scores * scale)
    if attrs.causal_mask is not None:
        ahead = 0 if attrs.causal_mask == "TopLeft" else simplify(keys - queries)
        is_past = op.tril(op.ones([queries, keys], "bool"), ahead)
        scores = op.where(is_past, scores, relax.const(-math.inf, wide))
    gathered = op.matmul(op.nn.softmax(scores), op.permute_dims(v, [0, 2, 1, 3]))
    result = op.permute_dims(gathered, [0, 2, 1, 3])
    return result if dtype == wide else op.astype(result, dtype)


_ATTENTIONS = ("nn.attention", "nn.attention_bias")


@block_pass(*_ATTENTIONS)
def spell_out_attention(bindings: Sequence[relax.Binding], block: Block) -> None:
    """The other way: Relax's own attention takes the form that exporters give.

    TVM's legalizer mixes the batches of grouped heads, and its causal form fails on low scores.
    """
    for binding in bindings:
        call = binding.value
        is_ours = operator_of(call) in _ATTENTIONS and all(map(is_shaped, call.args))
        block.replace(binding, _spelled_out(call) if is_ours else None)
