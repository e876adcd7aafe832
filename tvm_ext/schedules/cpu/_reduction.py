"""Stages that reduce: vectors along the reduction where it is contiguous, else across outputs."""

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ..._tirkit import Bindings, sequence, static, uses
from .._loops import loop, nest, positions, vector, vectors_and_tail
from .._stages import Stage, product
from . import _cost
from ._spatial import can_vectorize
from ._threads import share

# Independent accumulators, in vector registers. Four hide the latency of one addition.
_ACCUMULATORS = 4
_IDENTITIES = {tirx.Add: 0, tirx.Mul: 1}


def schedule_reduction(stage: Stage, vector_bits: int) -> tirx.Stmt:
    everything = product([*stage.spatial, *stage.reduction])
    pays = _cost.threads_pay(everything, _cost.steps(stage.body))
    lanes = _cost.lanes(stage.body, vector_bits) if can_vectorize(stage) else 1
    if lanes > 1 and _suits_partial_results(stage, lanes):
        return _along_reduction(stage, lanes, pays)
    return _across_outputs(stage, lanes, pays)


def _across_outputs(stage: Stage, lanes: int, pays: tirx.Expr) -> tirx.Stmt:
    """A lane for each output. Every output takes its steps in the order written."""
    start, step = stage.split_reduction()
    run = stage.run(stage.spatial)
    if not run or not all(stride is not None for stride in stage.strides(run[-1])):
        lanes = 1
    length = product(run)
    tile = lanes * _ACCUMULATORS if lanes > 1 else 1

    def piece(at: Bindings, first: tirx.Expr, count: tirx.Expr) -> tirx.Stmt:
        def outputs(offset: tirx.Expr, width: int) -> tirx.Stmt:
            def across(block: s_tir.SBlock, here: Bindings) -> tirx.Stmt:
                return vector(
                    first + offset, width, lambda i: stage.at({**here, **positions(i, run)}, block)
                )

            steps = nest(stage.reduction, at, lambda here: across(step, here))
            return sequence([across(start, at), steps])

        if tile == 1 or static(count) is not None:
            return vectors_and_tail(count, tile, outputs)
        done = count // tile * tile
        whole = loop("tile", count // tile, lambda i: outputs(i * tile, tile))
        rest = vectors_and_tail(count % tile, lanes, lambda i, width: outputs(done + i, width))
        return sequence([whole, rest])

    outer = stage.spatial[: len(stage.spatial) - len(run)]
    return share(outer, length, 4 * tile, piece, pays)


def _suits_partial_results(stage: Stage, lanes: int) -> bool:
    """Whether the stage is `out = out <op> term`, over a long and contiguous last axis."""
    store, init = stage.block.body, stage.block.init
    if not stage.reduction or not isinstance(
        store.value, tirx.Add | tirx.Mul | tirx.Min | tirx.Max
    ):
        return False
    running = tirx.BufferLoad(store.buffer, store.indices)
    if not tvm_ffi.structural_equal(store.value.a, running) or uses(store.value.b, store.buffer):
        return False
    if not isinstance(init, tirx.BufferStore) or not isinstance(
        init.value, tirx.IntImm | tirx.FloatImm
    ):
        return False
    known = static(product(stage.run(stage.reduction)))
    return stage.is_contiguous(stage.reduction[-1]) and (known is None or known >= 2 * lanes)


def _along_reduction(stage: Stage, lanes: int, pays: tirx.Expr) -> tirx.Stmt:
    """A partial result for each lane, combined at the end. That reorders a float sum's terms."""
    start, _ = stage.split_reduction()
    block, store = stage.block, stage.block.body
    combine, dtype = type(store.value), str(store.buffer.dtype)
    # Starting every lane from the initial value does no harm to a minimum or a maximum.
    neutral = (
        tirx.const(_IDENTITIES[combine], dtype) if combine in _IDENTITIES else block.init.value
    )
    run = stage.run(stage.reduction)
    length = product(run)
    known = static(length)
    if known is None or known >= _ACCUMULATORS * lanes:
        lanes *= 2 if known is None else _ACCUMULATORS
    zero = tirx.const(0, str(length.ty))

    lane = tirx.IterVar((zero, zero + lanes), tirx.Var("v_lane", zero.ty), tirx.IterVar.DataPar)

    def output(at: Bindings) -> tirx.Stmt:
        partial = tirx.decl_buffer((lanes,), dtype, "partial", scope="local", layout=None)
        cell = tirx.BufferRegion(partial, [tvm.ir.Range.from_min_extent(lane.var, zero + 1)])
        add_term = s_tir.SBlock(
            [*block.iter_vars, lane],
            [cell, *block.reads],
            [cell],
            block.name_hint,
            tirx.BufferStore(partial, combine(partial[lane.var], store.value.b), [lane.var]),
        )
        total = tirx.BufferRegion(partial, [tvm.ir.Range.from_min_extent(zero, zero + 1)])
        finish = s_tir.SBlock(
            start.iter_vars,
            [total],
            block.writes,
            f"{block.name_hint}_result",
            tirx.BufferStore(store.buffer, combine(block.init.value, partial[zero]), store.indices),
        )

        def halve(width: int) -> tirx.Stmt:
            def fold(i: tirx.Expr) -> tirx.Stmt:
                return tirx.BufferStore(partial, combine(partial[i], partial[i + width]), [i])

            return vector(zero, width, fold)

        def terms(here: Bindings) -> tirx.Stmt:
            def term(first: tirx.Expr, i: tirx.Expr) -> tirx.Stmt:
                return stage.at({**here, **positions(first + i, run), lane.var: i}, add_term)

            return vectors_and_tail(
                length, lanes, lambda first, width: vector(zero, width, lambda i: term(first, i))
            )

        return sequence(
            [
                tirx.AllocBuffer(partial),
                vector(zero, lanes, lambda i: tirx.BufferStore(partial, neutral, [i])),
                nest(stage.reduction[: -len(run)], at, terms),
                *(halve(lanes >> step) for step in range(1, lanes.bit_length())),
                stage.at(at, finish),
            ]
        )

    return share(stage.spatial, zero + 1, 1, lambda at, _first, _count: output(at), pays)
