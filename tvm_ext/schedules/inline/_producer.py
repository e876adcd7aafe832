"""What writes the buffer between the two blocks, and where its elements become final."""

from tvm.ir import Expr, Var

from ..._tirkit import conjuncts, static, tir
from ..._tirkit.solver import Domain, NotAffine, mentions, same, variables
from ._errors import Illegal
from ._nest import Nest, axes, is_injective, placeholders, visible
from ._tree import Access, Node, Tree


class Producer:
    """The block that writes a buffer last, before `reader`. Any other use is `Illegal`.

    Other blocks may write the buffer first, as the init of a decomposed reduction does.
    """

    def __init__(self, tree: Tree, buffer: Var, reader: Node) -> None:
        uses = [use for use in tree.uses(buffer) if not reader.contains(use.node)]
        self.buffer = buffer
        self.uses = uses
        self.store = [use for use in uses if use.writes][-1]
        self.node = self.store.node.user
        self.writers = list(dict.fromkeys(use.node.owner for use in uses if use.writes))
        self._check_uses(tree, reader)
        self.indices: list[Expr] = list(self.store.node.stmt.indices)
        self.shape: list[Expr] = list(buffer.shape)
        block = self.node.block
        self.reduced = {axis.var for axis in block.iter_vars if axis.iter_type != axis.DataPar}
        # The variables that select the element. A block may also use those of blocks around it.
        used = variables(block.body)
        around = [visible(n) for n in self.node.below(reader.owner) if n.is_block or n.is_loop]
        fixed = axes(reader.owner)
        self.box = {v: s for box in around for v, s in box.items() if v in used and v not in fixed}
        self.box |= {v: s for v, s in visible(self.store.node).items() if v not in self.reduced}
        # The outermost loop of the reduction. An element is final once that loop has ended.
        self.reduction = self._reduction_loop()
        # The store of a reduction that has one step, which is then just an initial value.
        self.initial = block.init if self.reduction is None else None
        self._check_stores()

    @property
    def conditions(self) -> list[Expr]:
        """The conditions around the store inside the block, but for those on the reduction."""
        found = Nest(self.node, self.store.node).conditions
        return [condition for condition in found if not mentions(condition, self.reduced)]

    @property
    def has_threads(self) -> bool:
        """Whether a loop of the reduction is bound to threads."""
        feeding = self._feeding(reduced=True)
        loops = [node.stmt for node in self.node.below(self.node.owner) if node.is_loop]
        return any(loop.thread_binding is not None and loop.loop_var in feeding for loop in loops)

    def spatial_loops(self) -> list[Node]:
        """The loops inside the outermost reduction loop that select the element."""
        assert self.reduction is not None
        feeding = self._feeding(reduced=False)
        loops = [node for node in self.node.below(self.reduction) if node.is_loop]
        return [loop for loop in loops if loop.stmt.loop_var in feeding]

    def spatial_predicate(self) -> list[Expr]:
        """The terms of the block's predicate that do not trim the reduction."""
        feeding = self._feeding(reduced=True)
        return [c for c in conjuncts(self.node.stmt.predicate) if not mentions(c, feeding)]

    def _feeding(self, reduced: bool) -> dict[Var, None]:
        pairs = zip(self.node.block.iter_vars, self.node.stmt.iter_values, strict=True)
        return variables(*(value for axis, value in pairs if (axis.var in self.reduced) == reduced))

    def _check_uses(self, tree: Tree, reader: Node) -> None:
        name = f"buffer '{self.buffer.name}'"
        if self.buffer not in tree.allocations:
            raise Illegal(
                f"{name}, which block '{self.node.name}' writes, is an output or a view, "
                "and has to stay"
            )
        for use in self.uses:
            user = use.node.user
            if use.indices is None:
                raise Illegal(f"block '{user.name}' uses {name} opaquely")
            if user not in self.writers:
                raise Illegal(
                    f"block '{user.name}' also reads {name}, which block '{self.node.name}' writes"
                )
            if use.node.position > reader.position:
                raise Illegal(f"block '{user.name}' writes {name} after it is read")
            if user is reader.owner or not reader.owner.contains(user):
                raise Illegal(f"block '{user.name}', which writes {name}, is in another scope")

    def _reduction_loop(self) -> Node | None:
        name = f"block '{self.node.name}'"
        if any(a.iter_type not in (a.DataPar, a.CommReduce) for a in self.node.block.iter_vars):
            raise Illegal(f"{name} has an iterator that is neither spatial nor a reduction")
        for outer in self.node.path[:-1]:
            if outer.is_block and any(a.iter_type != a.DataPar for a in outer.block.iter_vars):
                raise Illegal(f"{name} does only a part of the reduction of block '{outer.name}'")
        feeding, spatial = self._feeding(reduced=True), self._feeding(reduced=False)
        path = self.node.below(self.node.owner)
        loops = [node for node in path if node.is_loop and node.stmt.loop_var in feeding]
        if not loops:
            if feeding:
                raise Illegal(f"the reduction of {name} runs over no loop of its own scope")
            return None
        for loop in loops:
            if loop.stmt.loop_var in spatial:
                raise Illegal(
                    f"loop '{loop.stmt.loop_var.name}' of {name} is both spatial and a reduction"
                )
        steps = {loop.stmt.loop_var for loop in loops}
        mixed = [c for c in conjuncts(self.node.stmt.predicate) if mentions(c, steps)]
        for inner in self.node.below(loops[0]):
            if not (inner.is_loop or isinstance(inner.stmt, tir.SeqStmt)):
                raise Illegal(f"{name} runs under a condition inside its reduction loops")
            selects = inner.is_loop and inner.stmt.loop_var in spatial
            if selects and any(mentions(e, steps) for e in (inner.stmt.min, inner.stmt.extent)):
                raise Illegal(f"a spatial loop of {name} varies with its reduction")
        if any(mentions(condition, spatial) for condition in mixed):
            raise Illegal(f"the predicate of {name} ties its reduction to its spatial loops")
        return loops[0]

    def _check_stores(self) -> None:
        name, buffer = f"block '{self.node.name}'", f"buffer '{self.buffer.name}'"
        own = [use for use in self.uses if use.node.owner is self.node]
        in_body = [use for use in own if use.node.position[len(self.node.position)] == 1]
        if sum(use.writes for use in in_body) != 1:
            raise Illegal(f"{name} stores to {buffer} in more than one place")
        if not all(same(use.indices or [], self.indices) for use in own):
            raise Illegal(f"{name} touches more than one element of {buffer} at a time")
        if any(mentions(index, self.reduced) for index in self.indices):
            raise Illegal(f"a reduction iterator of {name} selects the element of {buffer}")
        if not is_injective(self.indices, self.box, self.conditions):
            raise Illegal(f"{name} may store to an element of {buffer} more than once")
        if self.reduction is not None and any(n.is_loop for n in self.store.node.below(self.node)):
            raise Illegal(f"{name} is a reduction with loops inside the block")
        if self.initial is not None and not (
            isinstance(self.initial, tir.BufferStore)
            and self.initial.buffer.same_as(self.buffer)
            and isinstance(self.node.block.body, tir.BufferStore)
            and Domain({}).agree(*self._first_step())
        ):
            raise Illegal(f"{name} has an init, but is not a reduction into {buffer} alone")
        for use in self.uses:
            if use.node.owner is not self.node:
                self._check_earlier(use)

    def _first_step(self) -> tuple[list[Expr], list[Expr]]:
        pairs = zip(self.node.block.iter_vars, self.node.stmt.iter_values, strict=True)
        steps = [(value, axis.dom.min) for axis, value in pairs if axis.var in self.reduced]
        return [value for value, _ in steps], [first for _, first in steps]

    def _check_earlier(self, use: Access) -> None:
        """An earlier writer must touch an element only in the iteration that finishes it."""
        last = self.reduction or self.node
        shared = [n for n in last.path[:-1] if n.is_loop and n.contains(use.node)]
        loops = [n.stmt.loop_var for n in shared if static(n.stmt.extent) != 1]
        if not loops:
            return
        elements = placeholders(self.shape)
        root = self.node.path[0]
        try:
            ours = Nest(root, self.store.node).solve(self.indices, list(elements))
            theirs = Nest(root, use.node).solve(use.indices or [], list(elements))
            domain = Domain(
                {**elements, **ours.free, **theirs.free}, ours.conditions + theirs.conditions
            )
            if domain.agree([ours.values[v] for v in loops], [theirs.values[v] for v in loops]):
                return
        except NotAffine:
            pass
        raise Illegal(
            f"block '{use.node.owner.name}' may touch an element of buffer '{self.buffer.name}' "
            f"after block '{self.node.name}' has finished it"
        )
