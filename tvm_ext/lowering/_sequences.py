"""Batches of sequences of different lengths, with time along axis 0 and the batch along axis 1."""

from collections.abc import Callable, Sequence

from ._indexing import checked, gathered
from ._iteration import Iteration, scan
from ._rearranging import flip
from ._terms import Term, arange, where


def _checked_lengths(x: Term, lengths: Term) -> Term:
    return checked(lengths.require(x.shape[1:2], "the lengths"), x.shape[0] + 1, False)


def reversed_sequences(x: Term, lengths: Term | None) -> Term:
    """Each sequence backwards. What lies past its length stays in place."""
    if lengths is None:
        return flip(x, [0])
    lengths, time = _checked_lengths(x, lengths), arange(x.ctx, x.shape[0]).unsqueeze(1)
    return gathered(x, [where(time < lengths, lengths - 1 - time, time), arange(x.ctx, x.shape[1])])


def recurrent_loop(
    x: Term,
    states: Sequence[Term],
    cell: Callable[[Term, list[Term]], list[Term]],
    lengths: Term | None,
) -> tuple[Term, list[Term]]:
    """As `recurrent_layers`, for one direction of any cell. It is a loop of kernels, and slower.

    `cell` gives the next states from one step of `x` and the last states. The first is the result.
    """
    lengths = lengths and _checked_lengths(x, lengths).unsqueeze(1)

    def step(time: Term, old: list[Term]) -> Iteration:
        new = cell(x.take(time, 0), old)
        if lengths is None:
            return Iteration(new, new[:1])
        is_live = time < lengths
        kept = [where(is_live, *pair) for pair in zip(new, old, strict=True)]
        return Iteration(kept, [where(is_live, new[0], 0)])

    last, [y] = scan(x.ctx, x.shape[0], states, step, 1)
    return y, last
