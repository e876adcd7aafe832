"""Our operators in Relax, with the signatures of `tvm_ext.ops`.

Each takes Relax expressions for its tensors and returns a call to emit. Given a tensor of
`relax.frontend.nn`, it returns one.
"""

from typing import TYPE_CHECKING

from ._collectives import CollectivesToCCL, IsolateCollectives
from ._gradients import with_derived_gradients
from ._table import BACKWARD, FORWARD, RELAX_OPERATORS, RESIZE_IMAGE, enter_operator, gradient_rule

__all__ = ["CollectivesToCCL", "IsolateCollectives"]
__all__ += sorted(FORWARD)
globals().update({name: operator.builder() for name, operator in FORWARD.items()})

if TYPE_CHECKING:
    # mypy crashes on the annotations of this function within a cycle of imports.
    def __getattr__(name): ...  # type: ignore[no-untyped-def]
