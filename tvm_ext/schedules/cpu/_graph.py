"""Which stages of a function read which, and along which axes."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from tvm import s_tir, tirx
from tvm.s_tir.schedule import SBlockRV

from ..._tirkit import Access, Buffer, find, same_extent, uses
from .._stages import Axis, Stage, as_stage, top_level
from ._spatial import can_vectorize
from .finish import is_marked


@dataclass(eq=False)
class Node:
    block: SBlockRV
    stage: Stage
    position: int  # among the function's top-level statements
    readers: "list[Node] | None" = None  # None if its result is also needed elsewhere
    producers: int = 0  # how many statements write what it reads


def stage_graph(sch: s_tir.Schedule) -> list[Node]:
    """The stages of the schedule's function, in order."""
    func = sch.mod["main"]
    handles = {sch.get(b): b for b in sch.get_child_blocks(sch.get_sblock("root"))}
    stmts, nodes = top_level(func), {}
    users: dict[Buffer, list[int]] = defaultdict(list)
    writers: dict[Buffer, list[int]] = defaultdict(list)
    for position, stmt in enumerate(stmts):
        stage = None if is_marked(stmt) else as_stage(stmt)
        used = {var for var in find(stmt, tirx.Var) if tirx.is_buffer_var(var)}
        for buffer in used:
            users[buffer].append(position)
        if stage is not None:
            producers = {writer for buffer in used for writer in writers[buffer]}
            nodes[position] = Node(handles[stage.block], stage, position, None, len(producers))
        for buffer in used if stage is None else {region.source for region in stage.block.writes}:
            writers[buffer].append(position)
    temporary = set(func.body.block.alloc_buffers)
    for position, node in nodes.items():
        results = [region.source for region in node.stage.block.writes]
        others = sorted({user for buffer in results for user in users[buffer]} - {position})
        is_private = all(b in temporary and writers[b] == [position] for b in results)
        if is_private and all(other in nodes and other > position for other in others):
            node.readers = [nodes[other] for other in others]
    return list(nodes.values())


def matching_axes(producer: Stage, consumer: Stage) -> dict[tirx.Var, Axis]:
    """For each spatial axis on which the consumer reads only its own position, the producer's."""
    stores = {access.buffer: access for access in producer.accesses[: len(producer.block.writes)]}
    loads = [access for access in consumer.accesses if access.buffer in stores]
    found = {}
    for theirs, ours in itertools.product(producer.spatial, consumer.spatial):

        def agrees(load: Access, theirs: Axis = theirs, ours: Axis = ours) -> bool:
            pairs = zip(stores[load.buffer].indices, load.indices, strict=True)
            related = [(a, b) for a, b in pairs if uses(a, theirs.var) or uses(b, ours.var)]
            return len(related) == 1 and all(map(_is_variable, related[0], (theirs, ours)))

        if loads and same_extent(theirs.extent, ours.extent) and all(map(agrees, loads)):
            found[ours.var] = theirs
    return found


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
