"""A Relax operator for each of our computes, and for each gradient."""

from collections.abc import Callable
from typing import Any

from tvm import relax

from ..ops import OPERATORS, resize_image
from ._collectives import CollectiveOperator
from ._operator import RelaxOperator, attributes_of

# For converters, where Relax has no operator that means the same.
RESIZE_IMAGE = RelaxOperator("resize_image", resize_image)
RELAX_OPERATORS = {RESIZE_IMAGE.name: RESIZE_IMAGE}
# Each is by the name of the compute.
FORWARD: dict[str, RelaxOperator] = {}
BACKWARD: dict[str, RelaxOperator] = {}


def enter_operator(name: str) -> list[RelaxOperator]:
    """The operator for a compute of `OPERATORS`, and that for its gradient if it has one."""
    entry = OPERATORS[name]
    if (replaced := BACKWARD.pop(name, None)) is not None:
        del RELAX_OPERATORS[replaced.name]
    FORWARD[name] = (CollectiveOperator if entry.collective else RelaxOperator)(name, entry.compute)
    if entry.gradient is not None:
        BACKWARD[name] = RelaxOperator(f"{name}_gradient", entry.gradient)
    made = [table[name] for table in (FORWARD, BACKWARD) if name in table]
    RELAX_OPERATORS.update({operator.name: operator for operator in made})
    return made


for _name in OPERATORS:
    enter_operator(_name)


def gradient_rule(name: str) -> Callable[..., list[relax.Expr]]:
    """What `relax.transform.Gradient` calls for the operator `name`."""

    def rule(y: relax.Var, call: relax.Call, dy: relax.Var, builder: Any) -> list[relax.Expr]:
        attributes = attributes_of(call)
        if OPERATORS[name].self_adjoint:
            return [FORWARD[name].call(dy, **attributes)]
        if name in BACKWARD:
            made = BACKWARD[name].call(dy, y, *call.args, **attributes)
            operands = dict(zip(FORWARD[name].operand_names(call), call.args, strict=False))
            wanted = [key for key in OPERATORS[name].differentiable if key in operands]
            if len(wanted) > 1:
                made = builder.emit(made)
            found = {key: made[i] if len(wanted) > 1 else made for i, key in enumerate(wanted)}
            return [found.get(key, relax.op.grad.no_grad(x)) for key, x in operands.items()]
        return FORWARD[name].derived_gradients(builder, call, dy)

    return rule
