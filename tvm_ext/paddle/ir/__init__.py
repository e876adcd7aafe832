"""Paddle programs in SSA form. This package imports neither TVM nor a file format."""

from . import flow
from .nodes import Block, Operation, Program, Value
from .types import (
    DTYPES,
    MAX_LOD_LEVELS,
    NULL,
    OpaqueType,
    Symbol,
    TensorArrayType,
    TensorType,
    Type,
    VectorType,
)
from .verifier import OUTPUTS, SOURCES, check_nesting
