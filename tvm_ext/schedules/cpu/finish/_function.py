"""Finishing a whole function."""

import functools

from tvm import tirx

from ...._log import LOG
from ...._machine import Machine
from ...._tirkit import (
    Algebra,
    Buffer,
    built,
    find,
    int64,
    is_constant,
    sequence,
    tir,
    top_level,
    uses,
    with_fields,
)
from ..._masks import Padding
from ..._notes import note_unscheduled
from ..._stages import is_kernel
from ..._starts import with_starts_apart
from ...checks import IndexFlag
from ._elements import with_our_arithmetic
from ._expressions import Context
from ._lanes import with_bitwise_masks, with_cells_apart
from ._loops import LoopWriter
from ._marks import FINISHED, is_marked
from ._sequential import schedule_kernel
from ._starts import start_from_infinity
from ._storage import Storage, keep_whole
from ._tiles import State
from ._totals import with_float32_totals
from ._tree import Node, UnknownNest, parse


def finish(func: tir.PrimFunc, machine: Machine) -> tir.PrimFunc:
    """`func`, which has a root block, with each loop nest and sequential kernel ready for TVM."""
    func = with_float32_totals(func)
    root, stmts = func.body.block, list(map(_without_unit_loop, top_level(func)))
    buffers = [*filter(tirx.is_buffer_var, func.params), *root.alloc_buffers]
    algebra = Algebra(dim for b in buffers for dim in b.shape if isinstance(dim, tirx.Var))
    padding = Padding(func)
    trees = [_tree(stmt, algebra, padding) for stmt in stmts]
    nodes = [node for tree in trees for node in tree or ()]
    ours = {
        n for stmt, tree in zip(stmts, trees, strict=True) if is_marked(stmt) for n in tree or ()
    }
    start_from_infinity([leaf for node in nodes for leaf in node.leaves], algebra)

    others = [stmt for stmt, tree in zip(stmts, trees, strict=True) if tree is None]
    heads = [[loop.min, loop.extent] for loop in find(stmts, tir.For)]
    shared = set(find([others, heads], tirx.Var))
    storage = Storage(algebra, nodes, [b for b in root.alloc_buffers if b not in shared], ours)
    whole = [buffer for buffer in root.alloc_buffers if buffer in shared]
    left = [buffer for buffer in whole if _is_left_to_tvm(buffer, stmts, others)]
    for place in storage.made_in(None):
        shape = list(map(int64, place.buffer.shape))
        place.buffer = tirx.decl_buffer(shape, place.bits, place.buffer.name, layout=None)
        whole.append(place.buffer)
    flag = IndexFlag(stmts)
    writer = LoopWriter(Context(algebra, storage, machine, flag))

    def finished(stmt: tir.Stmt, tree: list[Node] | None) -> list[tir.Stmt]:
        if tree is not None:
            nests = [built(functools.partial(writer.write, node, State())) for node in tree]
            return list(map(with_cells_apart, nests))
        if is_kernel(stmt):
            return [schedule_kernel(stmt, machine)]
        return [with_our_arithmetic(with_starts_apart(stmt), flag)]

    parts = [part for pair in zip(stmts, trees, strict=True) for part in finished(*pair)]
    kept = [buffer for buffer in whole if not any(map(buffer.same_as, left))]
    body = sequence(flag.around(_with_first_uses(list(map(with_bitwise_masks, parts)), kept)))
    func = func.with_body(with_fields(func.body, body=body, alloc_buffers=whole))
    return func if left or not all(map(is_kernel, others)) else func.with_attr(FINISHED, True)


def _with_first_uses(stmts: list[tir.Stmt], buffers: list[Buffer]) -> list[tir.Stmt]:
    """Each buffer is kept whole by a statement of its own, just before the first that uses it.

    TVM then gives it the memory of one that is dead. It does not take one that dies in that first
    statement, which would be wrong, as a last vector may be computed twice.
    """
    waiting, made = set(buffers), []
    for stmt in stmts:
        first = [var for var in dict.fromkeys(find(stmt, tirx.Var)) if var in waiting]
        made += [*map(keep_whole, first), stmt]
        waiting.difference_update(first)
    return made


def _is_left_to_tvm(buffer: Buffer, stmts: list[tir.Stmt], others: list[tir.Stmt]) -> bool:
    """Whether it lives in one nest that TVM lowers, which then gives each thread its own part."""
    users = [stmt for stmt in stmts if uses(stmt, buffer)]
    return len(users) == 1 and any(map(users[0].same_as, others)) and not is_kernel(users[0])


def _without_unit_loop(stmt: tir.Stmt) -> tir.Stmt:
    is_wrapper = isinstance(stmt, tir.For) and is_constant(stmt.extent, 1)
    return stmt.body if is_wrapper and is_kernel(stmt.body) else stmt


def _tree(stmt: tir.Stmt, algebra: Algebra, padding: Padding) -> list[Node] | None:
    if is_kernel(stmt):
        return None
    try:
        return parse(with_starts_apart(stmt), algebra, padding, is_marked(stmt))
    except UnknownNest as cause:
        if is_marked(stmt):
            note_unscheduled(stmt, f"its loops have {cause}")
        LOG.info("a loop nest is left to TVM's own lowering, as it has %s", cause)
        return None
