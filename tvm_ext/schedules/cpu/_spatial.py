"""Stages with no reduction: elementwise, broadcast and other injective computes."""

from tvm import tirx

from ..._tirkit import Bindings, find, is_constant, simplify, static
from ..._vmath import nesting
from .._loops import loop, nest, positions, vector, vectors_and_tail
from .._stages import Axis, Stage, product
from . import _cost
from ._threads import share

# Elements in a thread's piece: long enough to hide its set-up, and a multiple of every lane count.
CHUNK = 4096
_UNROLLED_EXTENT = 8  # the longest stride for which LLVM turns accesses into shuffles


def can_vectorize(stage: Stage) -> bool:
    """Whether TVM would make vector code of the block, and not fall back to a lane at a time."""
    return (
        isinstance(stage.body, tirx.BufferStore)
        and is_constant(stage.realize.predicate, 1)
        and not find(stage.body, tirx.Let)
        and str(stage.body.buffer.dtype) != "bfloat16"  # TVM cannot lower a broadcast one
    )


def _with_records_apart(stage: Stage) -> Stage:
    """Where the last axis runs over short records, such as boxes, make their fields an axis."""
    var, extent = stage.spatial[-1]
    if not stage.is_contiguous(stage.spatial[-1]) and not _is_short(stage.spatial[-1]):
        for remainder in find(stage.body, tirx.FloorMod):
            period = static(remainder.b)
            fits = remainder.a.same_as(var) and period and 1 < period <= _UNROLLED_EXTENT
            if fits and period and is_constant(simplify(extent % period), 0):
                return stage.split(period)
    return stage


def _is_short(axis: Axis) -> bool:
    return isinstance(axis.extent, tirx.IntImm) and axis.extent.value <= _UNROLLED_EXTENT


def _suits_vectors(stage: Stage, lanes: int) -> bool:
    last, run = stage.spatial[-1], stage.run(stage.spatial)
    known = static(product(run))
    if not can_vectorize(stage) or (known and known < lanes and len(run) < len(stage.spatial)):
        return False
    if stage.is_contiguous(last):
        return True
    # Loading lane by lane is worth it if much arithmetic follows.
    stored = stage.strides(last)[0]
    return is_constant(stored, 1) and not _is_short(last) and nesting(stage.body) > 0


def schedule_spatial(stage: Stage, vector_bits: int) -> tirx.Stmt:
    if not stage.spatial:
        return stage.at({})
    stage = _with_records_apart(stage)
    axes = stage.spatial
    pays = _cost.threads_pay(product(axes), _cost.steps(stage.body))
    lanes = _cost.lanes(stage.body, vector_bits)
    if _suits_vectors(stage, lanes):
        run = stage.run(axes)

        def vectors(at: Bindings, first: tirx.Expr, count: tirx.Expr) -> tirx.Stmt:
            def element(i: tirx.Expr) -> tirx.Stmt:
                return stage.at({**at, **positions(i, run)})

            return vectors_and_tail(
                count, lanes, lambda i, width: vector(first + i, width, element)
            )

        return share(axes[: -len(run)], product(run), CHUNK, vectors, pays)

    # TVM would gather strided elements one by one. LLVM does better with a plain loop, if a short
    # last axis (the corners of a box, the channels of a pixel) is unrolled inside it.
    unrolled = axes[-1:] if len(axes) > 1 and _is_short(axes[-1]) else ()
    *outer, inner = axes[: len(axes) - len(unrolled)]

    def scalars(at: Bindings, first: tirx.Expr, count: tirx.Expr) -> tirx.Stmt:
        def element(i: tirx.Expr) -> tirx.Stmt:
            return nest(unrolled, {**at, inner.var: first + i}, stage.at, tirx.ForKind.UNROLLED)

        return loop(inner.var.name, count, element)

    return share(outer, inner.extent, CHUNK // 16, scalars, pays)
