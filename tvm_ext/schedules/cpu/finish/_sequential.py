"""Sequential kernels: threads and vectors for the loops that they mark as independent."""

from typing import Any

import tvm_ffi
from tvm import s_tir, tirx

from ...._machine import Machine
from ...._tirkit import (
    LANES,
    LOOP,
    RUNNING,
    SORT,
    TASKS,
    T,
    accesses,
    built,
    int64,
    loop,
    renewed,
    size,
    substitute,
    tir,
    with_fields,
)
from ._cost import either, lanes_for, threads_pay
from ._running import running_in_vectors
from ._sorting import sorted_in_vectors

_STEPS_PER_ELEMENT = 8  # what such a kernel is taken to spend on each element of its largest tensor


def schedule_kernel(kernel: s_tir.SBlockRealize, machine: Machine) -> tir.Stmt:
    def visit(marked: tir.For) -> tir.Stmt:
        kind = marked.annotations.get(LOOP)
        if kind == LANES:
            return built(lambda: _in_vectors(marked, lanes_for(marked.body, machine)))
        if kind == SORT:
            return sorted_in_vectors(marked, machine)
        return built(lambda: _on_threads(marked)) if kind == TASKS else marked

    body = tvm_ffi.structural_map(kernel.block.body, (tir.For, visit))
    if RUNNING in kernel.block.annotations:
        body = running_in_vectors(kernel.block, body, machine)
    return with_fields(kernel, body=body)


def _iteration(marked: tir.For, i: tirx.Expr) -> None:
    T.add_to_parent(substitute(renewed(marked.body), {marked.loop_var: i}))


def _in_vectors(marked: tir.For, lanes: int) -> None:
    count = marked.extent
    with loop(count // lanes) as i, T.vectorized(int64(0), int64(lanes)) as lane:
        _iteration(marked, i * lanes + lane)
    with loop(count % lanes) as i:
        _iteration(marked, count // lanes * lanes + i)


def _on_threads(marked: tir.For) -> None:
    elements = int64(0)
    for buffer in {access.buffer: None for access in accesses(marked.body)}:
        elements = tirx.max(elements, size(buffer.shape))

    def write(frame: Any) -> None:
        with frame(int64(0), int64(marked.extent)) as task:
            _iteration(marked, task)

    either(tirx.all(marked.extent > 1, threads_pay(elements, _STEPS_PER_ELEMENT)), write)
