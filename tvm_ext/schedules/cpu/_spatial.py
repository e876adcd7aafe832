"""Stages with no reduction: elementwise, broadcast and other injective computes."""

from tvm import tirx

from ...ops._arguments import static
from .._loops import loop, nest, positions, vector, vectors_and_tail
from .._stages import Bindings, Stage, find, is_constant, product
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


def schedule_spatial(stage: Stage, vector_bits: int) -> tirx.Stmt:
    axes = stage.spatial
    if not axes:
        return stage.at({})
    pays = _cost.threads_pay(product(axes), _cost.steps(stage.body))
    lanes = _cost.lanes(stage.body, vector_bits)
    run = stage.run(axes)
    known = static(product(run))
    short = known is not None and known < lanes and len(run) < len(axes)

    if can_vectorize(stage) and stage.is_contiguous(axes[-1]) and not short:

        def vectors(at: Bindings, first: tirx.Expr, count: tirx.Expr) -> tirx.Stmt:
            def element(i: tirx.Expr) -> tirx.Stmt:
                return stage.at({**at, **positions(i, run)})

            return vectors_and_tail(
                count, lanes, lambda i, width: vector(first + i, width, element)
            )

        return share(axes[: -len(run)], product(run), CHUNK, vectors, pays)

    # TVM would gather strided elements one by one. LLVM does better with a plain loop, if a short
    # last axis (the corners of a box, the channels of a pixel) is unrolled inside it.
    known = static(axes[-1].extent)
    unrolled = axes[-1:] if len(axes) > 1 and known and known <= _UNROLLED_EXTENT else ()
    *outer, inner = axes[: len(axes) - len(unrolled)]

    def scalars(at: Bindings, first: tirx.Expr, count: tirx.Expr) -> tirx.Stmt:
        def element(i: tirx.Expr) -> tirx.Stmt:
            return nest(unrolled, {**at, inner.var: first + i}, stage.at, tirx.ForKind.UNROLLED)

        return loop(inner.var.name, count, element)

    return share(outer, inner.extent, CHUNK // 16, scalars, pays)
