"""Which function converts which operator, and what has no converter."""

import contextvars
import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args

from tvm import relax

from ..._log import escape
from ...errors import InvalidTypeError, InvalidValueError
from ...lowering import TensorArray
from ..ir import OUTPUTS, SOURCES, Operation, Program, Value, flow

# Inputs, weights and outputs make the function's signature, and have no converter.
STRUCTURAL = (*SOURCES, *OUTPUTS)

# Notes for training and debugging, which Paddle may put on any operation.
_METADATA = frozenset(
    {
        *("stop_gradient", "persistable", "trainable", "struct_name", "origin_id", "op_role"),
        *("op_callstack", "op_namescope", "is_distributed", "is_parameter", "need_clip"),
    }
)
_ANNOTATIONS: dict[Any, tuple[str, Callable[[Any], bool]]] = {
    bool: ("a bool", lambda value: isinstance(value, bool)),
    int: ("an integer", lambda value: isinstance(value, int)),
    float: ("a number", lambda value: isinstance(value, int | float)),
    str: ("a string", lambda value: isinstance(value, str)),
    Sequence[float]: (
        "a list of numbers",
        lambda value: (
            isinstance(value, tuple | list) and all(isinstance(v, int | float) for v in value)
        ),
    ),
    Sequence[int]: (
        "a list of integers",
        lambda value: isinstance(value, tuple | list) and all(isinstance(v, int) for v in value),
    ),
}


_LIST = list[relax.Expr]
_OPERAND_KINDS = {
    relax.Expr: "one tensor",
    _LIST: "a list of tensors",
    TensorArray: "a tensor array",
    NoneType: "absent",
}
# The operand that each overwrites, beyond what `overwritten` can tell from a name.
_OVERWRITES = {"pd_op.array_write_": 0, "pd_op.array_pop": 0, "pd_op.assign_out_": 1}

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Converter:
    """A registered function. Its keyword-only parameters are the attributes that it honours."""

    function: Callable[..., Any]
    signature: inspect.Signature

    @property
    def attributes(self) -> dict[str, inspect.Parameter]:
        parameters = self.signature.parameters.values()
        return {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}

    def unknown_attributes(self, op: Operation) -> list[str]:
        """The attributes of `op` that the function does not take."""
        if any(p.kind is p.VAR_KEYWORD for p in self.signature.parameters.values()):
            return []
        return sorted(op.attributes.keys() - _METADATA - self.attributes.keys())

    def _given(self, op: Operation) -> dict[str, Any]:
        parameters = self.attributes
        return {k: v for k, v in op.attributes.items() if k in parameters or k not in _METADATA}

    def __call__(self, context: Any, op: Operation, operands: Sequence[Any]) -> Any:
        parameters, given = self.attributes, self._given(op)
        for name in sorted(given.keys() & parameters.keys()):
            if parameters[name].annotation in _ANNOTATIONS:
                expected, fits = _ANNOTATIONS[parameters[name].annotation]
                if not fits(given[name]):
                    raise InvalidValueError(f"{name} must be {expected}, not {given[name]!r}")
        try:
            bound = self.signature.bind(context, *operands, **given)
        except TypeError as error:
            raise InvalidValueError(f"wrong operands or attributes: {error}") from None
        for name, operand in bound.arguments.items():
            _check_operand(self.signature.parameters[name], operand)
        return self.function(context, *operands, **given)


def _check_operand(parameter: inspect.Parameter, operand: Any) -> None:
    """Refuse an operand of a kind that the parameter's annotation leaves out."""
    annotation = parameter.annotation
    kinds = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    if not all(kind in _OPERAND_KINDS for kind in kinds):
        return
    for item in operand if parameter.kind is parameter.VAR_POSITIONAL else [operand]:
        kind: Any = _LIST if isinstance(item, list) else type(item)
        kind = kind if kind in _OPERAND_KINDS else relax.Expr
        if kind not in kinds:
            raise InvalidValueError(f"operand {parameter.name} cannot be {_OPERAND_KINDS[kind]}")


CONVERTERS: dict[str, Converter] = {}
BUILT_IN: dict[str, Converter] = {}  # as they were before a user could register one
# The table that a conversion reads. A model sets it, to be compiled as it was the first time.
IN_USE: contextvars.ContextVar[Mapping[str, Converter]]
IN_USE = contextvars.ContextVar("converters", default=CONVERTERS)


def register_converter(*names: str, override: bool = False) -> Callable[[_Function], _Function]:
    """Make the decorated function the converter of the operators `names`, such as "pd_op.erf".

    It is called as `function(context, *operands, **attributes)`. An operand is a Relax
    expression, a list of them, or `None` if it is optional and absent. Declare attributes as
    keyword-only parameters: a program that has any other is refused. Return one expression, or
    a tuple with an item per result. Results that are left out or `None` are refused if used.

    Replacing a converter, yours or ours, needs `override=True`.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidTypeError('register_converter takes names: @register_converter("pd_op.erf")')
    for name in names:
        if "." not in name:
            raise InvalidValueError(f"{name!r} lacks its dialect, as in 'pd_op.{name}'")
        if name in STRUCTURAL:
            raise InvalidValueError(f"{name} is part of a program's signature: it has no converter")

    def register(function: _Function) -> _Function:
        if not callable(function):
            raise InvalidTypeError(f"a converter must be a function, not {type(function).__name__}")
        for name in names:
            if name in CONVERTERS and not override:
                raise InvalidValueError(f"{name} has a converter; pass override=True to replace it")
        CONVERTERS.update(dict.fromkeys(names, Converter(function, inspect.signature(function))))
        return function

    return register


def _is_in_place(op: Operation) -> bool:
    """Whether `op` is another operator that also writes its result into its first operand."""
    return op.name not in IN_USE.get() and op.name.removesuffix("_") in IN_USE.get()


def overwritten(op: Operation) -> Value | None:
    """The operand that becomes the first result of `op`, if there is one."""
    index = 0 if _is_in_place(op) else _OVERWRITES.get(op.name, len(op.operands))
    return op.operands[index] if index < len(op.operands) else None


def converter_name(op: Operation) -> str:
    """The name that the converter of `op` is registered under."""
    return op.name.removesuffix("_") if _is_in_place(op) else op.name


def converter_of(op: Operation) -> Converter | None:
    return IN_USE.get().get(converter_name(op))


def unsupported(program: Program) -> Counter[str]:
    """How often `program` uses each operator, or attribute of one, that has no converter."""
    found: Counter[str] = Counter()
    for op in program.block.walk():
        # A yield is part of the operation that owns its block, and that one is counted.
        if op.name in STRUCTURAL or op.name == flow.YIELD:
            continue
        if (converter := converter_of(op)) is None:
            found[escape(op.name)] += 1
        elif op.regions and op.name not in (flow.IF, flow.WHILE):
            found[escape(f"{op.name} with nested blocks")] += 1
        else:
            unknown = converter.unknown_attributes(op)
            found.update(escape(f"{op.name} with attribute {name}") for name in unknown)
    return found
