"""From `ir` to Relax, one family of operators a file. They translate, and `lowering` lowers."""

# Importing a family registers its converters.
from . import (
    activations,
    arithmetic,
    arrays,
    collectives,
    control_flow,
    convolution,
    creation,
    detection,
    images,
    indexing,
    losses,
    normalization,
    pooling,
    products,
    quantization,
    randomness,
    rearranging,
    recurrent,
    reduction,
    regions_of_interest,
    resize,
    shapes,
    sorting,
    suppression,
)
from .context import Context
from .function import from_paddle
from .inputs import input_types, lod_name, undeclared_lods
from .registry import (
    BUILT_IN,
    CONVERTERS,
    IN_USE,
    Converter,
    converter_name,
    register_converter,
    unsupported,
)
