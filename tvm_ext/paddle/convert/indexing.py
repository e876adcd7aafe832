"""Slices, splits, gathers and scatters."""

from collections.abc import Sequence

from ... import lowering
from ..._tirkit import Extent, equal, same_extent, select
from ...errors import InvalidValueError
from ...lowering import (
    Term,
    Terms,
    arange,
    check_choice,
    checked,
    extent,
    extents,
    fitting,
    integers,
    normalize_axis,
    scattered,
    span_at,
    span_of,
    stack,
    tensor,
    where,
    with_part,
)
from .context import Context
from .dialect import movement


@movement("slice", "strided_slice")
def slice_(
    x: Term,
    starts: Terms,
    ends: Terms,
    strides: Terms | None = None,
    *,
    axes: Sequence[int],
    infer_flags: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
    old_bounds: bool = False,
) -> Term:
    """`infer_flags` only tells Paddle's shape inference which bounds are tensors.

    `old_bounds` is our own, for Paddle 2's way of going backwards.
    """
    axes, dropped = ([normalize_axis(a, x.rank, "axes") for a in v] for v in (axes, decrease_axis))
    steps = [1] * len(axes) if strides is None else integers(strides, "strides")
    bounds = extents(starts, "starts"), extents(ends, "ends"), steps
    if {len(items) for items in bounds} != {len(set(axes))} or 0 in steps:
        raise InvalidValueError("each of axes needs one start, one end and a stride that is not 0")
    spans = {
        axis: span_at(x.ctx, x.shape[axis], start, axis)
        if axis in dropped
        else span_of(x.shape[axis], start, stop, step, old_bounds)
        for axis, start, stop, step in zip(axes, *bounds, strict=True)
    }
    y = lowering.sliced(x, spans)
    return y.reshape([n for axis, n in enumerate(y.shape) if axis not in dropped])


def _one_axis(x: Term, axis: Term) -> int:
    [number] = integers(axis, "axis")
    return normalize_axis(number, x.rank, "axis")


@movement("split")
def split(x: Term, sections: Terms, axis: Term) -> list[Term]:
    """One of `sections` may be -1, and takes what is left."""
    along, lengths = _one_axis(x, axis), extents(sections, "sections")
    rest = x.shape[along] - sum(lengths) - 1
    return lowering.split(x, along, [select(equal(n, -1), rest, n) for n in lengths])


@movement("split_with_num")
def split_with_num(ctx: Context, x: Term, axis: Term, *, num: int) -> list[Term]:
    along, declared = _one_axis(x, axis), ctx.operation.results[0].type
    if num < 1 or num != len(getattr(declared, "elements", ())):
        raise InvalidValueError(f"num is {num}, but the result is {declared}")
    return lowering.split(x, along, [x.shape[along] // num] * num)


@movement("gather")
def gather(x: Term, index: Term, axis: Term) -> Term:
    if index.rank > 1:
        index = index.require([index.shape[0], 1], "index").flat()
    return lowering.gather(x, index.astype("int64"), _one_axis(x, axis))


@movement("embedding")
def embedding(x: Term, weight: Term, *, padding_idx: int, sparse: bool = False) -> Term:
    """`sparse` only chooses the form of the gradient."""
    weight.require_rank("weight", 2)
    found = lowering.gather(weight, x, 0, from_end=False)
    return found if padding_idx == -1 else where(x.unsqueeze(-1).equals(padding_idx), 0, found)


@movement("index_select")
def index_select(x: Term, index: Term, *, axis: int = 0) -> Term:
    return x.take(checked(index.flat(), x.shape[x.axis(axis)]), x.axis(axis))


@movement("gather_nd")
def gather_nd(x: Term, index: Term) -> Term:
    return lowering.gather_nd(x, index)


@movement("take_along_axis")
def take_along_axis(x: Term, indices: Term, *, axis: int) -> Term:
    return lowering.take_along_axis(x, indices, axis)


@movement("index_sample")
def index_sample(x: Term, index: Term) -> Term:
    return take_along_axis(x, index, axis=1)


@movement("put_along_axis")
def put_along_axis(
    x: Term,
    indices: Term,
    values: Term,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
) -> Term:
    kinds = {"assign": "update", "multiply": "mul", "amax": "max", "amin": "min"}
    check_choice("reduce", reduce, *kinds, "mean", "add", "mul")
    return lowering.put_along_axis(
        x, indices, values, axis, kinds.get(reduce, reduce), include_self
    )


@movement("scatter")
def scatter(x: Term, index: Term, updates: Term, *, overwrite: bool = True) -> Term:
    """Unless `overwrite`, a row is the sum of its updates alone."""
    rows = [checked(index.flat(), x.shape[0])]
    if index.rank and not same_extent(updates.shape[0], index.size):
        x.ctx.require(updates.shape[0] >= index.size, "updates must have a row for each index")
        updates = updates.part(0, 0, index.size)
    if overwrite:
        return scattered(x, rows, updates, "update")
    return scattered(scattered(x, rows, x.like(0), "update"), rows, updates, "add")


@movement("scatter_nd_add")
def scatter_nd_add(x: Term, index: Term, updates: Term) -> Term:
    if not (indices := lowering.coordinates(x, index)):
        return x + updates.sum(range(index.rank - 1))
    return scattered(x, indices, updates, "add")


@movement("index_add")
def index_add(x: Term, index: Term, add_value: Term, *, axis: int = 0) -> Term:
    rows = [checked(index.flat(), x.shape[x.axis(axis)])]
    return scattered(x.moved(axis, 0), rows, add_value.moved(axis, 0), "add").moved(0, axis)


@movement("index_put")
def index_put(x: Term, indices: list[Term], value: Term, *, accumulate: bool = False) -> Term:
    places: list[Term] = []
    for index in indices:
        places += lowering.places_of(index) if index.dtype == "bool" else [index]
    x.ctx.require(0 < len(places) <= x.rank, f"there are {len(places)} indices for rank {x.rank}")
    places = [checked(index, size) for index, size in zip(places, x.shape, strict=False)]
    return scattered(x, places, value, "add" if accumulate else "update")


@movement("nonzero")
def nonzero(condition: Term) -> Term:
    return lowering.nonzero(condition)


@movement("masked_select")
def masked_select(x: Term, mask: Term) -> Term:
    return lowering.masked_select(x, mask)


@movement("one_hot")
def one_hot(x: Term, num_classes: Term) -> Term:
    [count] = x.ctx.new_shape([extent(num_classes, "num_classes")], "num_classes")
    return checked(x, count, False).unsqueeze(-1).equals(arange(x.ctx, count)).astype("float32")


@movement("multiplex")
def multiplex(inputs: list[Term], index: Term) -> Term:
    rows = [checked(index.flat(), len(inputs), False), arange(index.ctx, index.size)]
    inputs = [x.require([index.size, *x.shape[1:]], "inputs") for x in inputs]
    return lowering.gathered(stack(inputs, 0), rows)


@movement("set_value_with_tensor")
def set_value_with_tensor(
    x: Term,
    values: Term,
    starts: Terms,
    ends: Terms,
    steps: Terms,
    *,
    axes: Sequence[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    old_bounds: bool = False,
) -> Term:
    """`x[starts:ends:steps] = values`. The subscript drops `decrease_axes` and adds `none_axes`."""
    bounds = extents(starts, "starts"), extents(ends, "ends"), integers(steps, "steps")
    is_whole = {len(items) for items in bounds} == {len(axes)} and 0 not in bounds[2]
    x.ctx.require(is_whole, "each of axes needs one start, one end and a step that is not 0")
    shape, firsts, strides = x.shape, [0] * x.rank, [1] * x.rank
    for axis, start, end, step in zip(map(x.axis, axes), *bounds, strict=True):
        firsts[axis], shape[axis], strides[axis] = span_of(
            shape[axis], start, end, step, old_bounds
        )
    shape = x.ctx.new_shape(shape, "the slice")
    if any(same_extent(n, 0) for n in shape):
        return x
    seen: list[Extent | None] = [None if a in decrease_axes else n for a, n in enumerate(shape)]
    for axis in none_axes:
        seen.insert(axis, 1)
    values = values.astype(x.dtype).expand([n for n in seen if n is not None], "the value")
    return with_part(x, values.reshape(shape), firsts, strides)


@movement("set_value")
def set_value(
    x: Term,
    starts: Terms,
    ends: Terms,
    steps: Terms,
    *,
    axes: Sequence[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    shape: Sequence[int],
    values: Sequence[float],
    old_bounds: bool = False,
) -> Term:
    given = tensor(x.ctx, fitting(values, x.dtype).reshape(shape), x.dtype)
    return set_value_with_tensor(
        x,
        given,
        starts,
        ends,
        steps,
        axes=axes,
        decrease_axes=decrease_axes,
        none_axes=none_axes,
        old_bounds=old_bounds,
    )
