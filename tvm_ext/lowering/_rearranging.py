"""Operators that put a tensor's elements in other places."""

import itertools
import math
from collections.abc import Sequence

from tvm import te, tirx

from .._tirkit import (
    Extent,
    cancel,
    equal,
    greatest,
    int64,
    is_plain,
    least,
    same_extent,
    select,
    show,
)
from ..errors import InvalidValueError
from ._broadcasting import stretch
from ._checks import check_choice
from ._context import Context
from ._indexing import checked
from ._reductions import running
from ._sorting import searchsorted
from ._terms import Term, arange, length_of, where


def _resolve_at_run_time(old: list[Extent], wanted: list[Extent], copies: int) -> list[Extent]:
    """The shape that `wanted` stands for, where any of its dynamic items may be 0 or -1."""
    new = [select(equal(n, 0), old[i], n) if i < copies else n for i, n in enumerate(wanted)]
    given = math.prod(select(equal(n, -1), 1, n) for n in new)
    return [select(equal(n, -1), math.prod(old) // greatest(given, 1), n) for n in new]


def reshape(x: Term, wanted: Sequence[Extent], zero_copies: bool = False) -> Term:
    """`x` in the shape `wanted`, which is checked. One -1 in it takes what is left.

    With `zero_copies`, a 0 stands for the extent that `x` has there.
    """
    old, wanted = x.shape, list(wanted)
    complaint = f"cannot reshape {show(old)} to {show(wanted)}"
    left_over = [i for i, n in enumerate(wanted) if same_extent(n, -1)]
    copied = [i for i, n in enumerate(wanted) if zero_copies and same_extent(n, 0)]
    if len(left_over) > 1 or any(i >= len(old) for i in copied):
        raise InvalidValueError(complaint)
    if all(map(is_plain, wanted)):
        new = [old[i] if i in copied else n for i, n in enumerate(wanted)]
        for i in left_over:
            size, given = cancel(
                [n for j, n in enumerate(old) if j not in copied],
                [n for j, n in enumerate(new) if j not in (i, *copied)],
            )
            new[i] = size // greatest(given, 1)
    else:
        new = _resolve_at_run_time(old, wanted, len(old) * zero_copies)
    new = x.ctx.new_shape(new, "shape")
    # Relax would trust sizes that it cannot compare.
    x.ctx.require(equal(*cancel(old, new)), complaint)
    return x.reshape(new)


def expand(x: Term, wanted: Sequence[Extent]) -> Term:
    """`x` broadcast to the shape `wanted`, in which a -1 keeps an extent."""
    complaint = f"cannot expand {show(x.shape)} to {show(wanted)}"
    x.ctx.require(x.rank <= len(wanted), complaint)
    old = [1] * (len(wanted) - x.rank) + x.shape
    new = x.ctx.new_shape([select(equal(n, -1), old[i], n) for i, n in enumerate(wanted)], "shape")
    for a, b in zip(old, new, strict=True):
        x.ctx.require(tirx.any(equal(int64(a), 1), equal(int64(a), b)), complaint)
    return x.expand(new, "x")


def tile(x: Term, times: Sequence[Extent]) -> Term:
    """As NumPy's `tile`."""
    rank = max(x.rank, len(times))
    old, times = ([1] * (rank - len(n)) + n for n in (x.shape, x.ctx.new_shape(times, "a count")))
    new = x.ctx.new_shape([n * k for n, k in zip(old, times, strict=True)], "the result")
    if any(same_extent(n, 0) for n in new):
        return x.reshape(new)
    return Term(x.ctx, stretch(x.ctx, x.expr, old, new))


def split(x: Term, axis: int, lengths: Sequence[Extent]) -> list[Term]:
    """The parts of `x` that have `lengths` along `axis`."""
    lengths, axis = x.ctx.new_shape(lengths, "sections"), x.axis(axis)
    x.ctx.require(equal(sum(lengths), x.shape[axis]), f"the parts do not add up to axis {axis}")
    starts = itertools.accumulate(lengths[:-1], initial=0)
    return [x.part(axis, *span) for span in zip(starts, lengths, strict=True)]


def flip(x: Term, axis: Sequence[int]) -> Term:
    axes = set(map(x.axis, axis))

    def source(at: list[Extent], shape: list[Extent]) -> list[Extent]:
        return [shape[a] - 1 - i if a in axes else i for a, i in enumerate(at)]

    return x.rearranged("flip", x.shape, source)


def roll(x: Term, steps: Sequence[Extent], axis: Sequence[int] = ()) -> Term:
    """As NumPy's `roll`. With no axis, the elements move as those of a vector."""
    y = x if axis else x.flat()
    x.ctx.require(len(steps) == max(len(axis), 1), "shifts must have an item for each axis")
    moves: list[Extent] = [0] * y.rank
    for a, step in zip(axis or [0], steps, strict=True):
        moves[y.axis(a)] += step
    moves = [
        move % greatest(n, 1) if a in map(y.axis, axis or [0]) else 0
        for a, (move, n) in enumerate(zip(moves, y.shape, strict=True))
    ]

    def source(at: list[Extent], shape: list[Extent], moves: list[Extent]) -> list[Extent]:
        triples = zip(at, shape, moves, strict=True)
        return [tirx.Select(i < move, i - move + n, i - move) for i, n, move in triples]

    return y.rearranged("roll", y.shape, source, x.ctx.new_shape(moves, "shifts")).reshape(x.shape)


def repeat_interleave(x: Term, repeats: Extent, axis: int) -> Term:
    """Each item along `axis`, `repeats` times in a row."""
    x.ctx.require(repeats >= 0, "repeats must not be negative")
    shape, axis = x.shape or [1], x.axis(axis)
    before, after = shape[: axis + 1], shape[axis + 1 :]
    repeated = x.reshape([*before, 1, *after]).expand([*before, repeats, *after], "x")
    return repeated.reshape([*shape[:axis], shape[axis] * repeats, *after])


def repeat_each(x: Term, repeats: Term, axis: int) -> Term:
    """Each item along `axis`, as many times as its element of `repeats` says."""
    repeats = checked(repeats.flat().expand([x.shape[x.axis(axis)]], "repeats"), 2**31, False)
    total = length_of(repeats.sum())
    sources = searchsorted(running(repeats, "sum", 0), arange(x.ctx, total), right=True)
    return x.take(sources, x.axis(axis))


def diagonal_numbers(ctx: Context, rows: Extent, columns: Extent) -> Term:
    """A matrix of each element's column less its row, which is 0 on the main diagonal."""
    return arange(ctx, columns) - arange(ctx, rows).unsqueeze(1)


def diagonal(x: Term, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Term:
    """The other axes come first."""
    first, second = x.axis(axis1, "axis1"), x.axis(axis2, "axis2")
    x.ctx.require(first != second, "axis1 and axis2 must differ")
    starts = {first: max(-offset, 0), second: max(offset, 0)}
    others = [axis for axis in range(x.rank) if axis not in starts]
    length = greatest(least(*(x.shape[axis] - start for axis, start in starts.items())), 0)

    def source(at: list[Extent], shape: list[Extent]) -> list[Extent]:
        places = range(len(shape))
        return [at[-1] + starts[a] if a in starts else at[others.index(a)] for a in places]

    return x.rearranged("diagonal", [*(x.shape[axis] for axis in others), length], source)


def _on_diagonal(x: Term, offset: int, fill: float) -> Term:
    side = x.shape[-1] + abs(offset)
    # Each element stands in the row that it will have.
    rows = x.take((arange(x.ctx, side) - max(-offset, 0)).at_least(0), x.rank - 1).unsqueeze(-1)
    return where(diagonal_numbers(x.ctx, side, side).equals(offset), rows, fill)


def diag_embed(x: Term, offset: int = 0, dim1: int = -2, dim2: int = -1, fill: float = 0) -> Term:
    """Matrices along `dim1` and `dim2`, with the last axis of `x` on a diagonal."""
    y = _on_diagonal(x, offset, fill)
    last = {y.axis(dim1, "dim1"): y.rank - 2, y.axis(dim2, "dim2"): y.rank - 1}
    x.ctx.require(len(last) == 2, "dim1 and dim2 must differ")
    others = iter(range(y.rank))
    return y.transpose([last[axis] if axis in last else next(others) for axis in range(y.rank)])


def padded(x: Term, pairs: Sequence[Sequence[Extent]], mode: str, value: Term) -> Term:
    """`pairs` says how much goes before and after each axis. A negative amount cuts."""
    check_choice("mode", mode, "constant", "reflect", "replicate", "circular")
    shape = x.ctx.new_shape(
        [n + a + b for n, (a, b) in zip(x.shape, pairs, strict=True)], "paddings"
    )
    axes = [axis for axis, pair in enumerate(pairs) if any(equal(n, 0) is not True for n in pair)]
    for axis in axes if mode != "constant" else ():
        for least_size in (0, *(pairs[axis] if mode == "reflect" else ())):
            x.ctx.require(x.shape[axis] > least_size, f"axis {axis} is too short to {mode} from")

    def pad(x: te.Tensor, fill: te.Tensor, shape: list[Extent], before: list[Extent]) -> te.Tensor:
        def element(*at: Extent) -> tirx.Expr:
            source, inside = list(at), []
            for axis in axes:
                i, n = at[axis] - before[axis], x.shape[axis]
                inside += [i >= 0, i < n]
                if mode == "reflect":
                    i = tirx.min(tirx.max(i, -i), 2 * (n - 1) - i)
                elif mode != "constant":
                    i = i % n if mode == "circular" else tirx.max(tirx.min(i, n - 1), 0)
                source[axis] = i
            if mode != "constant":
                return x(*source)
            return tirx.if_then_else(tirx.all(*inside), x(*source), fill())

        return te.compute(list(map(int64, shape)), element, name="pad")

    return x.compute(pad, value, shape, [pair[0] for pair in pairs]) if axes else x
