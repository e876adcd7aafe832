"""Builds the statements that carry out a plan."""

import functools
from collections.abc import Iterable

import tvm_ffi
from tvm import ir, s_tir, tirx
from tvm.ir import Expr, Var

from ..._tirkit import cast, conjuncts, dtype_of, sequence, static, substitute, tir, with_fields
from ..._tirkit.solver import (
    Domain,
    NotAffine,
    collect,
    conjunction,
    invert,
    mentions,
    replace_loads,
    same,
    with_fresh_lets,
)
from ._errors import Illegal
from ._fence import fence
from ._lowering import is_miscompiled
from ._nest import axes, placeholders
from ._plan import Plan
from ._tree import Access, Edit, Node, Tree


def rewrite(plan: Plan) -> s_tir.SBlockRealize:
    """The function's new root. Blocks and loops keep their order and their variables."""
    try:
        root = _Rewriter(plan).root()
    except NotAffine:
        name = plan.producer.buffer.name
        raise Illegal(f"a writer's index into buffer '{name}' is not quasi-affine") from None
    if collect(list(plan.values.values()), (tirx.FloorDiv, tirx.FloorMod)):
        moved = {access.buffer for access in plan.tree.within(plan.consumer.node)}
        for access in Tree(root).accesses:
            if access.buffer in moved and is_miscompiled(access.node, access.indices or []):
                raise Illegal(
                    f"TVM would miscompile the index into buffer '{access.buffer.name}' in the "
                    f"loops of block '{plan.producer.node.name}'"
                )
    return root


def epilogue_name(plan: Plan) -> str:
    """The name of the block that finishes a reduction."""
    taken = {block.name for block in plan.tree.blocks}
    name = f"{plan.producer.node.name}_epilogue"
    while name in taken:
        name += "_"
    return name


class _Rewriter:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.tree: Tree = plan.tree
        self.producer, self.consumer = plan.producer, plan.consumer
        self.buffer = plan.producer.buffer
        self.output = plan.consumer.store.buffer
        self.edits: dict[Node, Edit] = {plan.consumer.node: lambda _: None}
        self.accumulators: list[Var] = []
        self.buffers = {access.buffer: access.buffer for access in self.tree.accesses}

    def root(self) -> s_tir.SBlockRealize:
        producer = self.producer
        reads_itself = any(not use.writes for use in producer.uses) and producer.initial is None
        partial = None
        if producer.reduction is not None or reads_itself or len(producer.writers) > 1:
            partial = self._move_partial_results()
        if producer.reduction is not None:
            self._add_epilogue(producer.reduction, partial)
        else:
            self._replace_store(partial)
        changed = {block for writer in producer.writers for block in writer.path if block.is_block}
        for block in changed:
            self.edits[block] = functools.partial(self._update_block, block)
        return self.tree.rebuild(self.edits)

    def _consume(self, value: Expr) -> tir.Stmt:
        """The consumer's body for the element that the producer has just finished."""
        plan = self.plan
        # Each load gets the whole value: the vectorizer breaks a `Bind` that it has to scalarize.
        body = substitute(self.consumer.body, plan.values)
        body = replace_loads(body, self.buffer, lambda _: with_fresh_lets(value))
        body = _guarded([c for c in plan.guard if mentions(c, plan.free)], body)
        for var, span in reversed(plan.free.items()):
            body = tir.For(var, span.min, span.extent, tir.ForKind.SERIAL, body)
        # A condition inside the block, unlike a predicate, leaves the block's bindings affine,
        # which `reorder` and `blockize` require.
        outer = [c for c in plan.guard if not mentions(c, plan.free)]
        return _guarded(outer, body)

    def _replace_store(self, partial: Expr | None) -> None:
        producer = self.producer
        value = producer.store.node.stmt.value
        if producer.initial is not None:
            first = producer.initial.value
            value = replace_loads(value, self.buffer, lambda _: with_fresh_lets(first))
            self.edits[producer.node.children[0]] = lambda _: None
        elif partial is not None:
            value = replace_loads(value, self.buffer, lambda _: partial)
        self.edits[producer.store.node] = lambda _: self._consume(value)

    def _move_partial_results(self) -> Expr:
        """Give the values that are not final yet a new home, and return the load of the last."""
        producer = self.producer
        if self._one_at_a_time():
            accumulator = tirx.decl_buffer(
                (1,), self.buffer.dtype, f"{self.buffer.name}_acc", scope="local", layout=None
            )
            self.accumulators.append(accumulator)
            self.buffers[accumulator] = accumulator
        else:
            self._check_output_has_room()
        for node in dict.fromkeys(use.node for use in producer.uses):
            self.edits[node] = self._redirect
        return self._home(producer.indices)

    def _one_at_a_time(self) -> bool:
        """Whether each element is finished before the next is begun."""
        producer = self.producer
        if producer.reduction is None or len(producer.writers) > 1:
            return False
        return producer.node.block.init is not None and all(
            static(loop.stmt.extent) == 1 for loop in producer.spatial_loops()
        )

    def _check_output_has_room(self) -> None:
        plan, producer, consumer = self.plan, self.producer, self.consumer
        placeholder = list(placeholders(producer.shape))
        if str(self.output.dtype) != str(self.buffer.dtype):
            reason = "has another type"
        elif producer.has_threads:
            reason = "would be shared by the threads of the reduction"
        elif plan.free or not isinstance(consumer.body, tir.BufferStore):
            reason = "does not get exactly one store for each"
        elif any(load.buffer.same_as(self.output) for load in consumer.loads):
            reason = "is still to be read"
        elif not consumer.stores_once() or any(
            mentions(index, self.buffers) for index in consumer.body.indices
        ):
            reason = "may not have a place for each"
        elif plan.predicate or (plan.guard and not all(map(self._is_own_update, producer.uses))):
            reason = "has a place for only some"
        elif invert(producer.indices, producer.box, placeholder, producer.shape).free:
            reason = "may not have a place for each"
        else:
            return
        raise Illegal(
            f"block '{producer.node.name}' keeps several partial results at a time, and buffer "
            f"'{self.output.name}', which would have to hold them, {reason}"
        )

    def _is_own_update(self, use: Access) -> bool:
        stmt = use.node.stmt
        return isinstance(stmt, tir.BufferStore) and stmt.buffer.same_as(self.buffer)

    def _translate(self, exprs: Iterable[Expr], element: list[Expr]) -> list[Expr]:
        """Restate expressions of the producer's iterators for any element of its buffer."""
        producer = self.producer
        if same(element, producer.indices):
            return list(exprs)
        inverse = invert(producer.indices, producer.box, element, producer.shape)
        return [substitute(expr, inverse.values) for expr in exprs]

    def _home(self, element: Iterable[Expr]) -> Expr:
        if self.accumulators:
            return self.accumulators[0][0]
        indices = [substitute(index, self.plan.values) for index in self.consumer.body.indices]
        return tirx.BufferLoad(self.output, self._translate(indices, list(element)))

    def _redirect(self, stmt: tir.Stmt) -> tir.Stmt:
        stmt = replace_loads(stmt, self.buffer, lambda load: self._home(load.indices))

        def store(old: tir.BufferStore) -> tir.Stmt:
            if not old.buffer.same_as(self.buffer):
                return old
            home = self._home(old.indices)
            new = tir.store(home.source, old.value, home.indices)
            if self.accumulators:
                return new
            return _guarded(self._translate(self.plan.guard, list(old.indices)), new)

        return tvm_ffi.structural_map(stmt, (tir.BufferStore, store))

    def _add_epilogue(self, reduction: Node, partial: Expr) -> None:
        """Put the consumer in a block of its own, after the outermost loop of the reduction.

        A test for the last step inside the reduction would not survive `split` and `reorder`.
        """
        producer = self.producer
        loops = [loop.stmt for loop in producer.spatial_loops()]
        pairs = zip(producer.node.block.iter_vars, producer.node.stmt.iter_values, strict=True)
        spatial = [(axis, value) for axis, value in pairs if axis.var not in producer.reduced]
        old = [*(axis.var for axis, _ in spatial), *(loop.loop_var for loop in loops)]
        fresh = {var: Var(var.name, var.ty) for var in old}
        block = s_tir.SBlock(
            [tirx.IterVar(axis.dom, fresh[axis.var], axis.DataPar) for axis, _ in spatial],
            [],
            [],
            epilogue_name(self.plan),
            substitute(_guarded(producer.conditions, self._consume(partial)), fresh),
        )
        predicate = conjunction(producer.spatial_predicate() + self.plan.predicate)
        bindings = [substitute(value, fresh) for _, value in spatial]
        nest = self._with_regions(
            s_tir.SBlockRealize(bindings, substitute(predicate, fresh), block)
        )
        for loop in reversed(loops):
            start, extent = substitute(loop.min, fresh), substitute(loop.extent, fresh)
            thread = loop.thread_binding
            if thread is not None:
                var = Var(thread.var.name, thread.var.ty)
                thread = tirx.IterVar(thread.dom, var, thread.iter_type, thread.thread_tag)
            nest = tir.For(fresh[loop.loop_var], start, extent, loop.kind, nest, thread)
        around = [*axes(reduction.owner)] + [
            node.stmt.loop_var
            for node in reduction.below(reduction.owner)
            if node.is_loop and static(node.stmt.extent) != 1
        ]
        lanes = around if self.accumulators else []
        self.edits[reduction] = lambda stmt: fence(lanes, sequence([stmt, nest]))

    def _update_block(self, node: Node, realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        """Bring a block's allocations, regions and predicate in line with its new body."""
        block = realize.block
        allocated = [buffer for buffer in block.alloc_buffers if not buffer.same_as(self.buffer)]
        if node is self.producer.node.owner:
            allocated += self.accumulators
        realize = with_fields(realize, alloc_buffers=allocated)
        if node.contains(self.consumer.node):  # it did all of this before, in another order
            reads = [region for region in block.reads if not region.source.same_as(self.buffer)]
            writes = [region for region in block.writes if not region.source.same_as(self.buffer)]
            return with_fields(realize, reads=reads, writes=writes)
        realize = self._with_regions(realize)
        if node is self.producer.node and self.producer.reduction is None and self.plan.predicate:
            predicate = conjunction(conjuncts(realize.predicate) + self.plan.predicate)
            return s_tir.SBlockRealize(realize.iter_values, predicate, realize.block)
        return realize

    def _with_regions(self, realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        own = {*realize.block.alloc_buffers}
        known = {buffer: buffer for buffer in self.buffers if buffer not in own}
        reads, writes = s_tir.analysis.get_sblock_read_write_region(realize.block, known)
        if not any(load.buffer.same_as(self.output) for load in self.consumer.loads):
            # As in a reduction block, the partial results in the output do not count as a read.
            # If they did, TVM would refuse to parallelize any loop around the block.
            reads = [region for region in reads if not region.source.same_as(self.output)]
        if self.plan.guard:
            domain = Domain({axis.var: axis.dom for axis in realize.block.iter_vars})
            reads, writes = ([_clamped(r, domain) for r in side] for side in (reads, writes))
        return with_fields(realize, reads=reads, writes=writes)


def _clamped(region: ir.TensorRegion, domain: Domain) -> ir.TensorRegion:
    """The region, kept inside its buffer where the guard is false. `cache_write` copies it all."""
    spans = []
    for span, size in zip(region.region, region.source.shape, strict=True):
        start, last = span.min, cast(size, dtype_of(span.min)) - span.extent
        if not domain.holds(span.min >= 0):
            start = tirx.max(start, 0)
        if not domain.holds(span.min <= last):
            start = tirx.min(start, last)
        spans.append(ir.Range.from_min_extent(start, span.extent))
    return tirx.BufferRegion(region.source, spans)


def _guarded(conditions: list[Expr], stmt: tir.Stmt) -> tir.Stmt:
    return tir.IfThenElse(conjunction(conditions), stmt, None) if conditions else stmt
