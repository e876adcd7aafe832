"""Stages that reduce: vectors along the reduction where it is contiguous, else across outputs."""

import functools
import math
from collections.abc import Sequence

import tvm
from tvm import s_tir
from tvm.s_tir.schedule import LoopRV, SBlockRV

from ..._log import LOG
from ..._machine import Machine
from ..._tirkit import (
    NARROW_FLOATS,
    Access,
    Poly,
    Quotient,
    ceil_div,
    dtype_of,
    next_power_of_two,
    static,
    tir,
    uses,
)
from .._folds import Fold, as_fold, plain_stores
from .._stages import Axis, Stage, product
from ._nest import SHORT, Nest, Tasks, guess, vectorize
from ._spatial import can_vectorize, in_store_order
from .finish import LANES, PARTIAL, SUMMED, is_understood, lanes_for

_ACCUMULATORS = 4  # independent ones, in vector registers, which hide the latency of an addition
_MAX_STEP = 4  # between elements that are picked from whole vectors
_UNROLLED = 4  # outputs along an axis that share the loads of an operand
_SPLIT_TERMS = 2**15  # in one thread's share of a reduction that has too few outputs
# Rows that are read side by side, and the bytes of each, so that the hardware can prefetch them.
_STREAMS, _STREAM_BYTES = 8, 4096


def fold_of(stage: Stage) -> Fold | None:
    return _fold_of(stage.block.body)


@functools.lru_cache(16)
def _fold_of(body: tir.Stmt) -> Fold | None:
    stores = plain_stores(body)
    return as_fold(stores) if stores is not None and is_understood(stores) else None


def operand_strides(stage: Stage, axis: Axis) -> list[Poly | None]:
    """The strides of the loads, but for those of the results."""
    strides = stage.strides(axis)
    return [strides[number] for number in stage.operands]


def operands(stage: Stage) -> list[Access]:
    return [stage.accesses[number] for number in stage.operands]


def _lanes(stage: Stage, machine: Machine) -> int:
    """An argmax's index, which may be int64, does not narrow the vectors of its values."""
    fold = fold_of(stage)
    return lanes_for(stage.body if fold is None or fold.argument is None else fold.terms, machine)


def _lanes_run(stage: Stage, lanes: int) -> Sequence[Axis]:
    """The axes of the reduction that are best taken in vectors, if any are."""
    for last in reversed(stage.reduction if fold_of(stage) else ()):
        if stage.is_contiguous(last) and 1 in stage.strides(last):
            run = stage.run([*(axis for axis in stage.reduction if axis is not last), last])
            has_choice = bool(stage.spatial) and stage.is_contiguous(in_store_order(stage)[-1])
            return run if guess(run) >= (2 * lanes if has_choice else SHORT) else ()
    outputs = stage.run(in_store_order(stage))
    if outputs and stage.is_contiguous(outputs[-1]) and guess(outputs) >= SHORT:
        return ()
    long = [axis for axis in stage.reduction if fold_of(stage) and guess([axis]) >= 4 * lanes]
    return [axis for axis in long if _is_near(stage, axis)][-1:]


def _is_near(stage: Stage, axis: Axis) -> bool:
    """Whether the operands' elements along `axis` can be picked from a few whole vectors.

    They can if they are interleaved with others, or serve several positions, as packed bits do.
    """
    algebra, symbol = stage.algebra, stage.symbol(axis)

    def is_near(term: tuple[int, ...], step: int) -> bool:
        atom = algebra.atoms[term[0]]
        if isinstance(atom, Quotient):
            period = atom.divisor.constant or 0
            return atom.dividend == Poly.symbol(symbol) and period.bit_count() == step == 1
        return term[0] == symbol and 0 < step <= _MAX_STEP

    terms = [item for access in operands(stage) for item in stage.offset(access).terms.items()]
    moving = [item for item in terms if symbol in algebra.variables(Poly([item]))]
    return bool(moving) and all(len(term) == 1 and is_near(term, step) for term, step in moving)


def _output_run(stage: Stage) -> Sequence[Axis]:
    """The spatial axes that can be taken in vectors, if any can."""
    run = stage.run(in_store_order(stage))
    if not run or not can_vectorize(stage) or None in stage.strides(run[-1]) or guess(run) < 4:
        return ()
    return run


def _shared_axes(stage: Stage, vector: Axis, others: Sequence[Axis]) -> list[Axis]:
    """Those of `others` along which a vector that is loaded for one output serves the next."""
    moving = operand_strides(stage, vector)
    return [
        axis
        for axis in others
        if any(a != 0 and b == 0 for a, b in zip(moving, operand_strides(stage, axis), strict=True))
    ]


def split_among_threads(nest: Nest, machine: Machine) -> SBlockRV | None:
    """Make a long reduction that has few outputs two, and return the first, which has many."""
    stage, sch = nest.stage, nest.sch
    if not stage.reduction or fold_of(stage) is None:
        return None
    lanes = _lanes(stage, machine)
    along = _lanes_run(stage, lanes)
    across = () if along else _output_run(stage)
    outputs = guess(stage.spatial) // (min(guess(across), _ACCUMULATORS * lanes) or 1)
    symbolic = static(product(stage.reduction)) is None
    if symbolic:
        is_long = guess(stage.spatial) <= _ACCUMULATORS * lanes * machine.cores
    else:
        is_long = guess(stage.reduction) * guess(across) >= 4 * _SPLIT_TERMS
    is_few = static(product(stage.spatial)) is not None and outputs < 2 * machine.cores
    # Streamed rows are added in memory, where no partial sum can be kept.
    is_tall = _streams(stage, across) and (
        symbolic or guess(stage.reduction) > 2 * _STREAMS * SUMMED
    )
    if not (is_few and is_long) and not is_tall:
        return None
    first = along if len(along) == len(stage.reduction) else stage.reduction[:1]
    inner = guess(axis for axis in stage.reduction if axis not in first)
    terms = (
        _STREAMS * SUMMED // (4 if symbolic else 1)
        if is_tall
        else max(_SPLIT_TERMS // guess(across), SUMMED)
    )
    rest = [axis for axis in stage.reduction if axis not in first]
    nest.reorder(*nest.handles([*stage.spatial, *first, *rest]), *nest.unit_reduction)
    shares, _ = sch.split(nest.fuse(first), [None, max(terms // inner, 1)])
    return partial_results(sch, shares, stage.block.name_hint)


def partial_results(sch: s_tir.Schedule, shares: LoopRV, name: str) -> SBlockRV | None:
    """A new reduction with a result for each iteration of `shares`, if TVM can make one."""
    # TVM's rfactor fails in a function that has a block outside all loops.
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        if sch.get_sref(block).parent.parent is None:
            sch.add_unit_loop(block)
    try:
        return sch.rfactor(shares, 0)
    except s_tir.ScheduleError:
        LOG.info("%s keeps to one thread, as TVM's rfactor refuses it", name)
        return None


def _streams(stage: Stage, across: Sequence[Axis]) -> bool:
    """Whether walking down a column would take each vector from another page of a large matrix."""
    if not across or guess(across) < SUMMED or guess(stage.reduction) <= 4 * _STREAMS:
        return False
    dtype, last = str(stage.accesses[0].buffer.dtype), stage.reduction[-1]
    pairs = zip(operand_strides(stage, across[-1]), operand_strides(stage, last), strict=True)
    strided = any(a == 1 and b is not None and b.constant not in range(SUMMED) for a, b in pairs)
    return strided and fold_of(stage) is not None and dtype not in NARROW_FLOATS


def schedule_reduction(nest: Nest, machine: Machine) -> Tasks:
    stage = nest.stage
    lanes = _lanes(stage, machine)
    if run := _lanes_run(stage, lanes):
        return _along_reduction(nest, run, lanes, machine)
    return _across_outputs(nest, _output_run(stage), lanes)


def _unrolled(nest: Nest, outer: Sequence[Axis], shared: Sequence[Axis]) -> list[list[LoopRV]]:
    """The loops of `outer`, and the short ones that are split off those of them that are shared."""
    loops, inner = [], []
    for axis in outer:
        if axis in shared:
            first, second = nest.sch.split(nest[axis], [None, min(_UNROLLED, guess([axis]))])
            inner.append(second)
        loops.append(first if axis in shared else nest[axis])
    return [loops, inner]


def _in_partial_sums(nest: Nest, loops: list[LoopRV]) -> tuple[list[LoopRV], list[LoopRV]]:
    """`loops` with the long ones split, and those of the result that begin a partial sum."""
    fold, sch = fold_of(nest.stage), nest.sch
    if fold is None or not fold.is_float_sum:
        return loops, []
    found: list[LoopRV] = []
    starts: list[LoopRV] = []
    terms = 1  # in the partial sum that is being filled
    for loop in reversed(loops):
        extent = static(sch.get(loop).extent)
        if terms * (extent or SUMMED) > SUMMED and terms > 1:
            starts, terms = [*starts, found[0]], 1
        if extent is not None:
            levels = max(math.ceil(math.log(max(extent, 2) / 2, SUMMED)), 1)
        else:  # with three levels, TVM's arithmetic on an int32 extent may overflow
            levels = 1 if found else 3 if dtype_of(sch.get(loop).extent) == "int64" else 2
        parts = sch.split(loop, [None] + [SUMMED] * (levels - 1)) if levels > 1 else [loop]
        found, starts = [*parts, *found], [*starts, *parts[1:]]
        terms *= static(sch.get(parts[0]).extent) or SUMMED
    return found, starts


def arrange(
    nest: Nest, outer: list[LoopRV], summed: list[LoopRV], unrolled: list[LoopRV], *last: LoopRV
) -> None:
    """Put the loops in this order, with a long sum in partial sums."""
    summed, starts = _in_partial_sums(nest, summed)
    summed = [*nest.unit_reduction, *summed]
    nest.reorder(*outer, *summed, *unrolled, *last)
    for loop in unrolled:
        nest.sch.unroll(loop)
    for loop in starts:
        nest.sch.annotate(loop, PARTIAL, 1)


def _along_reduction(nest: Nest, run: Sequence[Axis], lanes: int, machine: Machine) -> Tasks:
    """A partial result for each lane, combined at the end. That reorders a float sum's terms."""
    stage, sch = nest.stage, nest.sch
    others = [axis for axis in stage.reduction if axis not in run]
    nest.reorder(*nest.handles(stage.spatial), *nest.unit_reduction, *nest.handles([*others, *run]))
    shared = _shared_axes(stage, run[-1], stage.spatial)[-2:]
    if len(shared) > 1 and (machine.registers < 32 or static(product(run)) is None):
        shared = [min(shared, key=lambda axis: guess([axis]))]
    outer, unrolled = _unrolled(nest, stage.spatial, shared)
    results = math.prod(int(sch.get(loop).extent) for loop in unrolled)
    vectors = max(_ACCUMULATORS // results // len(stage.block.writes), 1)
    if (fold := fold_of(stage)) and fold.argument is not None:
        # A step is two comparisons and a selection, one after another.
        vectors = max(machine.registers // 4 // results, 1)
    length = guess(run) // 2 if static(product(run)) else 2 * lanes
    width = min(lanes * next_power_of_two(vectors), max(next_power_of_two(length + 1) // 2, lanes))
    along, vector = sch.split(
        nest.fuse(run), [None, nest.lanes(width, next_power_of_two(guess(run)))]
    )
    arrange(nest, outer, [*nest.handles(others), along], unrolled, vector)
    sch.annotate(vector, LANES, 1)
    return nest.tasks(outer)


def _tap_along(stage: Stage, axis: Axis) -> Axis | None:
    """A short axis of the reduction that an index adds to `axis`, as a window's does."""
    indices = [i for access in operands(stage) for i in access.indices if uses(i, axis.var)]
    taps = (tap for tap in stage.reduction if guess([tap]) <= SHORT and uses(indices, tap.var))
    return next(taps, None) if len(stage.block.writes) == 1 else None


def _in_lines(
    nest: Nest, others: Sequence[Axis], run: Sequence[Axis], tap: Axis, lanes: int
) -> Tasks:
    """A window over planes. A few lines of outputs share the loads of the input's lines."""
    sch, height, count = nest.sch, guess(others[-1:]), ceil_div(guess(run), lanes)
    vectors = min((2, 1), key=lambda n: ceil_div(count, n) * (n + 0.5))
    lines = min((4, 5, 6, 3), key=lambda n: ceil_div(height, n) * (n + 1))
    blocks, within = sch.split(nest[others[-1]], [None, min(lines, height)])
    tiles, vector = sch.split(nest.fuse(run), [None, nest.lanes(vectors * lanes, guess(run))])
    outer = [*nest.handles(others[:-1]), blocks]
    summed = nest.handles(axis for axis in nest.stage.reduction if axis is not tap)
    arrange(nest, [*outer, tiles], summed, [within, nest[tap]], vector)
    vectorize(sch, vector)
    return nest.tasks(outer if guess(others) > lines else [*outer, tiles])


def _across_outputs(nest: Nest, run: Sequence[Axis], lanes: int) -> Tasks:
    """A lane for each output."""
    stage, sch = nest.stage, nest.sch
    others = [axis for axis in in_store_order(stage) if axis not in run]
    summed = nest.handles(stage.reduction)
    if not run:
        arrange(nest, nest.handles(others), summed, [])
        return nest.tasks(nest.handles(others))
    nest.reorder(*nest.handles([*others, *run]), *nest.unit_reduction, *summed)
    if others and fold_of(stage) and (tap := _tap_along(stage, others[-1])) is not None:
        return _in_lines(nest, others, run, tap, lanes)
    shared = _shared_axes(stage, run[-1], others)[-1:] if fold_of(stage) else []
    outer, unrolled = _unrolled(nest, others, shared)
    vectors = (
        2
        if unrolled or len(stage.block.writes) > 1 or static(product(run)) is None
        else _ACCUMULATORS
    )
    width = min(vectors * lanes, guess(run))
    if not _streams(stage, run):
        tiles, vector = sch.split(nest.fuse(run), [None, nest.lanes(width, guess(run))])
        arrange(nest, [*outer, tiles], summed, unrolled, vector)
        vectorize(sch, vector)
        return nest.tasks([*outer, tiles])
    itemsize = tvm.DataType(str(stage.accesses[0].buffer.dtype)).itemsize
    length = min(_STREAM_BYTES // itemsize, ceil_div(static(product(run)) or _STREAM_BYTES, 2))
    chunks, tiles, vector = sch.split(nest.fuse(run), [None, ceil_div(length, width), width])
    last, rows = sch.split(summed[-1], [None, _STREAMS])
    blocks = [*nest.unit_reduction, *summed[:-1], last]
    nest.reorder(*outer, chunks, *blocks, tiles, rows, *unrolled, vector)
    for loop in unrolled:
        sch.unroll(loop)
    vectorize(sch, vector)
    return nest.tasks([*outer, chunks])
