"""Generated kernels for a network's layers, on tensors whose channels come last.

No schedule primitive can reach them: they pack constant weights at compile time, or change the
algorithm. Each is written as vector TIR, and the pipeline puts it in place of a stock operator.
"""

from ._attention import Attention, Matrices, attention, in_query_blocks, score_tile
from ._epilogue import ACTIVATIONS, Epilogue, Operand, Result, Step
from ._gaps import GAP, scaled
from ._layer import Computes, Generated, Layer, Window
from ._packing import Packing, RuntimeWeight, Weight
from ._resize import resize_to_planes
from ._streaming import concatenate, depth_to_space, elementwise
from ._table import (
    CHOICE_NAMES,
    Choices,
    generate_layer,
    kernels_for,
    layer_key,
    resolve_choices,
    search_spaces,
)
from ._vectors import DEPTH
