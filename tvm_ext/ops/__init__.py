"""What to compute: operators that take and return `te.Tensor`, as TOPI's do.

Every compute that a file of this folder puts under `@operator` is a public name here.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import nn
from ._arguments import Arguments, plain
from ._bipartite_match import SMALLEST_USABLE
from ._box_clip import clip, image_limits
from ._collectives import HOST
from ._deformable_conv import Deformation
from ._greedy_nms import keep_by_overlap, nms_in_order
from ._grid_sample import sample_grid
from ._guards import CHECK, ERROR_KIND, row_offsets
from ._integers import greatest_common_divisor, integer_power
from ._matrix_nms import write_detection
from ._multiclass_nms import Suppression, area, lower_threshold, overlap, suppresses
from ._on_host import ON_HOST, needs_host_memory, on_host
from ._pooling import Bins, adaptive_bins, first_maximum, pool_bins, sliding_bins
from ._ragged_nms import (
    first_rows,
    merge_classes,
    running_sum,
    span_lengths,
    split_by_class,
    unpad_rows,
)
from ._random import KEY_BITS, NEXT_KEY, next_key, random_fractions, random_words, seed
from ._ranking import is_candidate
from ._recurrence import GATES, recurrence
from ._resize import Sampling, resize_axes, resize_image
from ._roi_align import Alignment, align_rois, roi_align_channels_last, spread_rois
from ._roi_pool import psroi_pool, roi_pool
from ._scans import scan, true_places
from ._sorting import ranking, search_sorted, sort_keys, sorted_order
from ._table import CALLS, OPERATORS, Call, call_with_gradient, operator

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = sorted(OPERATORS)
globals().update({name: entry.compute for name, entry in OPERATORS.items()})

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Any]: ...
