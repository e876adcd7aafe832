"""From Relax's operators to kernels: TVM's own legalization, behind our corrections of it."""

from ._arithmetic import widen_scans
from ._pass import legalize_ops
from ._sorts import dispatch_sorts
from ._windows import window_of
