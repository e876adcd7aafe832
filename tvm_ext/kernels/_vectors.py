"""What every generated kernel is made of: its function, its tasks, and its index arithmetic."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te, tirx
from tvm.script.ir_builder import tirx as T

from .._tirkit import (
    Index,
    find,
    int64,
    lanes_of,
    serial_kernel,
    size,
    snapshot,
    static,
    substitute,
)

# Between the layers of a network the pool's threads are awake, and a launch costs about 2 us.
_THREADED_OPERATIONS = 2**17
_OPAQUE = 8  # Relax's code for a kernel that must not be fused
_MAX_LANES = 16
DEPTH = "tvm_ext.depth"


def divide(a: tirx.Expr, b: Index) -> tuple[tirx.Expr, tirx.Expr]:
    """`divmod` of numbers that are not negative, with nothing for TVM to prove about signs."""
    a = snapshot(a)
    return snapshot(tirx.truncdiv(a, int64(b))), snapshot(tirx.truncmod(a, int64(b)))


def start_of(piece: tirx.Expr, size: int, extent: int) -> tirx.Expr:
    """Where a piece begins. The last is moved back to overlap its neighbour, so none is partial."""
    return piece * size if extent % size == 0 else tirx.min(piece * size, extent - size)


def tasks(count: Index, operations: Index) -> Any:
    """A loop that threads share, unless the whole is known to be too little work."""
    small = static(int64(operations)) is not None and int(operations) < _THREADED_OPERATIONS
    return (T.serial if small else T.parallel)(int64(0), int64(count))


def let(value: tirx.Expr) -> tirx.Expr:
    """Compute a vector once. This is quicker to compile than `snapshot`, but TVM's analyzer sees
    through it, and so takes exponential time over a long chain."""
    return T.Bind(value)


def sum_of_lanes(x: tirx.Expr) -> tirx.Expr:
    while (half := lanes_of(x) // 2) > 0:
        x = let(x)
        x = tirx.Shuffle([x], [*range(half)]) + tirx.Shuffle([x], [*range(half, 2 * half)])
    return x


def _variables_on_stack(root: Any) -> Any:
    """`root` with each local buffer of up to a vector made global.

    TVM takes a local one from its heap, unless `build` does the lowering. A small global one
    stays on the stack under plain `tvm.compile` too, and LLVM makes it a register.
    """
    cells = [
        alloc.buffer
        for alloc in find(root, tirx.AllocBuffer)
        if alloc.buffer.scope() == "local"
        and (static(size(alloc.buffer.shape)) or math.inf) <= _MAX_LANES
    ]
    moved = {c: tirx.decl_buffer(c.shape, c.dtype, c.name, layout=None) for c in cells}
    return substitute(root, moved)


@functools.lru_cache(64)
def _written(description: str) -> list[tirx.PrimFunc]:
    return []


def once(description: Any, write: Callable[[], tirx.PrimFunc]) -> tirx.PrimFunc:
    """`write()`, unless a recent kernel has the same description. Half of a network's layers do.

    Symbolic extents are numbered from 0 in each kernel, so equal ones print alike.
    """
    written = _written(repr(description))
    if not written:
        written.append(write())
    return written[0]


def kernel(
    name: str,
    body: Callable[..., None],
    inputs: Sequence[Sequence[Index]],
    output: Sequence[Index],
    depth: int = 0,
    *,
    dtypes: Sequence[str] = (),
    scalars: Sequence[tirx.Var] = (),
) -> tirx.PrimFunc:
    """A scheduled function. `body` is called with the output's buffer, and then the inputs'.

    `depth` is the number of multiply-adds for each output, which a profile reports. `dtypes` are
    the inputs' and the output's, unless all are float32. The function takes `scalars` after its
    inputs.
    """
    dtypes = dtypes or ["float32"] * (len(inputs) + 1)
    tensors = {
        f"input{i}": te.placeholder([int64(dim) for dim in shape], dtypes[i], f"input{i}")
        for i, shape in enumerate(inputs)
    }
    outputs = {"output": ([int64(dim) for dim in output], dtypes[-1])}
    made = serial_kernel(name, lambda *buffers: body(buffers[-1], *buffers[:-1]), tensors, outputs)
    func = te.create_prim_func([*tensors.values(), *scalars, *made]).without_attr("global_symbol")
    return _variables_on_stack(func).with_attr(
        {"tirx.is_scheduled": True, "op_pattern": _OPAQUE, DEPTH: depth}
    )
