"""A network's layers, on tensors whose channels come last."""

from ._blocks import dense_in_blocks, packed_words
from ._convolution import SMALL_PRODUCTS, convolution, convolve, dense, padded
from ._norms import normalized
from ._pooling import average_pool, global_mean, max_pool
from ._resize import resized_planes
from ._transposed import convolve_transposed, window_of_phases
from ._window import Window
from ._winograd import WINOGRAD, convolve_by_winograd, takes_winograd

__all__ = ["convolution"]
