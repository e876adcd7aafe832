"""From `ir` to Relax, one family of operators a file."""

# Importing a family registers its converters.
from . import (
    activations,
    collectives,
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    linalg,
    normalization,
    pooling,
    reduction,
    resize,
    suppression,
    tensors,
)
from .context import Context
from .function import from_paddle
from .registry import register_converter

__all__ = ["Context", "from_paddle", "register_converter"]
