"""Slices, gathers and scatters."""

from .... import lowering
from ...._tirkit import greatest, same_extent
from ....lowering import Term, arange, check_choice, checked, extents, integers, known_sizes, where
from .._table import converts
from .shapes import for_each_axis

_FAR = 2**41  # beyond every extent, and far from overflow
_REDUCTIONS = {"none": "update", **{name: name for name in ("add", "mul", "max", "min", "mean")}}


def _sliced_by_data(x: Term, bounds: list[Term], axes: Term | None) -> Term:
    """`bounds` are the starts, the ends and the steps."""
    if axes is None or axes.value is not None:
        chosen = list(
            range(bounds[0].size) if axes is None else map(x.axis, integers(axes, "axes"))
        )
    else:
        chosen = list(range(x.rank))
        bounds = [for_each_axis(x, z, axes, n) for z, n in zip(bounds, (0, _FAR, 1), strict=True)]
    start, end, step = (z.at_least(-_FAR).at_most(_FAR) for z in bounds)
    size = lowering.vector(x.ctx, [x.shape[axis] for axis in chosen])
    start, end = (where(z < 0, z + size, z) for z in (start, end))
    lowering.require_outcome(lowering.any_(step.equals(0)), False, "a step is 0")
    back = (step < 0).astype("int64")
    start, end = start.at_least(0).at_most(size - back), end.at_least(-back).at_most(size - back)
    lengths = (-((start - end) // step)).at_least(0)
    for i, length in enumerate(x.ctx.new_shape(extents(lengths, "the slice"), "the slice")):
        x.ctx.limited(length, x.shape[chosen[i]])
        x = x.take(arange(x.ctx, length) * step.pick(0, i) + start.pick(0, i), chosen[i])
    return x


@converts("Slice")
def slice_of(
    x: Term, starts: Term, ends: Term, axes: Term | None = None, steps: Term | None = None
) -> Term:
    count = starts.size
    x.ctx.require(isinstance(count, int) and count <= x.rank, "starts must fit the rank")
    given = {
        "starts": starts,
        "ends": ends,
        "steps": steps or lowering.full(x.ctx, [count], 1, "int64"),
    }
    bounds = [z.flat().require([count], name).astype("int64") for name, z in given.items()]
    axes = axes and axes.flat().require([count], "axes")
    is_fixed = all(z is None or z.value is not None for z in (axes, bounds[2]))
    if not is_fixed or any(known_sizes(z) is None for z in bounds):
        return _sliced_by_data(x, bounds, axes)
    chosen = range(count) if axes is None else map(x.axis, integers(axes, "axes"))
    spans = {}
    for axis, start, end, step in zip(
        chosen, *(extents(z, "a bound") for z in bounds), strict=True
    ):
        x.ctx.require(step != 0, "a step is 0")
        # Unlike Python's, a backward slice that starts before the first item takes that item.
        start = start if step > 0 else greatest(start, -x.shape[axis])
        spans[axis] = lowering.span_of(x.shape[axis], start, end, max(-_FAR, min(step, _FAR)))
    is_constant = all(isinstance(n, int) for span in spans.values() for n in span)
    if not is_constant or known_sizes(x) is None:
        return lowering.sliced(x, spans)
    for axis, (start, length, step) in spans.items():  # a gather keeps sizes known, backwards too
        x = x.take(lowering.tensor(x.ctx, [start + i * step for i in range(length)], "int64"), axis)
    return x


@converts("Gather")
def gather(x: Term, indices: Term, *, axis: int = 0) -> Term:
    axis = x.axis(axis)
    if indices.rank or indices.value is None or not isinstance(size := x.shape[axis], int):
        return lowering.gather(x, indices, axis)
    return x.pick(
        axis, lowering.span_at(x.ctx, size, lowering.extent(indices, "indices"), axis).start
    )


@converts("GatherElements")
def gather_elements(x: Term, indices: Term, *, axis: int = 0) -> Term:
    return lowering.take_along_axis(x, indices, axis)


@converts("GatherND")
def gather_nd(x: Term, indices: Term, *, batch_dims: int = 0) -> Term:
    if not batch_dims:
        return lowering.gather_nd(x, indices)
    count, rank = indices.shape[-1], indices.rank - 1
    fits = isinstance(count, int) and 0 < batch_dims <= min(rank, x.rank - count)
    x.ctx.require(fits, "batch_dims and the last extent of indices do not fit the ranks")
    indices = indices.require([*x.shape[:batch_dims], *indices.shape[batch_dims:]], "indices")
    batch = [arange(x.ctx, x.shape[axis]).along(axis, rank) for axis in range(batch_dims)]
    places = [checked(indices.pick(-1, i), x.shape[batch_dims + i]) for i in range(count)]
    return lowering.gathered(x, [*batch, *places])


@converts("ScatterElements")
def scatter_elements(
    x: Term, indices: Term, updates: Term, *, axis: int = 0, reduction: str = "none"
) -> Term:
    check_choice("reduction", reduction, *_REDUCTIONS)
    updates = updates.require(indices.shape, "updates")
    return lowering.put_along_axis(
        x, indices, updates, axis, _REDUCTIONS[reduction], rounds_down=True
    )


@converts("Scatter")
def scatter(x: Term, indices: Term, updates: Term, *, axis: int = 0) -> Term:
    return scatter_elements(x, indices, updates, axis=axis)


@converts("ScatterND")
def scatter_nd(x: Term, indices: Term, updates: Term, *, reduction: str = "none") -> Term:
    check_choice("reduction", reduction, *_REDUCTIONS)
    places, whole = lowering.coordinates(x, indices), x
    updates = updates.require([*indices.shape[:-1], *x.shape[len(places) :]], "updates")
    if not places:  # each update is of the whole tensor
        places, whole = [lowering.full(x.ctx, indices.shape[:-1], 0, "int64")], x.unsqueeze(0)
    if reduction != "mean":
        return lowering.scattered(whole, places, updates, _REDUCTIONS[reduction]).reshape(x.shape)
    ones = lowering.full(x.ctx, whole.shape, 1, x.dtype)
    counts = lowering.scattered(ones, places, x.like(1), "add")
    sums = lowering.scattered(whole, places, updates, "add")
    return (sums / counts if x.is_float else sums // counts).reshape(x.shape)


@converts("TensorScatter")
def tensor_scatter(
    cache: Term, update: Term, starts: Term | None = None, *, axis: int = -2, mode: str = "linear"
) -> Term:
    check_choice("mode", mode, "linear", "circular")
    ctx, axis, shape = cache.ctx, cache.axis(axis), cache.shape
    ctx.require(axis > 0, "axis must not be that of the batch")
    size, shape[axis] = shape[axis], update.shape[axis]
    update, places = update.require(shape, "update"), arange(ctx, shape[axis])
    if starts is not None:
        places = places + starts.require(shape[:1], "write_indices").unsqueeze(1)
    places = checked(
        lowering.remainder(places, size) if mode == "circular" else places, size, False
    )
    where_to = [arange(ctx, shape[0]).unsqueeze(1), places]
    y = lowering.scattered(cache.moved(axis, 1), where_to, update.moved(axis, 1), "update")
    return y.moved(1, axis)


@converts("Compress")
def compress(x: Term, condition: Term, *, axis: int | None = None) -> Term:
    condition.require_rank("condition", 1)
    x, axis = (x.flat(), 0) if axis is None else (x, axis)
    return lowering.gather(x, lowering.true_places(condition), axis, from_end=False)


@converts("NonZero")
def nonzero(x: Term) -> Term:
    if x.rank and (known := x.value) is not None:
        return lowering.tensor(x.ctx, known.nonzero(), "int64")
    if x.rank and not same_extent(x.size, 0):
        return lowering.stack(lowering.places_of(x.astype("bool")), 0)
    return lowering.nonzero(x).moved(0, 1)


@converts("OneHot")
def one_hot(indices: Term, depth: Term, values: Term, *, axis: int = -1) -> Term:
    [count] = indices.ctx.new_shape([lowering.extent(depth, "depth")], "depth")
    places, values = indices.astype("int64").unsqueeze(axis), values.require([2], "values")
    classes = arange(indices.ctx, count).along(places.axis(axis), places.rank)
    is_on = where(places < 0, places + count, places).equals(classes)
    return where(is_on, values.pick(0, 1), values.pick(0, 0))
