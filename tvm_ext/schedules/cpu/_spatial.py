"""Stages with no reduction: elementwise, broadcast, transposing and other injective computes."""

import math
from collections.abc import Sequence

import tvm
from tvm import tirx

from ..._machine import Machine
from ..._tirkit import (
    accesses,
    ceil_div,
    dtype_of,
    find,
    is_choice,
    next_power_of_two,
    static,
    tir,
    uses,
)
from ..._vmath import has_formula
from .._folds import plain_stores
from .._notes import note_rule
from .._stages import Axis, Stage, product
from ._nest import SHORT, Nest, Tasks, guess, vectorize
from .finish import MAX_SIDE, PIECES, TRANSPOSE, is_understood, lanes_for, spans_of

# Elements in a thread's piece: long enough to hide its set-up, and a multiple of every lane count.
_CHUNK = 4096
_MAX_PIECES = 256
_SQUARES = 4  # along each side of a block, whose rows then stay in the cache and the TLB
_LONG_SIDE = 64


def can_vectorize(stage: Stage) -> bool:
    stores = plain_stores(stage.block.body)
    return stores is not None and is_understood(stores)


def in_store_order(stage: Stage) -> list[Axis]:
    """The spatial axes, from the slowest to the fastest in the result's memory."""
    indices = stage.accesses[0].indices

    def position(axis: Axis) -> int:
        return max((n for n, index in enumerate(indices) if uses(index, axis.var)), default=-1)

    return sorted(stage.spatial, key=position)


def _is_short(axis: Axis) -> bool:
    return guess([axis]) <= SHORT


def schedule_spatial(nest: Nest, machine: Machine) -> Tasks:
    axes = in_store_order(nest.stage) if nest.stage.spatial else []
    if not (axes and _transposed_run(nest.stage, axes[:-1], axes[-1:])):
        nest = nest.with_periods_apart(SHORT)
    stage = nest.stage
    if not stage.spatial:
        return nest.tasks([])
    axes = in_store_order(stage)
    nest.reorder(*nest.handles(axes))
    if not can_vectorize(stage):
        return nest.tasks(nest.handles(axes[:-1] or axes))
    lanes, run = lanes_for(stage.body, machine), stage.run(axes)
    outer = axes[: -len(run)]
    if _has_pieces(stage, axes[-1], lanes):
        nest.sch.annotate(nest[axes[-1]], PIECES, lanes)
        return nest.tasks(nest.handles(axes[:-1]))
    if across := _transposed_run(stage, outer, run):
        return _in_squares(
            nest, [axis for axis in outer if axis not in across], across, run, machine
        )
    # Loading lane by lane is worth it if much arithmetic follows.
    gathers = (
        stage.strides(axes[-1])[0] == 1 and not _is_short(axes[-1]) and has_formula(stage.body)
    )
    if machine.permutation and _stretches(stage, axes[-1]) and guess(run) >= 2 * lanes:
        return _in_vectors(nest, outer, run, lanes)
    is_long = not outer or guess(run) >= min(lanes, SHORT)
    if (stage.is_contiguous(axes[-1]) or gathers) and is_long:
        return _in_vectors(nest, outer, run, _width(stage, run, lanes))
    return _in_scalars(nest, axes)


def _has_pieces(stage: Stage, last: Axis, lanes: int) -> bool:
    """Whether the stage joins, pads, clamps or wraps along its last axis, mostly in vectors."""
    extent = static(last.extent)
    is_whole = any(value.same_as(last.var) for value in stage.realize.iter_values)
    has_others = len(stage.spatial) > 1 or (extent or math.inf) <= _CHUNK  # for the threads
    # A symbolic loop needs its code twice, which only pays where masks would not do.
    pays = not stage.is_contiguous(last) if extent is None else extent > lanes // 2
    if not (pays and is_whole and has_others):
        return False

    def is_contiguous(body: tir.Stmt) -> bool:
        offsets = map(stage.offset, accesses(body))
        return all(stage.algebra.stride(x, stage.symbol(last)) in (0, 1) for x in offsets)

    spans = spans_of(stage.body, last.var, last.extent)
    scattered = (end - start for start, end, body in spans if not is_contiguous(body))
    return 1 < len(spans) <= _MAX_PIECES and sum(scattered) <= spans[-1].end // 4


def _stretches(stage: Stage, last: Axis) -> bool:
    """Whether it computes places in lines of float32 that are no longer than its own."""
    stored, *steps = stage.strides(last)
    computed = [x for x, step in zip(stage.accesses[1:], steps, strict=True) if step not in (0, 1)]
    return (
        stored == 1
        and bool(computed)
        and not any(map(is_choice, find(stage.body, tvm.ir.Call)))
        and all(
            str(buffer.dtype) == "float32"
            and not uses(indices[:-1], last.var)
            and not find(indices, tvm.ir.TensorLoad)
            and "float32" in map(dtype_of, find(indices[-1], tirx.Cast))
            and (static(buffer.shape[-1]) or math.inf) <= (static(last.extent) or 0)
            for buffer, indices in computed
        )
    )


def _width(stage: Stage, run: Sequence[Axis], lanes: int) -> int:
    length = static(product(run))
    if not has_formula(stage.body):
        return length if length is not None and length <= 4 * lanes else lanes
    if length is None:
        return 2 * lanes
    # A formula is a long chain, and several vectors at once hide its latency.
    fits = (n * lanes for n in (4, 2) if -length % (n * lanes) < max(lanes, length // 16))
    return min(next(fits, lanes), length)


def _in_vectors(nest: Nest, outer: list[Axis], run: Sequence[Axis], width: int) -> Tasks:
    sch, length = nest.sch, static(product(run))
    if width == length:  # with no split, it follows the size of a tile that it stands in
        chunks, vector = [], nest.fuse(run)
    elif length is not None and length <= _CHUNK:
        *chunks, _, vector = sch.split(nest.fuse(run), [None, nest.lanes(width, length)])
    else:
        factors = [None, _CHUNK // width, nest.lanes(width, _CHUNK)]
        *chunks, _, vector = sch.split(nest.fuse(run), factors)
    vectorize(sch, vector)
    return nest.tasks([*nest.handles(outer), *chunks])


def _in_scalars(nest: Nest, axes: list[Axis]) -> Tasks:
    """LLVM turns strided accesses into shuffles, if a short last axis is unrolled inside a loop."""
    unrolled = axes[-1:] if len(axes) > 1 and _is_short(axes[-1]) else []
    *outer, inner = axes[: len(axes) - len(unrolled)]
    for axis in unrolled:
        nest.sch.unroll(nest[axis])
    is_long = static(inner.extent) is None or guess([inner]) > _CHUNK // 16
    chunks = nest.sch.split(nest[inner], [None, _CHUNK // 16])[:1] if is_long else []
    return nest.tasks([*nest.handles(outer), *chunks])


def _transposed_run(stage: Stage, outer: list[Axis], run: Sequence[Axis]) -> Sequence[Axis]:
    """The axes along which a load is contiguous that is strided along `run`, if there are any."""
    stored, *along_run = stage.strides(run[-1])
    for position, axis in enumerate(outer):
        pairs = zip(stage.strides(axis)[1:], along_run, strict=True)
        if stored == 1 and any(a == 1 and b not in (0, 1) for a, b in pairs):
            across = stage.run(outer[: position + 1])
            return across if min(guess(across), guess(run)) > 4 else ()
    return ()


def _in_squares(
    nest: Nest, outer: list[Axis], across: Sequence[Axis], run: Sequence[Axis], machine: Machine
) -> Tasks:
    sch, lanes = nest.sch, lanes_for(nest.stage.body, machine)
    note_rule(nest.stage, "a transpose", log=False)
    side = min(lanes, MAX_SIDE, next_power_of_two(min(guess(across), guess(run))))
    nest.reorder(*nest.handles([*outer, *across, *run]))
    # Beyond the cache, a block is long on the longer side, so that few lines are streamed at once.
    is_large = 4 * guess([*outer, *across, *run]) > 4 * machine.cache_bytes
    is_tall = is_large and guess(across) > guess(run)
    counts = (
        (_LONG_SIDE if is_tall else _SQUARES),
        (_LONG_SIDE if is_large and not is_tall else _SQUARES),
    )
    rows, columns = (
        sch.split(nest.fuse(axes), [None, min(count, ceil_div(guess(axes), side)), side])
        for axes, count in zip((across, run), counts, strict=True)
    )
    within = [columns[1], rows[1]] if is_tall else [rows[1], columns[1]]
    sch.reorder(rows[0], columns[0], *within, rows[2], columns[2])
    vectorize(sch, columns[-1])
    sch.annotate(rows[-1], TRANSPOSE, 1)
    return nest.tasks([*nest.handles(outer), rows[0], columns[0]])
