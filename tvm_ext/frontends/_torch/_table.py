"""Which function converts which operator, and how it is given its arguments.

A converter's positional parameters take the arguments of the operator's schema in order, after a
`Call` if the first is named `call`. Its keyword-only parameters take arguments by name. An argument
that no parameter takes must have its default, or the program is refused.

It gives a `Term`, a number, or a tuple or list of them. A result that is seldom used may be a
function of no arguments, which is called only if it is.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from ..._tirkit import NARROW_FLOATS
from ...lowering import Context, Term, check_dtype, widened
from ._registry import USER_CONVERTERS, with_overload
from ._sizes import as_term

_Function = TypeVar("_Function", bound=Callable[..., Any])

# These say where a tensor lies, how it is copied, or what its gradient is.
_NO_EFFECT = {
    *("device", "pin_memory", "memory_format", "non_blocking", "implicit"),
    *("sparse", "sparse_grad", "scale_grad_by_freq"),
}


def dtype_name(dtype: torch.dtype) -> str:
    return check_dtype(str(dtype).removeprefix("torch."))


def operator_name(target: Any) -> str:
    """Such as "aten.add.Tensor", "higher_order.cond", or "mul" for arithmetic on sizes."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    is_higher = isinstance(target, torch._ops.HigherOrderOperator)
    return f"higher_order.{target.name()}" if is_higher else target.__name__


def _declared(node: torch.fx.Node) -> list[Any]:
    return node.target._schema.arguments if isinstance(node.target, torch._ops.OpOverload) else []


def arguments_of(node: torch.fx.Node) -> dict[str, Any]:
    """Every argument of a call by its name, in the schema's order."""
    if not (declared := _declared(node)):
        return {f"argument {i}": x for i, x in enumerate(node.args)} | dict(node.kwargs)
    given = dict(zip((x.name for x in declared), node.args, strict=False)) | dict(node.kwargs)
    return {x.name: given.get(x.name, x.default_value) for x in declared}


def example_of(argument: Any) -> Any:
    """What tracing had for an argument: a tensor without data, or a number."""
    return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument


class Call(NamedTuple):
    """The call that is being converted."""

    ctx: Context
    node: torch.fx.Node
    sizes: Any  # the `Sizes` of its graph
    run: Callable[[torch.fx.GraphModule, Sequence[Any]], list[Any]]  # converts a subgraph

    @property
    def result(self) -> Any:
        """The example of its first result."""
        example = self.node.meta["val"]
        return example[0] if isinstance(example, tuple | list) else example

    @property
    def dtype(self) -> str:
        """That of its first result."""
        return dtype_name(self.result.dtype)

    def scalar(self, value: Any, dtype: str) -> Term:
        """A number, a size or a tensor, as a tensor of `dtype`."""
        return as_term(self.ctx, value, dtype)


def each_term(change: Callable[[Term], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [each_term(change, item) for item in value]
    return change(value) if isinstance(value, Term) else value


def _wide(dtype: str) -> str:
    return "float32" if dtype in NARROW_FLOATS else dtype


def _as_it_is(call: Call, operands: list[Any]) -> list[Any]:
    return operands


def _widened(call: Call, operands: list[Any]) -> list[Any]:
    return each_term(widened, operands)


def _promoted(call: Call, operands: list[Any]) -> list[Any]:
    dtype = call.dtype
    rounded = each_term(lambda x: x.astype(dtype) if x.rank else x, operands)
    return [x if x is None else call.scalar(x, _wide(dtype)) for x in rounded]


def _compared(call: Call, operands: list[Any]) -> list[Any]:
    def stand_in(example: Any) -> Any:
        if isinstance(example, torch.Tensor):
            return torch.empty([1] * min(example.dim(), 1), dtype=example.dtype, device="meta")
        return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(
            type(example), example
        )

    dtype = dtype_name(torch.result_type(*(stand_in(example_of(x)) for x in call.node.args[:2])))
    return [widened(call.scalar(x, dtype)) for x in operands]


class Converter:
    """`prepare` is given the operands: those positional arguments that have no default here."""

    def __init__(self, function: Callable[..., Any], prepare: Callable[..., list[Any]]) -> None:
        self._function, self._prepare = function, prepare
        parameters = list(inspect.signature(function).parameters.values())
        self._takes_call = bool(parameters) and parameters[0].name == "call"
        self._named = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
        positional = [p for p in parameters[self._takes_call :] if p.kind is not p.KEYWORD_ONLY]
        self._count = len(positional)
        self._operands = sum(p.default is p.empty for p in positional)

    def _positional(self, node: torch.fx.Node) -> list[str]:
        """The names of the arguments that its positional parameters take."""
        named = {*self._named, *(x.name for x in _declared(node) if x.kwarg_only)}
        return [name for name in arguments_of(node) if name not in named][: self._count]

    def unread(self, node: torch.fx.Node) -> list[str]:
        """The arguments that it does not take, and that would change the result."""
        given = arguments_of(node)
        defaults = {x.name: [x.default_value] for x in _declared(node) if x.has_default_value()}
        defaults |= {name: [None] for name in given if name not in defaults}
        defaults["layout"] = [None, torch.strided]
        # The result is always given the dtype that PyTorch infers.
        skipped = {*self._positional(node), *self._named, *_NO_EFFECT, "dtype"}
        return [
            name for name, x in given.items() if name not in skipped and x not in defaults[name]
        ]

    def __call__(self, call: Call, arguments: Mapping[str, Any]) -> Any:
        given = [arguments[name] for name in self._positional(call.node)]
        given[: self._operands] = self._prepare(call, given[: self._operands])
        named = {name: arguments[name] for name in self._named if name in arguments}
        return self._function(*[call] * self._takes_call, *given, **named)


class _UserConverter(Converter):
    def unread(self, node: torch.fx.Node) -> list[str]:
        return []

    def __call__(self, call: Call, arguments: Mapping[str, Any]) -> Any:
        named = {x.name for x in _declared(call.node) if x.kwarg_only}
        given = {name: each_term(lambda x: x.expr, value) for name, value in arguments.items()}
        positional = [x for name, x in given.items() if name not in named]
        made = self._function(call.ctx, *positional, **{name: given[name] for name in named})
        if isinstance(made, tuple | list):
            return [Term(call.ctx, x) for x in made]
        return Term(call.ctx, made)


CONVERTERS: dict[str, Converter] = {}


def converter_of(target: Any) -> Converter | None:
    name = operator_name(target)
    if name in USER_CONVERTERS:
        return _UserConverter(USER_CONVERTERS[name], _as_it_is)
    return CONVERTERS.get(name)


def _enter(
    prepare: Callable[..., list[Any]], *names: str, library: str = "aten"
) -> Callable[[_Function], _Function]:
    def enter(function: _Function) -> _Function:
        for name in (f"{library}.{name}" for text in names for name in text.split()):
            key = name if library == "higher_order" else with_overload(name)
            CONVERTERS[key] = Converter(function, prepare)
        return function

    return enter


# Each takes operators' names, which spaces may divide. They differ in how the operands come.
movement = functools.partial(_enter, _as_it_is)  # as they are
formula = functools.partial(_enter, _widened)  # with floats of 16 bits as float32
pointwise = functools.partial(_enter, _promoted)  # so too, and all as tensors of the result's dtype
comparison = functools.partial(_enter, _compared)  # as tensors of the dtype that they promote to


def enter_all(kind: Callable[..., Any], table: Mapping[str, Callable[..., Any]]) -> None:
    for names, function in table.items():
        kind(names)(function)
