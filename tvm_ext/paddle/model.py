"""Names that programs written for the first release import from here."""

from ..frontends import compile_model, load_model
from ..model import Model

__all__ = ["Model", "compile_model", "load_model"]
