"""Operators that put a tensor's elements in other places."""

from collections.abc import Sequence

from ... import lowering
from ..._tirkit import equal
from ...lowering import Term, Terms, concat, extents, integers, where
from .context import Context
from .dialect import formula, movement


@movement("expand_as")
def expand_as(x: Term, y: Term | None = None, *, target_shape: Sequence[int] = ()) -> Term:
    return x.expand(x.ctx.new_shape(target_shape, "target_shape") if y is None else y.shape, "x")


@movement("meshgrid")
def meshgrid(inputs: list[Term]) -> list[Term]:
    shape = [x.size for x in inputs]
    return [x.along(axis, len(inputs)).expand(shape, "x") for axis, x in enumerate(inputs)]


@movement("unstack", "unbind")
def unstack(ctx: Context, x: Term, *, axis: int = 0, num: int = 0) -> list[Term]:
    """The program's types repeat `num`."""
    shape = x.shape
    shape[x.axis(axis)] = count = len(getattr(ctx.operation.results[0].type, "elements", ()))
    x = x.require(shape, "x")
    return [x.pick(axis, index) for index in range(count)]


@movement("broadcast_tensors")
def broadcast_tensors(inputs: list[Term]) -> list[Term]:
    return lowering.broadcast_all(*inputs)


@movement("flip")
def flip(x: Term, *, axis: Sequence[int]) -> Term:
    return lowering.flip(x, axis)


@movement("reverse")
def reverse(x: Term, axis: Terms) -> Term:
    return flip(x, axis=integers(axis, "axis"))


@movement("roll")
def roll(x: Term, shifts: Terms, *, axis: Sequence[int] = ()) -> Term:
    return lowering.roll(x, extents(shifts, "shifts"), axis)


@movement("repeat_interleave")
def repeat_interleave(x: Term, *, repeats: int, axis: int, output_size: int = -1) -> Term:
    """`output_size` only repeats the result's extent."""
    return lowering.repeat_interleave(x, repeats, axis)


@movement("repeat_interleave_with_tensor_index")
def repeat_each(x: Term, repeats: Term, *, axis: int, output_size: int = -1) -> Term:
    return lowering.repeat_each(x, repeats, axis)


@movement("tril")
def tril(x: Term, *, diagonal: int = 0) -> Term:
    return where(lowering.diagonal_numbers(x.ctx, *x.shape[-2:]) <= diagonal, x, 0)


@movement("triu")
def triu(x: Term, *, diagonal: int = 0) -> Term:
    return where(lowering.diagonal_numbers(x.ctx, *x.shape[-2:]) >= diagonal, x, 0)


@movement("diagonal")
def diagonal(x: Term, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Term:
    return lowering.diagonal(x, offset, axis1, axis2)


@formula("trace")
def trace(x: Term, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Term:
    return diagonal(x, offset=offset, axis1=axis1, axis2=axis2).sum([-1])


@movement("diag")
def diag(x: Term, *, offset: int = 0, padding_value: float = 0.0) -> Term:
    if x.rank > 1:
        return diagonal(x, offset=offset)
    return lowering.diag_embed(x.flat(), offset, fill=padding_value)


@movement("diag_embed")
def diag_embed(x: Term, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Term:
    return lowering.diag_embed(x, offset, dim1, dim2)


@movement("crop")
def crop(x: Term, shape: Terms, offsets: Terms) -> Term:
    lengths, starts = extents(shape, "shape"), extents(offsets, "offsets") or [0] * x.rank
    x.ctx.require(len(lengths) == len(starts) == x.rank, "shape and offsets must suit the rank")
    for axis, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        length = x.shape[axis] - start if equal(length, -1) is True else length
        for inside in (start >= 0, length >= 0, start + length <= x.shape[axis]):
            x.ctx.require(inside, f"the part leaves axis {axis}")
        x = x.part(axis, start, length)
    return x


def _columns(inputs: list[Term], start: int, length: int) -> list[Term]:
    parts = []
    for x in inputs:
        x.require_rank("x", 2)
        first = start + x.shape[1] if start < 0 else start
        count = x.shape[1] - first if length < 0 else length
        for inside in (first >= 0, count >= 0, first + count <= x.shape[1]):
            x.ctx.require(inside, "start_index and length leave the columns")
        parts.append(x.part(1, first, count))
    return parts


@movement("partial_concat")
def partial_concat(x: list[Term], *, start_index: int = 0, length: int = -1) -> Term:
    return concat(_columns(x, start_index, length), 1)


@formula("add_n")
def add_n(inputs: list[Term]) -> Term:
    return sum(inputs[1:], inputs[0])


@formula("partial_sum")
def partial_sum(x: list[Term], *, start_index: int = 0, length: int = -1) -> Term:
    return add_n(_columns(x, start_index, length))
