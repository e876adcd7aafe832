"""From the spellings that AOTAutograd leaves to those that our converters and kernels take."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from .._table import example_of

aten = torch.ops.aten
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_MATRIX_AXES = {aten.mm.default: 1, aten.addmm.default: 1, aten.bmm.default: 2}


def _unflattened(operand: torch.fx.Node, result: torch.fx.Node, axes: int) -> Any:
    """What `operand` was before all but its last `axes` were flattened, if `result` has those."""
    if operand.target not in _RESHAPES:
        return None
    flat, whole, made = (list(example_of(x).shape) for x in (operand, operand.args[0], result))
    is_same = len(whole) == len(made) and statically_known_true(
        sym_eq(whole, [*made[:-axes], *flat[-axes:]])
    )
    return operand.args[0] if is_same else None


def respell_scalars(module: torch.fx.GraphModule) -> None:
    """Floats that change are made tensors after the decompositions, with two more operators."""
    for node in module.graph.nodes:
        if node.target is aten.true_divide.Tensor:
            node.target = aten.div.Tensor
        elif node.target is torch.ops.prims.convert_element_type.default:
            x, dtype = node.args
            node.target, node.args, node.kwargs = aten._to_copy.default, (x,), {"dtype": dtype}


def restore_products(module: torch.fx.GraphModule) -> None:
    """A product of more than two axes comes between reshapes, which part it from its epilogue."""
    graph = module.graph
    for node in [node for node in graph.nodes if node.target in _RESHAPES]:
        product = node.args[0]
        axes = _MATRIX_AXES.get(product.target)
        if axes is None or product.kwargs or len(product.users) > 1:
            continue
        *bias, left, right = product.args
        kept = (list(example_of(x).shape[-axes:]) for x in (node, product))
        if not statically_known_true(sym_eq(*kept)) or any(example_of(x).dim() > 1 for x in bias):
            continue
        operands = (
            _unflattened(left, node, axes),
            right if axes == 1 else _unflattened(right, node, axes),
        )
        if None in operands:
            continue
        with graph.inserting_before(node):
            made = graph.call_function(aten.matmul.default, operands)
            made.meta = dict(node.meta)
            if bias:
                made = graph.call_function(aten.add.Tensor, (made, *bias))
                made.meta = dict(node.meta)
        node.replace_all_uses_with(made)
    graph.eliminate_dead_code()
