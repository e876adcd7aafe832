"""What TVM's `FuseOps` and `FuseTIR` need around them."""

from ._repairs import release_unfusable_groups, sizes_first
