"""One operator of a `.pdmodel`, and the steps from which its translation is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...ir import NULL, Block, Operation, Symbol, TensorType, Type, Value, VectorType
from .. import messages

CPU = Symbol("Place(cpu)")
# What the windowed operators did before they had these attributes.
EXPLICIT_NCHW: dict[str, Any] = {"padding_algorithm": "EXPLICIT", "data_format": "NCHW"}
OLD_POOLING: dict[str, Any] = {**EXPLICIT_NCHW, "exclusive": True, "adaptive": False}


class UntranslatableError(Exception):
    """This use of an operator has no equivalent in PIR. It never reaches the user."""


def tensor_type(value: Value | None) -> TensorType:
    """The type of an operand that must be a dense tensor."""
    if value is None or not isinstance(value.type, TensorType):
        raise UntranslatableError
    return value.type


@dataclass
class LegacyOp:
    """A rule takes inputs and attributes out of this, and appends to `operations`.

    The attributes that it leaves go on the translated operation, so none is lost unseen.
    """

    type: str
    inputs: dict[str, list[Value | None]]
    outputs: dict[str, list[Value]]
    attributes: dict[str, Any]
    regions: list[list[Block]]
    operations: list[Operation] = field(default_factory=list)
    release: tuple[int, int] | None = None  # of the Paddle that saved it

    def is_before(self, major: int, minor: int) -> bool:
        """Whether it was saved before this release of Paddle."""
        return self.release is not None and self.release < (major, minor)

    def input(self, slot: str) -> Value | None:
        """Take the one value in `slot`, or `None` if it is empty."""
        values = self.inputs.pop(slot, [None])
        if len(values) != 1:
            raise UntranslatableError
        return values[0]

    def attribute(self, name: str, kind: Any, default: Any = None) -> Any:
        """Take an attribute, which must be a `kind`."""
        value = self.attributes.pop(name, default)
        if not isinstance(value, kind):
            raise UntranslatableError
        return value

    def integers(self, name: str) -> tuple[int, ...]:
        """Take an attribute that is a list of integers."""
        values = self.attribute(name, tuple)
        if not all(isinstance(value, int) for value in values):
            raise UntranslatableError
        return values

    def dtype(self, name: str) -> str:
        """Take an attribute that is the code of a dtype."""
        return Symbol(messages.dtype_name(self.attribute(name, int)))

    def result_type(self) -> TensorType:
        """The type of the output `Out`."""
        return tensor_type(self.outputs["Out"][0] if "Out" in self.outputs else None)

    def rename(self, **new_names: str) -> None:
        """Rename attributes, as `old="new"`."""
        self.attributes = {new_names.get(k, k): v for k, v in self.attributes.items()}

    def emit(
        self, operator: str, operands: Sequence[Value | None], result: Type, **attributes: Any
    ) -> Value:
        """Append a helping operation, and give its result."""
        value = Value(result)
        self.operations.append(Operation(operator, operands, [value], attributes))
        return value

    def full(self, value: Any, dtype: str) -> Value:
        """A number, as the operand that PIR makes of it."""
        attributes = {"shape": (1,), "value": value, "dtype": Symbol(dtype), "place": CPU}
        return self.emit("pd_op.full", (), TensorType((1,), dtype), **attributes)

    def int_array(self, values: Sequence[int]) -> Value:
        """A list of integers, as the operand that PIR makes of it."""
        attributes = {"value": tuple(values), "dtype": Symbol("int64"), "place": CPU}
        result = TensorType((len(values),), "int64")
        return self.emit("pd_op.full_int_array", (), result, **attributes)

    def vector(self, slot: str) -> Value | None:
        """Take the values in `slot` as one list, or `None` if it is empty."""
        values = self.inputs.pop(slot, None)
        if values is None:
            return None
        return self.emit("builtin.combine", values, VectorType(tuple(map(tensor_type, values))))

    def shape_operand(self, attribute: str, *overrides: Value | None) -> Value:
        """The first of `overrides` that is present, or else `attribute` made an operand."""
        for value in overrides:
            if value is not None:
                self.attributes.pop(attribute, None)
                return value
        return self.int_array(self.integers(attribute))

    def scalar_operand(self, attribute: str, slot: str, dtype: str) -> Value:
        """The value in `slot` if there is one, or else `attribute` made an operand."""
        if (value := self.input(slot)) is not None:
            self.attributes.pop(attribute, None)
            return value
        return self.full(self.attribute(attribute, int | float), dtype)

    def finish(
        self, operator: str, operands: Sequence[Value | None], slots: str = "Out", **defaults: Any
    ) -> None:
        """Append the operation that writes the output `slots`, which are separated by spaces.

        A slot that ends in `*` holds a list. `defaults` stand in for attributes that did not exist
        when an older program was saved.
        """
        results, splits = [], []
        for slot in slots.split():
            values = self.outputs.get(slot.removesuffix("*"))
            if slot.endswith("*") and values:
                results.append(Value(VectorType(tuple(map(tensor_type, values)))))
                splits.append(Operation("builtin.split", results[-1:], values))
            else:
                results += values or [Value(NULL)]
        if self.inputs or self.regions or len(results) != len(slots.split()):
            raise UntranslatableError
        self.operations += [
            Operation(operator, operands, results, defaults | self.attributes),
            *splits,
        ]


Rule = Callable[[LegacyOp], None]
RULES: dict[str, Rule] = {}


def rule(*types: str) -> Callable[[Rule], Rule]:
    """Make the decorated function the translation of the operators `types`."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(types, function))
        return function

    return register
