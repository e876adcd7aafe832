"""The row for `fill_constant`."""

from typing import Any

import numpy as np

from ... import ops
from ..._tirkit import ALL_DTYPES
from .._spec import OpSpec
from ._common import Array, Samples


def _reference(shape: Any, dtype: str, value: Any) -> Array:
    return np.full(shape, np.asarray(value).reshape(()).astype(dtype))


def _samples(dtype: str) -> Samples:
    for shape in [(), (3, 0), (5, 67)]:
        yield {"shape": shape, "dtype": dtype, "value": 2.75}
    yield {"shape": (7,), "dtype": dtype, "value": np.ones(1, dtype)}


ROWS = [OpSpec(ops.fill_constant, _reference, _samples, ALL_DTYPES, ulps=0)]
