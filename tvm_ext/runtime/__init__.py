"""Compiling and calling."""

from ._build import build
from ._jit import jit

__all__ = ["build", "jit"]
