"""Runs TVM's own primitive on a scratch copy, and checks its result against our plan."""

from tvm import ir, s_tir, sym, tirx
from tvm.ir import Expr, Var

from ._domain import Domain
from ._errors import Illegal
from ._expr import collect, static
from ._nest import Nest
from ._plan import Plan
from ._tree import Node, Tree

# Taken at import, before any override can be in force.
stock_reverse_compute_inline = s_tir.Schedule.reverse_compute_inline


def stock_result(func: tirx.PrimFunc, plan: Plan) -> s_tir.SBlockRealize | None:
    """The root that TVM's primitive makes, or None if it fails."""
    block = plan.producer.node.block
    if "auto_copy" in block.annotations and not isinstance(block.body, tirx.For):
        return None  # TVM dereferences the loop that it expects there
    try:
        scratch = s_tir.Schedule(func, error_render_level="none", enable_check=False)
        stock_reverse_compute_inline(scratch, _handle(scratch, plan.consumer.node))
    except Exception:  # its internal checks raise any type
        return None
    return scratch.mod["main"].body


def is_right(root: s_tir.SBlockRealize, func: tirx.PrimFunc, plan: Plan) -> bool:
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
    outer = Nest(plan.tree.root, consumer.node.owner) if consumer.node.owner.parent else ours
    wanted = ours.conditions + [ours.lower(c) for c in plan.guard]
    wanted += [outer.lower(c) for c in plan.predicate]
    planned, actual = Domain(ours.box, wanted), Domain(ours.box, theirs.conditions)
    used = [var for var in plan.values if any(var.same_as(v) for v in collect(consumer.body, Var))]
    return (
        all(var in values for var in used)
        and _implies(actual, wanted)
        and _implies(planned, theirs.conditions)
        and (
            Domain(producer.box, plan.guard).agree(
                [values[var] for var in used], [plan.values[var] for var in used]
            )
            or planned.agree(
                [ours.lower(values[var]) for var in used],
                [ours.lower(plan.values[var]) for var in used],
            )
        )
    )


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


def _handle(sch: s_tir.Schedule, node: Node) -> s_tir.schedule.SBlockRV:
    """A handle to the block at the same place, since names need not be unique."""
    root = node.path[0]
    if sum(n.is_block and n.name == node.name for n in root.walk()) == 1:
        return sch.get_sblock(node.name)
    if node is root:
        raise LookupError(node.name)
    siblings = _handle(sch, node.owner)
    return next(rv for rv in sch.get_child_blocks(siblings) if sch.get(rv).same_as(node.block))
