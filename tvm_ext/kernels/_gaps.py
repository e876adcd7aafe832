"""Zeros among packed weights that stand for no weight at all.

They join groups, and fill the phases of a transposed convolution. Times a NaN or an infinity they
would spoil an output whose window does not hold it. So a gap is -0, a weight of zero is +0, and a
tile in which NaN turns up is summed again without the gaps.
"""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
from tvm import tirx

from .._tirkit import Dot, any_lane, lanes_of, splat, vector_type, when
from ._tile import Sums
from ._vectors import let

GAP = np.float32(-0.0)  # adding 0 to real weights leaves none that looks like it
_GAP_BITS = tirx.const(2**31, "uint32")


def scaled(weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Their product, which has the same gaps."""
    return np.where((weights == 0) & np.signbit(weights), GAP, weights * factors + 0)


def weight_or_gap(weight: tirx.Expr, is_weight: tirx.Expr) -> tirx.Expr:
    bits = tirx.reinterpret("uint32", weight)
    bits = tirx.Select(tirx.EQ(bits, _GAP_BITS), tirx.const(0, "uint32"), bits)
    return tirx.reinterpret("float32", tirx.Select(is_weight, bits, _GAP_BITS))


@contextlib.contextmanager
def restarted_if_nan(sums: Sums, initial: Callable[[int], tirx.Expr]) -> Iterator[None]:
    """A scope that runs if any of `sums` is NaN, with each set back to its vector's start."""
    values = [total.value for row in sums for total in row]
    with when(any_lane(tirx.isnan(let(sum(values[1:], values[0]))))):
        for row in sums:
            for v, total in enumerate(row):
                total.value = initial(v)
        yield


class SkippingGaps(Dot):
    def add(self, total: tirx.Expr, data: tirx.Expr, weights: tirx.Expr) -> tirx.Expr:
        width = lanes_of(total)
        bits = tirx.reinterpret(vector_type("uint32", width), weights)
        return tirx.Select(tirx.EQ(bits, splat(_GAP_BITS, width)), total, data * weights + total)
