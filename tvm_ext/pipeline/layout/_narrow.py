"""Layers whose weights take fewer bytes than float32."""

from collections.abc import Sequence

import numpy as np
from tvm import te, topi

from ..._machine import Machine, multiplies_bfloat16
from ..._tirkit import dtype_of, size, static
from ...graph import Shape, array_of, constant, dims
from ._layers import Anchor

# A shorter sum, or one with fewer results, costs little, and may well be of coordinates.
_LEAST_TERMS, _LEAST_OUTPUTS = 16, 8
_LEAST_WINDOW = 64
LEAST_WEIGHTS = 2**16  # fewer stay in the cache, where widening them only costs time
_EXACT: Sequence[str] = ("int8", "bfloat16", "float16")


def is_worth_narrowing(terms: float, outputs: float) -> bool:
    return terms >= _LEAST_TERMS and outputs >= _LEAST_OUTPUTS


def _holds(dtype: str, weights: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool((weights.astype(dtype).astype(weights.dtype) == weights).all())


def with_narrow_weights(anchor: Anchor) -> Anchor:
    """The layer with large constant weights in the narrowest dtype that holds them exactly."""
    weights = array_of(anchor.inputs[1]) if anchor.has_weights else None
    if weights is None or weights.size < LEAST_WEIGHTS:
        return anchor
    for dtype in _EXACT:
        if _holds(dtype, weights.flat[:1024]) and _holds(dtype, weights):
            return anchor._replace(inputs=[anchor.inputs[0], constant(weights, dtype)])
    return anchor


def in_bfloat16(anchor: Anchor, outputs: float, machine: Machine) -> Anchor:
    """The layer with its weights rounded, and its input too if that multiplies faster."""
    if not anchor.has_weights or not is_worth_narrowing(anchor.depth, outputs):
        return anchor
    x, weights = anchor.inputs
    # A decoder's one token waits for its weights, however it multiplies them.
    is_thin = not anchor.is_image and x.ty.ndim < 4 and static(size(dims(x)[-2:-1])) == 1
    is_fast, array = multiplies_bfloat16(machine) and not is_thin, array_of(weights)
    # Pairing the few channels of a picture costs more than a small window gains by it.
    if (not is_fast and array is None) or (anchor.reads_planes and anchor.depth < _LEAST_WINDOW):
        return anchor

    def compute(output: Shape, *operands: te.Tensor) -> te.Tensor:
        narrow = (y if dtype_of(y) == "bfloat16" else topi.cast(y, "bfloat16") for y in operands)
        return anchor.compute(output, *narrow)

    inputs = [x, weights if array is None else constant(array, "bfloat16")]
    return anchor._replace(inputs=inputs, compute=compute if is_fast else anchor.compute)
