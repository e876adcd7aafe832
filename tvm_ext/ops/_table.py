"""The table of operators, which registration and the command line read."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Compute = TypeVar("Compute", bound=Callable[..., Any])


class Operator(NamedTuple):
    compute: Callable[..., Any]
    dtypes: tuple[str, ...]
    vision: bool  # belongs in `topi.vision`
    # A compute for the gradient of the first argument, from the result's gradient, the result and
    # the operator's own arguments.
    gradient: Callable[..., Any] | None
    collective: bool  # talks to other ranks, so a call must happen even if its result is unused


OPERATORS: dict[str, Operator] = {}


def operator(
    dtypes: tuple[str, ...],
    *,
    vision: bool = False,
    gradient: Callable[..., Any] | None = None,
    collective: bool = False,
) -> Callable[[Compute], Compute]:
    """Enter a compute in the table, under its own name."""

    def enter(compute: Compute) -> Compute:
        OPERATORS[compute.__name__] = Operator(compute, dtypes, vision, gradient, collective)
        return compute

    return enter
