"""The rows for the collectives, in one process. tests/collectives runs them on several."""

import numpy as np

from ... import ops
from .._spec import OpSpec
from ._common import Array, Rng, Samples


def _alone(x: Array, ring_id: int = 0) -> Array:
    """A reduction over one rank."""
    return x


def _gathered(x: Array, nranks: int, ring_id: int = 0) -> Array:
    return np.concatenate([np.atleast_1d(x)] * nranks)


def _samples(rng: Rng, dtype: str, size: int) -> Samples:
    yield {"x": rng.integers(0, 100, () if size == 1 else (size, 3)).astype(dtype), "nranks": 1}


_REDUCTIONS = (ops.c_allreduce_max, ops.c_allreduce_min, ops.c_allreduce_prod, ops.c_allreduce_sum)
ROWS = [
    OpSpec(ops.c_allgather, _gathered, _samples, ("bool", "int64", "bfloat16", "float32"), ulps=0),
    *(OpSpec(reduction, _alone, ulps=0) for reduction in _REDUCTIONS),
]
