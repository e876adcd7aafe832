"""Starting each reduction before its loops, and from the right value."""

import math
from collections.abc import Sequence
from typing import Any

import tvm_ffi
from tvm import s_tir, tirx

from ...._tirkit import FLOATS, Buffer, conjuncts, find, sequence, uses, with_fields
from ._tree import Leaf


def with_starts_apart(stmt: tirx.Stmt) -> tirx.Stmt:
    """`stmt` with the `init` of each block as a nest of its own, before the reduction's loops.

    TVM's `decompose_reduction` refuses most loops that were split twice, and no other primitive
    takes a block after it. TVM's own lowering skips the `init` if there is nothing to reduce.
    """
    if isinstance(stmt, tirx.SeqStmt):
        return sequence([with_starts_apart(part) for part in stmt.seq])
    blocks = [r for r in find(stmt, s_tir.SBlockRealize) if r.block.init is not None]
    if not blocks or not isinstance(stmt, tirx.For | s_tir.SBlockRealize):
        return stmt
    if isinstance(stmt, tirx.For):
        blocks = [r for r in blocks if uses(_bound_to(r, tirx.IterVar.CommReduce), stmt.loop_var)]
    elif not stmt.same_as(blocks[-1]):
        return stmt
    starts = [_start(stmt, realize) for realize in blocks]

    def without_start(realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        return with_fields(realize, init=None) if any(map(realize.same_as, blocks)) else realize

    if blocks:
        stmt = tvm_ffi.structural_map(stmt, (s_tir.SBlockRealize, without_start))
    if isinstance(stmt, tirx.For):
        stmt = _with_body(stmt, with_starts_apart(stmt.body), stmt.annotations)
    return sequence([*starts, stmt])


def _bound_to(realize: s_tir.SBlockRealize, kind: int) -> list[tirx.Expr]:
    pairs = zip(realize.block.iter_vars, realize.iter_values, strict=True)
    return [value for axis, value in pairs if axis.iter_type == kind]


def _with_body(loop: tirx.For, body: tirx.Stmt, annotations: Any) -> tirx.For:
    head = loop.loop_var, loop.min, loop.extent, loop.kind
    return tirx.For(*head, body, loop.thread_binding, annotations, loop.step)


def _start(stmt: tirx.Stmt, realize: s_tir.SBlockRealize) -> tirx.Stmt:
    """The block's `init`, in the spatial loops that stand between `stmt` and it."""
    loops = [
        loop
        for loop in find(stmt, tirx.For)
        if any(map(realize.same_as, find(loop, s_tir.SBlockRealize)))
    ]
    summed = _bound_to(realize, tirx.IterVar.CommReduce)
    dropped = [loop.loop_var for loop in loops if uses(summed, loop.loop_var)]
    tests = [c for c in conjuncts(realize.predicate) if not any(uses(c, var) for var in dropped)]
    block = with_fields(realize, body=realize.block.init, init=None).block
    start: tirx.Stmt = s_tir.SBlockRealize(
        realize.iter_values, tirx.all(*tests) if tests else True, block
    )
    for loop in loops:  # from the inside out
        if not any(map(loop.loop_var.same_as, dropped)):
            start = _with_body(loop, start, loop.annotations)
    return start


def start_from_infinity(leaves: Sequence[Leaf]) -> None:
    """TE starts a maximum from the lowest finite float, which would be the result for all -inf.

    It starts an argmax from the index -1, which would then win the tie.
    """
    starts: dict[Buffer, tuple[float, tirx.Expr]] = {}
    for leaf in leaves:
        for number, store in enumerate(leaf.stores if leaf.fold else ()):
            assert leaf.fold is not None
            dtype, kind = str(store.buffer.dtype), leaf.fold.operations[number]
            if number == leaf.fold.argument and kind is tirx.Min:
                starts[store.buffer] = -1, tirx.const(0, dtype)
            elif kind in (tirx.Min, tirx.Max) and dtype in FLOATS:
                stock = tirx.max_value(dtype) if kind is tirx.Min else tirx.min_value(dtype)
                starts[store.buffer] = stock.value, leaf.fold.identity(number, dtype)
    for leaf in leaves:
        for number, store in enumerate(leaf.stores):
            stock, better = starts.get(store.buffer, (math.nan, None))
            if isinstance(store.value, tirx.IntImm | tirx.FloatImm) and store.value.value == stock:
                leaf.stores[number] = tirx.BufferStore(store.buffer, better, store.indices)
