"""Paddle, ONNX, PyTorch and Relax as the sources of a `Model`."""

from .._limits import Shapes
from ._models import compile_model, load_model
from ._open import is_model, kind_of, open_imported, open_source, source_files
from ._source import ModelSource
from ._torch import TorchSource, register_torch_converter
