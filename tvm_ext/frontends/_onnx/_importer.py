"""An ONNX model as a Relax module, a node at a time."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
import tvm

from ... import lowering
from ..._files import Contents, release
from ..._interrupts import raise_if_interrupted
from ..._log import escape
from ..._refusals import refusing
from ...errors import InvalidValueError, UnsupportedError
from ...lowering import Context, Term, tensor
from .._source import Input, parameters_of
from ._file import external_span, is_external, subgraphs
from ._functions import body_of, defaults_of, has_body, schema_of
from ._graph import operator_name, opset_of, unsupported, used_names
from ._table import CONVERTERS, Node, dtype_of_code, key_of

_Attributes = Mapping[str, onnx.AttributeProto]

# A hint for memory planning, in the first opsets.
_NO_EFFECT = ("consumed_inputs",)


def _label(node: onnx.NodeProto) -> str:
    if node.name:
        return escape(f"node {node.name!r} ({operator_name(node)})")
    return escape(f"the {operator_name(node)} node that gives {next(iter(node.output), '')!r}")


def _plain(attribute: onnx.AttributeProto) -> Any:
    """Its value, with text as `str`."""
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [item.decode() for item in value]
    return value.decode() if attribute.type == attribute.STRING else value


def _settled(x: Any) -> Any:
    """An output as later nodes take it. One that is known to be empty needs no kernel."""
    if not isinstance(x, Term):
        return x
    if all(isinstance(n, int) for n in x.shape) and 0 in x.shape:
        return tensor(x.ctx, np.empty(x.shape, x.dtype), x.dtype)
    return lowering.within_limits(x)


def _identity(node: onnx.NodeProto, inputs: Sequence[Any]) -> Hashable | None:
    """A key that nodes share only if they give the same outputs, or else None."""
    converter = CONVERTERS.get(key_of(node))
    if converter is None or converter.reads("seed") or subgraphs(node):
        return None
    if not all(x is None or isinstance(x, Term) for x in inputs):
        return None
    attributes = tuple(x.SerializeToString() for x in node.attribute)
    return key_of(node), len(node.output), attributes, *(x and x.expr for x in inputs)


@dataclass
class _Graph:
    """Converts the nodes of one graph, or of one operator's body."""

    ctx: Context
    data: Contents
    opset: int
    used: set[str]
    values: ChainMap[Hashable, Any] = field(default_factory=ChainMap)  # by name, and by `_identity`
    caller: _Attributes | None = None  # the attributes of the node whose body this is

    def run(self, graph: onnx.GraphProto, inputs: Sequence[Any]) -> list[Any]:
        """The outputs of `graph`, which may read this one's values."""
        weights = {x.name: x for x in graph.initializer}
        names = [value.name for value in graph.input]
        if len(names) != len(inputs):  # older models also list their initializers
            names = [name for name in names if name not in weights]
        if len(names) != len(inputs):
            raise InvalidValueError(f"its graph takes {len(names)} inputs, and not {len(inputs)}")
        if graph.sparse_initializer:
            raise UnsupportedError("the graph has a sparse initializer")
        given: dict[Hashable, Any] = weights | dict(zip(names, inputs, strict=True))
        inner = replace(self, values=self.values.new_child(given))
        return inner._outputs(graph.node, [value.name for value in graph.output])

    def constant(self, proto: onnx.TensorProto) -> Term:
        dtype = dtype_of_code(proto.data_type)
        if not is_external(proto):
            return tensor(self.ctx, onnx.numpy_helper.to_array(proto), dtype)
        offset, length = external_span(proto)
        array = np.frombuffer(self.data[offset : offset + length], dtype)
        return tensor(self.ctx, array.reshape(tuple(proto.dims)), dtype)

    def _value(self, name: str) -> Any:
        """An initializer is read when it is first used."""
        home = next((values for values in self.values.maps if name in values), None)
        if home is None:
            raise InvalidValueError(f"nothing computes {name!r} before it is used")
        if isinstance(home[name], onnx.TensorProto):
            with self.ctx.naming(escape(f"initializer {name!r}")):
                home[name] = self.constant(home[name])
        return home[name]

    def _outputs(self, nodes: Sequence[onnx.NodeProto], names: Sequence[str]) -> list[Any]:
        for node in nodes:
            raise_if_interrupted()
            is_own = self.caller is None  # the user knows nothing of the nodes in a body
            with self.ctx.naming(_label(node)) if is_own else contextlib.nullcontext():
                made = self._once(node)
                results = made if isinstance(made, tuple) else (made,)
                if self.used.intersection(node.output[len(results) :]):
                    raise UnsupportedError(f"only {len(results)} of its outputs can be computed")
                for name, result in zip(node.output, results, strict=False):
                    if name in self.used:
                        self.values[name] = _settled(result() if callable(result) else result)
        return [self._value(name) if name else None for name in names]

    def _attributes(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        found = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                found[attribute.name] = attribute
            elif self.caller and attribute.ref_attr_name in self.caller:
                found[attribute.name] = copy = onnx.AttributeProto()
                copy.CopyFrom(self.caller[attribute.ref_attr_name])
                copy.name = attribute.name
        return found

    def _once(self, node: onnx.NodeProto) -> Any:
        """Exporters repeat nodes. Converted once, their sizes from data are seen to be equal."""
        inputs = [self._value(name) if name else None for name in node.input]
        if (key := _identity(node, inputs)) is None:
            return self._converted(node, inputs)
        if key not in self.values:
            self.values[key] = self._converted(node, inputs)
        return self.values[key]

    def _converted(self, node: onnx.NodeProto, inputs: Sequence[Any]) -> Any:
        attributes, converter = self._attributes(node), CONVERTERS.get(key_of(node))
        if converter is None:
            return self._expanded(node, attributes, inputs)
        given = {name: _plain(attribute) for name, attribute in attributes.items()}
        for name, value in given.items():
            if not converter.reads(name) and name not in _NO_EFFECT:
                default = defaults_of(schema_of(node, self.opset)).get(name)
                if default is None or _plain(default) != value:
                    raise _unread(name, value)
        call = Node(self.ctx, self.opset, len(node.output), self.run, self.constant)
        return converter(call, inputs, given)

    def _expanded(
        self, node: onnx.NodeProto, attributes: _Attributes, inputs: Sequence[Any]
    ) -> tuple[Any, ...]:
        """The outputs of an operator that ONNX defines by others."""
        if not has_body(schema := schema_of(node, self.opset)):
            raise UnsupportedError(f"its definition uses {operator_name(node)}, with no converter")
        for name in sorted(attributes.keys() - schema.attributes.keys() - {*_NO_EFFECT}):
            raise _unread(name, _plain(attributes[name]))
        if not schema.min_input <= len(inputs) <= schema.max_input:
            raise InvalidValueError(f"it cannot have {len(inputs)} inputs")
        attributes = {**defaults_of(schema), **attributes}
        body, opset = body_of(schema, node, attributes, inputs)
        pairs = zip(body.output, node.output, strict=False)
        wanted = [inner if outer in self.used else "" for inner, outer in pairs]
        values: dict[Hashable, Any] = dict.fromkeys(body.input) | dict(
            zip(body.input, inputs, strict=False)
        )
        used = used_names(body.node) | set(filter(None, wanted))
        inner = _Graph(self.ctx, self.data, opset, used, ChainMap(values), attributes)
        return tuple(inner._outputs(body.node, wanted))


def _unread(name: str, value: Any) -> UnsupportedError:
    return UnsupportedError(escape(f"its attribute {name}={value!r:.60} is not supported"))


def import_model(
    model: onnx.ModelProto, data: Contents, inputs: Mapping[str, Input], broadcast: bool
) -> tvm.IRModule:
    """`model` has no functions of its own, and `data` is its one external file."""
    if missing := unsupported(model):
        listing = ", ".join(f"{what} ({count})" for what, count in sorted(missing.items()))
        raise UnsupportedError(f"cannot convert {listing}")
    ctx, graph = Context(parameters_of(inputs), broadcast), model.graph
    used = used_names(graph.node) | {value.name for value in graph.output}

    def convert() -> list[Term]:
        given = [Term(ctx, x) for x in ctx.parameters]
        results = _Graph(ctx, data, opset_of(model), used).run(graph, given)
        for value, result in zip(graph.output, results, strict=True):
            if not isinstance(result, Term):
                raise UnsupportedError(f"output {value.name!r} is not a tensor")
        return results

    try:
        with refusing("the ONNX graph"):
            return lowering.build_module(ctx, convert, {}, has_regions=True)
    finally:
        release(data)
