"""What every `Program` can be trusted to satisfy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...errors import InvalidValueError
from .types import TensorType

if TYPE_CHECKING:
    from .nodes import Block, Operation, Program, Value

# Far above real control flow, and far below Python's recursion limit.
MAX_NESTING = 32

INPUTS = ("pd_op.data", "pd_op.feed")
OUTPUTS = ("pd_op.fetch",)
SOURCES = (*INPUTS, "builtin.parameter")


def check_nesting(depth: int) -> None:
    """Refuse blocks, types or attributes that are nested too deeply."""
    if depth > MAX_NESTING:
        raise InvalidValueError(f"nesting is deeper than the limit of {MAX_NESTING}")


def verify(program: Program) -> None:
    """Raise `InvalidValueError` at the first fault."""
    _check_block(program.block, set(), set(), 0)
    names = Counter(op.attributes["name"] for op in program.block.operations if op.name in INPUTS)
    for name, count in names.items():
        if count > 1:
            raise InvalidValueError(f"{count} inputs are named {name!r}")
    for op in program.block.walk():
        if op.weight_name is None or op.weight_name not in program.weights:
            continue
        array, declared = program.weights[op.weight_name], op.results[0].type
        if not (
            isinstance(declared, TensorType)
            and declared.admits(array.shape)
            and declared.dtype == array.dtype.name
        ):
            raise InvalidValueError(
                f"weight {op.weight_name!r} is {array.dtype}{list(array.shape)}, "
                f"but the program declares {declared}"
            )


def _check_block(block: Block, visible: set[Value], defined: set[Value], depth: int) -> None:
    check_nesting(depth)
    local: list[Value] = []

    def define(values: Sequence[Value], owner: str) -> None:
        for value in values:
            if value in defined:
                raise InvalidValueError(f"{owner} defines a value that is already defined")
            defined.add(value)
            visible.add(value)
            local.append(value)

    define(block.arguments, "a block")
    for op in block.operations:
        for index, operand in enumerate(op.operands):
            if operand is not None and operand not in visible:
                raise InvalidValueError(
                    f"operand {index} of {op.name!r} is not defined before it, in its own block "
                    "or one around it"
                )
        _check_port(op)
        for region in op.regions:
            for nested in region:
                _check_block(nested, visible, defined, depth + 1)
        define(op.results, repr(op.name))
    visible.difference_update(local)


def _check_port(op: Operation) -> None:
    """Check the operations through which inputs, weights and outputs pass."""
    if op.name in SOURCES:
        if op.operands or len(op.results) != 1:
            raise InvalidValueError(f"{op.name} must have no operand and one result")
    elif op.name in OUTPUTS:
        if len(op.operands) != 1 or op.operands[0] is None:
            raise InvalidValueError(f"{op.name} must have one operand")
    else:
        return
    key = "parameter_name" if op.name == "builtin.parameter" else "name"
    if not isinstance(op.attributes.get(key), str):
        raise InvalidValueError(f"{op.name} must have a string attribute {key!r}")
    if not isinstance(op.attributes.get("col", 0), int):
        raise InvalidValueError(f"attribute 'col' of {op.name} must be an integer")
