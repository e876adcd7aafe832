"""Reshapes around a reduction, as in a group norm, in forms that inlining and fusion see through.

`transform_block_layout` simplifies a block's indices by their ranges, whatever its map.
"""

import contextlib
from collections.abc import Mapping

import tvm
from tvm import s_tir, tirx

from ..._tirkit import Access, Poly, Quotient, dtype_of, find, static
from .._stages import Axis, Stage, product
from ._graph import Node, stage_graph


def _quotients(stage: Stage, access: Access) -> list[Quotient]:
    """Those in its indices that the ranges of the loops do not settle."""
    symbols = {symbol for index in access.indices for symbol in stage.algebra.of(index).symbols}
    return [atom for n in sorted(symbols) if isinstance(atom := stage.algebra.atoms[n], Quotient)]


def _is_plain(stage: Stage) -> bool:
    """Whether it is elementwise, with static sizes and no choice or gather."""
    indices = [stage.algebra.of(index) for access in stage.accesses for index in access.indices]
    return (
        stage.block.init is None
        and static(product(stage.spatial)) is not None
        and all(map(stage.algebra.is_plain, indices))
        and len({dtype_of(axis.var) for axis in stage.block.iter_vars}) == 1
    )


def _split_axes(sch: s_tir.Schedule, node: Node, periods: Mapping[Axis, int]) -> None:
    """Split the axes that have `periods`, and simplify the indices."""
    by_loop = {axis.var: period for axis, period in periods.items()}
    given, made = [], []
    for number, value in enumerate(node.stage.realize.iter_values):
        given.append(var := tirx.Var(f"i{number}", dtype_of(node.stage.block.iter_vars[0].var)))
        made += [var // by_loop[value], var % by_loop[value]] if value in by_loop else [var]
    with contextlib.suppress(s_tir.ScheduleError):  # it wants a loop for each of the block's axes
        sch.transform_block_layout(node.block, tirx.IndexMap(given, made, None))


def simplify_splits(sch: s_tir.Schedule) -> None:
    """Give a reshape that only splits axes its plain indices, so that several readers inline it."""
    remainders = find(sch.mod["main"].body, tirx.FloorMod)
    for node in stage_graph(sch) if remainders else ():
        stage, value = node.stage, getattr(node.stage.block.body, "value", None)
        if (
            isinstance(value, tvm.ir.TensorLoad)
            and find(value, tirx.FloorMod)
            and any(reader.stage.reduction for reader in node.readers or ())
            and len(node.readers or ()) > 1
            and _is_plain(stage)
            and not _quotients(stage, stage.accesses[1])
        ):
            _split_axes(sch, node, {})


def _group_periods(node: Node, nodes: list[Node]) -> dict[Axis, int]:
    """The axes of an elementwise stage along which it reads one total for each group."""
    stage = node.stage
    totals = {x.stage.accesses[0].buffer for x in nodes if x.stage.reduction and x.readers}
    reads = (x for x in stage.accesses if x.buffer in totals and find(x.indices, tirx.FloorDiv))
    if not any(_quotients(stage, access) for access in reads) or not _is_plain(stage):
        return {}
    axes = {Poly.symbol(stage.symbol(axis)): axis for axis in stage.spatial[:-1]}
    [(dividend, divisor), *others] = {x for own in stage.accesses for x in _quotients(stage, own)}
    axis, period = axes.get(dividend), divisor.constant or 0
    is_even = axis is not None and period > 0 and int(axis.extent) % period == 0
    return {axis: period} if axis is not None and is_even and not others else {}


def split_groups(sch: s_tir.Schedule, nodes: list[Node]) -> bool:
    """Give each such stage an axis for the groups, which it can share with the reductions."""
    periods = {node: own for node in nodes if (own := _group_periods(node, nodes))}
    for node, own in periods.items():
        _split_axes(sch, node, own)
    return bool(periods)
