"""Arithmetic on indices and shapes."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import tvm
from tvm import tirx

Index: TypeAlias = tirx.Expr | int


def static(extent: tirx.Expr | int) -> int | None:
    """An extent's value, or None if it is symbolic."""
    return int(extent) if isinstance(extent, int | tirx.IntImm) else None


def same_extent(a: tirx.Expr | int, b: tirx.Expr | int) -> bool:
    """Whether two extents are equal whatever their variables turn out to be."""
    if static(a) is not None or static(b) is not None:
        return static(a) == static(b)
    return bool(tvm.sym.Analyzer().can_prove_equal(a, b))


def show_shape(shape: Sequence[tirx.Expr]) -> str:
    return "[" + ", ".join(str(dim if static(dim) is None else int(dim)) for dim in shape) + "]"


def int64(value: Index) -> tirx.Expr:
    return tirx.const(value, "int64") if isinstance(value, int) else value.astype("int64")


def size(shape: Sequence[Index]) -> tirx.Expr:
    """The number of elements in `shape`."""
    return math.prod(map(int64, shape), start=int64(1))


def ceil_div(a: Any, b: int) -> Any:
    return (a + (b - 1)) // b


def unravel(flat: tirx.Expr, shape: Sequence[Index], *, truncate: bool = False) -> list[tirx.Expr]:
    """The indices of element number `flat` of a row-major `shape`.

    TVM can see that an access at these indices is contiguous. With `truncate` it cannot, but it
    lowers the divisions at once, where a floor division by a symbolic extent takes it seconds.
    """
    indices = []
    for extent in reversed(shape[1:]):
        if (known := static(extent)) is not None:
            # An empty shape has no element to ask for, but TVM refuses to build a division by 0.
            index, flat = flat % max(known, 1), flat // max(known, 1)
        elif truncate:
            index, flat = tirx.truncmod(flat, extent), tirx.truncdiv(flat, extent)
        else:
            index, flat = flat % extent, flat // extent
        indices.append(index)
    return [flat, *reversed(indices)] if len(shape) else []


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
