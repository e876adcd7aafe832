"""From `ir` to Relax, one family of operators a file."""

# Importing a family registers its converters.
from . import convolution, elementwise, linalg, normalization, pooling, tensors  # noqa: F401
from .context import Context
from .function import from_paddle
from .registry import register_converter

__all__ = ["Context", "from_paddle", "register_converter"]
