"""ONNX's own definitions of its operators: their defaults, and their bodies as other operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from ...errors import UnsupportedError
from ...lowering import Term
from ._table import STANDARD


def schema_of(node: onnx.NodeProto, opset: int) -> Any:
    """The definition of a standard operator in `opset`, or else None."""
    is_defined = node.domain in STANDARD and onnx.defs.has(node.op_type, opset)
    return onnx.defs.get_schema(node.op_type, opset) if is_defined else None


def has_body(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def defaults_of(schema: Any) -> dict[str, onnx.AttributeProto]:
    declared = {} if schema is None else schema.attributes
    return {name: x.default_value for name, x in declared.items() if x.default_value.name}


def _type_of(x: Term | None) -> bytes:
    if x is None:
        return b""
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))
    shape = [n if isinstance(n, int) else None for n in x.shape]
    return onnx.helper.make_tensor_type_proto(code, shape).SerializeToString()


def body_of(
    schema: Any,
    node: onnx.NodeProto,
    attributes: Mapping[str, onnx.AttributeProto],
    inputs: Sequence[Term | None],
) -> tuple[onnx.FunctionProto, int]:
    """The nodes that stand for `node`, whose attributes are `attributes`, and their opset."""
    if schema.has_function:
        version = min(schema.function_opset_versions)
        text = schema.get_function_with_opset_version(version)
    else:
        version = min(schema.context_dependent_function_opset_versions)
        call = onnx.helper.make_node(node.op_type, node.input, node.output)
        call.attribute.extend(attributes.values())
        text = schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), list(map(_type_of, inputs))
        )
    body = onnx.FunctionProto.FromString(text)
    if not body.node:
        raise UnsupportedError("ONNX does not define it for these inputs and attributes")
    return body, next((x.version for x in body.opset_import if x.domain in STANDARD), version)
