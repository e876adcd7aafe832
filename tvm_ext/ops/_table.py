"""The table of operators, which registration and the command line read."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Compute = TypeVar("Compute", bound=Callable[..., Any])


class Operator(NamedTuple):
    compute: Callable[..., Any]
    dtypes: tuple[str, ...]
    vision: bool  # belongs in `topi.vision`


OPERATORS: dict[str, Operator] = {}


def operator(dtypes: tuple[str, ...], *, vision: bool = False) -> Callable[[Compute], Compute]:
    """Enter a compute in the table, under its own name."""

    def enter(compute: Compute) -> Compute:
        OPERATORS[compute.__name__] = Operator(compute, dtypes, vision)
        return compute

    return enter
