"""The sources of a `Model`."""

from ._models import compile_model, load_model
from ._paddle import paddle_signature

__all__ = ["compile_model", "load_model"]
