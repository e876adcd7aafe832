"""The row for `cbrt`."""

import numpy as np
import scipy.special

from ... import ops
from ..._tirkit import FLOATS
from .._spec import OpSpec
from ._common import Array


def _reference(x: Array) -> Array:
    dtype = x.dtype if "float" in x.dtype.name else np.cbrt(x[..., None][..., :0]).dtype
    if dtype != np.float64:
        return np.asarray(scipy.special.cbrt(x.astype(np.float64))).astype(dtype)
    return np.asarray(np.cbrt(x.astype(np.float64).astype(np.longdouble))).astype(dtype)


ROWS = [OpSpec(ops.cbrt, _reference, None, (*FLOATS, "int32"), ulps=1)]
