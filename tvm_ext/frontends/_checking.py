"""Holding an importer's result to the type that its framework infers."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from tvm import relax, te

from .._interrupts import raise_if_interrupted
from .._log import escape, first_line
from .._tirkit import ALL_DTYPES, Condition, Extent, equal, same_extent, static
from ..errors import Error, UnsupportedError

# Axes that must be of one length: each is an operand's number and its axis, or else that length.
Axes: TypeAlias = Sequence[tuple[int, int] | int]


@contextlib.contextmanager
def naming(node: str) -> Iterator[None]:
    """Make any failure to convert `node` an error of ours that names it."""
    try:
        with np.errstate(all="ignore"):  # constants overflow silently, as kernels do
            yield
    except Error as error:
        raise type(error)(f"{escape(node)}: {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # a converter raises whatever its first wrong step does
        raise_if_interrupted()
        cause = escape(f"{type(error).__name__}: {first_line(error)}"[:300])
        raise UnsupportedError(f"{escape(node)}: TVM's importer fails: {cause}") from error


def conformed(
    builder: relax.BlockBuilder, x: relax.Expr, shape: Sequence[int | None] | None, dtype: str
) -> relax.Expr:
    """The tensor `x` in `dtype`, or a refusal if it cannot be the value that has this type.

    None stands for an extent, or a rank, that is not known.
    """
    made = str(x.ty.dtype)
    if dtype not in ALL_DTYPES:
        raise UnsupportedError(f"its result has the unsupported dtype {dtype}")
    dims = getattr(x.ty.shape, "values", None)
    extents = [None] * max(x.ty.ndim, 0) if dims is None else list(map(static, dims))
    is_known = shape is not None and x.ty.ndim >= 0
    if is_known and not _agree(extents, shape or ()):
        raise UnsupportedError(f"TVM's importer gives it the shape {extents}, not {shape}")
    if dims is None and x.ty.ndim > 0:  # TVM compiles nothing that reads a tensor with no shape
        fresh = [te.var("size", "int64") for _ in extents]
        x = builder.match_cast(x, relax.TensorType(fresh, made))
    if made == dtype or made not in ALL_DTYPES:
        return x
    if ("float" in made) != ("float" in dtype) or "bool" in (made, dtype):
        raise UnsupportedError(f"TVM's importer gives it the dtype {made}, not {dtype}")
    return builder.emit(relax.op.astype(x, dtype))


def dims_of(x: Any) -> list[Extent] | None:
    """None unless `x` is a tensor with a shape."""
    kind = getattr(x, "ty", None)
    if not (isinstance(kind, relax.TensorType) and isinstance(kind.shape, relax.ShapeExpr)):
        return None
    return [n if static(n) is None else int(n) for n in kind.shape.values]


def broadcast_axes(shapes: Sequence[Sequence[Extent]]) -> list[Axes]:
    """The axes that meet when tensors broadcast. A dynamic dimension is not taken to be 1."""
    meeting: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for number, shape in enumerate(shapes):
        for axis, dim in enumerate(shape):
            if static(dim) != 1:
                meeting[axis - len(shape)].append((number, axis))
    return list(meeting.values())


def aligned(
    builder: relax.BlockBuilder,
    operands: Sequence[Any],
    groups: Sequence[Axes] | None = None,
    require: Callable[[Condition, str], None] = lambda *_: None,
) -> list[Any]:
    """The operands with one extent for each of `groups`, by default those of a broadcast.

    TVM gives no shape to a sum of `[n]` and `[m]`, and then cannot compile it. It checks the new
    extents at run time. `require` is told of each first, and can word the error.
    """
    old = [dims_of(x) or [] for x in operands]
    new = [list(shape) for shape in old]
    for group in broadcast_axes(old) if groups is None else groups:
        extents = [x if isinstance(x, int) else new[x[0]][x[1]] for x in group]
        common = next((n for n in extents if isinstance(n, int)), extents[0])
        for place, extent in zip(group, extents, strict=True):
            if not isinstance(place, int) and not same_extent(extent, common):
                complaint = (
                    f"axis {place[1]} of operand {place[0]} must equal the one that it meets"
                )
                require(equal(extent, common), complaint)
                new[place[0]][place[1]] = extent if isinstance(extent, int) else common
    made = list(operands)
    for number, shape in enumerate(new):
        if not all(map(same_extent, old[number], shape)):
            # The old extents must be forgotten first. From `min(n, 512)` straight to `n`, Relax
            # takes the one to define the other, and recurses until it crashes.
            dtype = operands[number].ty.dtype
            x = builder.match_cast(made[number], relax.TensorType(dtype=dtype, ndim=len(shape)))
            made[number] = builder.match_cast(x, relax.TensorType(shape, dtype))
    return made


def _agree(ours: Sequence[int | None], theirs: Sequence[int | None]) -> bool:
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(None in pair or pair[0] == pair[1] for pair in pairs)
