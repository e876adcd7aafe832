"""An ONNX graph, made ready for TVM's importer with ONNX's own tools."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping

import onnx
import onnx.inliner
from tvm.relax.frontend.onnx import onnx_frontend

from ..._log import LOG, escape, first_line
from ...errors import InvalidValueError
from .._source import Input
from ._file import subgraphs
from .repairs import CONVERTED_AS

_STANDARD = ("", "ai.onnx")
# TVM goes by an operator's name alone, and these of its converters are ONNX Runtime's operators.
_MICROSOFT_ONLY = ("Attention", "BiasGelu", "EmbedLayerNormalization", "FastGelu")
_MICROSOFT = (*_MICROSOFT_ONLY, "Gelu", "SkipLayerNormalization")
_FAILURES = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    RuntimeError,
    ValueError,
)


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from nodes_of(inner)


def used_names(graph: onnx.GraphProto) -> set[str]:
    """The values that a node reads, or that a graph gives."""
    graphs = [graph, *(inner for node in nodes_of(graph) for inner in subgraphs(node))]
    read = {name for node in nodes_of(graph) for name in node.input if name}
    return read | {value.name for each in graphs for value in each.output}


def operator_name(node: onnx.NodeProto) -> str:
    return escape(node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}")


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in _STANDARD), 1)


@functools.cache
def _converters() -> frozenset[str]:
    return frozenset({*onnx_frontend._get_convert_map(), *CONVERTED_AS, "If"} - {*_MICROSOFT_ONLY})


def _has_converter(node: onnx.NodeProto) -> bool:
    if node.domain == "com.microsoft":
        return node.op_type in _MICROSOFT
    return node.domain in _STANDARD and node.op_type in _converters()


def unsupported(model: onnx.ModelProto) -> Counter[str]:
    return Counter(operator_name(x) for x in nodes_of(model.graph) if not _has_converter(x))


def _inferred(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except _FAILURES as error:
        raise InvalidValueError(f"the graph is not valid ONNX: {first_line(error)}") from None


def _expanded(model: onnx.ModelProto) -> onnx.ModelProto:
    """With ONNX's own definition in place of each operator that has one and has no converter."""
    lacking = {
        ("", node.op_type)
        for node in nodes_of(model.graph)
        if node.domain in _STANDARD and not _has_converter(node) and onnx.defs.has(node.op_type)
    }
    if not lacking:
        return model
    try:
        expanded = onnx.inliner.inline_selected_functions(
            model, sorted(lacking), inline_schema_functions=True
        )
    except _FAILURES as error:
        LOG.info("ONNX cannot expand %s: %s", sorted(lacking), first_line(error))
        return model
    return model if unsupported(expanded) else _inferred(expanded)


def prepared(model: onnx.ModelProto, inputs: Mapping[str, Input]) -> onnx.ModelProto:
    """`model` with no functions, and with the type that ONNX infers for each value.

    The shapes that the file declares are dropped, as they are often those of one example.
    """
    if model.functions:
        try:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        except _FAILURES as error:
            raise InvalidValueError(f"its functions are invalid: {first_line(error)}") from None
    graph = model.graph
    del graph.value_info[:]
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")
    for value in (value for value in graph.input if value.name in inputs):
        for dim, given in zip(
            value.type.tensor_type.shape.dim, inputs[value.name].dims, strict=True
        ):
            setattr(dim, "dim_param" if isinstance(given, str) else "dim_value", given)
    return _expanded(_inferred(model))
