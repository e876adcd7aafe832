"""Lists of tensors, copies, and changes of shape."""

import math
from collections.abc import Sequence

from ... import lowering
from ..._tirkit import differ, equal, same_extent
from ...errors import InvalidValueError
from ...lowering import Term, Terms, extents, integers, normalize_axis, number, vector
from .context import Context
from .dialect import movement


@movement("builtin.combine")
def combine(*items: Term) -> list[Term]:
    return list(items)


@movement("builtin.split")
def split(items: list[Term]) -> tuple[Term, ...]:
    return tuple(items)


@movement("shape", "shape64")
def shape_of(ctx: Context, x: Term) -> Term:
    return vector(ctx, x.shape).astype("int64" if ctx.operation.name.endswith("64") else "int32")


@movement("share_data", "share_data_", "assign")
def same(x: Term) -> Term:
    return x


@movement("assign_out_")
def assign_out(x: Term, output: Term | None) -> Term:
    return x


@movement("memcpy")
def memcpy(x: Term, *, dst_place_type: int = 0) -> Term:
    return x


@movement("numel")
def numel(x: Term) -> Term:
    return number(x.ctx, x.size, "int64")


@movement("flatten")
def flatten(x: Term, *, start_axis: int, stop_axis: int) -> Term:
    shape = x.shape or [1]
    start, stop = x.axis(start_axis, "start_axis"), x.axis(stop_axis, "stop_axis") + 1
    if start >= stop:
        raise InvalidValueError(f"start_axis {start_axis} is after stop_axis {stop_axis}")
    return x.reshape([*shape[:start], math.prod(shape[start:stop]), *shape[stop:]])


@movement("reshape")
def reshape(x: Term, shape: Terms) -> Term:
    return lowering.reshape(x, extents(shape, "shape"), zero_copies=True)


@movement("squeeze")
def squeeze(x: Term, axis: Terms) -> Term:
    """A named axis that is known not to be 1 stays. The rank cannot depend on a dynamic one."""
    ctx, shape, named = x.ctx, x.shape, set(map(x.axis, integers(axis, "axis")))
    kept = []
    for i, n in enumerate(shape):
        if isinstance(n, int):
            kept += [n] if n != 1 or (named and i not in named) else []
        elif i in named:
            ctx.require(equal(n, 1), f"axis {i} is dynamic, so it must be 1 to be squeezed")
        else:
            ctx.require(
                bool(named) or differ(n, 1), f"axis {i} is dynamic, so it cannot be squeezed"
            )
            kept.append(n)
    return x.reshape(kept)


@movement("unsqueeze")
def unsqueeze(x: Term, axis: Terms) -> Term:
    shape = x.shape
    # Each axis counts in the shape that the earlier ones have made.
    for position in integers(axis, "axis"):
        shape.insert(normalize_axis(position, len(shape) + 1, "axis"), 1)
    return x.reshape(shape)


@movement("transpose")
def transpose(x: Term, *, perm: Sequence[int]) -> Term:
    axes = [normalize_axis(axis, x.rank, "perm") for axis in perm]
    if sorted(axes) != list(range(x.rank)):
        raise InvalidValueError(f"perm {list(perm)} is not an order of {x.rank} axes")
    return x.transpose(axes)


@movement("expand")
def expand(x: Term, shape: Terms) -> Term:
    return lowering.expand(x, extents(shape, "shape"))


@movement("tile")
def tile(x: Term, repeat_times: Terms) -> Term:
    return lowering.tile(x, extents(repeat_times, "repeat_times"))


@movement("concat")
def concat(x: list[Term], axis: Term) -> Term:
    # Paddle skips an empty tensor, whatever its other extents.
    filled = [item for item in x if not any(same_extent(n, 0) for n in item.shape)]
    return lowering.concat(filled or x, *integers(axis, "axis"))


@movement("stack")
def stack(x: list[Term], *, axis: int) -> Term:
    return lowering.stack(x, axis)
