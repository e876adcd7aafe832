"""Arithmetic on tensors of sizes that Relax's operators would leave until the model runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from .._tirkit import INDEX_DTYPES, Condition, Extent, holds, int64, same_extent
from ._broadcasting import broadcast
from ._terms import Term, full, tensor, vector

_MAX_SIZES = 64  # a longer tensor is data


def known_sizes(x: Term) -> np.ndarray | None:
    """The elements of a short tensor of integers or bools, if each is a constant or an extent."""
    is_short = all(isinstance(n, int) for n in x.shape) and x.size <= _MAX_SIZES
    if not (is_short and x.dtype in ("bool", *INDEX_DTYPES)):
        return None
    return x.ctx.scope.folder.value(x.expr)


def on_sizes(function: Callable[..., Any], dtype: str, *operands: Term) -> Term | None:
    """`function` of extents at each element, if all are known and it gives no `None`."""
    arrays = []
    for x in operands:
        if (array := known_sizes(x)) is None:
            return None
        arrays.append(array)
    ctx, each = operands[0].ctx, np.broadcast_arrays(*arrays)
    items = [function(*row) for row in zip(*(a.ravel().tolist() for a in each), strict=True)]
    if any(item is None for item in items):
        return None
    if all(isinstance(item, int) for item in items):
        return tensor(ctx, np.reshape(items, each[0].shape), dtype)
    return vector(ctx, items).reshape(each[0].shape).astype(dtype)


def compared(relation: Callable[[Extent, Extent], Condition], a: Term, b: Term) -> Term | None:
    """`relation` at each element of two tensors of sizes, if it is alike whatever those are."""

    def decided(m: Extent, n: Extent) -> bool | None:
        outcome = a.ctx.refined(relation(m, n))
        return outcome if isinstance(outcome, bool) else None

    return on_sizes(decided, "bool", a, b)


def truncated_quotient(a: Extent, b: Extent) -> Extent | None:
    """`a / b`, rounded toward 0, or `None` if `b` may be 0 or less."""
    if not holds(b > 0):
        return None
    if holds(a >= 0):
        return a // b
    return -(-a // b) if holds(a <= 0) else tirx.truncdiv(int64(a), int64(b))


def broadcast_with(x: Term, shape: Sequence[Extent]) -> Term:
    """`x` as it is in a sum with a tensor of `shape`, so a 1 on either side stretches."""
    partner = full(x.ctx, x.ctx.new_shape(shape, "shape"), 0, "bool")
    pair = [Term(x.ctx, z) for z in broadcast(x.ctx, partner.expr, x.expr)]
    rank = max(x.rank, partner.rank)
    wanted, own = ([1] * (rank - z.rank) + z.shape for z in pair)
    pairs = zip(wanted, own, strict=True)
    return pair[1].expand([b if same_extent(a, 1) else a for a, b in pairs], "x")
