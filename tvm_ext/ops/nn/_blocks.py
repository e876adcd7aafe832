"""A product with integer weights that have a scale for each block of the sum."""

import numpy as np
from tvm import te, tirx

from ..._tirkit import int64, static


def packed_words(codes: np.ndarray, bits: int) -> np.ndarray:
    """Signed `codes[K, N]` as int32 `[K * bits / 32, N]`, whose lowest bits come first."""
    fields = codes.reshape(-1, 32 // bits, codes.shape[1]).astype("uint32") & 2**bits - 1
    shifts = np.arange(0, 32, bits, dtype="uint32")[:, None]
    return np.bitwise_or.reduce(fields << shifts, axis=1).view("int32")


def dense_in_blocks(
    x: te.Tensor, words: te.Tensor, scales: te.Tensor, offsets: te.Tensor | None = None
) -> te.Tensor:
    """`x @ ((codes + offsets) * scales)`, for the `packed_words` of the codes.

    `scales` and `offsets` have a row for each block of the codes' rows.
    """
    depth, rows, blocks = (static(n) or 1 for n in (x.shape[-1], words.shape[0], scales.shape[0]))
    fields, bits = depth // rows, 32 * rows // depth
    axes = {"block": blocks, "word": rows // blocks, "field": fields}
    block, word, field = (te.reduce_axis((0, int64(n)), name) for name, n in axes.items())

    def element(*index: tirx.Var) -> tirx.Expr:
        row, column = block * (rows // blocks) + word, index[-1]
        at_top = words(row, column) << (32 - bits - bits * field).astype("int32")
        code = (at_top >> 32 - bits).astype("float32")
        code = code if offsets is None else code + offsets(block, column).astype("float32")
        term = x(*index[:-1], row * fields + field) * (code * scales(block, column))
        return te.sum(term, [block, word, field])

    return te.compute([*x.shape[:-1], words.shape[1]], element, name="dense")
