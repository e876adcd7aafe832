"""What the consumer block does: one store, and the loads that feed it."""

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Expr, Var

from ..._tirkit import callee_of, conjuncts, tir
from ..._tirkit.solver import collect, mentions, reads_memory
from ._errors import Illegal
from ._nest import Nest, axes, is_injective, visible
from ._tree import Node, Tree


class Consumer:
    """A block that makes one store at each point of its domain. Anything else is `Illegal`."""

    def __init__(self, tree: Tree, node: Node) -> None:
        block = node.block
        if node is tree.root:
            raise Illegal("it is the root block")
        if block.init is not None or any(a.iter_type != a.DataPar for a in block.iter_vars):
            raise Illegal("it is a reduction, or has an iterator that is not spatial")
        if block.alloc_buffers or block.match_buffers or not node.is_leaf:
            raise Illegal("it holds blocks or buffers of its own")
        accesses = tree.within(node)
        if opaque := [access for access in accesses if access.indices is None]:
            raise Illegal(f"it uses buffer '{opaque[0].buffer.name}' opaquely")
        stores = [access for access in accesses if access.writes]
        if len(stores) != 1:
            raise Illegal(f"it makes {len(stores)} stores, not one")
        self.node = node
        self.axes = axes(node)
        self.store = stores[0]
        self.loads = [access for access in accesses if not access.writes]
        # A condition on the iterators around the whole body narrows the domain.
        self.conditions: list[Expr] = []
        self.body = block.body
        while (
            isinstance(self.body, tir.IfThenElse)
            and self.body.else_case is None
            and not reads_memory(self.body.condition)
        ):
            self.conditions += conjuncts(self.body.condition)
            self.body = self.body.then_case
        # The variables that the body itself defines.
        self.locals = {s.loop_var for s in collect(self.body, tir.For)}
        self.locals |= {s.var for s in collect(self.body, (tir.Bind, tirx.Let))}
        outside = {n.stmt.loop_var for n in node.below(node.owner) if n.is_loop}
        if mentions(block.body, outside):
            raise Illegal("its body uses a loop variable instead of an iterator of the block")

    def stores_once(self) -> bool:
        """Whether each point of the domain is known to store to elements of its own."""
        conditions = Nest(self.node, self.store.node).conditions
        return is_injective(self.store.node.stmt.indices, visible(self.store.node), conditions)

    def always_reads(self, buffer: Var) -> bool:
        """Whether each point of the domain uses the buffer's value, whatever the data."""
        body = self.body
        while isinstance(body, tir.For):
            body = body.body
        first = body.seq[0] if isinstance(body, tir.SeqStmt) else body
        return isinstance(first, tir.BufferStore | tir.Bind) and always_loads(first.value, buffer)


def always_loads(expr: Expr, buffer: Var) -> bool:
    """Whether the expression loads from the buffer outside the branches of any choice."""

    def test_only(choice: Expr) -> Expr:
        if isinstance(choice, tirx.Select):
            return choice.condition.astype(choice.ty.dtype)
        if isinstance(choice, tirx.And | tirx.Or):
            return choice.a
        if callee_of(choice).endswith(".if_then_else"):
            return choice.args[0].astype(choice.ty.dtype)
        return choice

    certain = tvm_ffi.structural_map(expr, ((tirx.Select, tirx.And, tirx.Or, ir.Call), test_only))
    return any(load.source.same_as(buffer) for load in collect(certain, ir.TensorLoad))
