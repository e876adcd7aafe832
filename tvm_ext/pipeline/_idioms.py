"""Operators that exporters spell out, found by Relax's patterns and named again."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tvm_ffi
from tvm import relax
from tvm.relax.dpl import DFPattern, is_op, wildcard

from .._tirkit import same_extent, simplify, static, working_dtype
from ..errors import UnsupportedError
from ._graph import (
    Block,
    Dataflow,
    block_pass,
    dims,
    is_shaped,
    operator_of,
    same_shape,
    scalar_of,
    shape_of,
)

_Match = Mapping[DFPattern, Any]


def _op(name: str, *arguments: DFPattern) -> DFPattern:
    return is_op(f"relax.{name}")(*arguments, add_constraint=False)


_X, _EPSILON, _TWO, _ROOT, _HALF, _ONE = (wildcard() for _ in range(6))


def _mean_square(x: DFPattern) -> DFPattern:
    return _op("mean", _op("multiply", x, x) | _op("square", x) | _op("power", x, _TWO))


def _normalized(x: DFPattern, variance: DFPattern) -> DFPattern:
    padded = _op("add", variance, _EPSILON)
    return _op("divide", x, _op("sqrt", padded)) | _op("multiply", x, _op("rsqrt", padded))


_MEAN = _op("mean", _X)
_CENTRED = _op("subtract", _X, _MEAN)
_VARIANCE, _POWER = _mean_square(_CENTRED) | _op("variance", _X), _mean_square(_X)
_DIVIDED, _MULTIPLIED = _op("divide", _X, _ROOT), _op("multiply", _X, _ROOT)
_GATE = _op("add", _op("erf", _DIVIDED | _MULTIPLIED), _ONE)
_GELU = (
    _op("multiply", _op("multiply", _X, _GATE), _HALF)
    | _op("multiply", _op("multiply", _X, _HALF), _GATE)
    | _op("multiply", _X, _op("multiply", _GATE, _HALF))
)


def _is(match: _Match, number: DFPattern, value: float) -> bool:
    return math.isclose(scalar_of(match[number]) or 0, value, rel_tol=2e-7)


def _norm(x: relax.Expr, match: _Match) -> relax.Expr | None:
    means = [match[pattern].attrs for pattern in (_MEAN, _VARIANCE, _POWER) if pattern in match]
    epsilon, channels, last = scalar_of(match[_EPSILON]), static(dims(x)[-1]), x.ty.ndim - 1
    if epsilon is None or channels is None or (_TWO in match and not _is(match, _TWO, 2)):
        return None
    if not all(m.keepdims and [int(a) % (last + 1) for a in m.axis or ()] == [last] for m in means):
        return None
    ones, zeros = (relax.const(np.full(channels, value, "float32")) for value in (1, 0))
    if _POWER in match:
        return relax.op.nn.rms_norm(x, ones, last, epsilon)
    return relax.op.nn.layer_norm(x, ones, zeros, last, epsilon)


def _gelu(x: relax.Expr, match: _Match) -> relax.Expr | None:
    numbers = {_ROOT: math.sqrt(2 if _DIVIDED in match else 0.5), _HALF: 0.5, _ONE: 1}
    return relax.op.nn.gelu(x) if all(_is(match, *pair) for pair in numbers.items()) else None


_IDIOMS: Sequence[tuple[DFPattern, Callable[[relax.Expr, _Match], relax.Expr | None]]] = (
    (_normalized(_CENTRED, _VARIANCE), _norm),
    (_normalized(_X, _POWER), _norm),
    (_GELU, _gelu),
)


@block_pass("erf", "sqrt", "rsqrt")
def name_idioms(bindings: Sequence[relax.Binding], block: Block) -> None:
    flow = Dataflow(bindings)
    values, names = tvm_ffi.convert(flow.values), {value: x for x, value in flow.values.items()}

    def named(binding: relax.Binding) -> relax.Expr | None:
        if operator_of(binding.value) not in ("multiply", "divide") or not shape_of(binding.var):
            return None
        for pattern, rewrite in _IDIOMS:
            if found := pattern.extract_matched_expr(binding.value, values):
                match = {part: flow.values.get(expr, expr) for part, expr in found.items()}
                x = names.get(found[_X], found[_X])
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
