"""What the conversion of a block keeps from one operation to the next."""

from dataclasses import dataclass, field
from typing import Any

from tvm import relax

from ... import lowering
from ...errors import UnsupportedError
from ..ir import Program, TensorArrayType, Value, flow
from . import registry


class Facts:
    """What holds throughout a program."""

    def __init__(self, program: Program) -> None:
        self.weights = program.weights
        self.live = flow.live_values(program.block)
        self.appends = flow.appends(program.block)
        self._storage: dict[Value, Value] = {}
        self._families: dict[Value, Value] = {}
        for op in program.block.walk():
            if (operand := registry.overwritten(op)) is not None and op.results:
                self._storage[op.results[0]] = self.storage(operand)
            derived = () if op.regions else zip(op.operands[:1], op.results, strict=False)
            for source, made in [*flow.forwarded(op), *derived]:
                if source is not None:
                    self._relate(source, made)

    def _relate(self, a: Value, b: Value) -> None:
        are_arrays = isinstance(a.type, TensorArrayType) and isinstance(b.type, TensorArrayType)
        if are_arrays and (first := self.family(a)) is not (second := self.family(b)):
            self._families[second] = first

    def storage(self, value: Value) -> Value:
        """The value that `value` is a later state of, by operations that work in place."""
        return self._storage.get(value, value)

    def family(self, array: Value) -> Value:
        """One value that stands for all the arrays that may share tensors with `array`."""
        while array in self._families:
            array = self._families[array]
        return array


@dataclass(kw_only=True)
class Scope(lowering.Scope):
    """`scope[value]` is an expression, a list of them, a `TensorArray`, or `None` if undefined."""

    facts: Facts
    values: dict[Value, Any] = field(default_factory=dict)
    lods: dict[Value, relax.Expr] = field(default_factory=dict)

    def __getitem__(self, value: Value | None) -> Any:
        if value is not None and self.facts.storage(value) not in self.values:
            raise UnsupportedError(f"{value.name} is used, but its converter does not compute it")
        return None if value is None else self.values[self.facts.storage(value)]

    def __setitem__(self, value: Value, converted: Any) -> None:
        self.values[self.facts.storage(value)] = converted
