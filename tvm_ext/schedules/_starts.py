"""Starting each reduction before its loops."""

from typing import Any

import tvm_ffi
from tvm import s_tir, tirx

from .._tirkit import conjuncts, find, renewed, sequence, substitute, tir, uses, with_fields
from ._stages import begins_reduction, bound_to

START = "tvm_ext.start"  # on the block that holds an `init`


def with_starts_apart(stmt: tir.Stmt) -> tir.Stmt:
    """`stmt` with the `init` of each block as a nest of its own, before the reduction's loops.

    TVM's `decompose_reduction` refuses most loops that were split twice, and no other primitive
    takes a block after it. TVM's own lowering skips the `init` if there is nothing to reduce.
    """
    if isinstance(stmt, tir.SeqStmt):
        return sequence([with_starts_apart(part) for part in stmt.seq])
    blocks = [r for r in find(stmt, s_tir.SBlockRealize) if r.block.init is not None]
    if not blocks or not isinstance(stmt, tir.For | s_tir.SBlockRealize):
        return stmt
    if isinstance(stmt, tir.For):
        blocks = [r for r in blocks if uses(bound_to(r, tirx.IterVar.CommReduce), stmt.loop_var)]
    blocks = [r for r in blocks if r.same_as(stmt) or isinstance(stmt, tir.For)]
    blocks = [r for r in blocks if _starts_first(stmt, r)]
    starts = [_start(stmt, realize) for realize in blocks]
    inits = {realize.block.init for realize in blocks}

    def without_start(realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        return with_fields(realize, init=None) if realize.block.init in inits else realize

    if blocks:
        stmt = tvm_ffi.structural_map(stmt, (s_tir.SBlockRealize, without_start))
    if isinstance(stmt, tir.For):
        stmt = _with_body(stmt, with_starts_apart(stmt.body), stmt.annotations)
    else:
        stmt = with_fields(stmt, body=with_starts_apart(stmt.block.body))
    return sequence([*starts, stmt])


def _path(stmt: tir.Stmt, realize: s_tir.SBlockRealize) -> list[tir.Stmt]:
    """The statements from `stmt` down to the block, the innermost first, and without the block."""
    kinds = tir.For, tir.IfThenElse, tir.While, s_tir.SBlockRealize
    around = (x for x in find(stmt, kinds) if not x.same_as(realize))
    return [x for x in around if any(map(realize.same_as, find(x, s_tir.SBlockRealize)))]


def _starts_first(stmt: tir.Stmt, realize: s_tir.SBlockRealize) -> bool:
    """Whether running the block's `init` before all of `stmt` is what TVM's test for it does."""
    loops = _path(stmt, realize)
    if not all(isinstance(loop, tir.For) for loop in loops):
        return False
    return begins_reduction(realize, loops)


def _with_body(loop: tir.For, body: tir.Stmt, annotations: Any) -> tir.For:
    head = loop.loop_var, loop.min, loop.extent, loop.kind
    return tir.For(*head, body, loop.thread_binding, annotations, loop.step)


def _start(stmt: tir.Stmt, realize: s_tir.SBlockRealize) -> tir.Stmt:
    """The block's `init`, in the spatial loops that stand between `stmt` and it."""
    loops = _path(stmt, realize)
    summed = bound_to(realize, tirx.IterVar.CommReduce)
    dropped = [loop.loop_var for loop in loops if uses(summed, loop.loop_var)]
    tests = [c for c in conjuncts(realize.predicate) if not any(uses(c, var) for var in dropped)]
    block, pairs = (
        realize.block,
        list(zip(realize.block.iter_vars, realize.iter_values, strict=True)),
    )
    firsts = {axis.var: axis.dom.min for axis, _ in pairs if axis.iter_type == axis.CommReduce}
    spatial = [(axis, value) for axis, value in pairs if axis.var not in firsts]
    body, reads = substitute([block.init, block.reads], firsts)
    start: tir.Stmt = with_fields(
        realize,
        iter_vars=[axis for axis, _ in spatial],
        iter_values=[value for _, value in spatial],
        predicate=tirx.all(*tests) if tests else True,
        reads=reads,
        body=body,
        init=None,
        annotations={**block.annotations, START: 1},
    )
    for loop in loops:  # from the inside out
        if not any(map(loop.loop_var.same_as, dropped)):
            start = _with_body(loop, start, loop.annotations)
    return renewed(start)
