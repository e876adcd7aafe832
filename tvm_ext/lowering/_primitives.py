"""The steps on Relax expressions that `Term` is made of."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tvm
from tvm import relax, te, tirx

from .._tirkit import Extent, same_extent, show
from ..errors import InvalidValueError
from ..graph import MAX_FILLED_ELEMENTS, constant
from ._broadcasting import broadcast
from ._checks import check_dtype, normalize_axis
from ._context import Context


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
    lengths = [ctx.limited(n, ctx.shape(x)[axis]) for n, axis in zip(lengths, spans, strict=True)]
    return ctx.emit(ctx.builder.call_te(part, x, [span.start for span in spans.values()], lengths))


def filled(shape: Sequence[Extent], value: relax.Expr) -> relax.Expr:
    """A tensor of `shape` that holds the 0-D `value`, and a constant if it is small and can be."""
    known = all(isinstance(n, int) for n in shape)
    if known and math.prod(shape) <= MAX_FILLED_ELEMENTS and isinstance(value, tvm.ir.GenericConst):
        array = value.value.numpy()
        return constant(np.full(shape, array), array.dtype.name)
    if known and math.prod(shape) == 1:
        return relax.op.reshape(value, list(shape))
    # Relax's own full reads a constant through a float.
    return relax.op.broadcast_to(value, list(shape))


def cast(ctx: Context, x: relax.Expr, *, dtype: str) -> relax.Expr:
    return x if ctx.dtype(x) == dtype else relax.op.astype(x, check_dtype(dtype))


def scalar(ctx: Context, value: relax.Expr, dtype: str) -> relax.Expr:
    """A tensor of one element as a 0-D one of `dtype`, and a constant if it was one."""
    value = ctx.require_shape(value, [1] * len(ctx.shape(value)), "a scalar operand")
    return ctx.emit(cast(ctx, ctx.emit(relax.op.reshape(value, [])), dtype=dtype))


def choose(ctx: Context, condition: relax.Expr, x: relax.Expr, y: relax.Expr) -> relax.Expr:
    x, y = broadcast(ctx, x, y)
    x, condition = broadcast(ctx, x, condition)
    x, y = broadcast(ctx, x, y)
    y, condition = broadcast(ctx, y, condition)
    return relax.op.where(condition, x, y)


def join(ctx: Context, items: list[relax.Expr], axis: int) -> relax.Expr:
    shapes = [ctx.shape(item) for item in items]
    axis = normalize_axis(axis, len(shapes[0]), "axis")
    if len({len(shape) for shape in shapes}) > 1:
        raise InvalidValueError(f"the ranks differ: {', '.join(map(show, shapes))}")
    common = [min(same, key=lambda n: not isinstance(n, int)) for same in zip(*shapes, strict=True)]
    items = [
        ctx.require_shape(item, [*common[:axis], shapes[i][axis], *common[axis + 1 :]], f"x[{i}]")
        for i, item in enumerate(items)
    ]
    return relax.op.concat(items, axis) if len(items) > 1 else items[0]


def product(ctx: Context, x: relax.Expr, y: relax.Expr) -> relax.Expr:
    """The matrix product, as NumPy's `matmul` has it."""
    x, y = broadcast(ctx, x, y, skip=2)
    x_shape, y_shape = ctx.shape(x), ctx.shape(y)
    if not (x_shape and y_shape):
        raise InvalidValueError("the operands cannot be 0-D")
    summed = max(len(y_shape) - 2, 0)
    # A decoder's one row takes the check, so that its cache can be read through any views of it.
    if isinstance(y_shape[summed], int) or same_extent(math.prod(x_shape[-2:-1]), 1):
        x = ctx.require_shape(x, [*x_shape[:-1], y_shape[summed]], "x")
    else:
        y_shape[summed] = x_shape[-1]
        y = ctx.require_shape(y, y_shape, "y")
    return relax.op.matmul(x, y)
