"""Running several stages on one row, or one block of rows, while it is in the cache.

That is softmax and the norms, and with the products around them, attention.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

import tvm

from ..._machine import Machine
from ..._tirkit import ceil_div, same_extent, static, tir, top_level
from .._stages import Axis, Stage, as_stage
from ._contraction_axes import with_groups_apart
from ._contraction_plan import Contraction, Setting, plan_contraction
from ._graph import Group, Node, matching_axes, outgrows_cache
from ._nest import ANY_EXTENT, guess
from ._reduction import fold_of, operand_strides, operands
from ._spatial import can_vectorize
from .finish import steps, threads_pay

_LEAST_ROW = 32  # elements; shorter rows are better taken side by side in vectors
# Rows in a block that holds a product. They repay packing its panels, and most tiles divide them.
_BLOCKS = (192, 96, 48)
_FEWEST_ROWS, _MOST_ROWS = 8, 32  # in a partial sum over rows, each of which is stored


def row_group(free: Sequence[Node], machine: Machine) -> Group:
    """The last of `free`, with those before it that can run on the same rows."""
    head, axes = free[-1], free[-1].stage.spatial
    if (
        len(free) == 1
        or not any(_reduces_rows(node.stage) for node in free)
        or not can_vectorize(head.stage)
    ):
        return Group([head])
    best = _with_results(_grown(free, axes, machine), free, machine)
    # A row may lie across the first axes, as a channel's values do in a batch of images.
    for first in axes[1:-1] if len(best.nodes) == 1 else ():
        found = _grown(free, [first, *(axis for axis in axes if axis is not first)], machine)
        best = max(best, found, key=lambda group: len(group.nodes))
    # A row may be a line of each channel, where a whole image is too large.
    for inner in axes[1:-2] if best.nodes[1:] and outgrows_cache(best, machine) else ():
        found = _grown(free, [*(axis for axis in axes if axis is not inner), inner], machine)
        if found.nodes == best.nodes and not outgrows_cache(found, machine):
            return found
    return best if best.nodes[1:] else _over_rows(free, machine)


def _with_results(group: Group, free: Sequence[Node], machine: Machine) -> Group:
    """`group`, with the stages among and just before its own whose rows are also needed elsewhere.

    `compute_at` moves no such stage, so they all become siblings.
    """
    depth, head = len(group.tile), group.nodes[-1]
    shared = head.stage.spatial[:depth]

    def has_same_rows(node: Node) -> bool:
        own = node.stage.spatial[:depth]
        return (
            node.users is not None
            and len(own) == depth == _depth(node.stage, own)
            and all(same_extent(a.extent, b.extent) for a, b in zip(own, shared, strict=True))
            and can_vectorize(node.stage)
            and not is_product(node, machine)
            and all(
                _shared_with(node, {user: list(user.stage.spatial[:depth])}) == list(own)
                for user in node.users
                if user.position <= head.position
            )
        )

    if not depth:  # all that the last stage reads may be such results
        groups = (
            Group([head], dict.fromkeys(range(n), 1)) for n in range(len(head.stage.spatial), 0, -1)
        )
        found = (_with_results(own, free, machine) for own in groups)
        return next((own for own in found if own.are_siblings), group)
    if list(group.tile.items()) != [(number, 1) for number in range(depth)]:
        return group
    run: list[Node] = []
    for node in reversed(free):
        if node.position != head.position - len(run) or not has_same_rows(node):
            break
        run.insert(0, node)
    while run and run[0] not in group.nodes and not _shares_operand(run[0], run[1:]):
        run.pop(0)
    if not {*group.nodes} < {*run} or not any(node.stage.reduction for node in run):
        return group
    row = max(_inside(node.stage, node.stage.spatial[:depth]) for node in run)
    is_large = row * guess(shared) * 4 > machine.cache_bytes // 2
    fits = row >= _LEAST_ROW and is_large and guess(shared) >= 2 * machine.cores
    return Group(run, group.tile, are_siblings=True) if fits else group


def _shares_operand(node: Node, others: Sequence[Node]) -> bool:
    used = {access.buffer for other in others for access in other.stage.accesses}
    return any(access.buffer in used for access in node.stage.accesses)


def _over_rows(free: Sequence[Node], machine: Machine) -> Group:
    """A sum over rows, with the stages that give each row a factor, as in `(A @ x) @ A`."""
    head, stage = free[-1], free[-1].stage
    if len(stage.reduction) != 1 or not stage.spatial or not fold_of(stage) or _plan(head, machine):
        return Group([head])
    axes = {head: list(stage.reduction)}
    for node in reversed(free[:-1]):
        if node.readers and all(reader in axes for reader in node.readers):
            own = _shared_with(node, {reader: axes[reader] for reader in node.readers})
            if (
                own
                and len(node.stage.spatial) == 1
                and _depth(node.stage, own)
                and can_vectorize(node.stage)
                and not _plan(node, machine)
            ):
                axes[node] = own
    read = {x.buffer for node in axes if node is not head for x in operands(node.stage)}
    matrices = [x.buffer for x in operands(stage) if x.buffer in read and len(x.indices) > 1]
    row = guess(stage.spatial) * sum(tvm.DataType(str(x.dtype)).itemsize for x in matrices)
    block = min(machine.cache_bytes // 3 // max(row, 1), _MOST_ROWS)
    is_large = (static(stage.reduction[0].extent) or math.inf) * row > machine.cache_bytes
    if not matrices or not is_large or block < _FEWEST_ROWS or guess(stage.spatial) < _LEAST_ROW:
        return Group([head])
    return Group(sorted(axes, key=lambda node: node.position), {len(stage.spatial): block})


def _grown(free: Sequence[Node], order: Sequence[Axis], machine: Machine) -> Group:
    head = free[-1]
    best, numbers = Group([head]), {axis.var: n for n, axis in enumerate(head.stage.spatial)}
    axes = {head: list(order)}  # each member's, for the leading ones of the head
    for node in reversed(free[:-1]):
        if not node.readers or not all(reader in axes for reader in node.readers):
            continue
        wider = {**axes, node: _shared_with(node, {r: axes[r] for r in node.readers})}
        depth = min(_depth(member.stage, own) for member, own in wider.items())
        block = _block(wider, depth, machine) if depth and can_vectorize(node.stage) else None
        if block is None:
            continue
        axes = wider
        if any(n.stage.reduction and not _plan(n, machine) for n in axes):
            members = sorted(axes, key=lambda member: member.position)
            row = max(_inside(member.stage, own[:depth]) for member, own in axes.items())
            *outer, last = (numbers[axis.var] for axis in order[:depth])
            tile = {**dict.fromkeys(outer, 1), last: block}
            best = Group(members, tile) if row >= _LEAST_ROW else best
    return best


@functools.lru_cache(16)
def _plan(node: Node, machine: Machine) -> Contraction | None:
    return plan_contraction(with_groups_apart(node.stage), Setting(machine))


def is_product(node: Node, machine: Machine) -> bool:
    if not node.stage.reduction:
        return False
    return not _reduces_rows(node.stage) or _plan(node, machine) is not None


def has_only_rows(func: tir.PrimFunc) -> bool:
    """Whether it is made of stages, some of which reduce, and none of which is a product."""
    stages = list(map(as_stage, top_level(func)))
    reductions = [stage for stage in stages if stage and stage.reduction]
    counts = (len({access.buffer for access in operands(stage)}) for stage in reductions)
    is_made_of_rows = max(counts, default=3) < 3 and all(map(_reduces_rows, reductions))
    return None not in stages and is_made_of_rows


def _reduces_rows(stage: Stage) -> bool:
    """A quick test, which spares a lone product the planning."""
    stage = with_groups_apart(stage) if stage.reduction else stage
    if not stage.reduction or len(stage.operands) != 2 or len(stage.spatial) < 2:
        return bool(stage.reduction)
    strides = [operand_strides(stage, axis) for axis in stage.spatial]
    return not all(any(pair[n] == 0 != pair[1 - n] for pair in strides) for n in (0, 1))


def _shared_with(node: Node, readers: Mapping[Node, list[Axis]]) -> list[Axis]:
    """The stage's own axes for as many of the shared ones as all its readers agree on."""
    options = []
    for reader, axes in readers.items():
        matches = matching_axes(node.stage, reader.stage, summed=True)
        options.append([matches.get(axis.var) for axis in axes])
    by_axis = zip(*options, strict=False)
    agreed = (own[0] if all(a is own[0] for a in own) else None for own in by_axis)
    return list(itertools.takewhile(lambda axis: axis is not None, agreed))  # type: ignore[arg-type]


def _depth(stage: Stage, axes: Sequence[Axis]) -> int:
    """How many of `axes` can be shared while the stage keeps its contiguous axes inside."""
    inner = [axis for axis in (*stage.spatial, *stage.reduction) if axis not in axes]
    moving = [any(s != 0 for s in own) for own in zip(*map(stage.strides, inner), strict=True)]
    for depth, axis in enumerate(axes):
        if any(
            stride == 1 and moves
            for stride, moves in zip(stage.strides(axis), moving, strict=False)
        ):
            return depth
    return len(axes)


def _inside(stage: Stage, shared: Sequence[Axis]) -> int:
    return guess(axis for axis in (*stage.spatial, *stage.reduction) if axis not in shared)


def _block(axes: Mapping[Node, list[Axis]], depth: int, machine: Machine) -> int | None:
    """The rows in a block, or None if sharing these axes would starve the threads or a product."""
    needs_block = False
    for node, own in axes.items():
        if (plan := _plan(node, machine)) is None:
            continue
        shared = own[:depth]
        if plan.column in shared:
            return None
        rows = guess(axis for axis in plan.rows if axis not in shared)
        if rows < _BLOCKS[-1] and any(axis in plan.rows for axis in shared):
            if shared[-1] not in plan.rows:
                return None
            needs_block = True
    *outer, last = next(iter(axes.values()))[:depth]
    # A symbolic first axis may well be a batch of one.
    before = guess(outer[1:] if outer and static(outer[0].extent) is None else outer)
    length = static(last.extent) or (4 * ANY_EXTENT if outer or needs_block else 1)
    work = sum(_inside(n.stage, own[:depth]) * steps(n.stage.body) for n, own in axes.items())
    for block in _BLOCKS[static(last.extent) is None :] if needs_block else (1,):
        tasks = before * ceil_div(length, block)
        if tasks >= 2 * machine.cores or not threads_pay(work * min(block, length), 1):
            return min(block, length)
    return None
