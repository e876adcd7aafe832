"""Sequential kernels: threads and vectors for the loops that they mark as independent."""

import tvm_ffi
from tvm import s_tir, tirx

from ..._tirkit import LANES, LOOP, TASKS, accesses, int64, renewed, size, substitute, with_fields
from .._loops import loop, vector, vectors_and_tail
from . import _cost
from ._threads import choose

_STEPS_PER_ELEMENT = 8  # what such a kernel is taken to spend on each element of its largest tensor


def schedule_kernel(kernel: s_tir.SBlockRealize, vector_bits: int) -> tirx.Stmt:
    def visit(marked: tirx.For) -> tirx.Stmt:
        def body(i: tirx.Expr) -> tirx.Stmt:
            return substitute(renewed(marked.body), {marked.loop_var: i})

        kind = marked.annotations.get(LOOP)
        if kind == LANES:
            lanes = _cost.lanes(marked.body, vector_bits)
            return vectors_and_tail(marked.extent, lanes, lambda i, width: vector(i, width, body))
        if kind == TASKS:
            elements = int64(0)
            for buffer in {access.buffer: None for access in accesses(marked.body)}:
                elements = tirx.max(elements, size(buffer.shape))
            pays = tirx.all(marked.extent > 1, _cost.threads_pay(elements, _STEPS_PER_ELEMENT))
            return choose(
                pays,
                lambda: loop("task", marked.extent, body, tirx.ForKind.PARALLEL),
                lambda: loop("task", marked.extent, body),
            )
        return marked

    return with_fields(kernel, body=tvm_ffi.structural_map(kernel.block.body, (tirx.For, visit)))
