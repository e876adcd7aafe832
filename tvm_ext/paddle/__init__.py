"""Read Paddle's saved programs and convert them to Relax. Paddle itself is not needed."""

from ..ops import seed
from .convert import Context, from_paddle, register_converter
from .convert import registry as _registry
from .formats import load
from .ir import (
    Block,
    OpaqueType,
    Operation,
    Program,
    TensorArrayType,
    TensorType,
    Type,
    Value,
    VectorType,
)

__all__ = [
    "Block",
    "Context",
    "OpaqueType",
    "Operation",
    "Program",
    "TensorArrayType",
    "TensorType",
    "Type",
    "Value",
    "VectorType",
    "from_paddle",
    "load",
    "register_converter",
    "seed",
]

_registry.BUILT_IN.update(_registry.CONVERTERS)
