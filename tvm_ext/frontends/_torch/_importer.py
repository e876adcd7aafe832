"""A decomposed program as a Relax module, a node at a time."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy
import torch
import tvm
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ... import lowering
from ..._interrupts import raise_if_interrupted
from ..._tirkit import equal, same_extent
from ...errors import UnsupportedError
from ...lowering import Context, Term, tensor
from ...model import Effects
from .._source import Input, parameters_of
from ._program import calls_of, unsupported
from ._sizes import Sizes, calculated
from ._table import Call, arguments_of, converter_of, dtype_name, example_of, operator_name


def array_of(x: torch.Tensor) -> np.ndarray:
    x, dtype = x.detach().resolve_neg().contiguous(), dtype_name(x.dtype)
    return (x.view(torch.int16) if dtype == "bfloat16" else x).numpy().view(dtype)


def _is_empty(example: Any) -> bool:
    is_static = isinstance(example, torch.Tensor) and all(isinstance(n, int) for n in example.shape)
    return is_static and 0 in example.shape


class Graph:
    """Converts one graph, or the graph of a branch or of a loop's body."""

    def __init__(self, sizes: Sizes) -> None:
        self._ctx, self._sizes = sizes.ctx, sizes
        self._values: dict[torch.fx.Node, Any] = {}
        self.node: torch.fx.Node | None = None  # the one that is being converted

    def run(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
        *nodes, output = module.graph.nodes
        given = iter(inputs)
        for node in nodes:
            self.node = node
            if node.op == "call_function":
                raise_if_interrupted()
                with self._ctx.naming(f"node {node.name!r} ({operator_name(node.target)})"):
                    self._values[node] = self._held(self._converted(node), node.meta.get("val"))
            elif node.op == "get_attr":
                found = operator.attrgetter(node.target)(module)
                is_tensor = isinstance(found, torch.Tensor)
                self._values[node] = constant_of(self._ctx, found) if is_tensor else found
            else:
                self._values[node] = self._held(next(given), node.meta.get("val"))
        self.node = None
        results = self._given(output.args[0])
        return list(results) if isinstance(results, tuple | list) else [results]

    def _given(self, arguments: Any) -> Any:
        return torch.fx.node.map_arg(arguments, self._values.__getitem__)

    def _converted(self, node: torch.fx.Node) -> Any:
        example, converter = node.meta.get("val"), converter_of(node.target)
        if _is_empty(example):
            return tensor(self._ctx, np.empty(example.shape), dtype_name(example.dtype))
        if node.target is operator.getitem:
            results, index = self._given(node.args)
            if index >= len(results):
                raise UnsupportedError(f"result {index} of its operator is not computed")
            return (
                results[index]()
                if callable(results[index]) and not tvm.ir.is_prim_expr(results[index])
                else results[index]
            )
        if converter is None:
            return calculated(self._ctx, operator_name(node.target), self._given(node.args))

        def run(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
            return Graph(self._sizes.nested()).run(module, inputs)

        return converter(Call(self._ctx, node, self._sizes, run), self._given(arguments_of(node)))

    def _held(self, value: Any, example: Any) -> Any:
        """`value`, with the dtype and the sizes that PyTorch has inferred for it."""
        if isinstance(example, torch.SymInt) and not isinstance(value, Term):
            # Not a constant, which may only be what PyTorch has learnt from an assertion.
            usual = value if example.node.expr.is_Integer else self._sizes.usual(example, value)
            self._ctx.require(equal(value, usual), "a size is not what PyTorch took it to be")
            return usual
        if not (isinstance(example, torch.Tensor) and isinstance(value, Term)):
            return value
        value = value.astype(dtype_name(example.dtype))
        if not example.dim() and same_extent(value.size, 1):  # which had been taken as a vector
            return value.reshape([])
        return self._sizes.held(lowering.within_limits(value), example, "the result")


def constant_of(ctx: Context, x: torch.Tensor) -> Term:
    return tensor(ctx, array_of(x), dtype_name(x.dtype))


def _only_rules_out_0_and_1(guard: sympy.Basic) -> bool:
    """Tracing asks that of every size, to find strides. The graph holds for those sizes too."""
    if isinstance(guard, sympy.Ne) and guard.rhs in (0, 1):
        return "Mod" not in type(guard.lhs).__name__
    larger = {n: sympy.Dummy(integer=True, nonnegative=True) + 2 for n in guard.free_symbols}
    return bool(guard.xreplace(larger) == sympy.true)


def _require_guards(sizes: Sizes, program: ExportedProgram) -> None:
    """What the decompositions assumed of the sizes, beyond what the signature checks."""
    examples = (example_of(x) for x in program.graph.find_nodes(op="placeholder"))
    shapes = (n for x in examples if isinstance(x, torch.Tensor) for n in x.shape)
    symbols = next((n.node.shape_env for n in shapes if isinstance(n, torch.SymInt)), None)
    if symbols is None:
        return
    sizes.solve()
    for guard in symbols.guards:
        if _only_rules_out_0_and_1(guard.expr):
            continue
        try:
            condition = sizes.evaluated(symbols.replace(guard.expr))
        except KeyError:
            raise UnsupportedError(
                f"PyTorch assumes {guard.expr}, which cannot be checked"
            ) from None
        sizes.ctx.require(condition, f"PyTorch decomposed the program only for {guard.expr}")


def _writes_of(program: ExportedProgram) -> tuple[dict[int, int], dict[str, int]]:
    """Which output holds the new value of each input, by number, and of each buffer, by name."""
    signature = program.graph_signature
    numbers = {name: number for number, name in enumerate(signature.user_inputs)}
    inputs, buffers = {}, {}
    for place, spec in enumerate(signature.output_specs):
        if spec.kind is OutputKind.USER_INPUT_MUTATION:
            inputs[numbers[spec.target]] = place
        elif spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
            buffers[spec.target] = place
        elif spec.kind is not OutputKind.USER_OUTPUT:
            raise UnsupportedError(f"the program has an output of the kind {spec.kind.name}")
    return inputs, buffers


def _weights_of(program: ExportedProgram) -> dict[str, torch.Tensor]:
    return {**program.state_dict, **program.constants}


def effects_of(program: ExportedProgram, inputs: Mapping[str, Input]) -> Effects:
    """`program` is as `decomposed` gives it."""
    (written, buffers), weights = _writes_of(program), _weights_of(program)
    state = {name: array_of(weights[name]).copy() for name in buffers}
    return Effects([name for number, name in enumerate(inputs) if number in written], state)


def import_program(
    program: ExportedProgram, inputs: Mapping[str, Input], effects: Effects
) -> tvm.IRModule:
    """`program` is as `decomposed` gives it. `main` takes and gives what `effects` says."""
    if missing := unsupported(program):
        listing = ", ".join(f"{what} ({count})" for what, count in sorted(missing.items()))
        raise UnsupportedError(
            f"cannot convert {listing}; add converters with tvm_ext.register_torch_converter"
        )
    (written, buffers), signature = _writes_of(program), program.graph_signature
    written_places = {list(inputs)[number]: place for number, place in written.items()}
    if hidden := (written_places.keys() - set(effects.written)) | (
        buffers.keys() - effects.state.keys()
    ):
        raise UnsupportedError(
            f"the program writes to {min(hidden)!r} in a way that is not followed"
        )
    state = {f"state {name}": Input(x.shape, x.dtype.name) for name, x in effects.state.items()}
    ctx = Context(parameters_of({**inputs, **state}))

    def convert() -> list[Term]:
        terms = [Term(ctx, x) for x in ctx.parameters]
        given, kept = iter(terms), dict(zip(effects.state, terms[len(inputs) :], strict=True))
        sizes, weights, values = Sizes(ctx), _weights_of(program), list[Term | None]()
        nodes = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(nodes, signature.input_specs, strict=True):
            if spec.kind is InputKind.USER_INPUT:
                values.append(sizes.held(next(given), example_of(node), f"input {node.name!r}"))
            elif spec.target in kept or not node.users:
                values.append(kept.get(spec.target))
            else:
                values.append(constant_of(ctx, weights[spec.target]))
        _require_guards(sizes, program)
        results = Graph(sizes).run(program.graph_module, values)
        pairs = zip(results, signature.output_specs, strict=True)
        outputs = [x for x, spec in pairs if spec.kind is OutputKind.USER_OUTPUT]
        before = dict(zip(inputs, terms, strict=False))
        for places, old, names in (
            (written_places, before, effects.written),
            (buffers, kept, kept),
        ):
            outputs += [
                results[places[name]].astype(old[name].dtype) if name in places else old[name]
                for name in names
            ]
        return outputs

    has_regions = any(
        isinstance(x.target, torch._ops.HigherOrderOperator) for x in calls_of(program)
    )
    return lowering.build_module(ctx, convert, {}, has_regions)
