"""What a repair is given, and which attributes no converter has to read."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from tvm import relax

from ...._tirkit import Condition
from ....errors import UnsupportedError
from ....graph import array_of


class Node(NamedTuple):
    builder: relax.BlockBuilder
    inputs: list[Any]  # as TVM's converter takes them
    attributes: dict[str, Any]
    opset: int
    convert: Callable[[list[Any]], Any]  # TVM's converter, for these or other inputs
    require: Callable[[Condition, str], None]  # of extents, now or at run time, or a complaint

    @property
    def x(self) -> relax.Expr:
        return self.inputs[0]

    @property
    def dtype(self) -> str:
        return str(self.x.ty.dtype)

    @property
    def dims(self) -> list[Any]:
        return list(self.x.ty.shape.values)

    def operand(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def known(self, position: int) -> np.ndarray | None:
        """An operand's value, if it is a constant."""
        return None if self.operand(position) is None else array_of(self.inputs[position])

    def constant(self, position: int, name: str, default: Any) -> Any:
        """The one number in an optional operand, which must be a constant."""
        if self.operand(position) is None:
            return default
        if (value := self.known(position)) is None:
            raise UnsupportedError(f"its {name} must be a constant")
        return value.item()

    def number(self, value: float) -> relax.Expr:
        return relax.const(np.array(value, self.dtype), self.dtype)

    def emit(self, expr: relax.Expr) -> relax.Expr:
        return self.builder.emit(expr)


# It gives the node's result, or None to leave it to TVM.
Repair: TypeAlias = Callable[[Node], Any]
REPAIRS: dict[str, Repair] = {}


def repairs(*operators: str) -> Callable[[Repair], Repair]:
    def register(repair: Repair) -> Repair:
        REPAIRS.update(dict.fromkeys(operators, repair))
        return repair

    return register


# Attributes that do not bear on the result of inference, or that an operand's shape repeats.
_REDUNDANT = {
    "BatchNormalization": ("momentum", "consumed_inputs", "is_test"),
    "Cast": ("saturate", "round_mode"),  # for 8-bit floats
    "CastLike": ("saturate", "round_mode"),
    **dict.fromkeys(("Conv", "ConvInteger", "ConvTranspose", "QLinearConv"), ("kernel_shape",)),
    "Dropout": ("ratio", "seed", "is_test"),
}


def is_harmless(node: onnx.NodeProto, name: str, opset: int) -> bool:
    """Whether the attribute `name` can be ignored."""
    if name in _REDUNDANT.get(node.op_type, ()):
        return True
    if node.domain == "com.microsoft" or not onnx.defs.has(node.op_type, opset):
        return False
    value = onnx.helper.get_node_attr_value(node, name)
    declared = onnx.defs.get_schema(node.op_type, opset).attributes.get(name)
    if declared is not None and declared.default_value.name:
        return bool(value == onnx.helper.get_attribute_value(declared.default_value))
    return name in ("dilations", "strides") and set(value) == {1}
