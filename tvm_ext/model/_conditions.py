"""Conditions on the inputs' sizes, under which a model was exported. A saved model keeps them.

A term is a number, `["size", input, axis]`, or an operator's name and its operands.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ..errors import InvalidValueError

Term: TypeAlias = Any

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (min, max, abs, round, float)},
    **{f.__name__: f for f in (math.floor, math.ceil, math.trunc, math.sqrt)},
    "not": operator.not_,
    "if": lambda test, yes, no: yes if test else no,
}
_INFIX: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": math.pow,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": lambda *values: all(values),
    "or": lambda *values: any(values),
}
_OPERATORS = _FUNCTIONS | _INFIX


def _value(term: Term, shapes: Mapping[str, Sequence[int]]) -> Any:
    """None if it depends on a dimension that is still dynamic."""
    if not isinstance(term, list):
        return term
    if term[0] == "size":
        return None if (size := shapes[term[1]][term[2]]) == -1 else size
    values = [_value(operand, shapes) for operand in term[1:]]
    return None if None in values else _OPERATORS[term[0]](*values)


def _text(term: Term) -> str:
    if not isinstance(term, list):
        return str(term)
    if term[0] == "size":
        return f"{term[1]}.shape[{term[2]}]"
    operands = [_text(operand) for operand in term[1:]]
    if term[0] in _FUNCTIONS:
        return f"{term[0]}({', '.join(operands)})"
    return f"({f' {term[0]} '.join(operands)})"


def check_conditions(conditions: Sequence[Term], shapes: Mapping[str, Sequence[int]]) -> None:
    for condition in conditions:
        try:
            holds = _value(condition, shapes)
        except (ArithmeticError, ValueError):
            holds = False
        if holds is not None and not holds:
            given = ", ".join(f"{name!r} has shape {tuple(x)}" for name, x in shapes.items())
            needed = _text(condition)[1:-1] if condition[0] in _INFIX else _text(condition)
            raise InvalidValueError(f"the model needs {needed}, but {given}")
