"""A Relax operator for each of our computes, and for each gradient."""

from collections.abc import Callable
from typing import Any

from tvm import relax

from ..ops._table import OPERATORS
from ._collectives import CollectiveOperator
from ._operator import RelaxOperator

FORWARD = {
    name: (CollectiveOperator if entry.collective else RelaxOperator)(name, entry.compute)
    for name, entry in OPERATORS.items()
}
BACKWARD = {
    name: RelaxOperator(f"{name}_gradient", entry.gradient)
    for name, entry in OPERATORS.items()
    if entry.gradient is not None
}


def gradient_rule(name: str) -> Callable[..., list[relax.Expr]]:
    """What `relax.transform.Gradient` calls for the operator `name`."""

    def rule(y: relax.Var, call: relax.Call, dy: relax.Var, _builder: Any) -> list[relax.Expr]:
        attributes = dict(call.attrs.items()) if call.attrs else {}
        first = BACKWARD[name].call(dy, y, *call.args, **attributes)
        return [first, *map(relax.op.grad.no_grad, call.args[1:])]

    return rule
