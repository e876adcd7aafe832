"""Our table of PyTorch's operators, one family a file. They translate, and `lowering` lowers.

It holds Core ATen, the operators that PyTorch does not decompose, and those that have a kernel
which their decompositions would hide.
"""

# Importing a family enters its converters.
from . import (
    arithmetic,
    control_flow,
    creation,
    images,
    indexing,
    layers,
    own,
    reductions,
    shapes,
    sorting,
)
