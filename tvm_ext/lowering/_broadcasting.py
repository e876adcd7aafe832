"""Stretching an extent of 1 to its partner's.

A dynamic extent is seldom 1, and code that allows for it is slower. So it is taken to equal its
partner, unless the conversion was asked to let it stretch.
"""

from tvm import relax, te, tirx

from .._tirkit import Extent, differ, equal, holds, int64, same_extent, select, show_extent
from ._context import Context, with_shape

# In the refusal of sizes that would fit if a dynamic extent could stretch.
NEEDS_BROADCAST = "a dynamic 1 stretches only with broadcast=True"


def stretch(ctx: Context, x: relax.Expr, old: list[Extent], new: list[Extent]) -> relax.Expr:
    """`x` viewed as `old`, with each axis repeated until it has its extent in `new`."""
    x = ctx.emit(relax.op.reshape(x, old))
    if all(same_extent(a, 1) or same_extent(a, b) for a, b in zip(old, new, strict=True)):
        return relax.op.broadcast_to(x, new)

    def repeat(x: te.Tensor, shape: list[Extent]) -> te.Tensor:
        def element(*index: Extent) -> tirx.Expr:
            return x(*(i % n for i, n in zip(index, x.shape, strict=True)))

        return te.compute(shape, element, name="repeat")

    return ctx.builder.call_te(repeat, x, new)


def _meet(ctx: Context, a: Extent, b: Extent, axis: int) -> tuple[Extent, bool]:
    """The extent that two make, neither a known 1, and whether one of them may have to stretch."""
    if same_extent(a, b):
        return a, False
    sizes = f"axis {axis} has the sizes {show_extent(a)} and {show_extent(b)}"
    if isinstance(a, int) and isinstance(b, int):
        ctx.require(False, f"{sizes}, which do not broadcast")
    fits = [equal(a, b), *(equal(n, 1) for n in (a, b) if not isinstance(n, int))]
    ctx.require(tirx.any(*fits), f"{sizes}, which do not broadcast")
    common = b if isinstance(b, int) else a
    if not ctx.stretches and not holds(differ(a, b)):
        ctx.require(equal(a, b), f"{sizes}, and {NEEDS_BROADCAST}")
        return common, False
    if isinstance(common, int):
        return common, True
    return _stretched_extent(ctx, a, b), True


def _stretched_extent(ctx: Context, a: Extent, b: Extent) -> Extent:
    """An earlier one if it was made of the same extents, so that layers share it."""

    def parts_of(n: Extent) -> list[Extent]:
        return next((parts for made, parts in ctx.scope.stretched if same_extent(made, n)), [n])

    def within(some: list[Extent], others: list[Extent]) -> bool:
        return all(any(same_extent(n, other) for other in others) for n in some)

    wanted = parts_of(a) + [n for n in parts_of(b) if not within([n], parts_of(a))]
    for made, parts in ctx.scope.stretched:
        if within(wanted, parts) and within(parts, wanted):
            return made
    [made] = ctx.new_shape([select(equal(a, 1), b, a)], "the result")
    ctx.scope.stretched.append((made, wanted))
    return made


def broadcast(
    ctx: Context, x: relax.Expr, y: relax.Expr, skip: int = 0
) -> tuple[relax.Expr, relax.Expr]:
    """`x` and `y`, with shapes that Relax can broadcast, apart from their last `skip` axes."""
    x_shape, y_shape, may_stretch = ctx.shape(x), ctx.shape(y), False
    for axis in range(-min(len(x_shape), len(y_shape)), -skip):
        if not same_extent(x_shape[axis], 1) and not same_extent(y_shape[axis], 1):
            common, stretches = _meet(ctx, x_shape[axis], y_shape[axis], axis)
            x_shape[axis] = y_shape[axis] = common
            may_stretch |= stretches

    def fitted(z: relax.Expr, shape: list[Extent]) -> relax.Expr:
        if all(map(same_extent, ctx.shape(z), shape)):
            return z
        if not may_stretch:
            return with_shape(ctx, z, shape)
        return ctx.emit(ctx.builder.call_te(_stretched, ctx.emit(z), shape))

    return fitted(x, x_shape), fitted(y, y_shape)


def _stretched(x: te.Tensor, shape: list[Extent]) -> te.Tensor:
    def element(*index: Extent) -> tirx.Expr:
        triples = zip(index, x.shape, shape, strict=True)
        return x(*(i if same_extent(n, new) else tirx.min(i, n - 1) for i, n, new in triples))

    return te.compute(list(map(int64, shape)), element, name="stretch")
