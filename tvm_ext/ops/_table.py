"""The table of operators, which registration and the command line read."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

from tvm import te

from .._lock import TRACING

Compute = TypeVar("Compute", bound=Callable[..., Any])


class Operator(NamedTuple):
    compute: Callable[..., Any]
    dtypes: tuple[str, ...]
    vision: bool  # belongs in `topi.vision`
    # A compute for the gradients, from the result's gradient, the result and the operator's own
    # arguments. It gives one for each argument in `differentiable` that is not None.
    gradient: Callable[..., Any] | None
    differentiable: tuple[str, ...]
    collective: bool  # talks to other ranks, so a call must happen even if its result is unused
    self_adjoint: bool  # its gradient is the operator itself, on the result's gradient


class Call(NamedTuple):
    name: str
    arguments: Any
    results: list[te.Tensor]
    operator: Operator  # as it was then: a user may register a name again


OPERATORS: dict[str, Operator] = {}
# While this is set, it gets each call of an operator. Ours mean the same on symbolic shapes as on
# static ones, though built differently, so `jit` compares their calls and not their stages.
CALLS: ContextVar[list[Call]] = ContextVar("calls")
# The latest calls of operators that bring their own gradient, by the operations of their results.
# TE has no place for them on a tensor, and no weak references, so their number is bounded.
_WITH_GRADIENT: dict[Any, Call] = {}
_MAX_WITH_GRADIENT = 4096


def call_with_gradient(op: Any) -> Call | None:
    """The call that `op` gives a result of, if its operator brings its own gradient."""
    return _WITH_GRADIENT.get(op)


def _remember(call: Call) -> None:
    args, kwargs = call.arguments
    given = {x.op for x in (*args, *kwargs.values()) if isinstance(x, te.Tensor)}
    with TRACING:
        _WITH_GRADIENT.update({x.op: call for x in call.results if x.op not in given})
        while len(_WITH_GRADIENT) > _MAX_WITH_GRADIENT:
            del _WITH_GRADIENT[next(iter(_WITH_GRADIENT))]


def operator(
    dtypes: tuple[str, ...],
    *,
    vision: bool = False,
    gradient: Callable[..., Any] | None = None,
    differentiable: tuple[str, ...] = ("x",),
    collective: bool = False,
    self_adjoint: bool = False,
) -> Callable[[Compute], Compute]:
    """Enter a compute in the table, under its own name."""

    def enter(compute: Compute) -> Compute:
        @functools.wraps(compute)
        def noted(*args: Any, **kwargs: Any) -> Any:
            result = compute(*args, **kwargs)
            results = result if isinstance(result, Sequence) else [result]
            results = [x for x in results if isinstance(x, te.Tensor)]
            call = Call(compute.__name__, (args, kwargs), results, entry)
            CALLS.get([]).append(call)
            if gradient is not None or self_adjoint:
                _remember(call)
            return result

        entry = Operator(noted, dtypes, vision, gradient, differentiable, collective, self_adjoint)
        OPERATORS[compute.__name__] = entry
        return cast(Compute, noted)

    return enter
