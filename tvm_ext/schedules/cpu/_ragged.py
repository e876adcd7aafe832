"""Reductions whose bounds depend on the result's position, as a sparse matrix's rows do.

TE writes one as a block for each result, around the loops of its reduction. No primitive moves a
loop into a block, so the rule only marks the lanes, and `finish` moves them inside:

    parallel for i in rows:
        for tile in range(columns // 64):
            for k in range(starts[i], starts[i + 1]):
                y[i, 64 * tile : 64 * tile + 64] += values[k] * x[places[k], ...]
"""

from tvm import s_tir, tirx

from ..._machine import Machine
from ..._tirkit import (
    find,
    in_loops,
    sequence,
    static,
    substitute,
    tir,
    top_level,
    uses,
    with_fields,
)
from .._folds import plain_stores
from .._notes import note_rule
from .._obstacles import VARYING_EXTENT
from .._stages import Stage, as_stage, product, read_stage
from ._graph import Node, is_regular
from ._nest import Nest, Tasks, guess
from ._spatial import in_store_order
from .finish import LANES, is_understood, lanes_for, steps

_VECTORS = 4  # of results, in registers while their terms are added
_FEWEST_LANES = 4


def _as_ragged(nest: tir.Stmt) -> Stage | None:
    """The outer block of such a reduction, as a stage whose body is one step of the inner."""
    outer = read_stage(nest)
    if outer is None or not outer.spatial:
        return None
    inner, heads = outer.block.body, list[tirx.Expr]()
    while isinstance(inner, tir.For) and inner.kind == tir.ForKind.SERIAL and not inner.annotations:
        inner, heads = inner.body, [*heads, inner.min, inner.extent]
    if not heads or not isinstance(inner, s_tir.SBlockRealize):
        return None
    starts = [x.init for x in (outer.block, inner.block) if x.init is not None]
    step, start = plain_stores(inner.block.body), len(starts) == 1 and plain_stores(starts[0])
    if not step or not start or not is_understood([*step, *start]):
        return None
    if any(uses([heads, inner.predicate, inner.iter_values], store.buffer) for store in step):
        return None
    values = dict(zip((x.var for x in inner.block.iter_vars), inner.iter_values, strict=True))
    body = substitute(sequence([*step, *start]), values)
    pairs = list(zip(outer.block.iter_vars, outer.realize.iter_values, strict=True))
    spatial = [(axis, value) for axis, value in pairs if axis.iter_type == axis.DataPar]
    places = find([store.indices for store in find(body, tir.BufferStore)], tirx.Var)
    if not {*places} <= {axis.var for axis, _ in spatial}:
        return None
    axes, positions = map(list, zip(*spatial, strict=True))
    block = with_fields(outer.realize, iter_vars=axes, iter_values=positions, body=body, init=None)
    flat = in_loops(block, list(outer.spatial))
    stage = as_stage(flat)
    return stage if stage is not None and is_regular(stage, flat) else None


def ragged_nodes(sch: s_tir.Schedule) -> list[Node]:
    """Those of the schedule's function, by their outer blocks."""
    nests = top_level(sch.mod["main"])
    found = {n: stage for n, nest in enumerate(nests) if (stage := _as_ragged(nest)) is not None}
    blocks = sch.get_child_blocks(sch.get_sblock("root")) if found else []
    handles = {sch.get(block): block for block in blocks}
    return [Node(handles[find(nests[n], s_tir.SBlock)[-1]], found[n], n) for n in found]


def schedule_ragged(sch: s_tir.Schedule, node: Node, machine: Machine) -> Tasks:
    """Threads for the results, and vectors along their last axis if no bound depends on it."""
    nest, stage = Nest(sch, node.block), node.stage
    *outer, last = in_store_order(stage)
    note_rule(nest.stage.realize, "a ragged reduction")
    heads = [[loop.min, loop.extent] for loop in find(nest.stage.body, tir.For)]
    loops = nest.handles([*outer, last])
    nest.reorder(*loops, *nest.unit_reduction, *nest.handles(nest.stage.reduction))
    if stage.is_contiguous(last) and not uses(heads, last.var) and guess([last]) >= _FEWEST_LANES:
        pairs = zip(stage.accesses, stage.strides(last), strict=True)
        vectors = [tirx.BufferLoad(x.buffer, [last.var] * len(x.indices)) for x, n in pairs if n]
        width = lanes_for(vectors, machine) * (_VECTORS if static(last.extent) else 2)
        loops[-1], lanes = sch.split(loops[-1], [None, min(width, guess([last]))])
        sch.annotate(lanes, LANES, 1)
    count = static(product(stage.spatial))
    return Tasks(loops, None if count is None else count * VARYING_EXTENT * steps(stage.body))
