"""Detects the indices that TVM's lowering would change into different ones.

Buffer flattening simplifies indices as iterator maps, and gets some nested divisions wrong:
`((i + 3) % 5 + 2) % 5` becomes `(i + 3) % 5`. Inlining composes indices, so it can make those.
"""

from collections.abc import Iterable

from tvm import sym, tirx
from tvm.ir import Expr

from ..._tirkit.solver import Domain, collect, equal, reads_memory
from ._errors import Illegal
from ._nest import Nest
from ._tree import Node


def is_miscompiled(node: Node, indices: Iterable[Expr]) -> bool:
    """Whether lowering is known to change the value of one of these indices of a statement."""
    divided = [
        index
        for index in indices
        if collect(index, (tirx.FloorDiv, tirx.FloorMod)) and not reads_memory(index)
    ]
    if not divided:
        return False
    try:
        nest = Nest(node.path[0], node)
    except Illegal:
        return False
    domain = Domain(nest.box, nest.conditions)
    for index in Domain(nest.box).simplify(map(nest.lower, divided)):
        try:
            [lowered] = sym.iter_map_simplify([index], nest.box, simplify_trivial_iterators=False)
        except (RuntimeError, TypeError, ValueError):  # then lowering fails aloud, if at all
            continue
        if domain.holds(equal(index, lowered)) is False:
            return True
    return False
