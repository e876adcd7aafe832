"""Decides whether a consumer can be inlined, and which of its points each element feeds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tvm import ir
from tvm.ir import Expr, Var

from ..._tirkit import static, substitute, tir
from ..._tirkit.solver import (
    Domain,
    Inverse,
    NotAffine,
    conjunction,
    invert,
    mentions,
    reads_memory,
    same,
)
from ._consumer import Consumer
from ._dependence import Covered, check_dependences, updates_in_place
from ._errors import Illegal
from ._nest import Nest, visible
from ._producer import Producer
from ._tree import Node, Tree

# A read that cannot be inverted outright is searched for with a loop. Beyond this many times the
# work of the two blocks, the search costs more than the buffer that it saves.
_MAX_SEARCH_GROWTH = 3


@dataclass
class Plan:
    """A legal inlining.

    Where the producer has finished the element `producer.indices`, the consumer's body runs with
    its iterators set to `values`, once for each point of `free` at which `guard` holds.
    """

    tree: Tree
    producer: Producer
    consumer: Consumer
    read: list[Expr]
    values: dict[Var, Expr]
    free: dict[Var, ir.Range]
    guard: list[Expr]
    # Conditions on loops that the two blocks share, which the body of a block may not mention.
    predicate: list[Expr]


def make_plan(tree: Tree, node: Node, covered: Covered) -> Plan:
    """Plan to inline a block into the last of its producers, or raise `Illegal`."""
    consumer = Consumer(tree, node)
    writers = {
        (load.buffer, use.node.user): None
        for load in consumer.loads
        if not load.buffer.same_as(consumer.store.buffer)
        for use in tree.uses(load.buffer)
        if use.writes and use.node.position < node.position and not use.node.contains(node)
    }
    if not writers:
        raise Illegal("no earlier block writes a buffer that it reads")
    # Only the last writer sees the other inputs complete. It may have several results.
    last = max(block.position for _, block in writers)
    candidates = [buffer for buffer, block in writers if block.position == last]
    refusals = []
    for buffer in candidates:
        try:
            return _plan_for(tree, Producer(tree, buffer, node), consumer, covered)
        except Illegal as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _plan_for(tree: Tree, producer: Producer, consumer: Consumer, covered: Covered) -> Plan:
    if producer.reduction is not None and producer.reduction.contains(consumer.node):
        raise Illegal(f"it runs inside the reduction of block '{producer.node.name}'")
    scope = consumer.node.owner
    shared = [n for n in consumer.node.below(scope) if n.is_loop and n.contains(producer.node)]
    try:
        return _Planner(tree, scope, producer, consumer, covered).plan()
    except Illegal:
        # Inputs that are made tile by tile are complete only within one run of the shared loops.
        if not shared or not shared[-1].contains(producer.writers[0]):
            raise
        return _Planner(tree, shared[-1], producer, consumer, covered).plan()


class _Planner:
    """Plans a move that stays within one run of the body of `top`."""

    def __init__(
        self, tree: Tree, top: Node, producer: Producer, consumer: Consumer, covered: Covered
    ) -> None:
        self.tree, self.top, self.covered = tree, top, covered
        self.producer, self.consumer = producer, consumer
        self.producer_name = f"block '{producer.node.name}'"
        self.buffer_name = f"buffer '{producer.buffer.name}' of {self.producer_name}"
        self.outer = visible(top)
        self.stores = Nest(top, producer.store.node)
        self.runs = Nest(top, consumer.node)

    def plan(self) -> Plan:
        producer, consumer = self.producer, self.consumer
        check_dependences(self.tree, self.top, producer, consumer, self.covered)
        read = self._read()
        inverse = self._invert(read)
        conditions = self._consumer_domain()
        proved = self._check_cover(read)
        self._check_order(read)

        points = _size(consumer.axes.values())
        whole = proved and self.top.is_block and not (inverse.free or conditions)
        if whole and points is not None and points == _size(producer.box.values()):
            inverse.conditions.clear()  # each point has an element of its own, so none is left over

        shared = {var for var in self.outer if var not in producer.box}
        conditions = [substitute(c, inverse.values) for c in conditions]
        domain = Domain({**self.outer, **producer.box, **inverse.free}, producer.conditions)
        guard = domain.needed(inverse.conditions + conditions)
        values = dict(zip(inverse.values, domain.simplify(inverse.values.values()), strict=True))
        # The producer's loops may visit less than its iterators declare, as they do in a tile.
        runs = Domain({**self.outer, **self.stores.box, **inverse.free}, self.stores.conditions)
        predicate = [c for c in guard if mentions(c, shared)]
        guard = [c for c in guard if not mentions(c, shared)]
        predicate = runs.needed(self.stores.lower(c) for c in predicate)
        if predicate and (
            any(mentions(c, inverse.free) for c in predicate)
            or producer.node.owner is not consumer.node.owner
            or len(producer.writers) > 1
            or producer.store.node.below(producer.node)
        ):
            raise Illegal(f"it reads only a part of each tile that {self.producer_name} computes")
        self._check_search(inverse.free, guard)
        return Plan(self.tree, producer, consumer, read, values, inverse.free, guard, predicate)

    def _read(self) -> list[Expr]:
        """The element that a point of the consumer reads."""
        consumer = self.consumer
        loads = [load for load in consumer.loads if load.buffer.same_as(self.producer.buffer)]
        read = loads[0].indices or []
        domain = Domain(consumer.axes, consumer.conditions)
        if not all(domain.agree(load.indices or [], read) for load in loads[1:]):
            raise Illegal(f"it reads more than one element of {self.buffer_name} at a time")
        if any(map(reads_memory, read)):
            raise Illegal(f"the element of {self.buffer_name} that it reads depends on data")
        if any(mentions(index, consumer.locals) for index in read):
            raise Illegal(f"its index into {self.buffer_name} is not made of its iterators alone")
        return read

    def _invert(self, read: list[Expr]) -> Inverse:
        try:
            return invert(read, self.consumer.axes, self.producer.indices, self.producer.shape)
        except NotAffine:
            raise Illegal(f"its index into {self.buffer_name} is not quasi-affine") from None

    def _consumer_domain(self) -> list[Expr]:
        """The conditions on its iterators under which the consumer runs at all."""
        consumer, runs = self.consumer, self.runs
        iterators = list(consumer.axes)
        if any(map(reads_memory, runs.conditions)):
            raise Illegal("whether it runs depends on data")
        try:
            sizes = [span.extent for span in consumer.axes.values()]
            inverse = runs.solve(iterators, iterators, sizes)
        except NotAffine:
            raise Illegal("its bindings are not quasi-affine") from None
        domain = Domain({**self.outer, **consumer.axes})
        if not inverse.free:
            return consumer.conditions + domain.needed(inverse.conditions)
        if updates_in_place(self.tree, consumer.node):
            raise Illegal("it updates its output, and its loops may visit a point more than once")
        tied = [c for c in inverse.conditions if mentions(c, inverse.free)]
        rest = [c for c in inverse.conditions if not mentions(c, inverse.free)]
        if tied and not domain.where(rest).holds(conjunction(tied), exists=inverse.free):
            raise Illegal("its loops visit some points more than once, and maybe others never")
        rest += [span.extent > 0 for span in inverse.free.values()]
        return consumer.conditions + domain.needed(rest)

    def _check_cover(self, read: list[Expr]) -> bool:
        """Each point of the consumer needs a store to attach to. Returns whether that is proved."""
        producer, consumer, runs = self.producer, self.consumer, self.runs
        elements = [Var("x", index.ty) for index in read]
        try:
            written = self.stores.solve(producer.indices, elements, producer.shape)
        except NotAffine:
            raise Illegal(f"the index into {self.buffer_name} is not quasi-affine") from None
        self._check_repeats(written)
        wanted = {x: runs.lower(index) for x, index in zip(elements, read, strict=True)}
        facts = runs.conditions + [runs.lower(c) for c in consumer.conditions]
        domain = Domain({**self.outer, **runs.box}, facts)
        # Loops that the conditions do not mention, a reduction's above all, only repeat the store.
        tied = {
            var: span
            for var, span in written.free.items()
            if any(mentions(c, {var}) for c in written.conditions)
        }
        claims = [substitute(c, wanted) for c in written.conditions]
        if tied:
            claims = [conjunction(claims)]
        verdicts = [domain.holds(claim, exists=tied) for claim in claims]
        if all(verdicts):
            return True
        # Otherwise the original uses memory that nothing wrote, unless it drops the value or
        # finds it there from an earlier run.
        if (
            False in verdicts
            or not consumer.always_reads(producer.buffer)
            or self.tree.allocations[producer.buffer] is not self.top
        ):
            raise Illegal(f"some of its points may read no element of {self.buffer_name}")
        return False

    def _check_repeats(self, written: Inverse) -> None:
        """A producer that computes an element again has to get the same value again."""
        producer = self.producer
        loops = list(self.stores.box)
        if producer.reduction is not None:
            loops = [n.stmt.loop_var for n in producer.reduction.below(self.top) if n.is_loop]
        if not any(mentions(written.values[var], written.free) for var in loops):
            return
        nest = next(n for n in producer.store.node.below(self.top) if n.is_loop)
        for block in [*(n for n in nest.walk() if n.is_block), self.consumer.node]:
            if block.is_leaf and updates_in_place(self.tree, block):
                raise Illegal(
                    f"{self.producer_name} may compute an element more than once, and block "
                    f"'{block.name}' updates a buffer in place"
                )
        inputs = {self.tree.storage(a.buffer) for a in self.tree.within(producer.node)}
        for access in self.tree.within(nest):
            later = access.node.position > producer.store.node.position
            foreign = not producer.node.contains(access.node)
            if access.writes and later and foreign and self.tree.storage(access.buffer) in inputs:
                raise Illegal(
                    f"{self.producer_name} may compute an element more than once, and block "
                    f"'{access.node.owner.name}' changes its input in between"
                )

    def _check_order(self, read: list[Expr]) -> None:
        """If two points may store to one element, the later one has to stay the later one."""
        if self.consumer.stores_once():
            return
        if not (
            self.producer.reduction is None
            and same([self.runs.lower(index) for index in read], self.runs.box)
            and same([self.stores.lower(i) for i in self.producer.indices], self.stores.box)
            and all(
                node.stmt.kind == tir.ForKind.SERIAL
                for node in self.producer.store.node.below(self.top)
                if node.is_loop
            )
        ):
            raise Illegal(
                f"it may store to an element of buffer '{self.consumer.store.buffer.name}' more "
                f"than once, and the loops of {self.producer_name} would change the order"
            )

    def _check_search(self, free: dict[Var, ir.Range], guard: list[Expr]) -> None:
        searched = [span for var, span in free.items() if any(mentions(c, {var}) for c in guard)]
        if not searched:
            return
        elements, points = _size(self.producer.box.values()), _size(self.consumer.axes.values())
        steps = _size(free.values())
        if elements is None or points is None or steps is None:
            bounded = _size(searched) is not None
        else:
            bounded = elements * steps <= _MAX_SEARCH_GROWTH * (elements + points)
        if not bounded:
            raise Illegal(
                f"finding the points that read an element of {self.buffer_name} would take a "
                f"search of over {_MAX_SEARCH_GROWTH} times the work"
            )


def _size(ranges: Iterable[ir.Range]) -> int | None:
    extents: list[Any] = [static(span.extent) for span in ranges]
    return None if None in extents else math.prod(extents)
