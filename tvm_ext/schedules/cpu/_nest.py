"""A block's own loops in a schedule, and the primitives that every rule ends with."""

import contextlib
import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tvm import s_tir, tirx
from tvm.s_tir.schedule import ExprRV, LoopRV, SBlockRV

from ..._tirkit import Access, Buffer, find, is_constant, simplify, static, tir, uses
from ..._vmath import has_formula
from .._runs import fills
from .._stages import Axis, Stage, bound_to, product, read_stage
from ._variation import NO_VARIATION, Variation, decide
from .finish import LANES, THREADS, steps, threads_pay

# What a symbolic extent is taken to be, where a choice needs a number.
ANY_EXTENT = 256
SHORT = 8  # the longest stride for which LLVM turns accesses into shuffles
_TERM_STEPS = 2  # of a product in a register tile


def guess(axes: Iterable[Axis]) -> int:
    """About how many iterations `axes` have."""
    return math.prod(ANY_EXTENT if static(a.extent) is None else int(a.extent) for a in axes)


class Tasks(NamedTuple):
    """The outer loops of a scheduled stage, whose iterations are independent."""

    loops: list[LoopRV]
    work: int | None  # in all of them, as `steps` counts it; None if sizes decide


class Nest:
    """The loops that hold one block and nothing else, as a `Stage` with a handle for each axis."""

    def __init__(
        self, sch: s_tir.Schedule, block: SBlockRV, variation: Variation = NO_VARIATION
    ) -> None:
        self.sch, self.block, self.variation = sch, block, variation
        handles = list(sch.get_loops(block))
        loops = [sch.get(handle) for handle in handles]
        first = len(loops)
        while first and isinstance(loops[first - 1].body, tir.For | s_tir.SBlockRealize):
            first -= 1
        stage = read_stage(loops[first]) if first < len(loops) else None
        self.stage: Stage = stage or Stage(s_tir.SBlockRealize([], True, _NOTHING), (), ())
        self._handles = {loop.loop_var: h for loop, h in zip(loops, handles, strict=True)}
        self._copyable: dict[Buffer, bool] = {}
        self.unit_spatial: list[LoopRV] = []
        self.unit_reduction: list[LoopRV] = []
        if stage is not None:
            [realize] = find(loops[-1], s_tir.SBlockRealize)[-1:]
            summed = bound_to(realize, tirx.IterVar.CommReduce)
            for loop in (loop for loop in loops[first:] if is_constant(loop.extent, 1)):
                units = self.unit_reduction if uses(summed, loop.loop_var) else self.unit_spatial
                units.append(self._handles[loop.loop_var])

    def __getitem__(self, axis: Axis) -> LoopRV:
        return self._handles[axis.var]

    def again(self) -> "Nest":
        """The block's nest as it is now."""
        return Nest(self.sch, self.block, self.variation)

    def decide(self, name: str, default: int, others: Iterable[int]) -> ExprRV | int:
        return decide(self.sch, self.block, name, default, others)

    def lanes(self, width: int, most: int) -> ExprRV | int:
        """The elements in one step of a loop. A search also tries half and twice as many."""
        widths = [min(max(n, 1), most) for n in (width, width // 2, width * 2)]
        return self.decide("lanes", widths[0], widths)

    def handles(self, axes: Iterable[Axis]) -> list[LoopRV]:
        return [self[axis] for axis in axes]

    def reorder(self, *loops: LoopRV) -> None:
        """Put `loops` in this order, inside the spatial loops of one iteration."""
        wanted = [*self.unit_spatial, *loops]
        if len(wanted) > 1:
            self.sch.reorder(*wanted)

    def fuse(self, axes: Sequence[Axis]) -> LoopRV:
        return self.sch.fuse(*self.handles(axes)) if len(axes) > 1 else self[axes[0]]

    def can_copy(self, access: Access) -> bool:
        """Whether `cache_read` would copy all of an operand, as it is when the block runs.

        It copies what the block that says it writes the buffer writes, wherever that block stands.
        If there is none, as with a `te.extern`, it takes the buffer for an input.
        """
        if access.buffer not in self._copyable:
            self._copyable[access.buffer] = self._can_copy(access.buffer)
        return self._copyable[access.buffer]

    def _can_copy(self, buffer: Buffer) -> bool:
        root = self.sch.mod["main"].body
        blocks, is_temporary = find(root, s_tir.SBlock), buffer in set(root.block.alloc_buffers)
        writers = [n for n, x in enumerate(blocks) if buffer in {own.source for own in x.writes}]
        stores = [store for store in find(root, tir.BufferStore) if store.buffer.same_as(buffer)]
        if len(writers) != 1:
            return not (writers or stores or is_temporary)
        writer, own = blocks[writers[0]], self.sch.get(self.block)
        is_before = any(map(own.same_as, blocks[writers[0] + 1 :]))
        is_alone = set(stores) <= set(find(writer, tir.BufferStore))
        return is_before and is_alone and (is_temporary or fills(writer, buffer))

    @functools.cached_property
    def partial(self) -> set[tirx.Var]:
        """The loops that share an axis of the block with others."""
        values = self.stage.realize.iter_values
        loops = ({var for var in find(value, tirx.Var) if var in self._handles} for value in values)
        return {var for own in loops if len(own) > 1 for var in own}

    def tasks(self, loops: list[LoopRV]) -> Tasks:
        count = static(product([*self.stage.spatial, *self.stage.reduction]))
        return Tasks(loops, None if count is None else count * steps(self.stage.body))

    def tiled_tasks(self, loops: list[LoopRV]) -> Tasks:
        """Those of a register tile, in which a term costs no loads of its own."""
        outputs, terms = (static(product(x)) for x in (self.stage.spatial, self.stage.reduction))
        if outputs is None or terms is None:
            return Tasks(loops, None)
        each = steps(self.stage.body)
        term = each if has_formula(self.stage.body) else _TERM_STEPS
        return Tasks(loops, outputs * (terms * term + each))

    def with_periods_apart(self, longest: float) -> "Nest":
        """Split each spatial axis that an index divides, such as a record's fields or a group."""
        periods = periods_of(self.stage, longest)
        for axis, period in periods.items():
            self.sch.split(self[axis], [None, period])
        return self.again() if periods else self


def periods_of(stage: Stage, longest: float) -> dict[Axis, int]:
    """The spatial axes that an index divides, each with the largest such divisor."""
    periods: dict[Axis, int] = {}
    for division in find(stage.body, (tirx.FloorDiv, tirx.FloorMod)):
        period = static(division.b) or 0
        for axis in stage.spatial:
            if (
                division.a.same_as(axis.var)
                and periods.get(axis, 1) < period <= longest
                and None in stage.strides(axis)
                and guess([axis]) > max(period, SHORT)
                and is_constant(simplify(axis.extent % period), 0)
            ):
                periods[axis] = period
    return periods


_NOTHING = s_tir.SBlock([], [], [], "nothing", tir.Evaluate(0))


def vectorize(sch: s_tir.Schedule, loop: LoopRV) -> None:
    """TVM refuses a loop whose independence it cannot prove, though `as_stage` has shown it."""
    try:
        sch.vectorize(loop)
    except s_tir.ScheduleError:
        sch.annotate(loop, LANES, 1)


def use_threads(sch: s_tir.Schedule, tasks: Tasks, variation: Variation) -> None:
    loops, always = tasks.loops, variation.threads == 2
    may_pay = always or tasks.work is None or threads_pay(tasks.work, 1)
    if not loops or not variation.threads or not may_pay:
        return
    if all(is_constant(sch.get(loop).extent, 1) for loop in loops):
        return
    loop = sch.fuse(*loops) if len(loops) > 1 else loops[0]
    if always or tasks.work is not None:
        with contextlib.suppress(s_tir.ScheduleError):  # as in `vectorize`
            sch.parallel(loop)
            return
    sch.annotate(loop, THREADS, 1)
