"""Which stages run tile by tile, and in what tiles: stencils, pools, and products in a chain.

For a tile of the last stage, each earlier one computes the box that it needs, which stays in the
cache. Neighbouring boxes overlap, and a product packs its operands again for each. So a stage joins
only while the memory traffic that this saves outweighs the work that is done twice.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..._machine import Machine
from ..._tirkit import Poly, ceil_div, static
from .._stages import Axis, Stage
from ._graph import ANY_SIDE, Group, Node, bytes_of, epilogue_of, itemsize_of, side_of
from ._nest import guess
from ._reduction import operand_strides
from ._rows import is_product
from .finish import steps

_SIDES = (1, 4, 8, 16, 32, 64, 96, 128, 192)
_LINES = (256, 512, 1024, 4096, 16384)  # lengths of a tile along the last axis
_SHORTEST = 48
_LINE_STEPS, _INPUT_LINE_STEPS = 150, 1000  # to begin a line, and to begin fetching one
_BYTE_STEPS = 4  # to write a byte beyond the cache and to read it back
_TERM_STEPS, _PACK_STEPS = 0.3, 6  # of a term in a register tile, and of an operand's element


class _Reach(NamedTuple):
    """Position `i` of the last stage needs those from `scale * i + low` to `scale * i + high`."""

    axis: Axis
    scale: int
    low: int
    high: int

    def length(self, count: int) -> int:
        return min(self.scale * (count - 1) + self.high - self.low + 1, side_of(self.axis))


# By the number of an axis of the last stage. A stage needs all of any axis that none reaches.
_Reaches: TypeAlias = dict[int, _Reach]


class _NoBox(Exception):
    """What a tile needs of a stage is not a box that moves with it."""


def _reach(producer: Stage, reader: Stage, known: _Reach) -> list[_Reach | None]:
    """For each of the reader's loads, what an axis of the reader reaches of the producer."""
    (result, places), symbol = producer.accesses[0], reader.symbol(known.axis)
    axes, algebra = {axis.var: axis for axis in producer.spatial}, reader.algebra
    taps = {reader.symbol(axis) for axis in reader.reduction}
    found: list[_Reach | None] = []
    for load in (access for access in reader.accesses if access.buffer.same_as(result)):
        pairs = zip(places, map(algebra.of, load.indices), strict=True)
        if not (moving := [(at, x) for at, x in pairs if symbol in algebra.variables(x)]):
            found.append(None)
            continue
        step = algebra.stride(moving[0][1], symbol) if len(moving) == 1 else None
        if step is None or (scale := step.constant or 0) < 1 or moving[0][0] not in axes:
            raise _NoBox
        offset = moving[0][1] - Poly.symbol(symbol) * scale
        low, high = algebra.bounds(offset)
        if not offset.symbols <= taps or math.isinf(high - low):
            raise _NoBox
        ends = scale * known.low + int(low), scale * known.high + int(high)
        found.append(_Reach(axes[moving[0][0]], scale * known.scale, *ends))
    return found


def _reaches(node: Node, members: Mapping[Node, _Reaches]) -> _Reaches:
    """What the axes of the last stage reach of `node`, all of whose readers are `members`."""
    found, stage, readers = {}, node.stage, node.readers or []
    for number in sorted({number for reader in readers for number in members[reader]}):
        each = [
            x
            for reader in readers
            for own in [members[reader].get(number)]
            for x in (_reach(stage, reader.stage, own) if own else [None])
        ]
        if reached := [x for x in each if x is not None]:
            if len(reached) < len(each) or len({(x.axis.var, x.scale) for x in reached}) != 1:
                raise _NoBox
            low, high = min(x.low for x in reached), max(x.high for x in reached)
            found[number] = reached[0]._replace(low=low, high=high)
    order = [x.axis.var for x in found.values()]
    is_in_order = order == [axis.var for axis in stage.spatial if axis.var in set(order)]
    if not found or not is_in_order or len(stage.block.writes) > 1:
        raise _NoBox
    return found


def _has_epilogue(node: Node, machine: Machine) -> bool:
    """Whether it is a product whose own rule takes its reader into each tile."""
    return epilogue_of(node) is not None and is_product(node, machine)


def _work(node: Node, machine: Machine) -> Callable[[Sequence[int]], float]:
    """The steps that a stage takes for a box of its result, by the box's sides."""
    stage, terms = node.stage, guess(node.stage.reduction)
    if not is_product(node, machine):
        each = steps(stage.body) * terms
        return lambda box: math.prod(box[:-1]) * (box[-1] * each + _LINE_STEPS)
    by_operand = zip(*(operand_strides(stage, axis) for axis in stage.spatial), strict=True)
    moving = [[n for n, stride in enumerate(own) if stride != 0] for own in by_operand]

    def work(box: Sequence[int]) -> float:
        packed = sum(math.prod(box[n] for n in own) for own in moving)
        return terms * (math.prod(box) * _TERM_STEPS + packed * _PACK_STEPS)

    return work


class _Costs:
    """Of the stages `members`, of which the first is the last to run."""

    def __init__(self, members: Mapping[Node, _Reaches], machine: Machine) -> None:
        self._members, self._machine, self._head = members, machine, next(iter(members))
        self._works = {node: _work(node, machine) for node in members}
        self._sides = list(map(side_of, self._head.stage.spatial))

    def apart(self) -> float:
        stored = [
            bytes_of(x) for x in list(self._members)[1:] if not _has_epilogue(x, self._machine)
        ]
        works = (work(list(map(side_of, n.stage.spatial))) for n, work in self._works.items())
        return sum(works) + _BYTE_STEPS * sum(stored)

    def together(self, tile: Sequence[int]) -> tuple[float, float]:
        """By what factor the tile is too large for the cache or the threads, and then the steps."""
        boxes = {}
        for node, reaches in self._members.items():
            cut = {x.axis.var: x.length(tile[number]) for number, x in reaches.items()}
            boxes[node] = [cut.get(axis.var, side_of(axis)) for axis in node.stage.spatial]
        _, *producers = boxes
        kept = sum(math.prod(boxes[node]) * itemsize_of(node) for node in producers)
        count, machine = math.prod(map(ceil_div, self._sides, tile)), self._machine
        each = sum(self._works[node](box) for node, box in boxes.items())
        fetches = math.prod(boxes[producers[-1]][:-1]) + math.prod(tile[:-1])
        excess = max(kept / (machine.cache_bytes // 2), 2 * machine.cores / count, 1)
        tiles = math.prod(self._sides) / math.prod(tile)
        return excess, (each + fetches * _INPUT_LINE_STEPS) * tiles

    def _options(self, number: int) -> list[int]:
        side, axes = self._sides[number], self._head.stage.spatial
        reaches = [own.get(number) for own in self._members.values()]
        if None in reaches:
            return [side]
        if number < len(axes) - 1:
            # A register tile must divide an axis that is cut.
            has_product = any(is_product(node, self._machine) for node in self._members)
            return [n for n in _SIDES if n < side and not (has_product and side % n)] + [side]
        # A vector loop takes no test for positions before the first.
        is_cut = all(x and x.low >= 0 for x in reaches)
        lines = [n for n in _LINES if n < side and is_cut]
        return [*lines, *([side] if static(axes[-1].extent) is not None or not is_cut else [])]

    def cheapest(self) -> tuple[float, list[int]]:
        """The least steps of the stages together, and the sides of the tile that takes them."""
        options = list(map(self._options, range(len(self._sides))))
        tile = [own[0] for own in options]
        for last in [*range(len(tile) - 1, 0, -1), 1]:  # two axes at a time, from the innermost
            tiles = (
                [*tile[: last - 1], a, b, *tile[last + 1 :]]
                for a in options[last - 1]
                for b in options[last]
            )
            tile = min(tiles if tile[1:] else ([n] for n in options[0]), key=self.together)
        excess, cost = self.together(tile)
        return (cost if excess == 1 else math.inf), tile


def region_group(free: Sequence[Node], machine: Machine, may_join: Callable[[Node], bool]) -> Group:
    """The last of `free`, with those before it that are best computed for each of its tiles."""
    head, axes = free[-1], free[-1].stage.spatial
    best = Group([head])
    if not axes or max(map(bytes_of, free)) <= machine.cache_bytes // 4:
        return best
    members, gain = {head: {n: _Reach(axis, 1, 0, 0) for n, axis in enumerate(axes)}}, 0.0
    for node in reversed(free[:-1]):
        if not node.readers or not all(reader in members for reader in node.readers):
            continue
        try:
            found = _reaches(node, members)
        except _NoBox:
            continue
        if not (may_join(node) and may_join(head)) or not _is_worth_a_tile(node, machine):
            continue
        members[node] = found
        if any(
            epilogue_of(x) in members and _has_epilogue(x, machine) for x in {*free} - {*members}
        ):
            continue  # it would lose its place in that product's tile
        if len(members) == 2 and _has_epilogue(node, machine):
            continue
        costs = _Costs(members, machine)
        cost, tile = costs.cheapest()
        if (saved := costs.apart() - cost) < gain:
            break
        if static(axes[-1].extent) is None and tile[-1] == ANY_SIDE:
            last = [own.get(len(axes) - 1) for own in members.values()]
            tile[-1] *= all(x and x.low >= 0 for x in last)
        sizes = [0 if n == static(axis.extent) else n for axis, n in zip(axes, tile, strict=True)]
        tiled = {
            n: size
            for n, size in enumerate(sizes)
            if size and all(n in x for x in members.values())
        }
        if tiled:
            gain, best = saved, Group(sorted(members, key=lambda x: x.position), tiled)
    return best


def _is_worth_a_tile(node: Node, machine: Machine) -> bool:
    """Its lines fill vectors, it is too large for the cache, and it is no product's padding."""
    is_read_by_product = any(is_product(reader, machine) for reader in node.readers or ())
    if is_read_by_product and not (node.stage.reduction or node.producers):
        return False
    is_tiled = is_product(node, machine)
    # A chain of products gains only where it spares main memory.
    least = machine.cache_bytes * (4 if is_read_by_product or is_tiled else 0.25)
    return (is_tiled or side_of(node.stage.spatial[-1]) >= _SHORTEST) and bytes_of(node) > least
