"""Recognising a contraction by its index maps, and choosing its axes and its register tile.

A contraction is a reduction with two spatial axes, a row and a column, such that no operand depends
on both. A vector of columns then serves several rows. That covers products in any transposition,
convolutions in any layout, and distances or (max, +) products as well as sums of products.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import tvm
import tvm_ffi
from tvm import tirx

from ..._machine import FMA, Machine, MicroKernel, Tile, microkernels_of, ranked_tiles
from ..._tirkit import (
    BYTES,
    Access,
    Buffer,
    ceil_div,
    dtype_of,
    find,
    next_power_of_two,
    static,
    uses,
    working_dtype,
)
from .._stages import Axis, Stage, is_empty
from ._nest import ANY_EXTENT, guess
from ._reduction import fold_of, operand_strides, operands
from ._spatial import in_store_order
from ._variation import NO_VARIATION, Variation
from .finish import MICROKERNEL, factors_of, lanes_for

# The cost of one vector, in vector multiply-adds.
_COPY, _TRANSPOSE, _GATHER_PER_LANE = 4, 12, 3
_UNALIGNED = 1.25  # for each multiply-add on columns that are read where they lie
_UNTILED = 2  # for each multiply-add under the rule for any reduction
_DOT, _ACROSS_LANES = 1.6, 20  # a dot product's multiply-add, and adding up its lanes
_SCATTERED = 1.3  # for each multiply-add in a tile that takes each row from another NCHW image
_FAR_BYTES = 1024  # steps this long defeat the prefetcher, and soon the TLB
_TILES = 7  # for one choice of axes, the cheapest that are compared, and that a search tries
_MAX_LOADS = 8  # of vectors, in one step of a tile


class Setting(NamedTuple):
    """What a plan must know of a stage's surroundings."""

    machine: Machine
    variation: Variation = NO_VARIATION
    constants: Collection[Buffer] = ()  # packing one costs nothing
    can_copy: Callable[[Access], bool] = lambda _: True
    # A tile must divide such an axis, or TVM would move the epilogue past its end.
    partial: Collection[tirx.Var] = ()
    phases: Collection[tirx.Var] = ()  # axes along which the taps that count change


class Contraction(NamedTuple):
    column: Axis
    rows: list[Axis]  # all along which the columns' operands stand still; the tile's is last
    tile: Tile
    columns: int  # in a tile. Its last vector may be partial
    packed: list[Access]  # the operands that are copied into a panel for each block of columns
    pack_cost: float  # of one row of a panel
    cost: float  # of one step of the whole sum
    rivals: tuple[tuple[int, int], ...] = ()  # the rows and columns of other tiles for these axes


def about(stage: Stage, axis: Axis) -> int:
    """An extent, or a likely one if it is symbolic: a batch of one, or an image's side."""
    if static(axis.extent) is not None or len(stage.spatial) < 3:
        return guess([axis])
    if isinstance(axis.extent, tirx.Mul):  # the pixels of an image
        return ANY_EXTENT
    if uses(stage.accesses[0].indices[0], axis.var):
        return 1
    return 28 if len(stage.reduction) > 1 else ANY_EXTENT


def is_far(stage: Stage, access: Access) -> bool:
    """Whether each step of the sum takes this operand far in memory."""
    offset, itemsize = stage.offset(access), tvm.DataType(str(access.buffer.dtype)).itemsize
    steps = [stage.algebra.stride(offset, stage.symbol(axis)) for axis in stage.reduction]
    lengths = [abs(step.constant or _FAR_BYTES) * itemsize for step in steps if step]
    return min(lengths, default=0) >= _FAR_BYTES


def microkernel_of(stage: Stage, machine: Machine) -> MicroKernel | None:
    """The row of the table that the stage names, or else the one for a plain product's dtypes."""
    rows = microkernels_of(machine, machine.lanes)
    if (name := stage.block.annotations.get(MICROKERNEL)) is not None:
        return next((row for row in rows if row.name == name), None)
    fold = fold_of(stage)
    if fold is None or fold.operations != [tirx.Add] or not factors_of(fold.terms[0]):
        return None
    return FMA if working_dtype(dtype_of(fold.terms[0])) == FMA.total else None


def plan_contraction(stage: Stage, setting: Setting) -> Contraction | None:
    """The cheapest way to tile `stage`, or None if it is no contraction or too thin to gain."""
    fold = fold_of(stage) if stage.reduction else None
    if fold is None or len(fold.terms) > 1 or guess(stage.reduction) < 2 or is_empty(stage):
        return None
    lanes, machine = lanes_for(stage.body, setting.machine), setting.machine
    kernel = microkernel_of(stage, machine)
    free = machine._replace(registers=machine.registers - (kernel.spare_registers if kernel else 0))
    planner = _Planner(stage, setting._replace(machine=free), lanes, kernel)
    plans = [
        p for axis in stage.spatial if axis.var not in setting.phases for p in planner.plans(axis)
    ]
    plans.sort(key=lambda plan: plan.cost)
    has_vectors = any(map(stage.is_contiguous, [*stage.spatial, *stage.reduction]))
    outputs = math.prod(about(stage, axis) for axis in stage.spatial)
    untiled = _UNTILED * outputs / (lanes if has_vectors and len(stage.reduction) == 1 else 2)
    untiled = min(untiled * (4 if _has_bytes(stage) else 1), plan_dots(stage, setting).cost)
    pays = plans and (plans[0].cost < untiled or _is_streamed(plans[0]))
    return _varied(stage, plans, setting.variation) if pays else None


def _has_bytes(stage: Stage) -> bool:
    """Only a tile gets a micro-kernel, which takes up to four steps of their sum at once."""
    is_integer = "int" in str(stage.accesses[0].buffer.dtype)
    return is_integer and any(str(access.buffer.dtype) in BYTES for access in operands(stage))


def _is_streamed(plan: Contraction) -> bool:
    """Packed constants are read in order, which pays even with few rows."""
    return bool(plan.packed) and not plan.pack_cost and plan.tile.vectors > 1


class Dots(NamedTuple):
    """A product as dot products, with the sum along the lanes. That suits a few columns."""

    cost: float = math.inf
    transposed: Sequence[Access] = ()  # the operands that are copied first


def plan_dots(stage: Stage, setting: Setting) -> Dots:
    lanes, loads = lanes_for(stage.body, setting.machine), operands(stage)
    if len(stage.reduction) != 1 or len(loads) != 2 or guess(stage.reduction) < 4 * lanes:
        return Dots()
    if _has_bytes(stage) or MICROKERNEL in stage.block.annotations:
        return Dots()
    [summed], cost, transposed = stage.reduction, 0.0, []
    for access, step in zip(loads, operand_strides(stage, summed), strict=True):
        if step != 1:
            is_alone = not loads[0].buffer.same_as(loads[1].buffer) and setting.can_copy(access)
            if not is_alone or not any(index.same_as(summed.var) for index in access.indices):
                return Dots()
            own = [axis for axis in stage.spatial if uses(access.indices, axis.var)]
            cost += 2 * _TRANSPOSE * math.prod(about(stage, axis) for axis in own) / lanes
            transposed.append(access)
    sides = [about(stage, axis) for axis in stage.spatial]
    outputs = math.prod(ceil_div(side, 4) * 4 if side > 4 else side for side in sides)
    each = _DOT / lanes + _ACROSS_LANES / guess([summed])
    return Dots(cost + outputs * each, transposed) if len(transposed) == 1 else Dots()


def _varied(stage: Stage, ranked: list[Contraction], variation: Variation) -> Contraction:
    """The plan that `variation` asks for, or the nearest that there is."""
    columns = list({plan.column.var: plan.column for plan in ranked}.values())
    column = columns[: variation.column + 1][-1]
    ranked = [plan for plan in ranked if plan.column is column]
    ranked = [plan for plan in ranked if plan.rows == ranked[0].rows]
    wanted = (plan for plan in ranked if plan.tile[:2] == (variation.rows, variation.vectors))
    plan = next(wanted, ranked[0])._replace(rivals=tuple((p.tile.rows, p.columns) for p in ranked))
    if variation.pack:
        return plan
    return plan._replace(packed=[a for a in plan.packed if not _runs_along(stage, a, column)])


def _runs_along(stage: Stage, access: Access, axis: Axis) -> bool:
    return stage.algebra.stride(stage.offset(access), stage.symbol(axis)) == 1


def rows_for(stage: Stage, column: Axis) -> list[Axis]:
    """The spatial axes along which every operand that moves with `column` stands still."""
    moving = [stride != 0 for stride in operand_strides(stage, column)]
    return [
        axis
        for axis in in_store_order(stage)
        if all(
            s == 0 for s, moves in zip(operand_strides(stage, axis), moving, strict=True) if moves
        )
    ]


class _Planner(NamedTuple):
    stage: Stage
    setting: Setting
    lanes: int
    kernel: MicroKernel | None

    def plans(self, column: Axis) -> Iterator[Contraction]:
        stage, setting = self.stage, self.setting
        strides, loads = operand_strides(stage, column), operands(stage)
        moving = [number for number, stride in enumerate(strides) if stride != 0]
        if None in strides or not moving:
            return
        rows, count = rows_for(stage, column), about(stage, column)
        is_constant = all(loads[number].buffer in setting.constants for number in moving)
        if not rows and not is_constant:
            return
        width = (self.kernel and self.kernel.n) or min(self.lanes, next_power_of_two(count))
        packed = [loads[number] for number in moving if _can_pack(stage, loads[number], column)]
        packed = list({a.buffer: a for a in packed if setting.can_copy(a)}.values())
        in_place = [strides[n] for n in moving if all(loads[n].buffer != a.buffer for a in packed)]
        slowdown = max((_UNALIGNED if s == 1 else width for s in in_place), default=1)
        copied = [access for access in packed if access.buffer not in setting.constants]
        per_vector = sum(_pack_cost(stage, access, column, width) for access in copied)
        # A copy waits for memory, where a tile that reads its rows in place works meanwhile.
        per_vector += _COPY * 2 * sum(_is_large(a.buffer, setting.machine) for a in copied)
        heights = [about(stage, axis) for axis in rows] if len(rows) > 1 else [guess(rows)]
        total_rows = math.prod(heights)
        others = math.prod(about(stage, a) for a in stage.spatial if a is not column) / total_rows
        stored = 0 if stage.strides(column)[0] == 1 else _TRANSPOSE / guess(stage.reduction)
        # The rows' operands that are transposed first, or else are slow to read.
        far = sum(is_far(stage, x) for x, step in zip(loads, strides, strict=True) if step == 0)
        staged = far * _TRANSPOSE * total_rows / width
        # Of equal plans the first wins, and the rows of the last axis lie closest.
        choices: list[Axis | None] = [*reversed(rows)] or [None]
        for row, height in zip(choices, heights[::-1], strict=False):
            if row is not None and row.var in setting.phases:
                continue
            order = [*(axis for axis in rows if axis is not row), *([row] if row else [])]
            is_scattered = stored and len(rows) > 2 and row is rows[0]
            each = total_rows / height * slowdown * (_SCATTERED if is_scattered else 1)
            for tile, columns in self._tiles(row, height, column, count, width, len(moving)):
                if is_constant and packed and column.var not in setting.partial:
                    columns = tile.block  # so its panels are padded to whole vectors
                copies = tile.vectors * (per_vector + stored * total_rows)
                odd = tile.rows % (self.kernel.m if self.kernel else 1) / tile.rows  # a slower row
                cost = ceil_div(count, columns) * (tile.cost(height, 1) * each * (1 + odd) + copies)
                cost = others * (cost + staged)
                yield Contraction(
                    column, order, tile, columns, packed, tile.vectors * per_vector, cost
                )

    def _tiles(
        self, row: Axis | None, height: int, column: Axis, count: int, width: int, loads: int
    ) -> list[tuple[Tile, int]]:
        """The cheapest few that fit, each with the columns that it takes."""
        partial, variation = self.setting.partial, self.setting.variation
        found: list[tuple[Tile, int]] = []
        wanted = variation.rows, variation.vectors
        known = height if row is None or static(row.extent) else None
        for tile in ranked_tiles(
            self.setting.machine, known, ceil_div(count, width) * width, width
        ):
            columns = min(tile.block, count) if static(column.extent) else tile.block
            if column.var in partial:
                columns = max(n for n in range(1, columns + 1) if count % n == 0)
            is_uneven = row is not None and row.var in partial and height % tile.rows
            is_idle = tile.rows > height or tile.block - columns >= width
            # To put them in blocks, LLVM loads the weights of all the steps at once.
            held = (tile.steps - 1) * tile.vectors if self.kernel and self.kernel.m > 1 else 0
            spills = tile.registers + held > self.setting.machine.registers
            if not (is_uneven or is_idle or spills or loads * tile.vectors > _MAX_LOADS):
                is_wanted = tile[:2] == wanted
                found += [(tile, columns)] if len(found) < _TILES or is_wanted else []
                if len(found) >= _TILES and not all(wanted):
                    break
        return found


def _is_large(buffer: Buffer, machine: Machine) -> bool:
    elements = math.prod(static(extent) or 1 for extent in buffer.shape)
    return elements * tvm.DataType(str(buffer.dtype)).itemsize > 4 * machine.cache_bytes


def _can_pack(stage: Stage, access: Access, column: Axis) -> bool:
    """Whether the column has an axis of the operand to itself, and it is read in one place."""
    twins = [other for other in operands(stage) if other.buffer.same_as(access.buffer)]
    own = [index for index in access.indices if uses(index, column.var)]
    return (
        all(tvm_ffi.structural_equal(other.indices, access.indices) for other in twins)
        and len(own) == 1
        and not any(uses(own, axis.var) for axis in stage.reduction)
        and stage.algebra.stride(stage.algebra.of(own[0]), stage.symbol(column)) == 1
        and not find(access.indices, tvm.ir.TensorLoad)
    )


def _pack_cost(stage: Stage, access: Access, column: Axis, width: int) -> float:
    if _runs_along(stage, access, column):
        return _COPY
    transposes = any(_runs_along(stage, access, axis) for axis in stage.reduction)
    return _TRANSPOSE if transposes else _GATHER_PER_LANE * width
