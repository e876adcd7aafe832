"""Read Paddle's saved programs and convert them to Relax. Paddle itself is not needed."""

from ..ops import seed
from .convert import (
    BUILT_IN,
    CONVERTERS,
    IN_USE,
    Context,
    Converter,
    converter_name,
    from_paddle,
    input_types,
    lod_name,
    register_converter,
    undeclared_lods,
    unsupported,
)
from .formats import (
    MAX_PROGRAM_BYTES,
    find_weights,
    load,
    load_apart,
    located,
    model_files,
    pdiparams,
    pir,
    pir_writer,
    quantized_weights,
    weight_types,
)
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
from .summary import summarize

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

BUILT_IN.update(CONVERTERS)
