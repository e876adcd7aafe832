"""Inlines every block for which that is legal and pays."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import tvm
from tvm import ir, s_tir, tirx
from tvm.ir import Expr, Var
from tvm.s_tir.schedule import SBlockRV

from ..._tirkit import OPERATOR, is_choice, static, substitute, tir
from ..._tirkit.solver import collect, reads_memory, same, variables
from . import _state
from ._consumer import always_loads
from ._errors import InlineError
from ._lowering import is_miscompiled
from ._nest import axes, is_injective
from ._primitive import Step, commit, prepare
from ._record import KEY
from ._rewrite import epilogue_name
from ._tree import Access, Node, Tree

# Inlining may copy an expression only while the result has at most this many operations. Without
# a bound, a chain of squares or of reshapes doubles at each link. Fused activations and
# normalizations have a few dozen.
_MAX_COPIED_OPERATIONS = 256
_FEW, _ANY_EXTENT = 32, 256  # a gather of one in so many, and what stands for a symbolic extent


KEEP = "tvm_ext.keep"  # a block with an annotation that starts with this is never inlined


def inline_all(sch: s_tir.Schedule, *, epilogues: bool = True) -> None:
    """Inline what is legal and profitable, in the function that the schedule works on.

    If it works on none, every function is treated. Only blocks that have not been scheduled are
    removed. Nothing but a plain copy or the few elements of a gather is ever computed twice, and no
    store gains a condition or a loop.
    With `epilogues=False`, nothing is inlined into the loops of a reduction that it follows.

    A block with the annotation `tvm_ext.op`, or one that starts with `tvm_ext.keep`, is left as
    it is. Other `tvm_ext.` annotations pass to the block that takes over the work.
    """
    chosen = sch.func_working_on
    for function, _ in _state.roots(sch):
        if chosen is None or function.name_hint == chosen.name_hint:
            _Inliner(sch, function, epilogues).run()


def inline_forward(sch: s_tir.Schedule) -> None:
    """The forward steps of `inline_all` in the function `main`. They are far quicker to check."""
    _Inliner(sch, sch.mod.get_global_var("main"), epilogues=False).run_forward()


def InlineAll(*, epilogues: bool = True) -> tvm.transform.Pass:
    """A module pass: `inline_all` on each PrimFunc that is not marked `tirx.is_scheduled`."""

    def transform(mod: ir.IRModule, _context: tvm.transform.PassContext) -> ir.IRModule:
        result = mod.clone()
        for name, func in mod.functions_items():
            if not isinstance(func, tir.PrimFunc) or func.attrs.get("tirx.is_scheduled"):
                continue
            if isinstance(func.body, s_tir.SBlockRealize):
                sch = s_tir.Schedule(func)
                inline_all(sch, epilogues=epilogues)
                result[name] = sch.mod["main"]
        return result

    return tvm.transform.module_pass(transform, opt_level=0, name="tvm_ext.InlineAll")


class _Inliner:
    def __init__(self, sch: s_tir.Schedule, function: ir.GlobalVar, epilogues: bool) -> None:
        self.sch, self.function, self.epilogues = sch, function, epilogues
        self.tree = Tree(sch.mod[function].body)

    def run(self) -> None:
        # Forward first: it keeps the loops of the consumer, whose stores are contiguous.
        while self._sweep(self._forward) | self._sweep(self._reverse):
            pass

    def run_forward(self) -> None:
        while self._sweep(self._forward):
            pass

    def _sweep(self, attempt: Callable[[Node], bool]) -> bool:
        changed, number = False, 1
        while number < len(self.tree.blocks):
            node = self.tree.blocks[number]
            if self._is_removable(node) and attempt(node):
                self.tree.update(self.sch.mod[self.function].body, node)
                changed = True
            else:
                number += 1
        return changed

    def _is_removable(self, node: Node) -> bool:
        block = node.block
        return (
            node.owner is self.tree.root
            and not _is_kept(node)
            and "schedule_rule" not in block.annotations
            and isinstance(block.body, tir.BufferStore)
            and block.init is None
            and all(axis.iter_type == axis.DataPar for axis in block.iter_vars)
            and self._is_unique(node)
            and _is_unscheduled(node)
        )

    def _is_unique(self, node: Node) -> bool:
        """Whether the block, or else the root, can be looked up by name."""
        names = [block.name for block in self.tree.blocks]
        return names.count(node.name) == 1 or names.count(self.tree.root.name) == 1

    def _handle(self, node: Node) -> SBlockRV:
        return _state.handle_of(self.sch, self.function.name_hint, node)

    def _forward(self, node: Node) -> bool:
        tree, store = self.tree, node.block.body
        loads = [use for use in tree.uses(store.buffer) if not node.contains(use.node)]
        readers = list(dict.fromkeys(load.node.user for load in loads))
        if not (
            loads
            and tree.allocations.get(store.buffer) is tree.root
            and not any(load.writes or load.node.position < node.position for load in loads)
            and all(reader.owner is tree.root and not _is_kept(reader) for reader in readers)
            and tree.root not in readers
            and _fills_buffer(node)
            and self._inputs_are_final(node)
            and _forward_pays(store, loads)
            and not any(is_miscompiled(load.node, _composed(store, load)) for load in loads)
        ):
            return False
        length = _state.trace_length(self.sch)
        marks = _marks(node)
        heirs = [self._handle(reader) for reader in readers] if marks else []
        try:
            self.sch.compute_inline(self._handle(node))
        except (RuntimeError, TypeError, ValueError):  # a refusal, or one of TVM's internal checks
            _state.truncate_trace(self.sch, length)
            return False
        for heir in heirs:
            self._annotate(heir, marks)
        return True

    def _inputs_are_final(self, node: Node) -> bool:
        """Whether the block's value would be the same if it were computed later."""
        return all(
            access.indices is not None
            and not any(
                use.writes and use.node.position > node.position
                for use in self.tree.uses(access.buffer)
            )
            for access in self.tree.within(node)
            if not access.writes or access.indices is None
        )

    def _reverse(self, node: Node) -> bool:
        if not self._has_producer(node):
            return False
        length = _state.trace_length(self.sch)
        with contextlib.suppress(InlineError):
            step = prepare(self.sch, self._handle(node))
            if self._reverse_pays(step):
                producer, marks = step.plan.producer, _marks(node)
                heir = self._handle(producer.node) if marks and not producer.reduction else None
                commit(self.sch, step)
                if marks:
                    name = epilogue_name(step.plan)
                    self._annotate(
                        heir or self.sch.get_sblock(name, self.function.name_hint), marks
                    )
                return True
        _state.truncate_trace(self.sch, length)
        return False

    def _has_producer(self, node: Node) -> bool:
        """A quick test that spares most blocks the analysis."""
        for load in {use.buffer: use for use in self.tree.within(node)}.values():
            if load.writes or load.buffer not in self.tree.allocations:
                continue
            others = {use.node.user for use in self.tree.uses(load.buffer)} - {node}
            if others and all(
                any(region.source.same_as(load.buffer) for region in other.block.writes)
                and not _is_kept(other)
                and (self.epilogues or other.block.init is None)
                and not self._copies_too_much(node, other, load.buffer)
                for other in others
            ):
                return True
        return False

    def _copies_too_much(self, consumer: Node, producer: Node, buffer: Var) -> bool:
        store = producer.block.body
        if producer.block.init is not None or not isinstance(store, tir.BufferStore):
            return False
        copies = sum(load.buffer.same_as(buffer) for load in self.tree.within(consumer))
        return copies > 1 and (copies - 1) * _operations(store.value) > _MAX_COPIED_OPERATIONS

    def _reverse_pays(self, step: Step) -> bool:
        plan = step.plan
        producer, consumer = plan.producer, plan.consumer
        if plan.guard or plan.predicate or plan.free or producer.node.owner is not plan.tree.root:
            return False
        if any(map(_is_kept, producer.writers)) or not self._is_unique(producer.node):
            return False
        # A local buffer is an accumulator already: the consumer is an epilogue from before.
        if producer.reduction and (not self.epilogues or producer.buffer.scope() == "local"):
            return False
        copies = sum(load.buffer.same_as(producer.buffer) for load in consumer.loads)
        value = 1 if producer.reduction else _operations(producer.store.node.stmt.value)
        indices = sum(_operations(plan.values.get(v, v)) for v in collect(consumer.body, Var))
        if max((copies - 1) * value, indices) > _MAX_COPIED_OPERATIONS:
            return False
        # TVM cannot prove which elements a store such as a roll's covers, and would then refuse
        # `compute_at` and `cache_write` on any block of the function.
        if any(not use.writes for use in plan.tree.uses(consumer.store.buffer)):
            return all(isinstance(value, Var | tirx.IntImm) for value in plan.values.values())
        return True

    def _annotate(self, block: SBlockRV, marks: dict[str, Any]) -> None:
        for key, value in marks.items():
            self.sch.annotate(block, key, value)


def _is_kept(node: Node) -> bool:
    return any(key == OPERATOR or key.startswith(KEEP) for key in node.block.annotations)


def _marks(node: Node) -> dict[str, Any]:
    annotations = sorted(node.block.annotations.items(), key=lambda item: item[0])
    return {key: value for key, value in annotations if key.startswith("tvm_ext.") and key != KEY}


def _is_unscheduled(node: Node) -> bool:
    """Whether the block has plain serial loops of its own, one for each iterator."""
    path = node.below(node.owner)
    if path and isinstance(path[0].stmt, tir.SeqStmt):
        path = path[1:]
    if not all(
        n.is_loop and n.stmt.kind == tir.ForKind.SERIAL and not n.stmt.annotations for n in path
    ):
        return False
    values = [value for value in node.stmt.iter_values if static(value) is None]
    loops = [
        n.stmt.loop_var for n in path if static(n.stmt.extent) != 1 or n.stmt.loop_var in {*values}
    ]
    return static(node.stmt.predicate) == 1 and same(values, loops)


def _fills_buffer(node: Node) -> bool:
    """Whether each iterator is one index of the store. TVM inverts anything else unchecked."""
    indices, iterators = list(node.block.body.indices), axes(node)
    if not indices:
        return not any(var in iterators for var in variables(node.block.body.value))
    return len(indices) == len(iterators) and all(
        index.same_as(var) or (static(index) == 0 and static(span.extent) == 1)
        for index, (var, span) in zip(indices, iterators.items(), strict=True)
    )


def _operations(expr: Expr) -> int:
    if isinstance(expr, Var | tirx.IntImm):
        return 0
    return sum(not isinstance(node, tirx.IntImm | tirx.FloatImm) for node in collect(expr, Expr))


def _forward_pays(store: tir.BufferStore, loads: list[Access]) -> bool:
    value = store.value
    if len(loads) > 1 and collect(value, tirx.Let):
        return False  # TVM would define the variable twice
    counts = Counter(collect(value, Var))
    size, copied = _operations(value), 0
    for load in loads:
        pairs = zip(store.indices, load.indices or [], strict=True)
        copied += size + sum((counts[var] - 1) * _operations(i) for var, i in pairs if counts[var])
    if copied - size > _MAX_COPIED_OPERATIONS:
        return False
    if _is_free(store):
        return True
    first = loads[0]
    if not all(
        load.node.user is first.node.user and same(load.indices or [], first.indices or [])
        for load in loads
    ):
        return False
    if any(map(reads_memory, first.indices or [])):
        return _picks_few(store, first)
    if not _reads_once(first):
        return False
    # Under a choice, such as a pad's, a costly value would no longer be computed in vectors.
    stmt = first.node.stmt
    return not collect(value, ir.Call) or (
        isinstance(stmt, tir.BufferStore | tir.Bind) and always_loads(stmt.value, store.buffer)
    )


def _picks_few(store: tir.BufferStore, load: Access) -> bool:
    """Whether a gather takes so few elements that they are best computed alone.

    Each index from data must go on being an index of a load, where it is checked.
    """
    reader, places = load.node.user, zip(store.indices, load.indices or [], strict=True)
    sources = collect(store.value, ir.TensorLoad)
    is_kept = all(
        any(own.same_as(var) for source in sources for own in source.indices)
        for var, index in places
        if reads_memory(index)
    )
    picked, made = (
        math.prod(static(extent) or _ANY_EXTENT for extent in extents)
        for extents in ([span.extent for span in axes(reader).values()], store.buffer.shape)
    )
    is_plain = isinstance(reader.block.body, tir.BufferStore) and _is_unscheduled(reader)
    has_choice = any(map(is_choice, collect(store.value, (ir.Call, tirx.Select))))
    return is_kept and is_plain and not has_choice and picked * _FEW <= made


def _composed(store: tir.BufferStore, load: Access) -> list[Expr]:
    """The indices that the stored value would use in the place of the load."""
    pairs = zip(store.indices, load.indices or [], strict=True)
    values = {var: index for var, index in pairs if isinstance(var, Var)}
    inner = collect(store.value, ir.TensorLoad)
    return [substitute(index, values) for source in inner for index in source.indices]


def _reads_once(load: Access) -> bool:
    reader = load.node.user
    if any(node.is_loop or isinstance(node.stmt, tir.While) for node in load.node.below(reader)):
        return False
    return _is_unscheduled(reader) and is_injective(load.indices or [], axes(reader), [])


def _is_free(store: tir.BufferStore) -> bool:
    """Whether computing the value costs no more than loading it: a constant, or a copy of rows."""
    value = store.value
    if isinstance(value, tirx.IntImm | tirx.FloatImm):
        return True
    if not isinstance(value, ir.TensorLoad):
        return False
    if any(
        collect(i, (tirx.FloorDiv, tirx.FloorMod, ir.TensorLoad, ir.Call)) for i in value.indices
    ):
        return False
    row = {*store.indices[-1:]} if len(store.indices) else set()
    return not any(var in row for var in variables(*list(value.indices)[:-1]))
