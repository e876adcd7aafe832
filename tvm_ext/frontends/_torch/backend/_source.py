"""A part of a graph of `torch.compile` as the source of a model."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
import tvm

from .... import lowering
from ...._files import Contents
from ....lowering import Context, Term
from ..._relax import module_identity
from ..._source import ImportedSource, Input, parameters_of
from .._importer import Graph, array_of, constant_of
from .._registry import USER_CONVERTERS
from .._sizes import Sizes, as_number, as_term
from .._table import dtype_name, example_of, operator_name

_NUMBERS = {torch.SymBool: "bool", torch.SymInt: "int64", torch.SymFloat: "float64"}
_NUMBERS |= {bool: "bool", int: "int64", float: "float64"}


def memory_order(example: Any) -> list[int]:
    """The axes of a tensor from the outermost in memory, so that a transposed one is not copied."""
    if not isinstance(example, torch.Tensor):
        return []
    strides, sizes = (
        [n if isinstance(n, int) else n.node.hint or 2 for n in own]
        for own in (example.stride(), example.shape)
    )
    axes = [axis for axis, size in enumerate(sizes) if size != 1 and strides[axis]]
    moved = iter(sorted(axes, key=lambda axis: -strides[axis]))
    return [next(moved) if axis in axes else axis for axis in range(example.dim())]


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _declared(example: Any) -> Input:
    if not isinstance(example, torch.Tensor):
        return Input((), _NUMBERS[type(example)])
    sizes = (example.shape[axis] for axis in memory_order(example))
    formulas = (n if isinstance(n, int) else n.node.expr for n in sizes)
    dims = tuple(int(n) if getattr(n, "is_Integer", True) else str(n) for n in formulas)
    return Input(dims, dtype_name(example.dtype))


def results_of(module: torch.fx.GraphModule) -> list[torch.fx.Node]:
    [results] = module.graph.output_node().args
    return list(results) if isinstance(results, tuple | list) else [results]


class GraphSource(ImportedSource):
    """The model takes and gives each tensor in its `memory_order`, and a number as a 0-D tensor."""

    KIND, MEMBERS = "torch", ()

    def __init__(self, module: torch.fx.GraphModule, frozen: Mapping[int, torch.Tensor]) -> None:
        """`frozen` has the values of the inputs that are constants, by their places."""
        self._module, self._frozen = module, frozen
        self._nodes = module.graph.find_nodes(op="placeholder")
        self._graph: Graph | None = None
        given = [node for number, node in enumerate(self._nodes) if number not in frozen]
        inputs = {node.name: _declared(example_of(node)) for node in given}
        super().__init__({}, inputs, [node.name for node in results_of(module)])

    @property
    def failed_node(self) -> torch.fx.Node | None:
        """The call whose converter has raised, if one has."""
        node = self._graph and self._graph.node
        return node if node and node.op == "call_function" else None

    def to_relax(self) -> tvm.IRModule:
        ctx = Context(parameters_of(self.inputs))
        return lowering.build_module(ctx, lambda: self._converted(ctx), {})

    def _converted(self, ctx: Context) -> list[Term]:
        sizes, given = Sizes(ctx), iter(ctx.parameters)
        examples, values = list(map(example_of, self._nodes)), list[Any]()
        for number, example in enumerate(examples):
            if number in self._frozen:
                x = constant_of(ctx, self._frozen[number])
            else:
                x = Term(ctx, next(given)).transpose(inverse(memory_order(example)))
            values.append(
                sizes.held(x, example, "an input") if isinstance(example, torch.Tensor) else x
            )
        sizes.solve()
        for number, example in enumerate(examples):
            if not isinstance(example, torch.Tensor):
                is_size = isinstance(example, int | torch.SymInt)
                known = sizes.expected(example) if is_size else None
                values[number] = as_number(values[number]) if known is None else known
                if is_size:
                    sizes.learn(example, values[number])
        self._graph = Graph(sizes)
        results = zip(
            self._graph.run(self._module, values),
            map(example_of, results_of(self._module)),
            strict=True,
        )
        return [
            x.transpose(memory_order(example))
            if isinstance(example, torch.Tensor)
            else as_term(ctx, x, _NUMBERS[type(example)])
            for x, example in results
        ]

    def operators(self) -> Counter[str]:
        nodes = self._module.graph.nodes
        return Counter(operator_name(node.target) for node in nodes if node.op == "call_function")

    def unsupported(self) -> Counter[str]:
        return Counter()

    def text(self) -> str:
        """The graph, and what PyTorch has inferred for each value."""
        values = [node.meta.get("val") for node in self._module.graph.nodes]
        types = torch.fx.node.map_aggregate(
            values,
            lambda x: (
                (x.dtype, *x.shape, *x.stride(), x.storage_offset())
                if isinstance(x, torch.Tensor)
                else x
            ),
        )
        return f"{self._module.graph}\n{types}"

    def identity(self) -> Iterable[Contents] | None:
        # Only running a user's code says what it does.
        if USER_CONVERTERS or "tvm_ext.jit.default" in self.operators():
            return module_identity(self.to_relax())
        weights: Any = (array_of(x).reshape(-1).view("uint8").data for x in self._frozen.values())
        return [repr([self.text(), torch.__version__, list(self._frozen)]).encode(), *weights]
