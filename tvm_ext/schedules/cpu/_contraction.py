"""The schedule of a contraction.

for each block of rows and each panel of columns:      (threads)
    for each block of the sum:
        pack the panel, so that it is contiguous and stays in the cache
        for each tile of rows:
            the sum over that block, in registers
    the epilogue, or a copy, from the accumulators to the result

Constant operands are packed whole, before these loops. A tile of rows then goes through as many
panels as fit the cache, and fetches the next ones meanwhile.
"""

import math
from typing import NamedTuple

import tvm
from tvm.s_tir.schedule import ExprRV, LoopRV, SBlockRV

from ..._tirkit import ceil_div, static, uses, working_dtype
from .._stages import Axis, Stage, product
from ._contraction_axes import Regrouped
from ._contraction_plan import Contraction, Setting, about, microkernel_of
from ._nest import Nest, Tasks, guess, vectorize
from ._packing import copy_of, operands_to_copy, order_axes, pack_whole, slides
from ._reduction import operand_strides, operands
from ._spatial import in_store_order
from ._variation import scaled
from .finish import MICROKERNEL, ONE_ROW, PARTIAL, PREFETCH, SUMMED, has_calls

_ANY_WINDOW = 3  # stands for a symbolic side of a convolution's window
# The constant panels that one pass over the rows uses. They and the next pass's fit any L2 cache.
_PASS_KIB = 128
_LONG_SUM = 5120  # terms. One that is longer takes shorter blocks, to stay accurate
# A thin product reads so many lines side by side, each for about so long, and sums so many at most.
_STREAMS, _STREAM_BYTES, _THIN_SUM = 16, 8192, 2**14
_SHORT_LOOP = 16  # steps of a sum


class Tiled(NamedTuple):
    tasks: Tasks
    inner: list[SBlockRV]  # the copies and the epilogue, which stand in its loops
    outer: list[SBlockRV]  # those that stand before or after them


class _Sum(NamedTuple):
    blocks: list[LoopRV]
    within: list[LoopRV]  # one block
    word: list[LoopRV]  # the loop that a micro-kernel takes at once, if there is one
    axes: list[Axis]  # in the order of those loops


def schedule_contraction(given: Regrouped, setting: Setting, is_alone: bool) -> Tiled:
    """`is_alone` says that no loop stands around the nest, so that the threads are its own."""
    nest, plan, reader, has_phases = given
    sch, stage, column = nest.sch, nest.stage, plan.column
    kernel = microkernel_of(stage, setting.machine)
    if kernel is not None and MICROKERNEL not in stage.block.annotations:
        sch.annotate(nest.block, MICROKERNEL, kernel.name)
    fixed = [access for access in plan.packed if access.buffer in setting.constants]
    is_fixed = is_alone and bool(fixed) and len(fixed) == len(plan.packed)
    is_thin = is_alone and not fixed and not has_phases and _is_thin(nest, plan, setting)
    plan = plan._replace(packed=[], pack_cost=0) if is_thin else plan
    is_dense = len(stage.spatial) < 4 and static(product(plan.rows)) is None
    if is_fixed and is_dense and kernel is not None:  # as in a decoder's step
        sch.annotate(nest.block, ONE_ROW, 1)
    columns = nest.decide("columns", plan.columns, (n for _, n in plan.rivals))
    panels, vector = sch.split(nest[column], [None, columns])
    summed = _split_sum(nest, plan, setting, kernel.k if kernel else 1, has_phases, is_thin)
    chunks, rows, unrolled = _split_rows(
        nest, plan, setting, is_alone, is_fixed and not summed.blocks
    )
    batch = [axis for axis in stage.spatial if axis is not column and axis not in plan.rows]
    outer = [*nest.handles(batch), panels]
    passed: list[LoopRV] = []
    if is_fixed:
        outer, passed = _in_passes(nest, plan, batch, panels, summed)
    elif is_thin:
        outer[-1], *passed = sch.split(panels, [None, _panels_of_a_stream(stage, plan, setting)])
        chunks, rows, passed = [], [*passed, *chunks, *rows], []
    # Equal chunks keep their rows in the cache from panel to panel. Others must be spread evenly.
    by_rows = static(product(plan.rows)) is not None and not is_fixed
    tasks = [*outer[:-1], *chunks, *outer[-1:]] if by_rows else [*outer, *chunks]
    tile = [*summed.within, *summed.word, *unrolled, vector]
    nest.reorder(*tasks, *summed.blocks, *rows, *passed, *tile)

    last = summed.axes[-1]
    copied = operands_to_copy(nest, plan, last) if is_alone else []
    outside = [copy_of(nest, access, [last]) for access in copied if nest.can_copy(access)]
    inside = []
    for access in plan.packed:
        order = [*batch, *summed.axes, column]
        if access.buffer in setting.constants:
            pack_whole(nest, access, order, columns)
            continue
        inside.append(copy_of(nest, access, order))
        sch.compute_at(inside[-1], [*tasks, *summed.blocks][-1], preserve_unit_loops=True)
    is_contiguous = stage.strides(column)[0] == 1
    if not has_phases or not is_contiguous:
        reader = reader or sch.cache_write(nest.block, 0, "global")
        order_axes(sch, nest.block, stage.accesses[0], [*batch, *plan.rows, column])
    # A task that has one position of the result's last axis would store elements one by one.
    if has_phases or (is_alone and in_store_order(stage)[-1] in batch):
        outside += [reader] if reader else []
    elif not _writes_boxes(stage, plan):
        (outside if is_alone else inside).append(reader)
    else:
        by_tile = is_contiguous and not summed.blocks
        at = [*tasks, *rows, *passed][-1] if by_tile else tasks[-1]
        sch.reverse_compute_at(reader, at, preserve_unit_loops=True)
        inside.append(reader)
    if summed.blocks:  # a single tile would otherwise keep its accumulators from block to block
        first = next((x for x in summed.within if static(sch.get(x).extent) != 1), summed.within[0])
        sch.annotate(first, PARTIAL, 1)
    for loop in (*summed.word, *unrolled):
        sch.unroll(loop)
    vectorize(sch, vector)
    return Tiled(nest.tiled_tasks(tasks), inside, outside)


def _writes_boxes(stage: Stage, plan: Contraction) -> bool:
    """Whether a tile's results have no gaps, which `reverse_compute_at` would take for results too.

    They have if an axis was split, and a tile takes several steps of its outer part.
    """
    order = [x for x in stage.spatial if x is not plan.column and x not in plan.rows]
    order += [*plan.rows, plan.column]
    for value in stage.realize.iter_values:
        parts = [axis for axis in stage.spatial if uses(value, axis.var)]  # the outermost first
        if parts != sorted(parts, key=order.index):
            return False
        if plan.column in parts and any(axis in plan.rows for axis in parts):
            return False
    return True


def _panel_bytes(stage: Stage, plan: Contraction) -> int:
    """Of one step of the sum."""
    return (
        plan.tile.block * tvm.DataType(working_dtype(str(stage.accesses[0].buffer.dtype))).itemsize
    )


def _is_thin(nest: Nest, plan: Contraction, setting: Setting) -> bool:
    """Whether a few rows meet a large matrix, which is then read where it lies, by whole lines."""
    stage, length = nest.stage, static(product(nest.stage.reduction))
    is_few = (static(product(plan.rows)) or math.inf) <= 2 * plan.tile.rows
    if not is_few or length is None or length > _THIN_SUM or static(plan.column.extent) is None:
        return False
    lines = guess([plan.column]) * _panel_bytes(stage, plan) // plan.tile.block
    is_large = lines >= _STREAM_BYTES // 8 and lines * length > setting.machine.cache_bytes
    return is_large and stage.is_contiguous(plan.column) and not nest.partial


def _panels_of_a_stream(stage: Stage, plan: Contraction, setting: Setting) -> int:
    """How many panels a thin product reads along a line, so that the threads get equal shares."""
    count, cores = ceil_div(guess([plan.column]), plan.columns), setting.machine.cores
    parts = cores * ceil_div(count * _panel_bytes(stage, plan), _STREAM_BYTES * cores)
    return ceil_div(count, parts)


def _in_passes(
    nest: Nest, plan: Contraction, batch: list[Axis], panels: LoopRV, summed: _Sum
) -> tuple[list[LoopRV], list[LoopRV]]:
    """The loops over passes of constant panels, and those over the panels of one pass."""
    stage, sch, has_blocks = nest.stage, nest.sch, bool(summed.blocks)
    room = (nest.variation.pass_kib or _PASS_KIB) * 1024
    most = room // (guess(summed.axes) * _panel_bytes(stage, plan))
    count = ceil_div(guess([plan.column]), plan.columns)
    has_rows = guess(plan.rows) > plan.tile.rows  # or else panels are all that threads can share
    if has_rows and not has_blocks and count * guess(batch) <= most:
        position = stage.spatial.index(plan.rows[-1])
        inner = [axis for axis in batch if stage.spatial.index(axis) > position]
        return nest.handles(a for a in batch if a not in inner), [*nest.handles(inner), panels]
    each: ExprRV | int = 1
    passed = []
    if has_rows and not has_blocks:
        even = [n for n in range(1, count + 1) if count % n == 0]
        default = max(n for n in even if n <= max(most, 1))
        each = nest.decide("panels", default, (n for n in even if n <= 8 * max(most, 1)))
        panels, *passed = sch.split(panels, [None, each])
    if has_rows and nest.variation.prefetch:
        sch.annotate(nest.block, PREFETCH, each)
    return [*nest.handles(batch), panels], passed


def _split_rows(
    nest: Nest, plan: Contraction, setting: Setting, is_alone: bool, by_tiles: bool
) -> tuple[list[LoopRV], list[LoopRV], list[LoopRV]]:
    """The loops over chunks of rows, those over a chunk's tiles, and that over a tile's rows.

    `by_tiles` says that a chunk has no work to share among its tiles, so that each can be a task.
    """
    if not plan.rows:
        return [], [], []
    stage, tile, machine = nest.stage, plan.tile, setting.machine
    height = nest.decide("rows", tile.rows, (n for n, _ in plan.rivals))
    tiles, unrolled = nest.sch.split(nest[plan.rows[-1]], [None, height])
    loops = [*nest.handles(plan.rows[:-1]), tiles]
    if by_tiles:
        return loops, [], [unrolled]
    if any(axis.var in nest.partial for axis in plan.rows) and not is_alone:
        return [], loops, [unrolled]
    counts = [about(stage, axis) for axis in plan.rows] if plan.rows[1:] else [guess(plan.rows)]
    counts[-1] = ceil_div(counts[-1], tile.rows)
    others = math.prod(about(stage, a) for a in stage.spatial if a not in (*plan.rows, plan.column))
    others *= ceil_div(about(stage, plan.column), plan.columns)
    # A chunk's accumulators take a quarter of the cache at most.
    most = machine.cache_bytes // 4 // (tile.rows * tile.vectors * machine.vector_bits // 8)
    cores = machine.cores if is_alone else 1

    def time(cut: tuple[int, int]) -> float:
        level, size = cut
        tasks = others * math.prod(counts[:level]) * ceil_div(counts[level], size)
        each = size * math.prod(counts[level + 1 :])
        spill = 1 + max(each / most - 1, 0) / 10
        # A panel that is packed already must still be fetched.
        return ceil_div(tasks, cores) * (
            each * tile.cost(1, 1) * spill + (plan.pack_cost or tile.vectors)
        )

    cuts = [
        (level, ceil_div(count, parts))
        for level, count in enumerate(counts)
        for parts in {*range(1, min(count, 4 * cores + 8) + 1), ceil_div(count, most)}
        # A symbolic row may be very long, unless it is an image's.
        if level == len(counts) - 1 or static(plan.rows[-1].extent) or len(stage.reduction) > 1
    ]
    level, size = min(sorted(cuts), key=time)
    sizes = (min(scaled(size, percent), counts[level]) for percent in (25, 50, 200))
    chunks, within = nest.sch.split(loops[level], [None, nest.decide("chunk", size, sizes)])
    return [*loops[:level], chunks], [within, *loops[level + 1 :]], [unrolled]


def _split_sum(
    nest: Nest, plan: Contraction, setting: Setting, word: int, has_phases: bool, is_thin: bool
) -> _Sum:
    stage = nest.stage

    def stride(axis: Axis) -> float:
        pairs = zip(operand_strides(stage, axis), operand_strides(stage, plan.column), strict=True)
        steps = [a for a, b in pairs if b == 0 and a != 0]
        return min((abs((step and step.constant) or 2**40) for step in steps), default=2**41)

    axes = sorted(stage.reduction, key=stride, reverse=True)
    if has_phases:  # a tile skips taps, so those must stand outside
        axes.sort(key=lambda axis: not slides(stage, axis))
    words = nest.handles([axes.pop()]) if word > 1 and axes[1:] else []
    # A panel takes a quarter of the cache. Smaller ones, which fit the first level, were no faster.
    room, loops = setting.machine.cache_bytes // 4 // _panel_bytes(stage, plan), nest.handles(axes)
    if is_thin or guess(axes) > _LONG_SUM:
        room = min(room, _STREAMS if is_thin else 2 * SUMMED)
    for level in reversed(range(len(axes))):
        known = static(axes[level].extent) or (_ANY_WINDOW if slides(stage, axes[level]) else None)
        if known is None or known > room + room // 2:
            size = room if known is None else ceil_div(known, ceil_div(known, room))
            sizes = (min(scaled(size, n), known or 8 * size) for n in (25, 50, 200, 800))
            blocks, within = nest.sch.split(loops[level], [None, nest.decide("depth", size, sizes)])
            outer = [*nest.unit_reduction, *loops[:level], blocks]
            return _Sum(outer, [within, *loops[level + 1 :]], words, axes)
        room = max(room // known, 1)
    if len(axes) > 1 and guess(axes[-1:]) < _SHORT_LOOP and _is_one_run(stage, plan, *axes[-2:]):
        nest.sch.reorder(*nest.unit_reduction, *loops, *words)
        loops[-2:] = [nest.sch.fuse(*loops[-2:])]
    return _Sum([], [*nest.unit_reduction, *loops], words, axes)


def _is_one_run(stage: Stage, plan: Contraction, outer: Axis, inner: Axis) -> bool:
    """Whether each operand, once it is packed, walks two axes of the sum as if they were one."""
    steps = zip(*(operand_strides(stage, axis) for axis in (outer, inner)), strict=True)
    packed, extent = {access.buffer for access in plan.packed}, static(inner.extent)
    return not has_calls(stage.body) and all(
        extent
        and big is not None
        and small is not None
        and (big == small * extent or (access.buffer in packed and big and small))
        for access, (big, small) in zip(operands(stage), steps, strict=True)
    )
