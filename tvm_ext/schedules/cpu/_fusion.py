"""Stages that run together, a region at a time, while that is in the cache.

A group is its stages and a tile of the last one. `_rows.py`, `_regions.py` and `_siblings.py` each
find groups of one kind, and the primitives here make the loops of any.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from tvm import s_tir
from tvm.s_tir.schedule import LoopRV, SBlockRV

from ..._tirkit import is_constant, static
from ..._vmath import has_formula
from .._stages import product
from ._contraction_plan import Setting
from ._graph import Group, Node, epilogue_of, outgrows_cache
from ._nest import ANY_EXTENT, Nest, Tasks
from ._reduction import operands, partial_results
from ._regions import region_group
from ._rows import is_product, row_group
from ._siblings import with_siblings
from ._spatial import can_vectorize, in_store_order
from ._variation import scaled
from .finish import NEXT_ROW, steps

_RUN, _LEAST_TASKS = 8, 128  # single rows in a task, as long as there are that many tasks


def fused_groups(nodes: Sequence[Node], apart: Collection[Node], setting: Setting) -> list[Group]:
    """Every stage in one group. One that shares nothing, or is `apart`, has a group of its own."""
    machine, variation, constants = setting.machine, setting.variation, setting.constants
    if not variation.group or len(nodes) == 1:
        return [Group([node]) for node in nodes]

    def is_tiled(node: Node) -> bool:
        return node in apart or is_product(node, machine)

    def can_be_cut(node: Node) -> bool:
        stage = node.stage
        return can_vectorize(stage) and in_store_order(stage) == list(stage.spatial)

    def is_plain(node: Node) -> bool:
        is_epilogue = any(epilogue_of(other) is node and is_tiled(other) for other in nodes)
        return can_be_cut(node) and not (is_tiled(node) or is_epilogue)

    def may_join(node: Node) -> bool:
        """A product with constant weights stays apart, as its rule streams them in passes."""
        return can_be_cut(node) and not (
            is_tiled(node) and any(x.buffer in constants for x in operands(node.stage))
        )

    free, groups = list(nodes), []
    while free:
        others = free[-1:] if free[-1] in apart else [node for node in free if node not in apart]
        rows, boxes = row_group(others, machine), region_group(others, machine, may_join)
        has_all_sums = all(node in boxes.nodes for node in rows.nodes if node.stage.reduction)
        is_tighter = boxes.nodes[1:] and has_all_sums and outgrows_cache(rows, machine)
        group = boxes if is_tighter or len(boxes.nodes) > len(rows.nodes) else rows
        tile = {axis: scaled(size, variation.group) for axis, size in group.tile.items()}
        groups.append(group._replace(tile=tile))
        free = [node for node in free if node not in group.nodes]
    return with_siblings(groups[::-1], machine, is_plain)


def _in_tiles(sch: s_tir.Schedule, node: Node, tile: Mapping[int, int]) -> list[LoopRV]:
    """Put a stage's loops over tiles outside its others, and return them."""
    nest = Nest(sch, node.block)
    inner = nest.handles([*nest.stage.spatial, *nest.stage.reduction])
    outer, rest = [], dict(enumerate(inner))
    for number, size in tile.items():
        if size > 1:
            first, rest[number] = sch.split(inner[number], [None, size])
        outer.append(first if size > 1 else rest.pop(number))
    # Loops of one iteration go inside, as `merge` wants each stage's at the same depth.
    order = [*outer, *nest.unit_spatial, *rest.values(), *nest.unit_reduction]
    if order[1:]:
        sch.reorder(*order)
    return outer


def _fetch_rows_ahead(sch: s_tir.Schedule, group: Group) -> None:
    """The first stage waits for memory, and a later one for its arithmetic. So that one fetches."""
    first, *others = (node.stage for node in group.nodes)
    if (
        set(group.tile.values()) == {1}
        and len(first.reduction) == 1
        and not has_formula(first.body)
    ):
        read = {access.buffer for access in operands(first)}
        for node, stage in zip(group.nodes[1:], others, strict=True):
            if has_formula(stage.body) and read.intersection(x.buffer for x in operands(stage)):
                sch.annotate(node.block, NEXT_ROW, 1)
                return


def share_loops(sch: s_tir.Schedule, group: Group) -> tuple[Tasks, SBlockRV | None]:
    """Give the stages the same loops over tiles, and return those.

    If they cut the last stage's sum, a new block of partial sums takes its place, and is returned.
    """
    (*producers, head), partial = group.nodes, None
    if group.are_siblings:
        sch.merge(*(_in_tiles(sch, node, group.tile)[-1] for node in group.nodes))
        loops = list(sch.get_loops(head.block))[: len(group.tile)]
    else:
        loops = _in_tiles(sch, head, group.tile)
        if max(group.tile) >= len(head.stage.spatial):
            partial = partial_results(sch, loops[-1], head.stage.block.name_hint)
            around = sch.get_loops(partial) if partial else []
            loops = [x for x in around if not is_constant(sch.get(x).extent, 1)][:1]
        for node in reversed(producers) if loops else ():
            sch.compute_at(node.block, loops[-1], preserve_unit_loops=True)
    _fetch_rows_ahead(sch, group)
    counts = [static(product([*n.stage.spatial, *n.stage.reduction])) for n in group.nodes]
    works = [(n or 0) * steps(node.stage.body) for n, node in zip(counts, group.nodes, strict=True)]
    return Tasks(loops, None if None in counts else sum(works)), partial


def in_runs(sch: s_tir.Schedule, tasks: Tasks) -> Tasks:
    """Give a task several rows, as taking its buffers from the heap costs as much as a row."""
    extents = [static(sch.get(loop).extent) for loop in tasks.loops]
    run = min(math.prod(extent or ANY_EXTENT**2 for extent in extents) // _LEAST_TASKS, _RUN)
    if run < 2 or (extents[-1] or ANY_EXTENT) < 4 * run:
        return tasks
    return tasks._replace(loops=[*tasks.loops[:-1], sch.split(tasks.loops[-1], [None, run])[0]])
