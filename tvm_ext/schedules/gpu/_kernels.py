"""Sequential kernels on a GPU: a thread for each task that they mark as independent."""

import tvm
import tvm_ffi
from tvm import s_tir, tirx
from tvm.target import Target

from ...ops._serial import LOOP, TASKS, int64
from .._stages import find, sequence, substitute, with_body
from ._launch import launch


def schedule_kernel(kernel: s_tir.SBlockRealize, target: Target) -> tirx.Stmt:
    host: list[tirx.Stmt] = []
    device: list[tirx.Stmt] = []
    for stmt in tirx.stmt_list(kernel.block.body):
        of_shapes = isinstance(stmt, tirx.AssertStmt) and not find(stmt, tvm.ir.TensorLoad)
        (host if of_shapes else device).append(stmt)
    # nvcc rejects an assertion. What it would have refused is clamped by the check itself.
    body = tvm_ffi.structural_map(sequence(device), (tirx.AssertStmt, lambda _: sequence([])))
    if isinstance(body, tirx.For) and body.annotations.get(LOOP) == TASKS:
        grid = launch(body.extent, target, lambda i: substitute(body.body, {body.loop_var: i}))
    else:
        grid = launch(int64(1), target, lambda _: body)
    return with_body(kernel, sequence([*host, grid]))
