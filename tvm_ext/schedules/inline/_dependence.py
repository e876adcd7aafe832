"""Whether the consumer's loads and its store may move up into the producer's loops."""

from collections.abc import Callable

from tvm.ir import Expr, Var

from ..._tirkit import tir
from ..._tirkit.solver import Domain, same, variables
from ._consumer import Consumer
from ._errors import Illegal
from ._nest import visible
from ._producer import Producer
from ._tree import Access, Node, Tree

Covered = Callable[[Node], bool]  # TVM's proof that a block reads only what is already written


def check_dependences(
    tree: Tree, top: Node, producer: Producer, consumer: Consumer, covered: Covered
) -> None:
    """Raise `Illegal` if another access could tell that the consumer ran early.

    The move stays within one run of the body of `top`.
    """
    output = consumer.store.buffer
    first, last = _branch(top, producer.writers[0]), _branch(top, consumer.node)
    crossed = [
        access
        for access in tree.within(top)
        if not consumer.node.contains(access.node)
        and first.position <= access.node.position
        and (access.node.position < last.position or last.contains(access.node))
    ]
    inputs = {tree.storage(load.buffer) for load in consumer.loads} - {producer.buffer}
    for access in crossed:
        memory = tree.storage(access.buffer)
        user = access.node.user
        if memory.same_as(tree.storage(output)):
            after = access.node.position > consumer.node.position
            if access.writes or not (after and covered(user)):
                raise Illegal(
                    f"a store to buffer '{output.name}' in the loops of block "
                    f"'{producer.node.name}' would overtake its use by block '{user.name}'"
                )
        elif access.writes and memory in inputs and not _is_twin(access, producer, consumer):
            raise Illegal(
                f"it also reads buffer '{memory.name}', which block '{user.name}' has not "
                f"finished when block '{producer.node.name}' runs"
            )
    _check_definitions(tree, producer, consumer)
    _check_threads(tree, top, producer, consumer, inputs)
    if tree.storage(output) in inputs:
        domain = Domain(visible(consumer.store.node))
        for load in consumer.loads:
            if tree.storage(load.buffer).same_as(tree.storage(output)) and not (
                load.buffer.same_as(output)
                and domain.agree(_indices(load), _indices(consumer.store))
            ):
                raise Illegal(f"it reads other elements of buffer '{output.name}' than it writes")


def updates_in_place(tree: Tree, block: Node) -> bool:
    """Whether running the block twice differs from running it once."""
    accesses = tree.within(block)
    written = {tree.storage(access.buffer) for access in accesses if access.writes}
    if block.block.init is not None:
        return False
    # A reduction that is blockized, as for tensor cores, has its init in the block around it.
    for outer in (node for node in block.path if node.is_block and node.block.init is not None):
        starts = (a for a in tree.within(outer) if a.node.position[len(outer.position)] == 0)
        written -= {tree.storage(access.buffer) for access in starts if access.writes}
    return any(
        tree.storage(access.buffer) in written
        for access in accesses
        if not access.writes or access.indices is None
    )


def _indices(access: Access) -> list[Expr]:
    return access.indices or []


def _branch(top: Node, node: Node) -> Node:
    """The statement of the body of `top` that holds the node."""
    return next(n for n in [*node.below(top), node] if n.is_loop or n.is_block)


def _is_twin(write: Access, producer: Producer, consumer: Consumer) -> bool:
    """Whether this is another result of the same reduction, read at the same element."""
    if producer.reduction is None or write.node.owner is not producer.node:
        return False
    loads = [load for load in consumer.loads if load.buffer in {write.buffer, producer.buffer}]
    return (
        write.indices is not None
        and same(write.indices, producer.indices)
        and all(same(_indices(load), _indices(loads[0])) for load in loads)
    )


def _check_definitions(tree: Tree, producer: Producer, consumer: Consumer) -> None:
    used = variables(consumer.node.stmt)
    place = producer.writers[0]
    for node in tree.root.walk():
        if isinstance(node.stmt, tir.Bind):
            var = node.stmt.var
        elif isinstance(node.stmt, tir.AllocBuffer | tir.DeclBuffer):
            var = node.stmt.buffer
        else:
            continue
        in_scope = node.position < place.position and node.path[-2].contains(producer.node)
        if var in used and not in_scope and not consumer.node.contains(node):
            raise Illegal(f"it uses '{var.name}', which is not defined yet in block '{place.name}'")


def _check_threads(
    tree: Tree, top: Node, producer: Producer, consumer: Consumer, inputs: set[Var]
) -> None:
    path = {*producer.node.below(top)} ^ {*consumer.node.below(top)}
    if not any(node.is_loop and node.stmt.thread_binding is not None for node in path):
        return
    for buffer in inputs:
        writers = {use.node.owner for use in tree.uses(buffer) if use.writes}
        if buffer.scope() in ("local", "warp") and writers - {producer.node}:
            raise Illegal(
                f"it reads the thread's own buffer '{buffer.name}', and block "
                f"'{producer.node.name}' runs on other threads"
            )
