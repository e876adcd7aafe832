"""Windows over channels-last images that treat each channel, or each small group of them, alone.

That is depthwise convolutions, pools, and convolutions whose groups are narrower than a vector.

for each line of the result:                           (threads)
    for each run of neighbouring outputs, and each vector of channels:
        for each line of the window:
            the run's outputs gain that line's taps, and share their loads
        the epilogue
"""

from typing import NamedTuple

import tvm
from tvm import tirx
from tvm.s_tir.schedule import SBlockRV

from ..._machine import ANY_ROWS
from ..._tirkit import (
    Access,
    Poly,
    Quotient,
    ceil_div,
    find,
    next_power_of_two,
    static,
    uses,
)
from .._stages import Axis, Stage, is_empty
from ._contraction import Tiled
from ._contraction_plan import Setting
from ._nest import Nest, guess, vectorize
from ._packing import copy_of
from ._reduction import arrange, fold_of, operand_strides, operands
from ._spatial import in_store_order
from .finish import lanes_for

# Each output of a run takes a register, as does each tap of a line. 16 registers hold these.
_RUNS = (8, 7, 6, 5, 4)
_SEARCHED_RUNS = (2, 3, 4, 6, 8, 10, 12, 14)
_MAX_TAPS = 16  # in a line that is unrolled
_MAX_SIDE = 256  # a longer one is a share of a tall sum, whose rows are best streamed
_FEWEST_CHANNELS = 4
_MAX_SPREAD = 4  # vectors of the input that the groups in one vector of the output may read


class Window(NamedTuple):
    channel: Axis
    row: Axis  # along which a run lies
    taps: list[Axis]  # the axis of the sum that slides along it, if that is short
    width: int  # of a vector
    weights: list[Access]  # those that must be copied for their channels to come last


def _group(stage: Stage, index: tirx.Expr, channel: Axis) -> tuple[int, int] | None:
    """The outputs and the inputs of a group, if `index` is `channel // outputs * inputs + ...`."""
    algebra, symbol = stage.algebra, stage.symbol(channel)
    moving = [
        (algebra.atoms[term[0]], inputs)
        for term, inputs in algebra.of(index).terms.items()
        if any(symbol in algebra.variables(Poly.symbol(s)) for s in term)
    ]
    if len(moving) != 1 or not isinstance(moving[0][0], Quotient):
        return None
    [((dividend, divisor), inputs)] = moving
    is_plain = dividend == Poly.symbol(symbol) and divisor.constant and inputs > 0
    return (divisor.constant, inputs) if is_plain else None


def plan_window(stage: Stage, setting: Setting) -> Window | None:
    fold = fold_of(stage) if stage.reduction and stage.spatial[1:] else None
    if fold is None or len(fold.terms) > 1 or is_empty(stage):
        return None
    *others, row, channel = in_store_order(stage)
    if stage.strides(channel)[0] != 1 or (static(channel.extent) or 0) < _FEWEST_CHANNELS:
        return None
    width = min(lanes_for(stage.body, setting.machine), next_power_of_two(guess([channel])))
    weights, sliding, has_groups = [], [], False
    for access, stride in zip(operands(stage), operand_strides(stage, channel), strict=True):
        own = [index for index in access.indices if uses(index, channel.var)]
        is_image = uses(access.indices, row.var)
        if not find(access.indices, tirx.Var):  # a number, such as a zero point
            continue
        if len(own) != 1 or find(access.indices, tvm.ir.TensorLoad):
            return None
        if is_image and stride is None and own[0].same_as(access.indices[-1]):
            outputs, inputs = _group(stage, own[0], channel) or (width, 0)
            if (
                outputs >= width
                or inputs > _MAX_SPREAD * outputs
                or not setting.machine.masked_bits
            ):
                return None
            width, has_groups = width // outputs * outputs, True
        elif stage.algebra.of(own[0]) != stage.algebra.of(channel.var) or (
            is_image and stride != 1
        ):
            return None
        elif stride != 1:
            if any(uses(access.indices, x.var) for x in others) or not setting.can_copy(access):
                return None
            weights.append(access)
        sliding += [i for i in access.indices if any(uses(i, x.var) for x in (*others, row))]
    if not has_groups and not any(uses(sliding, axis.var) for axis in stage.reduction):
        return None
    along = [index for index in sliding if uses(index, row.var)]
    if any(uses(along, axis.var) and guess([axis]) > _MAX_SIDE for axis in stage.reduction):
        return None
    taps = [a for a in stage.reduction if uses(along, a.var) and guess([a]) <= _MAX_TAPS]
    return Window(channel, row, taps[-1:], width, weights)


def schedule_window(nest: Nest, plan: Window, setting: Setting, epilogue: SBlockRV | None) -> Tiled:
    stage, sch, known = nest.stage, nest.sch, static(plan.row.extent)
    run = nest.variation.rows or min(_RUNS, key=lambda n: ceil_div(known or ANY_ROWS, n) * (n + 1))
    lengths = [min(length, known or length) for length in (run, *_SEARCHED_RUNS)]
    runs, outputs = sch.split(nest[plan.row], [None, nest.decide("rows", lengths[0], lengths)])
    vectors, vector = sch.split(nest[plan.channel], [None, plan.width])
    lines = nest.handles(axis for axis in in_store_order(stage)[:-2])
    summed = [axis for axis in stage.reduction if axis not in plan.taps]
    unrolled = [outputs, *nest.handles(plan.taps)]
    arrange(nest, [*lines, runs, vectors], nest.handles(summed), unrolled, vector)
    copies = [copy_of(nest, access, [*summed, *plan.taps, plan.channel]) for access in plan.weights]
    pairs = zip(copies, plan.weights, strict=True)
    outside = [copy for copy, access in pairs if access.buffer not in setting.constants]
    reader = epilogue or sch.cache_write(nest.block, 0, "global")
    sch.reverse_compute_at(reader, vectors, preserve_unit_loops=True)
    vectorize(sch, vector)
    return Tiled(
        nest.tiled_tasks(lines if guess(in_store_order(stage)[:-2]) > 1 else [*lines, runs]),
        [reader],
        outside,
    )
