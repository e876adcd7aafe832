"""How our converters are written: as functions of `Term`s, after `ctx` if they name that first.

A `formula` works on 16-bit floats in float32. A `movement`, which mostly picks and places
elements, takes them as they come.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tvm import relax

from ..._tirkit import NARROW_FLOATS
from ...lowering import Term, Terms, widened
from .context import Context
from .registry import register_converter

_OPERANDS: dict[Any, Any] = {
    Term: relax.Expr,
    Term | None: relax.Expr | None,
    list[Term]: list[relax.Expr],
    list[Term] | None: list[relax.Expr] | None,
    Terms: relax.Expr | list[relax.Expr],
    Terms | None: relax.Expr | list[relax.Expr] | None,
}

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _for_registry(parameter: inspect.Parameter) -> inspect.Parameter:
    """A lambda has no annotations, so its defaults tell what it takes."""
    annotation, default = parameter.annotation, parameter.default
    if parameter.kind is parameter.KEYWORD_ONLY:
        if annotation is parameter.empty:
            annotation = Sequence[int] if default == () else type(default)
    elif annotation is parameter.empty:
        annotation = Term | None if default is None else Term
    return parameter.replace(annotation=_OPERANDS.get(annotation, annotation))


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_each(change, item) for item in value)
    return change(value) if isinstance(value, relax.Expr | Term) else value


def as_terms(ctx: Context, value: Any) -> Any:
    """What a scope holds, with a `Term` for each expression."""
    return _each(functools.partial(Term, ctx), value)


def _converter(*names: str, widens: bool) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        parameters = list(inspect.signature(function).parameters.values())
        takes_context = parameters[0].name == "ctx"

        def convert(ctx: Context, *operands: Any, **attributes: Any) -> Any:
            narrow: list[str] = []

            def operand(x: Term) -> Term:
                narrow.extend([x.dtype] * (x.dtype in NARROW_FLOATS))
                return widened(x)

            def result(term: Term) -> relax.Expr:
                return (term.astype(narrow[0]) if narrow and term.dtype == "float32" else term).expr

            terms = as_terms(ctx, operands)
            terms = _each(operand, terms) if widens else terms
            return _each(result, function(*[ctx] * takes_context, *terms, **attributes))

        context = inspect.Parameter("ctx", inspect.Parameter.POSITIONAL_ONLY)
        signature = inspect.Signature([context, *map(_for_registry, parameters[takes_context:])])
        vars(convert).update(__signature__=signature)
        convert.__qualname__ = function.__qualname__.replace("<lambda>", names[0])
        register_converter(*(name if "." in name else f"pd_op.{name}" for name in names))(convert)
        return function

    return register


formula = functools.partial(_converter, widens=True)
movement = functools.partial(_converter, widens=False)
