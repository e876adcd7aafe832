"""A program as PIR's JSON, with as much as `pir.read` needs to restore it."""

import json
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ...errors import UnsupportedError
from ..ir import (
    NULL,
    Block,
    OpaqueType,
    Symbol,
    TensorArrayType,
    TensorType,
    Type,
    Value,
    VectorType,
)
from .pir import ELEMENT_TYPES

_ELEMENT_TAGS = {dtype: tag for tag, dtype in ELEMENT_TYPES.items()}
_VERSION = 4

_Numbers: TypeAlias = dict[Value | None, int]


def write(block: Block) -> bytes:
    program = {"regions": _regions([[block]], {None: 0})}
    root = {"base_code": {"magic": "pir", "version": _VERSION}, "program": program}
    return json.dumps(root, separators=(",", ":")).encode()


def _regions(regions: Sequence[Sequence[Block]], numbers: _Numbers) -> list[dict[str, Any]]:
    return [{"blocks": [_block(block, numbers) for block in region]} for region in regions]


def _define(values: Sequence[Value], key: str, numbers: _Numbers) -> list[dict[str, Any]]:
    return [{key: numbers.setdefault(v, len(numbers)), "TT": _type(v.type)} for v in values]


def _block(block: Block, numbers: _Numbers) -> dict[str, Any]:
    arguments, operations = _define(block.arguments, "#", numbers), []
    for op in block.operations:
        written = {
            "#": op.name,
            "A": [{"N": name, "AT": _attribute(v, name)} for name, v in op.attributes.items()],
            "I": [{"%": numbers[operand]} for operand in op.operands],
            "O": _define(op.results, "%", numbers),
        }
        if op.regions:
            written["regions"] = _regions(op.regions, numbers)
        operations.append(written)
    return {"args": arguments, "ops": operations}


def _type(type_: Type) -> dict[str, Any]:
    if isinstance(type_, TensorType):
        element, levels = {"#": _ELEMENT_TAGS[type_.dtype]}, [()] * type_.lod_level
        return {"#": "0.t_dtensor", "D": [element, type_.shape, "NCHW", levels, 0]}
    if isinstance(type_, TensorArrayType):
        return {"#": "1.t_dense_tensor_array", "D": [{"#": _ELEMENT_TAGS[type_.dtype]}, [], "NCHW"]}
    if isinstance(type_, VectorType):
        return {"#": "0.t_vec", "D": [_type(element) for element in type_.elements]}
    return {"#": "NULL" if type_ == NULL else str(type_)}


def _attribute(value: Any, name: str) -> dict[str, Any]:
    match value:
        case None:
            return {"#": "NULL"}
        case bool():
            return {"#": "0.a_bool", "D": value}
        case int() if -(2**63) <= value < 2**64:
            return {"#": "0.a_i64", "D": value}
        case float():
            return {
                "#": "0.a_f64",
                **({"D": value} if math.isfinite(value) else {"VD": str(value)}),
            }
        case complex():
            return {"#": "0.a_c128", "D": [value.real, value.imag]}
        case str():
            return {"#": "1.a_dtype" if isinstance(value, Symbol) else "0.a_str", "D": value}
        case tuple() | list():
            return {"#": "0.a_array", "D": [_attribute(item, name) for item in value]}
        case TensorType() | VectorType() | OpaqueType():
            return {"#": "0.a_type", "D": _type(value)}
    raise UnsupportedError(f"attribute {name!r} holds a {type(value).__name__} that PIR cannot")
