"""Paddle's saved files, read into `ir`."""

from . import pdiparams, pir, pir_writer
from .files import find_weights, located, model_files
from .loader import MAX_PROGRAM_BYTES, load, load_apart, quantized_weights, weight_types
