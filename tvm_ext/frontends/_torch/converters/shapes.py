"""Copies, views, and operators that put a tensor's elements in other places."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .... import lowering
from ...._tirkit import Extent, equal, is_plain, same_extent
from ....errors import UnsupportedError
from ....lowering import Span, Term, arange, concat, number, where
from .._table import Call, enter_all, example_of, movement


def _without(x: Term, axes: Sequence[int]) -> Term:
    return x.reshape([n for axis, n in enumerate(x.shape) if axis not in axes])


@movement("squeeze.dim squeeze.dims")
def squeeze(call: Call, x: Term, dims: int | Sequence[int]) -> Term:
    """An axis that was traced as dynamic stays, whatever its extent."""
    traced = example_of(call.node.args[0]).shape
    axes = [x.axis(a) for a in ([dims] if isinstance(dims, int) else dims) if x.rank]
    return _without(x, [a for a in axes if isinstance(traced[a], int) and traced[a] == 1])


@movement("cat")
def cat(call: Call, tensors: Sequence[Term], dim: int) -> Term:
    filled = [x for x in tensors if not any(same_extent(n, 0) for n in x.shape)]
    return concat([x.astype(call.dtype) for x in filled or tensors], dim)


def _span(
    call: Call,
    x: Term,
    dim: int,
    start: Extent | None,
    end: Extent | None,
    step: int,
    part: torch.Tensor,
) -> Span:
    """`part` is the example of the slice. PyTorch's formula for its length is the simpler one."""
    size = x.shape[dim]
    span = lowering.span_of(
        size, 0 if start is None else start, 2**62 if end is None else end, step
    )
    length = call.sizes.expected(part.shape[dim])
    if length is None or isinstance(span.length, int) or not is_plain(length):
        return span
    x.ctx.require(equal(span.length, length), "the slice is shorter than it was when exported")
    return span._replace(length=length)


@movement("slice.Tensor")
def slice_(
    call: Call, x: Term, dim: int, start: Extent | None, end: Extent | None, step: int
) -> Term:
    return lowering.sliced(x, {x.axis(dim): _span(call, x, dim, start, end, step, call.result)})


@movement("select.int")
def select_(x: Term, dim: int, index: Extent) -> Term:
    return x.pick(dim, lowering.span_at(x.ctx, x.shape[dim], index, x.axis(dim)).start)


def _with_span(x: Term, new: Term, dim: int, span: Span) -> Term:
    shape, firsts, strides = x.shape, [0] * x.rank, [1] * x.rank
    firsts[dim], shape[dim], strides[dim] = span
    if any(same_extent(n, 0) for n in shape):
        return x
    new = new.astype(x.dtype).require(x.ctx.new_shape(shape, "the slice"), "src")
    return lowering.with_part(x, new, firsts, strides)


@movement("slice_scatter")
def slice_scatter(
    call: Call, x: Term, src: Term, dim: int, start: Extent | None, end: Extent | None, step: int
) -> Term:
    span = _span(call, x, dim, start, end, step, example_of(call.node.args[1]))
    return _with_span(x, src, dim, span)


@movement("select_scatter")
def select_scatter(x: Term, src: Term, dim: int, index: Extent) -> Term:
    span = lowering.span_at(x.ctx, x.shape[dim], index, x.axis(dim))
    return _with_span(x, src.unsqueeze(x.axis(dim)), dim, span)


@movement("diagonal_scatter")
def diagonal_scatter(x: Term, src: Term, offset: int, dim1: int, dim2: int) -> Term:
    places = lowering.diagonal(arange(x.ctx, x.size).reshape(x.shape), offset, dim1, dim2)
    return lowering.scattered(x.flat(), [places], src, "update").reshape(x.shape)


@movement("unfold")
def unfold(x: Term, dimension: int, size: int, step: int) -> Term:
    if not x.rank:
        return x.reshape([1])
    shape, axis = x.shape, x.axis(dimension)
    x.ctx.require(shape[axis] >= size, f"axis {axis} is shorter than the window")
    shape[axis] = (shape[axis] - size) // step + 1

    def source(at: list[Extent], _: list[Extent]) -> list[Extent]:
        return [*at[:axis], at[axis] * step + at[-1], *at[axis + 1 : -1]]

    return x.rearranged("windows", [*shape, size], source)


def _storage(
    call: Call, x: Term, size: Sequence[Extent], stride: Sequence[Extent], offset: Extent | None
) -> tuple[list[int], Term]:
    """The order of the axes of `x` in memory, and the places there that a strided view has."""
    example, expected = example_of(call.node.args[0]), call.sizes.expected
    order, steps, dense = list(example.dim_order()), list(map(expected, example.stride())), 1
    for axis in reversed(order):
        if not same_extent(x.shape[axis], 1):
            if steps[axis] is None or not same_extent(steps[axis], dense):
                raise UnsupportedError(
                    "its operand has gaps, or overlaps itself, in PyTorch's memory"
                )
            dense *= x.shape[axis]
    first = 0 if offset is None else offset - expected(example.storage_offset())
    places = number(x.ctx, first, "int64")
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        places = places + (arange(x.ctx, count) * step).along(axis, len(size))
    last = first + sum((count - 1) * step for count, step in zip(size, stride, strict=True))
    for inside in (first >= 0, last < x.size):
        x.ctx.require(inside, "the view reaches outside its operand")
    return order, places


@movement("as_strided")
def as_strided(
    call: Call, x: Term, size: Sequence[Extent], stride: Sequence[Extent], offset: Extent | None
) -> Term:
    order, places = _storage(call, x, size, stride, offset)
    return x.transpose(order).flat().take(places, 0)


@movement("as_strided_scatter")
def as_strided_scatter(
    call: Call,
    x: Term,
    src: Term,
    size: Sequence[Extent],
    stride: Sequence[Extent],
    offset: Extent | None,
) -> Term:
    order, places = _storage(call, x, size, stride, offset)
    stored = x.transpose(order)
    y = lowering.scattered(stored.flat(), [places], src, "update").reshape(stored.shape)
    return y.transpose([order.index(axis) for axis in range(x.rank)])


@movement("view.dtype view_copy.dtype")
def reinterpret(call: Call, x: Term) -> Term:
    if np.dtype(x.dtype).itemsize != np.dtype(call.dtype).itemsize or "bool" in (
        x.dtype,
        call.dtype,
    ):
        raise UnsupportedError(f"the bits of {x.dtype} cannot be viewed as {call.dtype}")
    return lowering.reinterpreted(x, call.dtype)


def _padded(mode: str) -> Callable[..., Term]:
    def pad(call: Call, x: Term, amounts: Sequence[Extent], value: Any = 0) -> Term:
        """`amounts` begins with the last axis."""
        pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
        return lowering.padded(
            x, [(0, 0)] * (x.rank - len(pairs)) + pairs, mode, call.scalar(value, x.dtype)
        )

    return pad


def _triangle(keeps: Callable[[Term, Extent], Term]) -> Callable[..., Term]:
    return lambda x, diagonal: where(
        keeps(lowering.diagonal_numbers(x.ctx, *x.shape[-2:]), diagonal), x, 0
    )


enter_all(
    movement,
    {
        "alias clone _to_copy lift_fresh_copy": lambda x: x,
        "copy": lambda x, src: src.expand(x.shape, "src"),
        "view _unsafe_view": lambda x, size: lowering.reshape(x, size),
        "permute": lambda x, dims: x.transpose([x.axis(a) for a in dims]),
        "unsqueeze": lambda x, dim: x.unsqueeze(dim),
        "expand": lambda x, size: lowering.expand(x, size),
        "repeat": lambda x, repeats: lowering.tile(x, repeats),
        "split_with_sizes": lambda x, sizes, dim: lowering.split(x, dim, sizes),
        "flip": lambda x, dims: lowering.flip(x, dims) if x.rank else x,
        "roll": lambda x, shifts, dims: lowering.roll(x, shifts, dims),
        "diagonal": lambda x, offset, dim1, dim2: lowering.diagonal(x, offset, dim1, dim2),
        "tril": _triangle(operator.le),
        "triu": _triangle(operator.ge),
        "constant_pad_nd": _padded("constant"),
        "reflection_pad1d reflection_pad2d reflection_pad3d": _padded("reflect"),
        "replication_pad1d replication_pad2d replication_pad3d": _padded("replicate"),
    },
)
