"""Finding a network's layers, and running them on the CPU with their channels last."""

from ._attention import attention_on_chip
from ._channels_last import channels_last
from ._hoisting import hoist_epilogues
from ._layout import DEPTH, IMAGES
from ._narrow import is_worth_narrowing
from ._pointwise import convolve_before_enlarging
from ._projections import merge_projections
from ._quantized import integer_layers
from ._rows import keep_rows_as_images
