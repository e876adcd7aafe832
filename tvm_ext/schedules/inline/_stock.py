"""Runs TVM's own primitive on a scratch copy, and checks its result against our plan."""

import inspect

from tvm import ir, s_tir, sym
from tvm.ir import Expr, Var

from ..._tirkit import static, substitute, tir
from ..._tirkit.solver import Domain, NotAffine, invert, variables
from ._errors import Illegal
from ._nest import Nest
from ._plan import Plan
from ._state import handle_of
from ._tree import Tree

stock_reverse_compute_inline = inspect.unwrap(s_tir.Schedule.reverse_compute_inline)


def stock_result(func: tir.PrimFunc, plan: Plan) -> s_tir.SBlockRealize | None:
    """The root that TVM's primitive makes, or None if it fails."""
    block = plan.producer.node.block
    if "auto_copy" in block.annotations and not isinstance(block.body, tir.For):
        return None  # TVM dereferences the loop that it expects there
    try:
        scratch = s_tir.Schedule(func, error_render_level="none", enable_check=False)
        stock_reverse_compute_inline(scratch, handle_of(scratch, "main", plan.consumer.node))
    except Exception:  # its internal checks raise any type
        return None
    return scratch.mod["main"].body


def is_right(root: s_tir.SBlockRealize, func: tir.PrimFunc, plan: Plan) -> bool:
    """Whether TVM's result provably makes the plan's stores, and no others."""
    producer, consumer = plan.producer, plan.consumer
    if plan.free or producer.reduction is not None or len(producer.writers) > 1:
        return False
    # TVM applies the consumer to the init as well as to the update, which only a copy survives.
    if producer.initial is not None and not isinstance(
        consumer.store.node.stmt.value, ir.TensorLoad
    ):
        return False
    if not s_tir.analysis.verify_well_formed(func.with_body(root), assert_mode=False):
        return False  # such as a `Let` that now stands twice
    tree = Tree(root)
    survivors = [block for block in plan.tree.blocks if block is not consumer.node]
    if tree.uses(producer.buffer) or len(tree.blocks) != len(survivors):
        return False
    block = tree.blocks[survivors.index(producer.node)]
    stores = [a for a in tree.within(block) if a.writes and a.buffer.same_as(consumer.store.buffer)]
    values = _stock_values(plan)
    if not stores or values is None:
        return False
    try:
        theirs = Nest(tree.root, stores[-1].node)
        ours = Nest(plan.tree.root, producer.store.node)
    except Illegal:
        return False
    wanted = ours.conditions + [ours.lower(c) for c in plan.guard + plan.predicate]
    planned, actual = Domain(ours.box, wanted), Domain(ours.box, theirs.conditions)
    if not (_implies(actual, wanted) and _implies(planned, theirs.conditions)):
        return False
    used = [var for var in variables(consumer.body) if var in plan.values]
    if any(var not in values for var in used):
        return False
    got, right = [values[var] for var in used], [plan.values[var] for var in used]
    return (
        Domain(producer.box, plan.guard).agree(got, right)
        or _undoes_read(plan, got, used)
        or planned.agree(map(ours.lower, got), map(ours.lower, right))
    )


def _undoes_read(plan: Plan, values: list[Expr], iterators: list[Var]) -> bool:
    """Whether the values, at the element that a point reads, are that point's iterators."""
    producer = plan.producer
    try:
        at_read = invert(producer.indices, producer.box, plan.read, producer.shape)
    except NotAffine:
        return False
    composed = [substitute(value, at_read.values) for value in values]
    return not at_read.free and Domain(plan.consumer.axes).agree(composed, iterators)


def _implies(domain: Domain, conditions: list[Expr]) -> bool:
    return all(
        any(ir.prim.expr_deep_equal(condition, fact) for fact in domain.facts)
        or domain.holds(condition)
        for condition in conditions
    )


def _stock_values(plan: Plan) -> dict[Var, Expr] | None:
    """What TVM substitutes for the consumer's iterators, by the two calls that it makes."""
    axes = plan.consumer.axes
    found = sym.detect_iter_map(
        plan.read, axes, check_level="nocheck", simplify_trivial_iterators=False
    )
    if len(found.indices) != len(plan.read):
        return None
    values = {var: span.min for var, span in axes.items() if static(span.extent) == 1}
    return values | dict(sym.inverse_affine_iter_map(found.indices, plan.producer.indices).items())
