"""Which function converts which operator, and how it is given a node's inputs and attributes.

A converter's positional parameters take the inputs in order, after a `Node` if the first is named
`node`. Its keyword-only parameters take the attributes. An attribute that a later opset made an
input goes to the positional parameter of its name, as a constant. An attribute that no parameter
takes must have its default, or the model is refused.

It gives a `Term`, a list of them for a sequence, or a tuple of these for several outputs. An output
that is seldom used may be a function of no arguments, which is called only if it is.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx

from ..._tirkit import NARROW_FLOATS
from ...errors import InvalidValueError, UnsupportedError
from ...lowering import Context, Term, check_dtype, tensor, widened
from ._file import dtype_name

_Function = TypeVar("_Function", bound=Callable[..., Any])

STANDARD = ("", "ai.onnx")


class Node(NamedTuple):
    """The node that is being converted."""

    ctx: Context
    opset: int
    outputs: int  # how many it has
    run: Callable[[onnx.GraphProto, Sequence[Any]], list[Any]]  # converts a subgraph
    constant: Callable[[onnx.TensorProto], Term]


def dtype_of_code(code: int) -> str:
    """NumPy's name for one of ONNX's element types, which must be one that TVM computes with."""
    return check_dtype(dtype_name(code))


def _narrowed(result: Any, dtype: str) -> Any:
    if isinstance(result, tuple):
        return tuple(_narrowed(item, dtype) for item in result)
    if callable(result):
        return lambda: _narrowed(result(), dtype)
    return result.astype(dtype) if result.dtype == "float32" else result


class Converter:
    """With `widens`, floats of 16 bits come as float32, and the results are rounded back."""

    def __init__(self, function: Callable[..., Any], widens: bool) -> None:
        self._function, self._widens = function, widens
        parameters = list(inspect.signature(function).parameters.values())
        self._takes_node = parameters[0].name == "node"
        parameters = parameters[self._takes_node :]
        self._is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        # Whether each must be given.
        self.inputs, self.attributes = (
            {p.name: p.default is p.empty for p in parameters if p.kind in kinds}
            for kinds in (
                (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD),
                (inspect.Parameter.KEYWORD_ONLY,),
            )
        )

    def reads(self, attribute: str) -> bool:
        return attribute in self.attributes or attribute in self.inputs

    def _operands(self, node: Node, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        if len(inputs) > len(self.inputs) and not self._is_variadic:
            raise UnsupportedError(f"it has {len(inputs)} inputs, and takes {len(self.inputs)}")
        operands = [*inputs, *[None] * (len(self.inputs) - len(inputs))]
        for place, (name, is_required) in enumerate(self.inputs.items()):
            if name in attributes and name not in self.attributes:
                array = np.array(attributes[name])
                is_real = array.size and array.dtype.kind == "f"
                operands[place] = tensor(node.ctx, array, "float32" if is_real else "int64")
            if is_required and operands[place] is None:
                raise InvalidValueError(f"its input {name!r} is missing")
        return operands

    def __call__(self, node: Node, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> Any:
        for name, is_required in self.attributes.items():
            if is_required and name not in attributes:
                raise InvalidValueError(f"its attribute {name!r} is missing")
        operands = self._operands(node, inputs, attributes)
        named = {name: attributes[name] for name in self.attributes if name in attributes}
        function = functools.partial(self._function, *[node] * self._takes_node, **named)
        if not self._widens:
            return function(*operands)
        result, dtype = function(*(x and widened(x) for x in operands)), operands[0].dtype
        return _narrowed(result, dtype) if dtype in NARROW_FLOATS else result


# By the operator's name, which outside the standard follows its domain and a dot.
CONVERTERS: dict[str, Converter] = {}


def key_of(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in STANDARD else f"{node.domain}.{node.op_type}"


def _enter(widens: bool, *names: str) -> Callable[[_Function], _Function]:
    def enter(function: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(names, Converter(function, widens)))
        return function

    return enter


converts = functools.partial(_enter, False)
formula = functools.partial(_enter, True)  # for several steps, which must not each be rounded
