"""Compiled models: making, calling, saving and loading them."""

from .compiled import Model, compile_model, load_model

__all__ = ["Model", "compile_model", "load_model"]
