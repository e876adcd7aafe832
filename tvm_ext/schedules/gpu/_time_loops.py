"""Loops over time. One whose columns never meet is a single kernel."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import tvm
from tvm import s_tir, tirx

from ..._tirkit import (
    Bindings,
    Buffer,
    T,
    built,
    find,
    same_extent,
    sequence,
    structural_key,
    substitute,
    tir,
)
from .._stages import Stage, as_stage
from ._launch import each_thread
from ._nests import emit_nest
from ._spatial import iterations, position


def repeated(loop: tir.For, step: tir.Stmt, meanings: Bindings) -> tir.Stmt:
    """`loop` around `step`, whose blocks lose their variables: only then may they use the time."""
    passes = [s_tir.transform.LowerInitBlock(), s_tir.transform.ConvertBlocksToOpaque()]
    opened = tvm.transform.Sequential(passes)(tvm.IRModule({"step": tir.PrimFunc([], step)}))
    body = substitute(opened["step"].body, meanings)
    return tir.For(loop.loop_var, loop.min, loop.extent, loop.kind, body)


def _have_own_columns(stages: Sequence[Stage], time: tirx.Var, meanings: Bindings) -> bool:
    """Whether one position of `stages` uses nothing that another position writes, at any time."""
    axes, places = stages[0].spatial, defaultdict[Buffer, set[Hashable]](set)
    shared = {axis.var for axis in axes}
    for stage in stages:
        extents = [[axis.extent for axis in own] for own in (stage.spatial, axes)]
        if (
            stage.reduction
            or len(stage.spatial) != len(axes)
            or not all(map(same_extent, *extents))
        ):
            return False
        same = {a.var: b.var.astype(a.var.ty) for a, b in zip(stage.spatial, axes, strict=True)}
        for buffer, indices in stage.accesses:
            at = substitute(list(indices), {**same, **meanings})
            moving = [(n, x) for n, x in enumerate(at) if shared.intersection(find(x, tirx.Var))]
            # A column that drifts with the time is no thread's own.
            drifts = time in {*find([x for _, x in moving], tirx.Var)}
            place = object() if drifts else tuple((n, structural_key(x)) for n, x in moving)
            places[meanings.get(buffer, buffer)].add(place)
    written = {store.buffer for stage in stages for store in find(stage.body, tir.BufferStore)}
    return all(len(places[buffer]) == 1 for buffer in written)


def in_one_kernel(loop: tir.For, nests: Sequence[tir.Stmt], meanings: Bindings) -> tir.Stmt | None:
    """A thread for each column, which takes all its steps. None if a step needs kernels of its own.

    `nests` are one step, and `meanings` says what their scalars and past states stand for.
    """
    stages = [stage for stage in map(as_stage, nests) if stage is not None]

    def step(number: tirx.Expr) -> None:
        for stage in stages:
            T.add_to_parent(stage.at(position(number, stage.spatial)))

    def emit() -> None:
        with each_thread(iterations(stages[0].spatial)) as number:
            T.add_to_parent(repeated(loop, built(lambda: step(number)), meanings))

    if not any(stage.spatial or stage.reduction for stage in stages):
        return built(lambda: emit_nest(repeated(loop, sequence(list(nests)), meanings)))
    is_apart = len(stages) == len(nests) and _have_own_columns(stages, loop.loop_var, meanings)
    return built(emit) if is_apart else None
