"""When a statement runs: the loops and conditions between it and an ancestor."""

from collections.abc import Iterable, Mapping, Sequence

from tvm import ir, sym, tirx
from tvm.ir import Expr, Var

from ..._tirkit import conjuncts, static, substitute, tir
from ..._tirkit.solver import Domain, Inverse, NotAffine, collect, invert, mentions
from ._errors import Illegal
from ._fence import is_fence
from ._tree import Node


class Nest:
    """The runs of `node` during one run of the body of `top`, in terms of loop variables.

    `box` is rectangular: a loop whose range varies is widened, and trimmed by a condition.
    """

    def __init__(self, top: Node, node: Node) -> None:
        self.box: dict[Var, ir.Range] = {}
        self.conditions: list[Expr] = []
        self.bindings: dict[Var, Expr] = {}
        self._locals: set[Var] = set()
        path = [*node.below(top), node]
        for step, child in zip(path, [*path[1:], None], strict=True):
            stmt = step.stmt
            if step.is_block:
                self.conditions += conjuncts(self.lower(stmt.predicate))
                for axis, value in zip(stmt.block.iter_vars, stmt.iter_values, strict=True):
                    self.bindings[axis.var] = self.lower(value)
            elif child is None:
                break
            elif step.is_loop and (stmt.step is None or static(stmt.step) == 1):
                self._add_loop(stmt)
            elif isinstance(stmt, tir.IfThenElse):
                taken = stmt.condition if child.position[-1] == 0 else tirx.Not(stmt.condition)
                self.conditions += [] if is_fence(taken) else conjuncts(self.lower(taken))
            elif isinstance(stmt, tir.SeqStmt):
                self._locals.update(s.var for s in stmt.seq if isinstance(s, tir.Bind))
            else:
                name = node.user.name
                raise Illegal(
                    f"block '{name}' runs under a {type(stmt).__name__} statement that is neither "
                    "a loop of step 1 nor a condition"
                )

    def lower(self, expr: Expr) -> Expr:
        """The expression, with the iterators of the blocks on the way replaced by their values."""
        return substitute(expr, self.bindings)

    def solve(
        self, indices: Sequence[Expr], targets: Sequence[Expr], nonempty: Iterable[Expr] = ()
    ) -> Inverse:
        """The runs at which the indices equal the targets. May raise `NotAffine`."""
        lowered = [self.lower(index) for index in indices]
        if self._locals and any(mentions(e, self._locals) for e in lowered + self.conditions):
            raise NotAffine
        inverse = invert(lowered, self.box, targets, nonempty)
        inverse.conditions += [substitute(c, inverse.values) for c in self.conditions]
        return inverse

    def _add_loop(self, loop: tir.For) -> None:
        var, start, extent = loop.loop_var, self.lower(loop.min), self.lower(loop.extent)
        if not (mentions(start, self.box) or mentions(extent, self.box)):
            self.box[var] = ir.Range.from_min_extent(start, extent)
            return
        outer = {v: sym.IntervalSet(r.min, r.min + r.extent - 1) for v, r in self.box.items()}
        analyzer = sym.Analyzer()
        first = analyzer.int_set(start, outer).min_value
        stop = analyzer.int_set(start + extent, outer).max_value
        if any(str(bound.ty) != str(var.ty) for bound in (first, stop)):  # an infinite bound
            raise Illegal(f"the range of loop '{var.name}' has no known bound")
        self.box[var] = ir.Range.from_min_extent(first, analyzer.simplify(stop - first))
        self.conditions += [var >= start, var < start + extent]


def axes(block: Node) -> dict[Var, ir.Range]:
    """The declared range of each of a block's iterators."""
    return {axis.var: axis.dom for axis in block.block.iter_vars}


def visible(node: Node) -> dict[Var, ir.Range]:
    """The ranges of the variables that an index inside `node` may use."""
    block = node.user
    box = axes(block)
    for loop in [*node.below(block), node]:
        if loop.is_loop:
            box[loop.stmt.loop_var] = ir.Range.from_min_extent(loop.stmt.min, loop.stmt.extent)
    return box


def placeholders(shape: Iterable[Expr]) -> dict[Var, ir.Range]:
    """Variables that range over the elements of a buffer."""
    return {Var(f"x{n}", size.ty): ir.Range(size) for n, size in enumerate(shape)}


def is_injective(indices: Sequence[Expr], box: Mapping[Var, ir.Range], facts: list[Expr]) -> bool:
    """Whether no two points of the box that satisfy the facts are known to share an element."""
    plain = {index for index in indices if isinstance(index, Var)}
    if all(var in plain or static(span.extent) in (0, 1) for var, span in box.items()):
        return True
    used = set(collect([*indices, *facts], Var))
    if any(var not in used and (static(span.extent) or 0) > 1 for var, span in box.items()):
        return False
    try:
        if not invert(indices, box, [Var("x", index.ty) for index in indices]).free:
            return True
    except NotAffine:
        pass
    twin = {var: Var(var.name, var.ty) for var in box}
    pairs = Domain(
        {**box, **{twin[var]: span for var, span in box.items()}},
        [*facts, *(substitute(fact, twin) for fact in facts)],
    )
    collide = pairs.where(tirx.EQ(index, substitute(index, twin)) for index in indices)
    return collide.agree(twin, twin.values())
