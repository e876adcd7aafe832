"""Products that read a transposed operand where it lies.

Relax does not fuse a transpose into the product after it. For one row, that copy of the weights
would take many times as long as the product.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import tvm
from tvm import relax, te, tirx
from tvm.ir.transform import PassContext, module_pass

from ..._tirkit import int64, static
from ...graph import Block, Shape, axes_of, operator_of, rewrite_blocks

_Axes: TypeAlias = Sequence[int]


def _matmul(a: te.Tensor, b: te.Tensor, orders: Sequence[_Axes], dtype: str) -> te.Tensor:
    """`permute_dims(a, orders[0]) @ permute_dims(b, orders[1])`, both of rank 2 or more."""
    k = te.reduce_axis((0, a.shape[orders[0][-1]]), "k")

    def element(x: te.Tensor, order: _Axes, indices: Sequence[tirx.Expr]) -> tirx.Expr:
        at = dict(zip(order[::-1], indices[::-1], strict=False))
        stretched = [axis for axis in order[:-2] if static(x.shape[axis]) == 1]
        return x(*(0 if axis in stretched else at[axis] for axis in sorted(order))).astype(dtype)

    def total(*i: tirx.Var) -> tirx.Expr:
        left, right = (
            element(a, orders[0], [*i[:-1], k]),
            element(b, orders[1], [*i[:-2], k, i[-1]]),
        )
        return te.sum(left * right, axis=k)

    return te.compute(_result_shape(a, b, orders), total, name="matmul")


def _source(x: relax.Expr, values: Mapping[relax.Var, Any]) -> tuple[relax.Expr, list[int]] | None:
    """What `x` is a transpose of, or else itself, and the order of the axes."""
    call: Any = values.get(x)
    rank = x.ty.ndim
    order = list(range(rank))
    if operator_of(call) == "permute_dims":
        x, order = call.args[0], axes_of(call)
    return (x, order) if rank > 1 and isinstance(x.ty.shape, relax.ShapeExpr) else None


def _absorb(bindings: Sequence[relax.Binding], block: Block) -> None:
    values = {b.var: b.value for b in bindings if isinstance(b, relax.VarBinding)}
    for binding in bindings:
        call, kind = values.get(binding.var), binding.var.ty
        is_product = operator_of(call) == "matmul" and isinstance(kind.shape, relax.ShapeExpr)
        found = [_source(x, values) for x in binding.value.args] if is_product else []
        sources = [source for source in found if source is not None]
        if len(sources) < 2 or all(order == sorted(order) for _, order in sources):
            block.bindings.append(binding)
            continue
        (a, first), (b, second) = sources
        compute = functools.partial(_matmul, orders=(first, second), dtype=str(kind.dtype))
        block.emit(block.builder.call_te(compute, a, b, primfunc_name_hint="matmul"), binding.var)


def _result_shape(a: te.Tensor, b: te.Tensor, orders: Sequence[_Axes]) -> Shape:
    left, right = (
        [x.shape[axis] for axis in order] for x, order in zip((a, b), orders, strict=True)
    )
    pairs = itertools.zip_longest(left[-3::-1], right[-3::-1], fillvalue=1)
    batch = [theirs if static(ours) == 1 else ours for ours, theirs in pairs]
    return [*map(int64, batch[::-1]), left[-2], right[-1]]


@module_pass(opt_level=0, name="tvm_ext.AbsorbTransposes")
def absorb_transposes(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    return rewrite_blocks(mod, _absorb)
