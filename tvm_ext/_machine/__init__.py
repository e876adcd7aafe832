"""A CPU target's registers and caches, its micro-kernels, and the tiles that fit it."""

from ._cpu import Machine, cpu_features
from ._microkernels import (
    FMA,
    MICROKERNELS,
    MicroKernel,
    microkernel_for,
    microkernels_of,
    multiplies_bfloat16,
)
from ._products import Sums, accumulate, accumulators
from ._tile import ANY_ROWS, Tile, ranked_tiles
