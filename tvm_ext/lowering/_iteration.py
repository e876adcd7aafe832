"""Loops that stack a result of each iteration, and operations whose axes come from data."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._tirkit import Extent
from ..errors import InvalidValueError, UnsupportedError
from ._checks import normalize_axis
from ._context import Context, with_shape
from ._control_flow import _converted_apart, _learn_elements, branch, require_outcome, while_loop
from ._indexing import checked
from ._lists import TensorList
from ._reductions import any_
from ._terms import Term, arange, full, integers, number, tensor

_MAX_CASES = 70  # each is compiled. So many are the ways to choose 4 axes of 8


class Iteration(NamedTuple):
    """What one iteration of a loop gives."""

    carried: list[Term]
    stacked: list[Term]
    goes_on: Term | None = None


Step: TypeAlias = Callable[[Term, list[Term]], Iteration]  # of the 0-D index and the carried values


def _stacked(items: TensorList) -> Term:
    ctx = items.ctx
    kind = ctx.scope.elements[items.family]
    nothing = [0, *(0 if n is None else n for n in kind.shape)]
    [whole] = branch(
        ctx,
        number(ctx, items.length(), "int64") > 0,
        lambda: [items.joined(0, stacks=True)[0]],
        lambda: [full(ctx, nothing, 0, kind.dtype)],
    )
    # An enclosing loop would take each new list for a change of type.
    del ctx.scope.elements[items.family]
    return whole


def iterate(
    ctx: Context,
    limit: Term | None,
    condition: Term | None,
    initial: Sequence[Term],
    step: Step,
    stacks: int,
) -> tuple[list[Term], list[Term]]:
    """The last carried values, and the `stacks` results of all iterations along a new first axis.

    The loop runs at most `limit` times, if `condition` holds and for as long as `step` goes on.
    """
    lists = [TensorList.of(ctx, [], object()) for _ in range(stacks)]

    def allowed(index: Term, wish: Term | None) -> Term:
        is_wanted = number(ctx, True, "bool") if wish is None else wish.item("bool")
        return is_wanted if limit is None else is_wanted & (index < limit.item("int64"))

    def turn(values: list[Any]) -> list[Any]:
        index, *carried = values
        made = step(index, carried)
        for items, x in zip(lists, made.stacked, strict=True):
            items.append(x)
        return [allowed(index + 1, made.goes_on), index + 1, *made.carried]

    first = [number(ctx, 0, "int64"), *initial]
    _, *last = while_loop(ctx, allowed(first[0], condition), first, turn)
    if any(items.family not in ctx.scope.elements for items in lists):  # it is known not to run
        _learn_elements(ctx, _converted_apart(ctx, lambda: turn(first)))
    return last, list(map(_stacked, lists))


def scan(
    ctx: Context, count: Extent, initial: Sequence[Term], step: Step, stacks: int
) -> tuple[list[Term], list[Term]]:
    """As `iterate`, for exactly `count` iterations."""
    last, stacked = iterate(ctx, number(ctx, count, "int64"), None, initial, step, stacks)
    return last, [Term(ctx, with_shape(ctx, x.expr, [count, *x.shape[1:]])) for x in stacked]


def for_axes(axes: Term, rank: int, function: Callable[[list[int]], Term]) -> Term:
    """`function` of distinct `axes`, in rising order. If they are data, each choice is a branch."""
    ctx, count = axes.ctx, axes.size
    if axes.value is not None:
        chosen = sorted({normalize_axis(axis, rank, "an axis") for axis in integers(axes, "axes")})
        if len(chosen) < count:
            raise InvalidValueError("an axis is given twice")
        return function(chosen)
    if not isinstance(count, int) or math.comb(rank, count) > _MAX_CASES:
        raise UnsupportedError("its axes must be a constant, as there are too many to choose from")
    if count == 0:
        return function([])
    ctx.require(count <= rank, f"it has {count} axes for a rank of {rank}")
    is_chosen = any_(arange(ctx, rank).unsqueeze(1).equals(checked(axes.flat(), rank)), [1])
    key = (is_chosen.astype("int64") * tensor(ctx, [2**a for a in range(rank)], "int64")).sum()

    def among(cases: Sequence[tuple[int, ...]]) -> list[Term]:
        is_first = key.equals(sum(2**axis for axis in cases[0]))
        if len(cases) > 1:
            return branch(
                ctx, is_first, lambda: [function(list(cases[0]))], lambda: among(cases[1:])
            )
        require_outcome(is_first, True, "an axis is given twice")
        return [function(list(cases[0]))]

    return among(list(itertools.combinations(range(rank), count)))[0]
