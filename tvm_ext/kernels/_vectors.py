"""Writing a kernel in vectors and flat offsets."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import te, tirx
from tvm.script.ir_builder import tirx as T

from .._tirkit import Index, find, int64, is_constant, serial_kernel, snapshot, static, substitute

# Between the layers of a network the pool's threads are awake, and a launch costs about 2 us.
_THREADED_OPERATIONS = 2**17
_OPAQUE = 8  # Relax's code for a kernel that must not be fused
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


def _variables_on_stack(root: Any) -> Any:
    """`root` with each one-element local buffer made global.

    TVM takes a local one from its heap, unless `build` does the lowering. A small global one
    stays on the stack under plain `tvm.compile` too, and LLVM makes it a register.
    """
    cells = [
        alloc.buffer
        for alloc in find(root, tirx.AllocBuffer)
        if alloc.buffer.scope() == "local" and all(is_constant(n, 1) for n in alloc.buffer.shape)
    ]
    moved = {c: tirx.decl_buffer(c.shape, c.dtype, c.name, layout=None) for c in cells}
    return substitute(root, moved)


def kernel(
    name: str,
    body: Callable[..., None],
    inputs: Sequence[Sequence[Index]],
    output: Sequence[Index],
    depth: int = 0,
) -> tirx.PrimFunc:
    """A scheduled function. `body` is called with the output's buffer, and then the inputs'.

    `depth` is the number of multiply-adds for each output, which a profile reports.
    """
    tensors = {
        f"input{i}": te.placeholder([int64(dim) for dim in shape], "float32", f"input{i}")
        for i, shape in enumerate(inputs)
    }
    outputs = {"output": ([int64(dim) for dim in output], "float32")}
    made = serial_kernel(name, lambda *buffers: body(buffers[-1], *buffers[:-1]), tensors, outputs)
    func = te.create_prim_func([*tensors.values(), *made]).without_attr("global_symbol")
    return _variables_on_stack(func).with_attr(
        {"tirx.is_scheduled": True, "op_pattern": _OPAQUE, DEPTH: depth}
    )
