"""What to compute: operators that take and return `te.Tensor`, as TOPI's do."""

from ._bipartite_match import bipartite_match
from ._box_clip import box_clip
from ._cbrt import cbrt
from ._fill_constant import fill_constant

__all__ = ["bipartite_match", "box_clip", "cbrt", "fill_constant"]
from . import _table as registry  # noqa: F401
