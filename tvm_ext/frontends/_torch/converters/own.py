"""The operator that stands for a call of a `jit` function."""

from collections.abc import Sequence

from ....lowering import Term, kernel
from ....runtime import bound_call
from .._table import Call, movement


@movement("jit", library="tvm_ext")
def jit_call(call: Call, tensors: Sequence[Term], name: str) -> Sequence[Term]:
    made = kernel(call.ctx, bound_call(name).compute, *tensors)
    return [made] if isinstance(made, Term) else made
