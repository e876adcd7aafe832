"""The step of a register tile whose block names a micro-kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from ...._machine import MicroKernel, microkernels_of
from ...._tirkit import (
    Poly,
    cast,
    ceil_div,
    dtype_of,
    find,
    int64,
    prefetch,
    static,
    working_dtype,
)
from ._cost import has_calls, lanes_for
from ._expressions import Context
from ._marks import MICROKERNEL, PREFETCH
from ._tree import Leaf, Loop
from ._values import LINE_BYTES, Values

_MAX_SHARES = 16  # tiles among which the prefetching of a panel is shared


def term_of(
    kernel: MicroKernel, data: tirx.Expr, word: tirx.Expr, step: tirx.Expr, dtype: str
) -> tirx.Expr:
    """A product of an element of data with the one in `word` that number `step` stands for."""
    field = word >> step.astype("int32") * (32 // kernel.k)
    if kernel.weight == "bfloat16":
        weight = tirx.reinterpret(kernel.weight, field.astype("uint16"))
    else:
        weight = field.astype(kernel.weight)
    return cast(data, dtype) * cast(weight, dtype)


def factors_of(term: tirx.Expr) -> list[tvm.ir.TensorLoad]:
    """The two loads, if `term` is their product. Each may be widened first."""
    sides = [term.a, term.b] if isinstance(term, tirx.Mul) else []
    is_wide = dtype_of(term) in ("float32", "int32")
    loads = [x.value if is_wide and isinstance(x, tirx.Cast) else x for x in sides]
    is_exact = all(
        isinstance(x, tvm.ir.TensorLoad) and np.can_cast(dtype_of(x), dtype_of(term)) for x in loads
    )
    return loads if is_exact else []


class Product(NamedTuple):
    """A tile's term, as a micro-kernel takes it."""

    kernel: MicroKernel
    data: tvm.ir.TensorLoad  # the same in every lane
    weights: tvm.ir.TensorLoad  # the same in every row
    rows: list[Loop]
    within: list[Loop]  # the loop over the elements of a word, if that has several

    @property
    def operand(self) -> str:
        """The dtype of a lane of data or of weights."""
        return self.kernel.total if self.kernel.k == 1 else "int32"


def as_product(context: Context, loops: Sequence[Loop], leaf: Leaf) -> Product | None:
    """None unless the machine has the named micro-kernel, and it computes this tile."""
    if MICROKERNEL not in leaf.annotations or not leaf.fold or leaf.fold.operations != [tirx.Add]:
        return None
    algebra, (*unrolled, vector), [term] = context.algebra, loops, leaf.fold.terms
    rows = [own for own in unrolled if own.symbol in leaf.written]
    within = [own for own in unrolled if own not in rows]
    offsets = {
        x: context.storage.offset(x.source, x.indices) for x in find(term, tvm.ir.TensorLoad)
    }

    def stride(load: tvm.ir.TensorLoad, own: Loop) -> Poly | None:
        return algebra.stride(offsets[load], own.symbol)

    if len(offsets) != 2 or has_calls(term):
        return None
    data, weights = sorted(offsets, key=lambda load: stride(load, vector) != 0)
    if stride(data, vector) != 0 or any(stride(weights, own) != 0 for own in unrolled):
        return None
    for kernel in microkernels_of(context.machine, lanes_for(leaf.stores, context.machine)):
        if kernel.name != leaf.annotations[MICROKERNEL]:
            continue
        if kernel.k == 1:
            fits = not within and {*factors_of(term)} == {*offsets}
            fits = fits and working_dtype(dtype_of(term)) == kernel.total
        else:
            fits = [(own.count, stride(data, own)) for own in within] == [(kernel.k, 1)]
            fits = fits and kernel.data == context.storage[data.source].dtype
            fits = fits and tvm_ffi.structural_equal(
                term,
                term_of(kernel, data, weights, algebra.atoms[within[0].symbol], dtype_of(term)),
            )
        if fits:
            return Product(kernel, data, weights, rows, within)
    return None


def prefetch_weights(
    context: Context, values: Values, product: Product, leaf: Leaf, summed: Sequence[Loop]
) -> None:
    """Ask for a share of the panel that lies as many panels ahead as the block's mark says.

    Between them, the tiles that use one panel fetch all of that one, in order and evenly.
    """
    algebra, storage, [store] = context.algebra, context.storage, leaf.stores
    ahead, place = static(leaf.annotations.get(PREFETCH, 0)), storage[product.weights.source]
    has_rows = any(own.count > 1 for own in product.rows)
    if not ahead or not has_rows or not (block := place.shape[-1].constant):
        return
    offset = storage.offset(product.weights.source, product.weights.indices)
    symbols = {own.symbol for own in summed}
    inner = Poly(item for item in offset.terms.items() if not symbols.isdisjoint(item[0]))
    row, span = product.rows[-1], algebra.largest(inner) + block
    axes = [
        (index, static(extent))
        for index, extent in zip(map(algebra.of, store.indices), store.buffer.shape, strict=True)
        if row.symbol in index.symbols
    ]
    if len(axes) != 1 or span == float("inf"):
        return
    [(index, extent)], span = axes, int(span)
    shares = min(ceil_div(extent, row.count), _MAX_SHARES) if extent else _MAX_SHARES // 2
    tile = algebra.quotient(index, Poly.of(row.count))
    share = tile - algebra.quotient(tile, Poly.of(shares)) * shares
    start = values.first(offset - inner + ahead * span)
    at = start + tirx.truncdiv(values.first(share * span + inner), int64(shares))
    line = LINE_BYTES // tvm.DataType(place.dtype).itemsize
    for skip in range(0, ceil_div(block, shares), line):
        prefetch(place.buffer, at + skip)
