"""Threads of one block that work on one result."""

import math
from collections.abc import Callable, Sequence

from tvm import tirx

from ..._tirkit import (
    Buffer,
    T,
    Variable,
    allocate,
    dtype_of,
    equal,
    int64,
    loop,
    snapshot,
    store,
    when,
)
from ._launch import THREADS, WARP
from ._vectors import each_lane

Values = Sequence[tirx.Expr]
_WHOLE_WARP = tirx.const(2**WARP - 1, "uint32")
NOBODY = 2**31 - 1  # the index of a `Best` that has had no offer


def barrier() -> None:
    """Wait for the whole block, and see its stores to shared and to global memory."""
    T.evaluate(tirx.op.tvm_storage_sync("shared"))


def reduce(
    values: Values,
    combine: Callable[[Values, Values], Values],
    thread: tirx.Expr,
    group: int = THREADS,
) -> list[tirx.Expr]:
    """Combine `values` over each run of `group` threads, a power of two, and tell all of them.

    Every thread of the block must get here. A warp exchanges its registers, and several warps
    then meet in shared memory, between two barriers. `combine` must be commutative.
    """
    totals = list(map(Variable, values))

    def take(others: Values) -> None:
        assign(totals, combine([total.value for total in totals], list(map(snapshot, others))))

    with each_lane(min(group, WARP).bit_length() - 1) as step:
        apart = tirx.const(1) << step.astype("int32")
        take(
            [tirx.op.tvm_warp_shuffle_xor(_WHOLE_WARP, x.value, apart, WARP, WARP) for x in totals]
        )
    if group > WARP:
        partial = [allocate(THREADS // WARP, dtype_of(value), "shared") for value in values]
        barrier()
        with when(thread % WARP < 1):
            for buffer, total in zip(partial, totals, strict=True):
                store(buffer, [thread // WARP], total.value)
        barrier()
        first = thread // group * (group // WARP)
        assign(totals, [buffer[first] for buffer in partial])
        with loop(group // WARP - 1) as i:
            take([buffer[first + i + 1] for buffer in partial])
    return [total.value for total in totals]


def sum_before(value: tirx.Expr, thread: tirx.Expr) -> tuple[tirx.Expr, tirx.Expr]:
    """The sum of `value` over the block's earlier threads, and over all. All must get here."""
    zero, lane = tirx.const(0, dtype_of(value)), thread % WARP

    def from_below(x: tirx.Expr, apart: tirx.Expr) -> tirx.Expr:
        theirs = snapshot(tirx.op.tvm_warp_shuffle_up(_WHOLE_WARP, x, apart, WARP, WARP))
        return tirx.Select(lane >= apart, theirs, zero)

    own = Variable(value)
    with each_lane(WARP.bit_length() - 1) as step:
        own.value += from_below(own.value, tirx.const(1) << step.astype("int32"))
    before, whole = Variable(from_below(own.value, tirx.const(1))), Variable(zero)
    of_warps = allocate(THREADS // WARP, dtype_of(value), "shared")
    with when(lane >= WARP - 1):
        store(of_warps, [thread // WARP], own.value)
    barrier()
    with loop(THREADS // WARP) as warp:
        before.value += tirx.Select(warp < thread // WARP, of_warps[warp], zero)
        whole.value += of_warps[warp]
    return before.value, whole.value


def assign(variables: Sequence[Variable], values: Values) -> None:
    """Compute all of `values`, and only then store them."""
    held = [snapshot(value) for value in values] if len(values) > 1 else values
    for variable, value in zip(variables, held, strict=True):
        variable.value = value


def _better(a: Values, b: Values) -> Values:
    first = tirx.any(a[0] > b[0], tirx.all(a[0] >= b[0], a[1] < b[1]))
    return [tirx.Select(first, ours, theirs) for ours, theirs in zip(a, b, strict=True)]


class Best:
    """The highest score that a thread was offered, and the lowest index that has it."""

    def __init__(self, dtype: str) -> None:
        self._nothing = [tirx.const(-math.inf, dtype), tirx.const(NOBODY, "int32")]
        self._held = [Variable(value) for value in self._nothing]

    @property
    def index(self) -> tirx.Expr:
        return self._held[1].value

    def forget(self) -> None:
        assign(self._held, self._nothing)

    def offer(self, score: tirx.Expr, index: tirx.Expr) -> None:
        """`score` must not be NaN."""
        held = [variable.value for variable in self._held]
        assign(self._held, _better([score, index.astype("int32")], held))

    def of_block(self, thread: tirx.Expr) -> tirx.Expr:
        """The best index in the whole block, or `NOBODY`. Every thread must get here."""
        return reduce([variable.value for variable in self._held], _better, thread)[1]


class Candidates:
    """Indices that a block hands out from the highest score down.

    A thread keeps its share in its own slots of `slots[group]`, and knows the best of them. So
    handing one out costs a search by one thread only.
    """

    def __init__(
        self,
        slots: Buffer,
        score: Callable[[tirx.Expr], tirx.Expr],
        group: tirx.Expr,
        thread: tirx.Expr,
        dtype: str,
    ) -> None:
        self._slots, self.score, self._group, self._thread = slots, score, group, thread
        self._count, self._best = Variable(int64(0)), Best(dtype)

    def _slot(self, i: tirx.Expr) -> tuple[tirx.Expr, tirx.Expr]:
        return self._group, i * THREADS + self._thread

    def add(self, index: tirx.Expr) -> None:
        store(self._slots, self._slot(self._count.value), index)
        self._count.value += 1
        self._best.offer(self.score(index), index)

    def pop(self) -> tirx.Expr:
        """The block's best, or `NOBODY`. Every thread must get here."""
        winner = self._best.of_block(self._thread)
        with when(tirx.all(winner < NOBODY, equal(winner, self._best.index))):
            before = snapshot(self._count.value)
            self._count.value = 0
            self._best.forget()
            with loop(before) as i:
                index = snapshot(self._slots[self._slot(i)])
                with when(tirx.Not(equal(index, winner))):
                    self.add(index)
        return winner
