"""The one layer that is not TE: attention, which the pipeline puts in place of its operators."""

from ._attention import attention, score_tile
from ._gpu_attention import fits_on_chip, gpu_attention
from ._spec import Attention, Matrices, in_query_blocks
