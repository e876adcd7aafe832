"""Keeping a kernel's variables in registers."""

from typing import Any

from tvm import tirx

from .._stages import find, is_constant, substitute


def variables_on_stack(root: Any) -> Any:
    """`root` with each one-element local buffer made global.

    TVM merges like buffers and drops their annotations, and then takes a local one from its heap.
    Only a small global one is sure to stay on the stack, where LLVM makes it a register.
    """
    cells = [
        alloc.buffer
        for alloc in find(root, tirx.AllocBuffer)
        if alloc.buffer.scope() == "local" and all(is_constant(n, 1) for n in alloc.buffer.shape)
    ]
    moved = {c: tirx.decl_buffer(c.shape, c.dtype, c.name, layout=None) for c in cells}
    return substitute(root, moved)
