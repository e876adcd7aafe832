"""Reshapes, as in a group norm, in forms that inlining, fusion and vectors see through.

`transform_block_layout` simplifies a block's indices by their ranges, whatever its map.
"""

import contextlib
from collections.abc import Mapping

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ..._tirkit import (
    INDEX_DTYPES,
    Access,
    Algebra,
    Poly,
    Quotient,
    dtype_of,
    find,
    is_constant,
    static,
    tir,
    with_fields,
)
from .._stages import Axis, Stage, with_own_regions
from ._graph import Node, stage_graph

_DIVISIONS = (tirx.FloorDiv, tirx.FloorMod)


def without_symbolic_quotients(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` without the quotients by a size that its blocks' ranges settle, as `(y * w + x) // w`.

    A reshape of symbolic sizes is made of those, and TVM's simplifier leaves them.
    """
    extents = [extent for x in func.params if tirx.is_buffer_var(x) for extent in x.shape]
    sizes = {extent for extent in extents if isinstance(extent, tirx.Var)}

    def simplified(realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        block, algebra = realize.block, Algebra(sizes)
        divisors = [static(node.b) for node in find(block.body, _DIVISIONS)]
        if None not in divisors or 0 in divisors or find(block.body, s_tir.SBlock):
            return realize
        for axis in block.iter_vars:
            if is_constant(axis.dom.min, 0):
                algebra.declare(axis.var, algebra.of(axis.dom.extent))

        def settled(node: tirx.Expr) -> tirx.Expr:
            if dtype_of(node) not in INDEX_DTYPES or not algebra.is_plain(poly := algebra.of(node)):
                return node
            dividend, divisor = algebra.of(node.a), algebra.of(node.b)
            if isinstance(node, tirx.FloorMod) and not poly.symbols <= dividend.symbols:
                rest = algebra.expression(dividend.divide(divisor)[1])
                return rest.astype(dtype_of(node)) % node.b
            return algebra.expression(poly).astype(dtype_of(node))

        def read(load: tvm.ir.TensorLoad) -> tirx.Expr:
            indices = tvm_ffi.structural_map(load.indices, (_DIVISIONS, settled))
            return tirx.BufferLoad(load.source, indices)

        body = tvm_ffi.structural_map(block.body, (tvm.ir.TensorLoad, read))
        if tvm_ffi.structural_equal(body, block.body):
            return realize
        return with_own_regions(with_fields(realize, body=body))

    return tvm_ffi.structural_map(func, (s_tir.SBlockRealize, simplified)) if sizes else func


def _quotients(stage: Stage, access: Access) -> list[Quotient]:
    """Those in its indices that the ranges of the loops do not settle."""
    symbols = {symbol for index in access.indices for symbol in stage.algebra.of(index).symbols}
    return [atom for n in sorted(symbols) if isinstance(atom := stage.algebra.atoms[n], Quotient)]


def _is_plain(stage: Stage) -> bool:
    """Whether it is elementwise, with no choice or gather."""
    indices = [stage.algebra.of(index) for access in stage.accesses for index in access.indices]
    return (
        stage.block.init is None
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
    is_even = axis is not None and period > 0 and (static(axis.extent) or 1) % period == 0
    return {axis: period} if axis is not None and is_even and not others else {}


def split_groups(sch: s_tir.Schedule, nodes: list[Node]) -> bool:
    """Give each such stage an axis for the groups, which it can share with the reductions."""
    periods = {node: own for node in nodes if (own := _group_periods(node, nodes))}
    for node, own in periods.items():
        _split_axes(sch, node, own)
    return bool(periods)
