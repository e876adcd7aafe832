"""Parts of a tensor: slices, splits, and rows picked by index."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tvm import relax, te, tirx

from ..._tirkit import Extent, equal, greatest, least, same_extent, select, simplified
from ...errors import InvalidValueError
from ...graph import constant
from .context import Context, Operand, normalize_axis
from .registry import register_converter

# What Paddle writes for a bound that was left out is at least this far from 0.
_UNBOUNDED = 2**31 - 1
OUT_OF_RANGE = "an index is out of range"


class Span(NamedTuple):
    start: Extent
    length: Extent
    step: int = 1


def cut(ctx: Context, x: relax.Expr, spans: dict[int, Span]) -> relax.Expr:
    """The part of `x` that `spans`, which must be inside it, pick along their axes."""
    shape = ctx.shape(x)
    spans = {a: s for a, s in spans.items() if s.step < 0 or not same_extent(s.length, shape[a])}
    if not spans:
        return x
    if all(
        isinstance(n, int) and n > 0
        for a, s in spans.items()
        for n in (shape[a], s.start + 1, *s[1:])
    ):
        starts, _, steps = map(list, zip(*spans.values(), strict=True))
        stops = [s.start + (s.length - 1) * s.step + 1 for s in spans.values()]
        return ctx.emit(relax.op.strided_slice(x, list(spans), starts, stops, steps, True))

    def part(x: te.Tensor, starts: list[Extent], lengths: list[Extent]) -> te.Tensor:
        def element(*index: Extent) -> tirx.Expr:
            source = list(index)
            for axis, start in zip(spans, starts, strict=True):
                source[axis] = start + index[axis] * spans[axis].step
            return x(*source)

        new = dict(zip(spans, lengths, strict=True))
        return te.compute([new.get(a, n) for a, n in enumerate(x.shape)], element, name="slice")

    lengths = ctx.new_shape([span.length for span in spans.values()], "the slice")
    return ctx.emit(ctx.builder.call_te(part, x, [span.start for span in spans.values()], lengths))


def span_of(size: Extent, start: Extent, stop: Extent, step: int, old_bounds: bool) -> Span:
    """As Python slices a list of `size` items, but for what `slice_` says of `old_bounds`."""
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


@register_converter("pd_op.slice", "pd_op.strided_slice")
def slice_(
    ctx: Context,
    x: relax.Expr,
    starts: Operand,
    ends: Operand,
    strides: Operand | None = None,
    *,
    axes: Sequence[int],
    infer_flags: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
    old_bounds: bool = False,
) -> relax.Expr:
    """`infer_flags` only tells Paddle's shape inference which bounds are tensors.

    `old_bounds` is our own, for Paddle 2's way of going backwards: an end of -1 lies before the
    first item, and any other bound is clamped to that item.
    """
    shape = ctx.shape(x)
    axes, dropped = (
        [normalize_axis(a, len(shape), "axes") for a in v] for v in (axes, decrease_axis)
    )
    steps = [1] * len(axes) if strides is None else ctx.integers(strides, "strides")
    bounds = ctx.extents(starts, "starts"), ctx.extents(ends, "ends"), steps
    if {len(items) for items in bounds} != {len(set(axes))} or 0 in steps:
        raise InvalidValueError("each of axes needs one start, one end and a stride that is not 0")
    spans = {}
    for axis, start, stop, step in zip(axes, *bounds, strict=True):
        if axis in dropped:
            for inside in (start >= -shape[axis], start < shape[axis]):
                ctx.require(inside, f"the index is out of range for axis {axis}")
            spans[axis] = Span(select(start >= 0, start, start + shape[axis]), 1)
        else:
            spans[axis] = span_of(shape[axis], start, stop, step, old_bounds)
    y = cut(ctx, x, spans)
    kept = [n for axis, n in enumerate(ctx.shape(y)) if axis not in dropped]
    return relax.op.reshape(y, kept) if dropped else y


def _split(ctx: Context, x: relax.Expr, axis: int, lengths: list[Extent]) -> list[relax.Expr]:
    lengths = ctx.new_shape(lengths, "sections")
    ctx.require(equal(sum(lengths), ctx.shape(x)[axis]), f"the parts do not add up to axis {axis}")
    starts = itertools.accumulate(lengths[:-1], initial=0)
    return [cut(ctx, x, {axis: Span(*span)}) for span in zip(starts, lengths, strict=True)]


def _one_axis(ctx: Context, x: relax.Expr, axis: relax.Expr) -> int:
    [number] = ctx.integers(axis, "axis")
    return normalize_axis(number, len(ctx.shape(x)), "axis")


@register_converter("pd_op.split")
def split(ctx: Context, x: relax.Expr, sections: Operand, axis: relax.Expr) -> list[relax.Expr]:
    """One of `sections` may be -1, and takes what is left."""
    along, lengths = _one_axis(ctx, x, axis), ctx.extents(sections, "sections")
    rest = ctx.shape(x)[along] - sum(lengths) - 1
    return _split(ctx, x, along, [select(equal(n, -1), rest, n) for n in lengths])


@register_converter("pd_op.split_with_num")
def split_with_num(ctx: Context, x: relax.Expr, axis: relax.Expr, *, num: int) -> list[relax.Expr]:
    along, declared = _one_axis(ctx, x, axis), ctx.operation.results[0].type
    if num < 1 or num != len(getattr(declared, "elements", ())):
        raise InvalidValueError(f"num is {num}, but the result is {declared}")
    return _split(ctx, x, along, [ctx.shape(x)[along] // num] * num)


@register_converter("pd_op.gather")
def gather(ctx: Context, x: relax.Expr, index: relax.Expr, axis: relax.Expr) -> relax.Expr:
    along, shape = _one_axis(ctx, x, axis), ctx.shape(index)
    if len(shape) > 1:
        index = relax.op.reshape(ctx.require_shape(index, [shape[0], 1], "index"), shape[:1])
    index, size = ctx.emit(relax.op.astype(index, "int64")), ctx.shape(x)[along]
    index = ctx.require_elements(index, lambda i, n: [i >= -n, i < n], OUT_OF_RANGE, size)
    return relax.op.take(x, index, along, mode="wrap")


@register_converter("pd_op.embedding")
def embedding(
    ctx: Context, x: relax.Expr, weight: relax.Expr, *, padding_idx: int, sparse: bool = False
) -> relax.Expr:
    """`sparse` only chooses the form of the gradient."""
    rows, _ = ctx.shape(weight)
    x = ctx.require_elements(x, lambda i, n: [i >= 0, i < n], OUT_OF_RANGE, rows)
    found = relax.op.take(weight, x, 0, mode="clip")
    if padding_idx == -1:
        return found
    padded = relax.op.equal(relax.op.expand_dims(x, -1), constant(padding_idx, ctx.dtype(x)))
    return relax.op.where(padded, constant(0, ctx.dtype(weight)), found)
