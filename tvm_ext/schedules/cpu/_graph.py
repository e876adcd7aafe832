"""Which stages of a function the rules may take, which read which, and along which axes.

The rules assume more of a stage than `as_stage` does. It is all checked here, and `prepared` brings
most other stages into this form:

- Any rule: the stage `is_regular`.
- A rule that moves a stage into another's loops, as rows and epilogues do: both `_can_move`.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import tvm
from tvm import s_tir, tirx
from tvm.s_tir.schedule import SBlockRV

from ..._machine import Machine
from ..._tirkit import (
    Access,
    Buffer,
    Poly,
    find,
    is_constant,
    same_extent,
    static,
    tir,
    top_level,
    uses,
    working_dtype,
)
from .._stages import Axis, Stage, as_stage, has_narrow_indices, is_empty
from ._spatial import can_vectorize
from .finish import is_marked

ANY_SIDE = 1024  # stands for a symbolic extent


@dataclass(eq=False)
class Node:
    block: SBlockRV
    stage: Stage
    position: int  # among the function's top-level statements
    readers: "list[Node] | None" = None  # None if its result is also needed elsewhere
    producers: int = 0  # how many statements write what it reads
    is_movable: bool = False
    users: "list[Node] | None" = None  # as `readers`, but its result may be the function's too


class Group(NamedTuple):
    """Stages that share their outer loops, which run over tiles of the last stage."""

    nodes: list[Node]  # in order
    tile: Mapping[int, int] = {}  # the numbers of its axes that are cut, and the sides
    are_siblings: bool = False  # or else the others are needed only by the last


def stage_graph(sch: s_tir.Schedule) -> list[Node]:
    """The stages of the schedule's function, in order."""
    func = sch.mod["main"]
    handles = {sch.get(b): b for b in sch.get_child_blocks(sch.get_sblock("root"))}
    stmts, nodes = top_level(func), {}
    users: dict[Buffer, list[int]] = defaultdict(list)
    writers: dict[Buffer, list[int]] = defaultdict(list)
    for position, stmt in enumerate(stmts):
        stage = None if is_marked(stmt) else as_stage(stmt)
        stage = stage if stage is not None and is_regular(stage, stmt) else None
        used = {var for var in find(stmt, tirx.Var) if tirx.is_buffer_var(var)}
        for buffer in used:
            users[buffer].append(position)
        if stage is not None:
            producers = {writer for buffer in used for writer in writers[buffer]}
            nodes[position] = Node(handles[stage.block], stage, position, None, len(producers))
        for buffer in used if stage is None else {region.source for region in stage.block.writes}:
            writers[buffer].append(position)
    movable = {position for position, node in nodes.items() if _can_move(node, writers, users)}
    temporary = set(func.body.block.alloc_buffers)
    for position, node in nodes.items():
        node.is_movable = position in movable
        results = [region.source for region in node.stage.block.writes]
        others = sorted({user for buffer in results for user in users[buffer]} - {position})
        is_only_writer = all(writers[buffer] == [position] for buffer in results)
        if is_only_writer and movable.issuperset([position, *others]):
            node.users = [nodes[other] for other in others]
            node.readers = node.users if temporary.issuperset(results) else None
    return list(nodes.values())


def counts_from_zero(stage: Stage, nest: tir.Stmt) -> bool:
    """Whether each variable of the block is a loop's, and both run over the same range from 0.

    A primitive that makes new loops takes them from the block's ranges, and from 0.
    """
    loops = {loop.loop_var: loop for loop in find(nest, tir.For)}
    if not all(is_constant(loop.min, 0) for loop in loops.values()):
        return False
    for axis, value in zip(stage.block.iter_vars, stage.realize.iter_values, strict=True):
        if value not in loops and not is_constant(value, 0):
            return False
        extent = loops[value].extent if value in loops else 1
        if not is_constant(axis.dom.min, 0) or not same_extent(axis.dom.extent, extent):
            return False
    return True


def starts_plainly(stage: Stage) -> bool:
    """Whether a reduction starts from constants, and stores at its spatial variables themselves.

    `cache_write` copies nothing in, and copies a whole box out.
    """
    block = stage.block
    indices = [index for store in find(block.body, tir.BufferStore) for index in store.indices]
    is_dense = all(isinstance(index, tirx.Var | tirx.IntImm) for index in indices)
    return block.init is not None and is_dense and not find(block.init, tvm.ir.TensorLoad)


def is_regular(stage: Stage, nest: tir.Stmt) -> bool:
    """Also, no fused loop may overflow its type."""
    is_reduction = bool(stage.reduction) or stage.block.init is not None
    return (
        counts_from_zero(stage, nest)
        and (not is_reduction or starts_plainly(stage))
        and not any(has_narrow_indices(access.buffer) for access in stage.accesses)
    )


def _can_move(
    node: Node, writers: Mapping[Buffer, list[int]], users: Mapping[Buffer, list[int]]
) -> bool:
    """Whether it has no predicate, which a move would drop, and the order of stages is free.

    That is so if neither it nor a later stage overwrites what it reads, and no earlier one uses
    what it writes.
    """
    stage, position = node.stage, node.position
    results = {region.source for region in stage.block.writes}
    return (
        is_constant(stage.realize.predicate, 1)
        and not is_empty(stage)
        and not any(region.source in results for region in stage.block.reads)
        and all(max(writers[access.buffer], default=0) <= position for access in stage.accesses)
        and all(min(users[buffer]) == position for buffer in results)
    )


def matching_axes(producer: Stage, consumer: Stage, summed: bool = False) -> dict[tirx.Var, Axis]:
    """For each axis on which the consumer reads only its own position, the producer's."""
    stores = {access.buffer: access for access in producer.accesses[: len(producer.block.writes)]}
    loads = [_settled(consumer, access) for access in consumer.accesses if access.buffer in stores]
    found = {}
    axes = [*consumer.spatial, *(consumer.reduction if summed else ())]
    for theirs, ours in itertools.product(producer.spatial, axes):

        def agrees(load: Access, theirs: Axis = theirs, ours: Axis = ours) -> bool:
            pairs = zip(stores[load.buffer].indices, load.indices, strict=True)
            related = [(a, b) for a, b in pairs if uses(a, theirs.var) or uses(b, ours.var)]
            return len(related) == 1 and all(map(_is_variable, related[0], (theirs, ours)))

        if loads and same_extent(theirs.extent, ours.extent) and all(map(agrees, loads)):
            found[ours.var] = theirs
    return found


def _settled(stage: Stage, access: Access) -> Access:
    """`access`, with a loop's variable for each quotient or remainder that comes to one."""
    if not find(access.indices, tirx.FloorDiv):
        return access
    variables = {Poly.symbol(stage.symbol(axis)): axis.var for axis in stage.spatial}
    return Access(access.buffer, [variables.get(stage.algebra.of(i), i) for i in access.indices])


def _is_variable(index: tirx.Expr, axis: Axis) -> bool:
    return bool(index.same_as(axis.var))


def epilogue_of(node: Node) -> Node | None:
    """The only reader of the stage's result, if it takes each element once, at its own position."""
    reader = node.readers[0] if node.readers and len(node.readers) == 1 else None
    if reader is None or reader.stage.block.init is not None or not node.stage.reduction:
        return None
    axes = matching_axes(node.stage, reader.stage)
    one_to_one = len(axes) == len(node.stage.spatial) == len(reader.stage.spatial)
    can_move = reader.producers == 1  # `reverse_compute_at` wants them all in the one loop
    return reader if one_to_one and can_move and can_vectorize(reader.stage) else None


def side_of(axis: Axis) -> int:
    return static(axis.extent) or ANY_SIDE


def itemsize_of(node: Node) -> int:
    return int(tvm.DataType(working_dtype(str(node.stage.accesses[0].buffer.dtype))).itemsize)


def bytes_of(node: Node) -> int:
    return math.prod(map(side_of, node.stage.spatial)) * itemsize_of(node)


def outgrows_cache(group: Group, machine: Machine) -> bool:
    """Whether what the other stages give to one tile of the last is more than the cache holds."""
    *producers, head = group.nodes
    axes = [*head.stage.spatial, *head.stage.reduction]
    share = math.prod(size / side_of(axes[number]) for number, size in group.tile.items())
    return share * sum(map(bytes_of, producers)) > machine.cache_bytes
