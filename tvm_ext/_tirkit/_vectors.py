"""Writing CPU code in vectors and flat offsets."""

import math

from tvm import tirx
from tvm.script.ir_builder import tirx as T

from ._builder import Buffer
from ._dtypes import dtype_of
from ._indices import Index, int64
from ._nodes import keep_shape


def splat(value: tirx.Expr | float, width: int) -> tirx.Expr:
    value = tirx.const(value, "float32") if isinstance(value, int | float) else value
    return value if width == 1 else tirx.Broadcast(value, width)


def flat_index(buffer: Buffer, offset: Index, width: int) -> list[tirx.Expr]:
    last = int64(offset) if width == 1 else tirx.Ramp(int64(offset), int64(1), width)
    return in_last_axis(buffer, last)


def in_last_axis(buffer: Buffer, offset: tirx.Expr) -> list[tirx.Expr]:
    """Indices for a flat offset, or a vector of them. TVM does not hold an index to its axis."""
    return [*(int64(0) for _ in buffer.shape[1:]), offset] if len(buffer.shape) else []


def load(buffer: Buffer, offset: Index, width: int = 1) -> tirx.Expr:
    """`width` elements from a flat `offset`, whatever the buffer's rank."""
    return tirx.BufferLoad(buffer, flat_index(buffer, offset, width))


def put(buffer: Buffer, offset: Index, value: tirx.Expr) -> None:
    T.buffer_store(buffer, value, flat_index(buffer, offset, lanes_of(value)))


def lanes_of(value: tirx.Expr) -> int:
    return int(str(value.ty.dtype).partition("x")[2] or 1)


def prefetch(buffer: Buffer, offset: tirx.Expr) -> None:
    """Ask for a line in the second-level cache. An offset past the end does no harm."""
    address = tirx.address_of(load(buffer, offset))
    T.evaluate(tirx.call_intrin("void", "tirx.prefetch", address, 0, 2, 1))


def scratch(count: Index, dtype: str = "float32", scope: str = "global") -> Buffer:
    buffer = T.alloc_buffer((int64(count),), dtype, scope=scope)
    T.evaluate(keep_shape(buffer).value)
    return buffer


def any_lane(mask: tirx.Expr) -> tirx.Expr:
    if lanes_of(mask) == 1:
        return mask
    return tirx.call_llvm_pure_intrin("bool", "llvm.vector.reduce.or", mask)


def extremum(kind: type, a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    """`tirx.Min` or `tirx.Max`, but NaN if either is. TVM's gives its second argument then."""
    if "float" not in dtype_of(a) or _is_number(a):
        return kind(a, b)
    if _is_number(b):
        return kind(b, a)
    # With `a` as an accumulator, the test is off its chain of dependent instructions.
    nan = splat(tirx.const(math.nan, dtype_of(a).partition("x")[0]), lanes_of(a))
    return tirx.Select(tirx.isnan(b), nan, kind(b, a))


def _is_number(x: tirx.Expr) -> bool:
    x = x.value if isinstance(x, tirx.Broadcast) else x
    return isinstance(x, tirx.FloatImm) and not math.isnan(x.value)
