"""What an ONNX graph holds, and whether it can be converted."""

from collections import Counter
from collections.abc import Iterator, Sequence

import onnx
import onnx.inliner

from ..._log import escape, first_line
from ...errors import InvalidValueError
from . import converters  # noqa: F401  (which fills the table)
from ._file import subgraphs
from ._functions import has_body, schema_of
from ._table import CONVERTERS, STANDARD, key_of


def nodes_of(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for inner in subgraphs(node):
            yield from nodes_of(inner.node)


def used_names(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The values that a node reads, or that a subgraph gives."""
    every = list(nodes_of(nodes))
    given = {x.name for node in every for graph in subgraphs(node) for x in graph.output}
    return given | {name for node in every for name in node.input if name}


def operator_name(node: onnx.NodeProto) -> str:
    return escape(key_of(node))


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in STANDARD), 1)


def unsupported(model: onnx.ModelProto) -> Counter[str]:
    opset = opset_of(model)
    return Counter(
        operator_name(node)
        for node in nodes_of(model.graph.node)
        if key_of(node) not in CONVERTERS and not has_body(schema_of(node, opset))
    )


def without_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model` with the nodes of its own functions in place of their calls."""
    if not 0 < (opset := opset_of(model)) < 2**31:
        raise InvalidValueError(f"is damaged: its opset is {opset}")
    if not model.functions:
        return model
    try:
        return onnx.inliner.inline_local_functions(model, convert_version=True)
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise InvalidValueError(f"its functions are invalid: {first_line(error)}") from None
