"""A function that updates buffers in place, as several that do not.

TVM's primitives move and copy stages only where each buffer has one writer, which runs first.
"""

from collections.abc import Callable

import tvm
from tvm import s_tir, tirx

from .._tirkit import Buffer, find, is_constant, same_extent, sequence, tir, top_level, with_fields

DEFINITIONS = (tir.AllocBuffer, tir.DeclBuffer, tir.Bind)  # which reach all later statements


def fills(block: s_tir.SBlock, buffer: Buffer) -> bool:
    """Whether `block` says that it writes all of `buffer`."""
    ranges = {axis.var: axis.dom for axis in block.iter_vars}

    def is_whole(spans: list[tvm.ir.Range]) -> bool:
        covered = [ranges.pop(span.min, span) for span in spans]
        pairs = zip(covered, buffer.shape, strict=True)
        return all(is_constant(x.min, 0) and same_extent(x.extent, n) for x, n in pairs)

    return any(own.source.same_as(buffer) and is_whole(own.region) for own in block.writes)


def _buffers(root: tir.Stmt | list[tir.Stmt]) -> set[Buffer]:
    return set(filter(tirx.is_buffer_var, find(root, tirx.Var)))


def _runs(func: tir.PrimFunc) -> list[list[tir.Stmt]]:
    """A run ends before a store to what it has used, or a use of an argument that it part wrote."""
    runs: list[list[tir.Stmt]] = [[]]
    used: set[Buffer] = set()
    changed: set[Buffer] = set()
    for stmt in top_level(func):
        own, stored = _buffers(stmt), {store.buffer for store in find(stmt, tir.BufferStore)}
        if stored & used or own & changed:
            runs, used, changed = [*runs, []], set(), set()
        runs[-1].append(stmt)
        used |= own
        changed |= {
            buffer
            for buffer in stored.intersection(func.params)
            if not any(fills(block, buffer) for block in find(stmt, s_tir.SBlock))
        }
    return runs


def run_by_run(
    func: tir.PrimFunc, schedule: Callable[[tir.PrimFunc], tir.PrimFunc]
) -> tir.PrimFunc:
    """`func` with each run scheduled alone. To a run, a buffer that they share is an argument."""
    runs = _runs(func)
    if len(runs) == 1 or any(isinstance(stmt, DEFINITIONS) for stmt in top_level(func)):
        return schedule(func)
    used, temporary = list(map(_buffers, runs)), func.body.block.alloc_buffers
    shared = [buffer for buffer in temporary if sum(buffer in own for own in used) > 1]
    stmts: list[tir.Stmt] = []
    buffers = list(shared)
    for run, own in zip(runs, used, strict=True):
        private = [buffer for buffer in temporary if buffer in own.difference(shared)]
        body = with_fields(func.body, body=sequence(run), alloc_buffers=private)
        made = schedule(tir.PrimFunc([*func.params, *shared], body, attrs=func.attrs))
        stmts, buffers = [*stmts, *top_level(made)], [*buffers, *made.body.block.alloc_buffers]
    return func.with_body(with_fields(func.body, body=sequence(stmts), alloc_buffers=buffers))
