"""Copies of a contraction's operands, laid out in the order in which its tiles read them."""

from collections.abc import Sequence

import tvm
from tvm import s_tir, tirx
from tvm.s_tir.schedule import ExprRV, SBlockRV

from ..._machine import FMA
from ..._tirkit import NARROW_FLOATS, Access, Buffer, find, static, uses
from .._stages import Axis, Stage
from ._contraction_plan import Contraction, about, is_far
from ._nest import Nest
from ._reduction import operand_strides, operands
from .finish import MICROKERNEL


def slides(stage: Stage, axis: Axis) -> bool:
    """Whether an index adds this axis of the sum to a position, as a convolution's window does."""
    indices = [i for access in operands(stage) for i in access.indices if uses(i, axis.var)]
    plain = [index for index in indices if not _is_grouped(index)]
    return any(uses(plain, position.var) for position in stage.spatial)


def _is_grouped(index: tirx.Expr) -> bool:
    """Whether it is the channel within a group: `c // outputs * inputs + i`."""
    return any(isinstance(product.a, tirx.FloorDiv) for product in find(index, tirx.Mul))


def operands_to_copy(nest: Nest, plan: Contraction, last: Axis) -> list[Access]:
    """The rows' operands that are worth a whole copy: in float32, or with their sum contiguous."""
    stage, found = nest.stage, {}
    along = zip(operand_strides(stage, last), operand_strides(stage, plan.column), strict=True)
    for access, (step, across) in zip(operands(stage), along, strict=True):
        twins = [other for other in operands(stage) if other.buffer.same_as(access.buffer)]
        if across != 0 or not step or len(twins) > 1 or find(access.indices, tvm.ir.TensorLoad):
            continue
        dtype = str(access.buffer.dtype)
        is_reused = about(stage, plan.column) > 2 * plan.columns
        is_argument = access.buffer in set(nest.sch.mod["main"].params)
        is_widened = stage.block.annotations.get(MICROKERNEL, FMA.name) == FMA.name
        is_narrow = is_argument and dtype in NARROW_FLOATS and is_widened
        if is_narrow or (is_reused and is_far(stage, access)):
            found[access.buffer] = access
    return list(found.values())


def _cached(nest: Nest, access: Access) -> SBlockRV:
    reads = nest.sch.get(nest.block).reads
    number = next(n for n, region in enumerate(reads) if region.source.same_as(access.buffer))
    return nest.sch.cache_read(nest.block, number, "global", consumer_blocks=[nest.block])


def copy_of(nest: Nest, access: Access, axes: Sequence[Axis]) -> SBlockRV:
    """A copy of an operand, with `axes` last. Other stages go on reading the original."""
    order_axes(nest.sch, copy := _cached(nest, access), access, axes)
    return copy


def channels_last(sch: s_tir.Schedule, writer: SBlockRV, image: Buffer, reader: Stage) -> None:
    """Lay out an image so that the axes which `reader` sums without sliding come last."""
    access = next(access for access in operands(reader) if access.buffer.same_as(image))
    order_axes(sch, writer, access, [axis for axis in reader.reduction if not slides(reader, axis)])


def pack_whole(nest: Nest, access: Access, axes: Sequence[Axis], columns: ExprRV | int) -> None:
    """A copy of an operand as one panel after another. The last of `axes` is the column."""
    *others, last = _order(access, axes)

    def place(*indices: tirx.Var) -> list[tirx.Expr]:
        return [indices[last] // columns, *(indices[n] for n in others), indices[last] % columns]

    copy = _cached(nest, access)
    nest.sch.transform_layout(copy, ("write", 0), place, assume_injective_transform=True)


def _order(access: Access, axes: Sequence[Axis]) -> list[int]:
    """The positions of the indices, with those that use `axes` last."""

    def rank(number: int) -> int:
        index = access.indices[number]
        return max((n for n, axis in enumerate(axes) if uses(index, axis.var)), default=-1)

    return sorted(range(len(access.indices)), key=rank)


def order_axes(sch: s_tir.Schedule, writer: SBlockRV, access: Access, axes: Sequence[Axis]) -> None:
    """Lay out the buffer that `writer` writes so that the indices which use `axes` come last."""
    order = _order(access, axes)
    moving = [number for number in order if static(access.buffer.shape[number]) != 1]
    if moving != sorted(moving) or order[-1:] != sorted(order)[-1:]:
        sch.transform_layout(writer, ("write", 0), lambda *indices: [indices[n] for n in order])
