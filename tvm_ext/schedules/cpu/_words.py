"""A contraction of bytes, as one over words that hold several steps of its sum.

Its register tile is then that of any product of int32, and `finish` gives each step one of the
machine's instructions for dot products.
"""

from typing import Any

import tvm
from tvm import te, tirx

from ..._tirkit import (
    BYTES,
    Buffer,
    Dot,
    Machine,
    ceil_div,
    dtype_of,
    integer_dot,
    sequence,
    static,
    substitute,
    top_level,
    uses,
    with_fields,
)
from .._folds import as_fold, plain_stores
from .._stages import Stage, as_stage
from ..inline import KEEP
from ._contraction_plan import plan_contraction
from ._prepare import element_region

_MIN_STEPS = 8


def _factors(stage: Stage) -> list[tvm.ir.TensorLoad]:
    """The two loads, if the stage sums their products in int32."""
    fold = as_fold(plain_stores(stage.block.body) or [])
    if fold is None or fold.operations != [tirx.Add] or not isinstance(fold.terms[0], tirx.Mul):
        return []
    sides = [fold.terms[0].a, fold.terms[0].b]
    loads = [side.value for side in sides if isinstance(side, tirx.Cast)]
    loads = [x for x in loads if isinstance(x, tvm.ir.TensorLoad) and dtype_of(x) in BYTES]
    return loads if len(loads) == 2 and dtype_of(fold.terms[0]) == "int32" else []


def _own_axis(load: tvm.ir.TensorLoad, var: tirx.Var) -> int | None:
    """The axis of an operand that `var` indexes, if it is all of that index and in no other."""
    found = [axis for axis, index in enumerate(load.indices) if uses(index, var)]
    return found[0] if len(found) == 1 and load.indices[found[0]].same_as(var) else None


def _packed(source: Buffer, axis: int, steps: tirx.Expr, dot: Dot) -> tuple[Buffer, tirx.Stmt]:
    """Words of the first `steps` along `axis`, with zeros after them, and their stage."""
    x, bits = te.placeholder(source.shape, source.dtype), 32 // dot.group

    def word(*index: tirx.Var) -> tirx.Expr:
        fields = []
        for i in range(dot.group):
            step = index[axis] * dot.group + i
            value = x(*index[:axis], step, *index[axis + 1 :]).astype("int32")
            if i and (static(steps) or 1) % dot.group:
                value = tirx.if_then_else(step < steps, value, tirx.const(0, "int32"))
            fields.append((value & (2**bits - 1)) << (bits * i))
        return sum(fields[1:], fields[0])

    shape = [ceil_div(steps, dot.group) if i == axis else n for i, n in enumerate(x.shape)]
    y = te.compute(shape, word, name="words", attrs={KEEP: 1})
    func = te.create_prim_func([x, y], dtype_of(steps))
    words = tirx.decl_buffer(y.shape, "int32", "words", layout=None)
    renamed = dict(zip(func.params, (source, words), strict=True))
    return words, substitute(func.body.block.body, renamed)


def _over_words(stmt: tirx.Stmt, machine: Machine) -> tuple[list[Buffer], list[tirx.Stmt]]:
    stage = as_stage(stmt)
    if stage is None or not (loads := _factors(stage)) or not plan_contraction(stage, machine):
        return [], [stmt]
    block, extents = stage.block, dict(stage.reduction)
    candidates = [
        (static(extents[loop]) or 2**31, axis, loop)
        for axis, loop in zip(block.iter_vars, stage.realize.iter_values, strict=True)
        if loop in extents and all(_own_axis(x, axis.var) is not None for x in loads)
    ]
    if not candidates:
        return [], [stmt]
    steps, axis, loop = max(candidates, key=lambda entry: entry[0])
    loads.sort(key=lambda x: dtype_of(x) == "int8")
    dot = integer_dot(machine, machine.lanes, True)
    if list(map(dtype_of, loads)) != [dot.data, dot.weight]:
        dot = integer_dot(machine, machine.lanes, False)
    if steps < _MIN_STEPS or dot.group == 1 or uses(stage.realize.predicate, loop):
        return [], [stmt]

    packs = [_packed(x.source, _own_axis(x, axis.var) or 0, extents[loop], dot) for x in loads]
    words = [
        tirx.BufferLoad(buffer, x.indices) for (buffer, _), x in zip(packs, loads, strict=True)
    ]
    count, [store] = ceil_div(extents[loop], dot.group), plain_stores(block.body) or []
    total = tirx.BufferLoad(store.buffer, store.indices) + dot.spelled_out(*words)
    shorter = tirx.IterVar(tvm.ir.Range(count), axis.var, axis.iter_type)
    realize = with_fields(
        stage.realize,
        body=tirx.BufferStore(store.buffer, total, store.indices),
        iter_vars=[shorter if other.same_as(axis) else other for other in block.iter_vars],
        reads=[element_region(x) for x in words],
    )

    def rebuilt(node: Any) -> tirx.Stmt:
        if not isinstance(node, tirx.For):
            return realize
        extent = count if node.loop_var.same_as(loop) else node.extent
        return tirx.For(node.loop_var, node.min, extent, node.kind, rebuilt(node.body))

    return [buffer for buffer, _ in packs], [*(pack for _, pack in packs), rebuilt(stmt)]


def in_words(func: tirx.PrimFunc, machine: Machine) -> tirx.PrimFunc:
    """`func`, which is `prepared`, with each contraction of bytes made over words."""
    rewritten = [_over_words(stmt, machine) for stmt in top_level(func)]
    buffers = [buffer for made, _ in rewritten for buffer in made]
    if not buffers:
        return func
    body = sequence([stmt for _, stmts in rewritten for stmt in stmts])
    buffers = [*func.body.block.alloc_buffers, *buffers]
    return func.with_body(with_fields(func.body, body=body, alloc_buffers=buffers))
