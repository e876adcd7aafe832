"""What TVM's `FuseOps` and `FuseTIR` need around them."""

from ._groups import fuse_across_reductions
from ._repairs import keep_kernel_blocks, release_unfusable_groups, sizes_first
