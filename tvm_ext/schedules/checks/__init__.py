"""What keeps a kernel within its arrays."""

from ._bounds import check_bounds
from ._marks import (
    CheckedIndex,
    IndexFlag,
    checked_parts,
    is_about_sizes,
    is_checked,
    with_checked_accesses,
)
from ._overlap import overlap_checks
