"""A virtual machine's results, as NumPy arrays that are the caller's own."""

import itertools
import weakref
from collections.abc import Sequence

import numpy as np
import tvm

_FEW = 8  # arrays, which take less time to compare in pairs than to sort
_SMALL_BYTES = 2**16  # a copy of fewer takes less time than finding out whether it is needed
_MOST_CALLS = 8  # whose results are in the pool's memory at one time


def _as_array(tensor: tvm.runtime.Tensor) -> np.ndarray:
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):  # NumPy's DLPack has no bfloat16
        return tensor.numpy()


def _overlapping(arrays: Sequence[np.ndarray]) -> set[int]:
    """The positions of those of some contiguous arrays that share memory with another."""
    if len(arrays) <= _FEW:
        pairs = itertools.combinations(range(len(arrays)), 2)
        return {n for a, b in pairs if np.may_share_memory(arrays[a], arrays[b]) for n in (a, b)}
    spans = sorted((x.__array_interface__["data"][0], x.nbytes, n) for n, x in enumerate(arrays))
    found, end, last = set(), 0, 0
    for start, size, number in spans:
        if start < end:
            found |= {last, number}
        if start + size > end:
            end, last = start + size, number
    return found


class Results:
    """Hands a large result over where it lies, unless it is a view of an argument or of another.

    Its memory goes back to the machine's pool, which never shrinks. So a caller who keeps many
    results gets copies of the later ones.
    """

    def __init__(self) -> None:
        self._lent: list[weakref.ref[np.ndarray]] = []

    def __call__(
        self, tensors: Sequence[tvm.runtime.Tensor], arguments: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        arrays = list(map(_as_array, tensors))
        large = {n for n, array in enumerate(arrays) if array.nbytes >= _SMALL_BYTES}
        if large and len(self._lent) >= _MOST_CALLS * len(large):
            self._lent = [lent for lent in self._lent if lent() is not None]
        if len(self._lent) >= _MOST_CALLS * len(large):
            return [array.copy() for array in arrays]
        own = large - _overlapping([*arrays, *arguments])
        self._lent += [weakref.ref(arrays[number]) for number in own]
        return [array if n in own else array.copy() for n, array in enumerate(arrays)]
