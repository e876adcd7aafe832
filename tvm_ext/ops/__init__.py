"""What to compute: operators that take and return `te.Tensor`, as TOPI's do."""

from . import registry as registry
