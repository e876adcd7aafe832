"""Choosing the kernel's tile and epilogue in the trace, and putting it in the stages' place."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm import s_tir, te, tirx

from ...._machine import Machine, Tile, ranked_tiles
from ...._te import stock_prim_func
from ...._tirkit import (
    OPERATOR,
    built,
    find,
    int64,
    lanes_of,
    sequence,
    static,
    substitute,
    tir,
    top_level,
    variables_on_stack,
    with_fields,
)
from ....errors import InvalidValueError
from ....ops.nn import WINOGRAD
from ..._stages import Stage, as_stage
from ...checks import checked_parts
from .._constants import constant_stages
from .._contraction_plan import Setting
from .._graph import Node, epilogue_of
from .._variation import decide
from ..finish import Elementwise
from ._kernel import Convolution, default_batch, transformed_weights, write_kernel

_SIZES = "tvm_ext.winograd."  # the start of the names of the block's annotations
_EPILOGUE = "tvm_ext.winograd.epilogue"
_TILES = 6  # that a search tries
_BATCHES = (24, 48, 96, 192, 384)  # of patches


def _as_convolution(stage: Stage | None) -> Convolution | None:
    if stage is None or (window := stage.block.annotations.get(WINOGRAD)) is None:
        return None
    buffers = [access.buffer for access in stage.accesses]
    result, x, weight = buffers[0], *(buffers[number] for number in stage.operands)
    return Convolution(
        x, weight, result.shape, *([int(n) for n in window[i : i + 2]] for i in (0, 2))
    )


def _tiles(machine: Machine, layer: Convolution) -> tuple[Tile, ...]:
    outputs = int(layer.weight.shape[0])
    return ranked_tiles(machine, static(layer.patches), outputs, machine.width(outputs))


def without_winograd(sch: s_tir.Schedule, nodes: list[Node], setting: Setting) -> list[Node]:
    """Mark each such convolution and its epilogue, and return the other stages."""
    taken: set[Node | None] = set()
    for node in nodes:
        if (layer := _as_convolution(node.stage)) is None:
            continue
        ranked, wanted = _tiles(setting.machine, layer), setting.variation
        tile = next((t for t in ranked if t[:2] == (wanted.rows, wanted.vectors)), ranked[0])
        tiles = ranked[:_TILES]
        choices = {
            "rows": (tile.rows, [other.rows for other in tiles]),
            "vectors": (tile.vectors, [other.vectors for other in tiles]),
            "batch": (wanted.batch or default_batch(layer), _BATCHES),
        }
        for name, values in choices.items():
            sch.annotate(node.block, _SIZES + name, decide(sch, node.block, name, *values))
        epilogue = epilogue_of(node)
        if epilogue is not None and _can_follow(epilogue.stage, node.stage):
            sch.annotate(epilogue.block, _EPILOGUE, 1)
            taken.add(epilogue)
        taken.add(node)
    return [node for node in nodes if node not in taken]


def _can_follow(epilogue: Stage, convolution: Stage) -> bool:
    """Whether it is one store with no checks, whose last axis is the channels too."""
    store, result = epilogue.block.body, convolution.accesses[0].buffer
    if not isinstance(store, tir.BufferStore) or checked_parts(store):
        return False
    loads = [x for x in find(store, tvm.ir.TensorLoad) if x.source.same_as(result)]
    return bool(loads) and loads[0].indices[-1].same_as(store.indices[-1])


def with_winograd_kernels(
    func: tir.PrimFunc, machine: Machine, schedule: Callable[[tir.PrimFunc], tir.PrimFunc]
) -> tir.PrimFunc:
    """`func` with the marked stages replaced. `schedule` takes a stage that transforms weights."""
    stmts, buffers = top_level(func), list(func.body.block.alloc_buffers)
    marks = [{key for b in find(stmt, s_tir.SBlock) for key in b.annotations} for stmt in stmts]
    stages = [
        as_stage(s) if own & {_SIZES + "rows", _EPILOGUE} else None
        for s, own in zip(stmts, marks, strict=True)
    ]
    if not any(stages):
        return func
    replaced: list[Any] = [[stmt] for stmt in stmts]
    for position, stage in enumerate(stages):
        if stage is None or (layer := _as_convolution(stage)) is None:
            continue
        rows, vectors, batch = (
            int(stage.block.annotations[_SIZES + n]) for n in ("rows", "vectors", "batch")
        )
        tile = _tiles(machine, layer)[0]._replace(rows=rows, vectors=vectors)
        if min(rows, vectors, batch) < 1 or tile.block > int(layer.weight.shape[0]) or rows > 16:
            raise InvalidValueError(f"{tile} and a batch of {batch} do not fit the convolution")
        result = stage.accesses[0].buffer
        later = [(n, stages[n]) for n in range(position + 1, len(stmts)) if _EPILOGUE in marks[n]]
        reader = next((n for n, other in later if other and _can_follow(other, stage)), None)
        if reader is not None:
            replaced[reader], buffers = [], [x for x in buffers if not x.same_as(result)]
        weights = _weights(layer, tile)
        weights = weights if layer.weight in constant_stages(func)[1] else schedule(weights)
        packed = weights.params[-1]
        buffers += [*weights.body.block.alloc_buffers, packed]
        transform = substitute(top_level(weights), {weights.params[0]: layer.weight})
        write = _writer(machine, stage, None if reader is None else stages[reader])
        body = built(functools.partial(write_kernel, machine, layer, packed, tile, batch, write))
        block = s_tir.SBlock(
            [], [], [], "winograd", variables_on_stack(body), annotations={OPERATOR: "winograd"}
        )
        replaced[position] = [*transform, s_tir.SBlockRealize([], True, block)]
    body = sequence([stmt for own in replaced for stmt in own])
    return func.with_body(with_fields(func.body, body=body, alloc_buffers=buffers))


def _weights(layer: Convolution, tile: Tile) -> tir.PrimFunc:
    weight = te.placeholder(layer.weight.shape, "float32")
    return stock_prim_func([weight, transformed_weights(weight, tile)], "int64")


def _writer(machine: Machine, convolution: Stage, epilogue: Stage | None) -> Callable[..., None]:
    """A function of an index and a vector of the convolution there, which stores the result."""
    own, code = convolution.block.body, Elementwise(machine)
    store = own if epilogue is None else epilogue.block.body
    loads = [x for x in find(store, tvm.ir.TensorLoad) if x.source.same_as(own.buffer)]
    axes = (epilogue or convolution).block.iter_vars

    def write(index: Sequence[tirx.Expr], value: tirx.Expr) -> None:
        positions = {axis.var: int64(0) for axis in axes}
        positions |= {
            var: at for var, at in zip(loads[0].indices, index, strict=True) if var in positions
        }
        values = code.at(
            positions, loads[0].indices[-1], lanes_of(value), dict.fromkeys(loads, value)
        )
        values.store(store, value if epilogue is None else values.vector(store.value))

    return write
