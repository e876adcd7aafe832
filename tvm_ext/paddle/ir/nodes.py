"""Values, operations, blocks and programs. They compare by identity."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import printer, verifier
from .types import Type


@dataclass(eq=False)
class Value:
    """An operation's result or a block's argument. Its `Program` names it: `%0`, `%1`, ..."""

    type: Type
    name: str = field(default="%?", init=False)


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """One use of an operator, named as in PIR. An optional operand that is absent is `None`.

    Attributes are plain Python values, with tuples for arrays. Each region is a list of blocks.
    """

    name: str
    operands: Sequence[Value | None] = ()
    results: Sequence[Value] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    regions: Sequence[Sequence["Block"]] = ()

    def __str__(self) -> str:
        return "\n".join(printer.operation_lines(self))

    def __repr__(self) -> str:
        return f"<Operation {self.name!r}>"

    @property
    def weight_name(self) -> str | None:
        """The name of the saved weight that this operation stands for, if it does."""
        persistable = self.attributes.get("persistable")
        # A parameter that is not persistable, such as an RNN's dropout state, is not saved.
        if self.name == "builtin.parameter" and persistable != (False,):
            return self.attributes.get("parameter_name")
        if self.name == "pd_op.data" and persistable == (True,):
            return self.attributes.get("name")
        return None


@dataclass(frozen=True, eq=False)
class Block:
    """Operations that run in order. They may use the values of the blocks around them."""

    operations: Sequence[Operation]
    arguments: Sequence[Value] = ()

    def walk(self) -> Iterator[Operation]:
        """Every operation in order, each followed by those nested in it."""
        for operation in self.operations:
            yield operation
            for block in itertools.chain.from_iterable(operation.regions):
                yield from block.walk()


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A block and its weights, by name. Making one verifies it, and names its values."""

    block: Block
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.verify()
        operations = list(self.block.walk())
        for index, value in enumerate(value for op in operations for value in op.results):
            value.name = f"%{index}"
        blocks = [self.block, *(b for op in operations for region in op.regions for b in region)]
        for index, value in enumerate(value for block in blocks for value in block.arguments):
            value.name = f"%arg_{index}"

    def __str__(self) -> str:
        return "\n".join(["{", *printer.block_lines(self.block), "}"])

    def __repr__(self) -> str:
        return f"<Program of {len(self.block.operations)} operations>"

    def verify(self) -> None:
        """Raise `ValueError` unless this is well-formed SSA whose weights fit their types."""
        verifier.verify(self)

    @property
    def inputs(self) -> dict[str, Value]:
        """What the caller must supply, by name, in calling order."""
        return {op.attributes["name"]: op.results[0] for op in self._ports(verifier.INPUTS)}

    @property
    def outputs(self) -> list[tuple[str, Value]]:
        """What the program returns, in order. One value may be returned more than once."""
        return [
            (op.attributes["name"], value)
            for op in self._ports(verifier.OUTPUTS)
            for value in op.operands
            if value is not None
        ]

    def _ports(self, names: Sequence[str]) -> list[Operation]:
        found = [op for op in self.block.operations if op.name in names and op.weight_name is None]
        return sorted(found, key=lambda op: op.attributes.get("col", 0))
