"""The products that give an attention its Q, K and V from one input, as one product."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import relax

from ...graph import Block, Dataflow, Views, array_of, block_pass, operator_of
from ._attention import find_attention


class Projection(NamedTuple):
    """`x @ matrix + bias`."""

    x: relax.Expr
    matrix: np.ndarray
    bias: np.ndarray


def projection_of(flow: Dataflow, var: relax.Expr) -> Projection | None:
    call: Any = flow.values.get(var)
    if operator_of(call) == "add":
        for product, other in (call.args, list(call.args)[::-1]):
            bias = array_of(other)
            if bias is None or flow.uses[product] != 1 or bias.ndim > product.ty.ndim:
                continue
            inner = projection_of(flow, product)
            if inner and bias.size == len(inner.bias) == (bias.shape or [1])[-1]:
                return inner._replace(bias=inner.bias + bias.ravel())
    matrix = array_of(call.args[1]) if operator_of(call) == "matmul" else None
    if matrix is None or matrix.ndim != 2 or {matrix.dtype.name, str(var.ty.dtype)} != {"float32"}:
        return None
    return Projection(call.args[0], matrix, np.zeros(matrix.shape[1], "float32"))


@block_pass("nn.softmax")
def merge_projections(bindings: Sequence[relax.Binding], block: Block) -> None:
    flow = Dataflow(bindings)
    views = Views(flow.values)
    groups: dict[relax.Expr, dict[relax.Expr, Projection]] = {}
    for binding in bindings:
        found = find_attention(flow, binding)
        by_input: dict[Any, dict[relax.Expr, Projection]] = defaultdict(dict)
        for x in found.inputs if found else ():
            base = views.of(x, scaled=True).base
            if base not in groups and (projection := projection_of(flow, base)):
                # An importer may flatten the input anew for each product.
                view = views.of(projection.x)
                by_input[view.base, view.start, tuple(map(tuple, view.axes))][base] = projection
        groups |= {base: group for group in by_input.values() if len(group) > 1 for base in group}

    slices: dict[relax.Expr, relax.Expr] = {}
    for binding in bindings:
        if (group := groups.get(binding.var)) is None:
            block.bindings.append(binding)
            continue
        if binding.var not in slices:
            _, matrices, biases = zip(*group.values(), strict=True)
            product = relax.op.matmul(group[binding.var].x, relax.const(np.hstack(matrices)))
            merged, start = block.emit(product + relax.const(np.hstack(biases))), 0
            for base, bias in zip(group, biases, strict=True):
                axis, end = merged.ty.ndim - 1, start + len(bias)
                slices[base], start = relax.op.strided_slice(merged, [axis], [start], [end]), end
        block.emit(slices[binding.var], binding.var)
