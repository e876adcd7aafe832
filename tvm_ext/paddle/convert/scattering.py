"""Gathers and scatters. Each index is checked, and a negative one counts from the end."""

import math
from collections.abc import Sequence

from tvm import relax, te, tirx

from ... import ops
from ..._tirkit import Buffer, Extent, int64, same_extent, store
from ...graph import each_in_rows, updated
from .context import check_choice, scope_of
from .creation import assign_value
from .indexing import OUT_OF_RANGE, span_of
from .terms import Term, Terms, arange, extent, extents, full, integers, movement, stack, where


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


def scattered(x: Term, indices: Sequence[Term], updates: Term, reduction: str) -> Term:
    """`x` with `updates` at the checked `indices` of its first axes. The last to a place wins."""
    rows, places = _as_rows(x, indices)
    rest = rows.shape[1:]
    updates = updates.astype(x.dtype).expand([*places.shape, *rest], "the updates")
    if any(same_extent(n, 0) for n in updates.shape):
        return x
    operands = places.reshape([places.size, 1]), updates.reshape([places.size, *rest])
    return rows.apply(relax.op.scatter_nd, *operands, reduction).reshape(x.shape)


def _coordinates(x: Term, index: Term) -> list[Term]:
    """The last axis of `index` runs over the first axes of `x`."""
    count = index.shape[-1] if index.rank else None
    fits = isinstance(count, int) and count <= x.rank
    x.ctx.require(fits, f"the last extent of index must be known, and at most {x.rank}")
    return [checked(index.pick(-1, axis), x.shape[axis]) for axis in range(count or 0)]


@movement("index_select")
def index_select(x: Term, index: Term, *, axis: int = 0) -> Term:
    return x.take(checked(index.flat(), x.shape[x.axis(axis)]), x.axis(axis))


@movement("gather_nd")
def gather_nd(x: Term, index: Term) -> Term:
    if not (indices := _coordinates(x, index)):
        return x.expand([*index.shape[:-1], *x.shape], "x")
    rows, places = _as_rows(x, indices)
    return rows.take(places, 0)


def along_axis(x: Term, index: Term, axis: int) -> Term:
    """The elements at the checked `index` along `axis`, and at its own place along the others."""

    def take_along_axis(x: te.Tensor, index: te.Tensor) -> te.Tensor:
        def element(*at: Extent) -> tirx.Expr:
            return x(*at[:axis], index(*at), *at[axis + 1 :])

        return te.compute(index.shape, element, name="take_along_axis")

    return x.compute(take_along_axis, index)


def _checked_along(x: Term, index: Term, axis: int) -> Term:
    index.require_rank("indices", x.rank)
    for other in set(range(x.rank)) - {axis}:
        x.ctx.require(index.shape[other] <= x.shape[other], f"indices is too long in axis {other}")
    return checked(index, x.shape[axis])


@movement("take_along_axis")
def take_along_axis(x: Term, indices: Term, *, axis: int) -> Term:
    return along_axis(x, _checked_along(x, indices, x.axis(axis)), x.axis(axis))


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
    kinds = {"assign": "update", "multiply": "mul", "amax": "max", "amin": "min", "mean": "add"}
    check_choice("reduce", reduce, *kinds, "add", "mul")
    places = [arange(x.ctx, n).along(a, x.rank) for a, n in enumerate(indices.shape)]
    places[x.axis(axis)] = _checked_along(x, indices, x.axis(axis))
    for a, n in enumerate(indices.shape if values.rank == x.rank else ()):
        if not same_extent(values.shape[a], 1):
            x.ctx.require(values.shape[a] >= n, f"values is too short in axis {a}")
            values = values.part(a, 0, n)
    kind = kinds.get(reduce, reduce)
    if not include_self and kind != "update":
        start = {"add": x.like(0), "mul": x.like(1)}.get(kind, values)
        x = scattered(x, places, start, "update")
    result = scattered(x, places, values, kind)
    if reduce != "mean":
        return result
    counts = scattered(full(x.ctx, x.shape, include_self, x.dtype), places, x.like(1), "add")
    return result / counts.at_least(1)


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
    if not (indices := _coordinates(x, index)):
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
        places += _places_of(index) if index.dtype == "bool" else [index]
    x.ctx.require(0 < len(places) <= x.rank, f"there are {len(places)} indices for rank {x.rank}")
    places = [checked(index, size) for index, size in zip(places, x.shape, strict=False)]
    return scattered(x, places, value, "add" if accumulate else "update")


def true_places(mask: Term) -> Term:
    """Where the flattened `mask` is true."""
    if same_extent(mask.size, 0):
        return arange(mask.ctx, 0)
    places, count = mask.flat().compute(ops.true_places)
    [length] = mask.ctx.new_shape([extent(count, "a count")], "the result")
    return places.rearranged("head", [length], lambda at, _: at)


def _places_of(mask: Term) -> list[Term]:
    flat, found = true_places(mask), list[Term]()
    for size in reversed(mask.shape[1:]):
        divisor = flat.like(size).at_least(1)
        found, flat = [flat % divisor, *found], flat // divisor
    return [flat, *found]


@movement("nonzero")
def nonzero(condition: Term) -> Term:
    places = stack(_places_of(~condition.equals(0)), 1)
    return places if condition.rank else places.part(1, 0, 0)


@movement("masked_select")
def masked_select(x: Term, mask: Term) -> Term:
    shape = where(mask, x, x).shape
    return x.expand(shape, "x").flat().take(true_places(mask.expand(shape, "mask")), 0)


@movement("one_hot")
def one_hot(x: Term, num_classes: Term) -> Term:
    [count] = x.ctx.new_shape([extent(num_classes, "num_classes")], "num_classes")
    return checked(x, count, False).unsqueeze(-1).equals(arange(x.ctx, count)).astype("float32")


@movement("multiplex")
def multiplex(inputs: list[Term], index: Term) -> Term:
    rows = [checked(index.flat(), len(inputs), False), arange(index.ctx, index.size)]
    inputs = [x.require([index.size, *x.shape[1:]], "inputs") for x in inputs]
    table, places = _as_rows(stack(inputs, 0), rows)
    return table.take(places, 0)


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
    return x.compute(write_part if scope_of(x.ctx).is_repeated else set_value, new, list(firsts))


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
    given = Term(x.ctx, assign_value(x.ctx, shape=shape, dtype=x.dtype, values=values))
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
