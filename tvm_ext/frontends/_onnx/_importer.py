"""TVM's ONNX importer, driven node by node so that each is right or is refused by its name."""

import functools
import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax, te
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter, onnx_input

from ..._files import Contents, release
from ..._log import escape
from ..._refusals import refusing
from ..._tirkit import ALL_DTYPES, Condition, holds, structural_key
from ...errors import Error, InvalidValueError, UnsupportedError
from ...lowering import check_extents, identifier
from .._checking import aligned, conformed, naming
from .._main import callable_main
from .._source import Input, refuse_unsupported
from ._constants import fold_constants
from ._file import dtype_name, external_span, is_external
from ._graph import operator_name, opset_of, unsupported, used_names
from ._requirements import equal_axes, requirements
from ._sizes import as_tensor, fold_sizes, for_converter
from .repairs import CONVERTED_AS, REPAIRS, Node, is_harmless


class _Attributes(dict[str, Any]):
    """Notes which attributes a converter reads. Several ignore some that change the result."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.unread = set(values)

    def __getitem__(self, name: str) -> Any:
        self.unread.discard(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        return super().get(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        self.unread.discard(name)
        return super().pop(name, *default)


def _label(node: onnx.NodeProto) -> str:
    if node.name:
        return f"node {node.name!r} ({operator_name(node)})"
    return f"the {operator_name(node)} node that gives {next(iter(node.output), '')!r}"


class _Importer(ONNXGraphImporter):
    def __init__(self, model: onnx.ModelProto, data: Contents, inputs: Mapping[str, Input]) -> None:
        symbols: dict[int | str, Any] = {}
        for name, declared in inputs.items():
            for axis, dim in enumerate(declared.dims):
                if isinstance(dim, str):
                    symbols.setdefault(dim, te.var(f"{identifier(name)}_{axis}", "int64"))
        shapes = {name: [symbols.get(n, n) for n in x.dims] for name, x in inputs.items()}
        super().__init__(shapes, {name: x.dtype for name, x in inputs.items()})
        self._data, self._outputs = data, [value.name for value in model.graph.output]
        self._used = used_names(model.graph)
        self.failure: Error | None = None
        self._types: dict[str, onnx.TypeProto] = {}
        self._required: set[Hashable] = set()  # the conditions that are checked by now

    def _sanitize_name(self, name: str) -> str:
        return identifier(name)

    def _parse_array(self, tensor: onnx.TensorProto) -> tvm.runtime.Tensor:
        with naming(f"initializer {tensor.name!r}"):
            if (dtype := dtype_name(tensor.data_type)) not in ALL_DTYPES:
                raise UnsupportedError(f"it has the unsupported dtype {dtype}")
            if not is_external(tensor):
                return super()._parse_array(tensor)
            offset, length = external_span(tensor)
            array = np.frombuffer(self._data[offset : offset + length], dtype)
            return tvm.runtime.tensor(array.reshape(tuple(tensor.dims)))

    def _check_for_unsupported_ops(self, graph: onnx.GraphProto) -> None:
        """`import_model` has checked already."""

    def _construct_nodes(self, graph: onnx.GraphProto) -> None:
        try:
            self._add_graph(graph)
            results = [as_tensor(self.bb, self._value(name)) for name in self._outputs]
        except Error as error:  # the function must be finished, or TVM logs a warning
            self.failure, results = error, [relax.const(0)] * len(self._outputs)
        self._nodes.update(zip(self._outputs, results, strict=True))

    def _add_graph(self, graph: onnx.GraphProto) -> None:
        self._types |= {x.name: x.type for x in (*graph.value_info, *graph.output)}
        for node in graph.node:
            with naming(_label(node)):
                results = self._results(node)
                if self._used.intersection(node.output[len(results) :]):
                    raise UnsupportedError(
                        f"TVM's importer gives only {len(results)} of its outputs"
                    )
                for name, result in zip(node.output, results, strict=False):
                    if name in self._used:
                        self._nodes[name] = self._checked(result, name)

    def _value(self, name: str) -> Any:
        if name not in self._nodes:
            raise InvalidValueError(f"nothing computes {name!r} before it is used")
        return self._nodes[name]

    def _checked(self, result: Any, name: str) -> Any:
        kind = self._types.get(name)
        is_tensor = isinstance(getattr(result, "ty", None), relax.TensorType)
        if not (is_tensor and kind is not None and kind.tensor_type.elem_type):
            return result
        dims = [
            n.dim_value if n.HasField("dim_value") else None for n in kind.tensor_type.shape.dim
        ]
        shape = dims if kind.tensor_type.HasField("shape") else None
        return conformed(self.bb, result, shape, dtype_name(kind.tensor_type.elem_type))

    def _results(self, node: onnx.NodeProto) -> list[Any]:
        operands = [self._value(name) if name else None for name in node.input]
        given = [a for a in node.attribute if a.type != a.INTS or a.ints]  # TVM fails on []
        empty = {"value_ints": ()} if node.op_type == "Constant" and not given else {}
        attributes = _Attributes(self._parse_attr(given) | empty)
        if node.op_type == "If":
            return self._branch(operands[0], attributes)
        if (folded := fold_sizes(node.op_type, operands, dict(attributes))) is not None:
            return [folded]
        if (constants := fold_constants(node, operands, self.opset)) is not None:
            return constants
        attributes["tvm_custom"] = {"name": node.name, "num_outputs": len(node.output)}

        def convert(inputs: list[Any]) -> Any:
            return self._convert_operator(
                CONVERTED_AS.get(node.op_type, node.op_type),
                onnx_input(inputs),
                attributes,
                self.opset,
            )

        inputs = [for_converter(self.bb, node.op_type, i, x) for i, x in enumerate(operands)]
        require = functools.partial(self._require, node)
        # A plain dict, so that `attributes` notes only what the conversion reads.
        inputs = aligned(self.bb, inputs, equal_axes(node.op_type, inputs, {**attributes}), require)
        repair = REPAIRS.get(node.op_type)
        result = repair and repair(Node(self.bb, inputs, attributes, self.opset, convert, require))
        result = convert(inputs) if result is None else result
        for name in sorted(attributes.unread):
            if not is_harmless(node, name, self.opset):
                value = repr(attributes[name])[:60]
                raise UnsupportedError(f"TVM's importer ignores its attribute {name}={value}")
        result = self.bb.normalize(result) if isinstance(result, relax.Expr) else result
        for condition, complaint in requirements(node.op_type, inputs, attributes, result):
            require(condition, complaint)
        return self._unpacked(node, result)

    def _require(self, node: onnx.NodeProto, condition: Condition, complaint: str) -> None:
        if condition is False:
            raise InvalidValueError(complaint)
        if condition is not True and (key := structural_key(condition)) not in self._required:
            self._required.add(key)
            if not holds(condition):
                check_extents(self.bb, condition, f"{escape(_label(node))}: {complaint}")

    def _unpacked(self, node: onnx.NodeProto, result: Any) -> list[Any]:
        if not isinstance(result, relax.Expr):
            return [result]
        is_whole = "Sequence" in node.op_type or "Optional" in node.op_type
        if is_whole or not isinstance(result.ty, relax.TupleType):
            return [self._bound(result)]
        if isinstance(result, relax.Tuple):
            return list(map(self._bound, result.fields))
        fields = range(len(result.ty.fields))
        return [self.bb.emit(relax.TupleGetItem(result, index)) for index in fields]

    def _bound(self, x: relax.Expr) -> relax.Expr:
        is_call = isinstance(x, relax.Call) and isinstance(x.ty, relax.TensorType)
        return self.bb.emit(x) if is_call else x

    def _branch(self, condition: Any, attributes: _Attributes) -> list[Any]:
        """TVM's own conversion runs both branches, though one may be invalid."""

        def results(graph: onnx.GraphProto) -> list[Any]:
            outer = dict(self._nodes)
            for tensor in graph.initializer:
                self._nodes[tensor.name] = relax.const(self._parse_array(tensor))
            self._add_graph(graph)
            values = [self._value(value.name) for value in graph.output]
            self._nodes.clear()
            self._nodes.update(outer)
            return values

        def scoped(graph: onnx.GraphProto) -> relax.SeqExpr:
            required = set(self._required)
            self.bb._begin_binding_block()
            try:
                value = self.bb.emit(relax.Tuple([as_tensor(self.bb, x) for x in results(graph)]))
            finally:
                block, self._required = self.bb._end_block(), required
            return relax.SeqExpr([block], value)

        condition = as_tensor(self.bb, condition)
        branches = attributes["then_branch"], attributes["else_branch"]
        if isinstance(condition, tvm.ir.GenericConst):
            return results(branches[0 if condition.value.numpy().item() else 1])
        scalar = self.bb.emit(relax.op.reshape(condition, [])) if condition.ty.ndim else condition
        chosen = self.bb.emit(relax.If(scalar, *map(scoped, branches)))
        return [self.bb.emit(relax.TupleGetItem(chosen, i)) for i in range(len(chosen.ty.fields))]


def import_model(
    model: onnx.ModelProto, data: Contents, inputs: Mapping[str, Input]
) -> tvm.IRModule:
    """`model` is as `prepared` gives it, and `data` is its one external file."""
    refuse_unsupported(unsupported(model), "ONNX importer")
    importer = _Importer(model, data, inputs)
    with refusing("the ONNX graph"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"tvm\.relax\.frontend")
        try:
            mod = importer.from_onnx(model.graph, opset_of(model))
        finally:
            release(data)
        if importer.failure is not None:
            raise importer.failure
        return relax.transform.DeadCodeElimination()(callable_main(mod, inputs))
