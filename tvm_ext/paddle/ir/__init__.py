"""Paddle programs in SSA form. This package imports neither TVM nor a file format."""

from .nodes import Block, Operation, Program, Value
from .types import OpaqueType, Symbol, TensorArrayType, TensorType, Type, VectorType
