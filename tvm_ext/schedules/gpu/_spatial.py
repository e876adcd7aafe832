"""Stages with no reduction: elementwise, broadcast and other injective computes."""

import math
from collections.abc import Sequence

import tvm
import tvm_ffi
from tvm import tirx

from ..._tirkit import (
    Bindings,
    Buffer,
    T,
    int64,
    is_constant,
    simplify,
    size,
    snapshot,
    static,
    store,
    substitute,
    tir,
    unravel,
    when,
)
from .._stages import Axis, Stage
from ._launch import each_thread
from ._vectors import VECTOR_BYTES, Span, each_lane, is_dense, item_bytes


def iterations(axes: Sequence[Axis]) -> tirx.Expr:
    return simplify(size([axis.extent for axis in axes]))


def position(flat: tirx.Expr, axes: Sequence[Axis]) -> Bindings:
    """The loop variables' values at iteration number `flat`."""
    indices = unravel(flat, [axis.extent for axis in axes], truncate=True)
    return {var: index.astype(var.ty) for (var, _), index in zip(axes, indices, strict=True)}


def short_position(flat: tirx.Expr, axes: Sequence[Axis]) -> Bindings:
    """`position`, computed once, and in 32 bits where they are known to do."""
    if (static(iterations(axes)) or math.inf) < 2**31:
        flat = flat.astype("int32")
        axes = [Axis(var, tirx.const(int(extent), "int32")) for var, extent in axes]
    cells = [Axis(tirx.Var(var.name, flat.ty), extent) for var, extent in axes]
    at = position(snapshot(flat), cells)
    return {axis.var: snapshot(at[cell.var]) for axis, cell in zip(axes, cells, strict=True)}


def emit_spatial(stage: Stage) -> None:
    """A thread for each 128 bits of the result, or for each element where that cannot be done."""
    body = stage.body
    plain = isinstance(body, tir.BufferStore) and is_constant(stage.realize.predicate, 1)
    if plain and stage.spatial and _in_order(stage, body.buffer, body.indices):
        _emit_vectors(stage)
    else:
        with each_thread(iterations(stage.spatial)) as i:
            T.add_to_parent(stage.at(position(i, stage.spatial)))


def _in_order(stage: Stage, buffer: Buffer, indices: Sequence[tirx.Expr]) -> bool:
    """Whether iteration number i of the stage accesses element number i, and none is left out."""
    if not is_dense(buffer) or str(buffer.dtype) == "bool":  # CUDA has no vector of 16 bools
        return False
    moving = [
        (simplify(index), extent)
        for index, extent in zip(indices, buffer.shape, strict=True)
        if not is_constant(extent, 1)
    ]
    return len(moving) == len(stage.spatial) and all(
        index.same_as(axis.var) and is_constant(simplify(int64(extent) - int64(axis.extent)), 0)
        for (index, extent), axis in zip(moving, stage.spatial, strict=True)
    )


def _emit_vectors(stage: Stage) -> None:
    result, axes = stage.body.buffer, stage.spatial
    streams = [*{access.buffer: None for access in stage.accesses[1:] if _in_order(stage, *access)}]
    lanes = VECTOR_BYTES // max(map(item_bytes, [result, *streams]))
    with each_thread(tirx.ceildiv(iterations(axes), lanes)) as number:
        span = Span([result, *streams], number, lanes)
        loaded = {buffer: span.load(buffer) for buffer in streams}
        computed = span.registers(result)
        with each_lane(lanes) as lane, when(span.has(lane)):

            def from_registers(load: tvm.ir.TensorLoad) -> tirx.Expr:
                held = load.source in loaded and _in_order(stage, load.source, load.indices)
                return loaded[load.source][lane] if held else load

            value = tvm_ffi.structural_map(stage.body.value, (tvm.ir.TensorLoad, from_registers))
            store(computed, [lane], substitute(value, _lane_position(axes, number, lane, lanes)))
        span.store(result, computed)


def _lane_position(
    axes: Sequence[Axis], number: tirx.Expr, lane: tirx.Expr, lanes: int
) -> Bindings:
    var, extent = axes[-1]
    known = static(extent)
    if known is None or known % lanes:
        return position(number * lanes + lane, axes)
    # All lanes lie in one row, so the divisions that find it are made once.
    at = position(number, [*axes[:-1], Axis(var, int64(known // lanes))])
    return {**at, var: at[var] * lanes + lane.astype(var.ty)}
