"""Slices, gathers and scatters. Each index is checked, and a negative one counts from the end."""

import math
from collections.abc import Sequence

from tvm import relax, te, tirx

from .. import ops
from .._tirkit import (
    Buffer,
    Extent,
    equal,
    greatest,
    int64,
    least,
    same_extent,
    select,
    simplified,
    store,
)
from ..graph import each_in_rows, updated
from ._context import Context
from ._primitives import Span, cut
from ._terms import Term, arange, full, stack, where

# What an exporter writes for a bound that was left out is at least this far from 0.
_UNBOUNDED = 2**31 - 1

OUT_OF_RANGE = "an index is out of range"


def span_of(size: Extent, start: Extent, stop: Extent, step: int, old_bounds: bool = False) -> Span:
    """The part that Python's slice takes of a list of `size` items.

    `old_bounds` is Paddle 2's way of going backwards: an end of -1 lies before the first item,
    and any other bound is clamped to that item.
    """
    low, high = (0, size) if step > 0 else (-1, size - 1)
    old_bounds = old_bounds and step < 0
    low = least(0, high) if old_bounds else low

    def clamp(bound: Extent) -> Extent:
        if isinstance(bound, int) and abs(bound) >= _UNBOUNDED:
            return high if bound > 0 else low
        if same_extent(bound, 0) and step > 0:
            return 0
        return select(bound >= 0, least(bound, high), greatest(bound + size, low))

    start, stop = clamp(start), select(old_bounds and equal(stop, -1), -1, clamp(stop))
    distance = stop - start if step > 0 else start - stop
    if not (step > 0 and same_extent(start, 0)):
        distance = greatest(distance, 0)
    return Span(start, simplified((distance + abs(step) - 1) // abs(step)), step)


def span_at(ctx: Context, size: Extent, index: Extent, axis: int) -> Span:
    """The one item at `index`, which is checked. `axis` is for the refusal."""
    for inside in (index >= -size, index < size):
        ctx.require(inside, f"the index is out of range for axis {axis}")
    return Span(select(index >= 0, index, index + size), 1)


def sliced(x: Term, spans: dict[int, Span]) -> Term:
    """The part of `x` that `spans` pick along their axes."""
    return Term(x.ctx, cut(x.ctx, x.expr, spans))


def checked(index: Term, size: Extent, from_end: bool = True) -> Term:
    """`index` as int64 from 0 to under `size`."""
    ctx = index.ctx
    ctx.require("int" in index.dtype, f"an index must be an integer, not {index.dtype}")
    inside = ctx.require_elements(
        index.expr, lambda i, n: [i >= -n * from_end, i < n], OUT_OF_RANGE, size
    )
    index = Term(ctx, inside).astype("int64")
    return where(index < 0, index + size, index) if from_end else index


def _as_rows(x: Term, indices: Sequence[Term]) -> tuple[Term, Term]:
    """`x` with an axis for each of the checked `indices` made one, and their places along it."""
    places = indices[0]
    for index, size in zip(indices[1:], x.shape[1:], strict=False):
        places = places * size + index
    return x.reshape([math.prod(x.shape[: len(indices)]), *x.shape[len(indices) :]]), places


def gathered(x: Term, indices: Sequence[Term]) -> Term:
    """The items of `x` at the checked `indices` of its first axes, which broadcast."""
    rows, places = _as_rows(x, indices)
    return rows.take(places, 0)


def scattered(x: Term, indices: Sequence[Term], updates: Term, reduction: str) -> Term:
    """`x` with `updates` at the checked `indices` of its first axes.

    `reduction` is "update", where the last to a place wins, or "add", "mul", "max" or "min".
    """
    if x.dtype == "bool" and reduction != "update":
        kind = {"add": "max", "mul": "min"}.get(reduction, reduction)
        numbers, new = (y.astype("bool").astype("uint8") for y in (x, updates))
        return scattered(numbers, indices, new, kind).astype("bool")
    rows, places = _as_rows(x, indices)
    rest = rows.shape[1:]
    updates = updates.astype(x.dtype).expand([*places.shape, *rest], "the updates")
    if any(same_extent(n, 0) for n in updates.shape):
        return x
    operands = places.reshape([places.size, 1]), updates.reshape([places.size, *rest])
    return rows.apply(relax.op.scatter_nd, *operands, reduction).reshape(x.shape)


def coordinates(x: Term, index: Term) -> list[Term]:
    """The checked indices that the last axis of `index` holds, for the first axes of `x`."""
    count = index.shape[-1] if index.rank else None
    fits = isinstance(count, int) and count <= x.rank
    x.ctx.require(fits, f"the last extent of index must be known, and at most {x.rank}")
    return [checked(index.pick(-1, axis), x.shape[axis]) for axis in range(count or 0)]


def gather(x: Term, index: Term, axis: int, from_end: bool = True) -> Term:
    """As NumPy's `take`."""
    ctx, axis = x.ctx, x.axis(axis)
    ctx.require("int" in index.dtype, f"an index must be an integer, not {index.dtype}")
    inside = ctx.require_elements(
        index.expr, lambda i, n: [i >= -n * from_end, i < n], OUT_OF_RANGE, x.shape[axis]
    )
    return x.apply(relax.op.take, inside, axis, "wrap" if from_end else "clip")


def gather_nd(x: Term, index: Term) -> Term:
    """The checked indices that the last axis of `index` holds, for the first axes of `x`."""
    indices = coordinates(x, index)
    return gathered(x, indices) if indices else x.expand([*index.shape[:-1], *x.shape], "x")


def along_axis(x: Term, index: Term, axis: int) -> Term:
    """The elements at the checked `index` along `axis`, and at its own place along the others."""

    def take_along_axis(x: te.Tensor, index: te.Tensor) -> te.Tensor:
        def element(*at: Extent) -> tirx.Expr:
            return x(*at[:axis], index(*at), *at[axis + 1 :])

        return te.compute(index.shape, element, name="take_along_axis")

    return x.compute(take_along_axis, index)


def _checked_along(x: Term, index: Term, axis: int, from_end: bool) -> Term:
    index.require_rank("indices", x.rank)
    for other in set(range(x.rank)) - {axis}:
        x.ctx.require(index.shape[other] <= x.shape[other], f"indices is too long in axis {other}")
    return checked(index, x.shape[axis], from_end)


def take_along_axis(x: Term, indices: Term, axis: int, from_end: bool = True) -> Term:
    """As `along_axis`, for `indices` that are not yet checked."""
    return along_axis(x, _checked_along(x, indices, x.axis(axis), from_end), x.axis(axis))


def put_along_axis(
    x: Term,
    indices: Term,
    values: Term,
    axis: int,
    reduction: str,
    include_self: bool = True,
    from_end: bool = True,
    rounds_down: bool = False,
) -> Term:
    """`x` with `values` where `take_along_axis` would read. `reduction` may also be "mean".

    A mean of integers is rounded toward 0, unless it `rounds_down`.
    """
    places = [arange(x.ctx, n).along(a, x.rank) for a, n in enumerate(indices.shape)]
    places[x.axis(axis)] = _checked_along(x, indices, x.axis(axis), from_end)
    for a, n in enumerate(indices.shape if values.rank == x.rank else ()):
        if not same_extent(values.shape[a], 1):
            x.ctx.require(values.shape[a] >= n, f"values is too short in axis {a}")
            values = values.part(a, 0, n)
    kind = "add" if reduction == "mean" else reduction
    if not include_self and kind != "update":
        start = {"add": x.like(0), "mul": x.like(1)}.get(kind, values)
        x = scattered(x, places, start, "update")
    result = scattered(x, places, values, kind)
    if reduction != "mean":
        return result
    counts = scattered(full(x.ctx, x.shape, include_self, x.dtype), places, x.like(1), "add")
    counts = counts.at_least(1)
    return result // counts if rounds_down and not x.is_float else result / counts


def true_places(mask: Term) -> Term:
    """Where the flattened `mask` is true."""
    if same_extent(mask.size, 0):
        return arange(mask.ctx, 0)
    places, count = mask.flat().compute(ops.true_places)
    return places.rearranged("head", [mask.ctx.count_in(count.expr, mask.size)], lambda at, _: at)


def places_of(mask: Term) -> list[Term]:
    """For each axis of `mask`, the indices of its true elements."""
    flat, found = true_places(mask), list[Term]()
    for size in reversed(mask.shape[1:]):
        divisor = flat.like(size).at_least(1)
        found, flat = [flat % divisor, *found], flat // divisor
    return [flat, *found]


def nonzero(condition: Term) -> Term:
    places = stack(places_of(~condition.equals(0)), 1)
    return places if condition.rank else places.part(1, 0, 0)


def masked_select(x: Term, mask: Term) -> Term:
    shape = where(mask, x, x).shape
    return x.expand(shape, "x").flat().take(true_places(mask.expand(shape, "mask")), 0)


def with_part(x: Term, new: Term, firsts: Sequence[Extent], strides: Sequence[int]) -> Term:
    """`x` with `new` at `firsts` and every `strides` after. The caller vouches that it fits."""

    def set_value(x: te.Tensor, new: te.Tensor, firsts: list[Extent]) -> te.Tensor:
        def element(*at: Extent) -> tirx.Expr:
            source, inside = list(at), [tirx.const(True, "bool")]
            for axis in cut_axes:
                step = strides[axis]
                distance = at[axis] - firsts[axis] if step > 0 else int64(firsts[axis]) - at[axis]
                source[axis] = distance // abs(step)
                inside += [distance >= 0, distance % abs(step) < 1, source[axis] < new.shape[axis]]
            return tirx.if_then_else(tirx.all(*inside), new(*source), x(*at))

        return te.compute(x.shape, element, name="set_value")

    def write_part(x: te.Tensor, new: te.Tensor, firsts: list[Extent]) -> te.Tensor:
        def write(new: Buffer, out: Buffer) -> None:
            with each_in_rows(new.shape) as at:
                steps = zip(firsts, at, strides, strict=True)
                store(out, [first + i * step for first, i, step in steps], new[at])

        return updated("write_part", x, {"new": new}, write)

    pairs = enumerate(zip(x.shape, new.shape, strict=True))
    cut_axes = [a for a, (whole, part) in pairs if strides[a] != 1 or not same_extent(whole, part)]
    if not cut_axes:
        return new
    # The first fuses with its neighbours. The second can work in place, which a loop needs.
    return x.compute(write_part if x.ctx.scope.is_repeated else set_value, new, list(firsts))
