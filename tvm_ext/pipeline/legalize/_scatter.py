"""Scatters on the CPU, in the order of their indices.

TOPI's `index_put` races where an index repeats. These kernels can also change their data in place.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tvm import relax, te, tirx
from tvm.target import Target

from ..._te import SCATTER_MODES
from ..._tirkit import Buffer, each_element, is_cpu, static, store
from ...graph import fields_of, operator_of, updated

_Indices = Sequence[tirx.Expr]


def _broadcast(x: Buffer, at: _Indices) -> tirx.Expr:
    own = zip(x.shape[::-1], at[::-1], strict=False)
    return x[tuple(0 if static(extent) == 1 else index for extent, index in own)[::-1]]


def _scattered(call: relax.Call, x: te.Tensor, updates: te.Tensor, *indices: te.Tensor) -> Any:
    name = operator_of(call)
    if name == "index_put":
        reduction = "add" if call.attrs.accumulate else "update"
        rank = max(len(index.shape) for index in indices)
        padded = [[1] * (rank - len(index.shape)) + list(index.shape) for index in indices]
        axes = zip(*padded, strict=True)
        domain = [next((n for n in extents if static(n) != 1), 1) for extents in axes]
    else:
        reduction = str(call.attrs.reduction)
        domain = list(indices[0].shape if name == "scatter_elements" else updates.shape)

    def place(at: _Indices, given: Sequence[Buffer]) -> _Indices:
        if name == "index_put":
            return [_broadcast(index, at) for index in given]
        if name == "scatter_elements":
            axis = int(call.attrs.axis) % len(at)
            return [*at[:axis], given[0][tuple(at)], *at[axis + 1 :]]
        *rows, count = given[0].shape
        return [*(given[0][(*at[: len(rows)], n)] for n in range(int(count))), *at[len(rows) :]]

    def change(new: Buffer, *rest: Buffer) -> None:
        *given, out = rest
        with each_element(domain) as at:
            to = tuple(place(at, given))
            store(out, to, SCATTER_MODES[reduction](out[to], _broadcast(new, at)))

    operands = {"updates": updates, **{f"indices{n}": y for n, y in enumerate(indices)}}
    return updated("scatter", x, operands, change)


def scatter(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """The kernel of a scatter whose indices have been checked."""
    name = operator_of(call)
    if name not in ("index_put", "scatter_elements", "scatter_nd") or not is_cpu(Target.current()):
        return None
    x, indices, updates = call.args
    operands = x, updates, *fields_of(builder, indices)
    return builder.call_te(partial(_scattered, call), *operands, primfunc_name_hint=name)
