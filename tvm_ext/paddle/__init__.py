"""Read Paddle's saved programs, convert them to Relax and run them. Paddle itself is not needed."""

from .convert import Context, from_paddle, register_converter
from .formats import load
from .ir import Block, OpaqueType, Operation, Program, TensorType, Type, Value, VectorType
from .model import Model, compile_model, load_model

__all__ = [
    "Block",
    "Context",
    "Model",
    "OpaqueType",
    "Operation",
    "Program",
    "TensorType",
    "Type",
    "Value",
    "VectorType",
    "compile_model",
    "from_paddle",
    "load",
    "load_model",
    "register_converter",
]
