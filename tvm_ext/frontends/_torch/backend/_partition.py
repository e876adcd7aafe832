"""Cutting a graph into the parts that we compile and those that stay in PyTorch."""

import operator
from collections import Counter
from typing import Any

import torch
from torch.fx.passes.split_module import split_module
from torch.utils._pytree import tree_leaves

from ...._log import LOG
from ...._tirkit import ALL_DTYPES
from .._program import lacking_in
from .._table import operator_name
from ._decompositions import is_random

# Keys of a node's `meta`, which goes with it into a part.
FROZEN = "tvm_ext_frozen"  # on an input whose value is a constant
REFUSED = "tvm_ext_refused"  # why its converter failed


def _obstacle(node: torch.fx.Node) -> str | None:
    """Why a call must stay in PyTorch, if it must."""
    if node.target is operator.getitem:
        source = node.args[0]
        return _obstacle(source) if source.op == "call_function" else "it is an item of an input"
    if REFUSED in node.meta:
        return node.meta[REFUSED]
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return "it has graphs of its own"
    if is_random(node.target):
        return "it draws from PyTorch's generator"
    if lacking := lacking_in(node):
        return f"there is no converter for {lacking[0]}"
    for x in tree_leaves([own.meta.get("val") for own in (node, *node.all_input_nodes)]):
        if isinstance(x, torch.Tensor):
            is_plain = (
                x.layout is torch.strided and str(x.dtype).removeprefix("torch.") in ALL_DTYPES
            )
            if not (is_plain and x.device.type == "cpu"):
                return f"it has a {x.layout} tensor of {x.dtype} on {x.device}"
    return None


def _is_free(node: torch.fx.Node) -> bool:
    """Whether it is a view or arithmetic on sizes, which costs PyTorch nothing."""
    if node.op != "call_function":
        return False
    if node.target is operator.getitem:
        return _is_free(node.args[0])
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.is_view or node.target is torch.ops.aten.sym_size.int
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)


def _does_work(node: torch.fx.Node) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem and not _is_free(node)


def _with_free_calls_outside(graph: torch.fx.Graph, ours: set[torch.fx.Node]) -> None:
    """Give PyTorch its own copy of each free call whose result it takes.

    A view then has the strides and the storage that PyTorch has traced it with.
    """
    copies: dict[torch.fx.Node, torch.fx.Node] = {}

    def outside(node: torch.fx.Node) -> Any:
        if (
            node.target is operator.getitem
            and node.args[0] in ours
            and node.meta.get("val") is None
        ):
            return None
        if node not in ours or not _is_free(node):
            return node
        if node not in copies:
            with graph.inserting_after(node):
                copies[node] = graph.node_copy(node)
            redirect(copies[node])
        return copies[node]

    def redirect(user: torch.fx.Node) -> None:
        user.args, user.kwargs = torch.fx.node.map_arg((user.args, user.kwargs), outside)

    for user in [node for node in graph.nodes if node not in ours]:
        redirect(user)
    graph.eliminate_dead_code()


def partitioned(module: torch.fx.GraphModule) -> tuple[torch.fx.GraphModule, list[str]]:
    """`module` as a chain of submodules, and the names of those that we can compile.

    Each call goes as early as its operands allow, but PyTorch's keep their order.
    """
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    obstacles = {node: _obstacle(node) for node in calls}
    left = Counter(
        (operator_name(node.target), why)
        for node, why in obstacles.items()
        if why is not None and _does_work(node)
    )
    for (name, why), count in left.items():
        LOG.info("%s (%d) stays in PyTorch: %s", name, count, why)
    ours = {node for node, why in obstacles.items() if why is None}
    _with_free_calls_outside(module.graph, ours)
    levels: dict[torch.fx.Node, int] = {}  # ours are odd
    latest = 0
    for node in module.graph.nodes:
        level = max((levels[x] for x in node.all_input_nodes), default=0)
        if node not in ours and _does_work(node):
            level = latest = max(level + level % 2, latest)
        levels[node] = level + (level % 2 != (node in ours))
    made = split_module(module, module, levels.__getitem__)
    names = [name for name, _ in made.named_children() if name.startswith("submod_")]
    return made, [name for name in names if int(name.removeprefix("submod_")) % 2]
