"""Programs as text, in the layout of Paddle's own printer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..._log import escape
from .types import NULL, Symbol

if TYPE_CHECKING:
    from .nodes import Block, Operation, Value

_INDENT = "    "


def _attribute(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, complex):
        return f"{value.real:g}{value.imag:+g}i"
    if isinstance(value, str) and not isinstance(value, Symbol):
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_attribute, value))}]"
    return "<#AttrNull>" if value is None else str(value)


def _names(values: Sequence[Value | None]) -> str:
    return ", ".join("<<NULL VALUE>>" if value is None else value.name for value in values)


def _types(values: Sequence[Value | None]) -> str:
    return ", ".join(str(NULL if value is None else value.type) for value in values)


def _heading(op: Operation) -> str:
    start = f"({_names(op.results)}) = {_attribute(op.name)}"
    pairs = ",".join(f"{key}:{_attribute(op.attributes[key])}" for key in sorted(op.attributes))
    if op.name == "pd_op.while":
        return f"{start} (cond={_names(op.operands[:1])}, inputs={_names(op.operands[1:])})"
    signature = "" if op.name == "pd_op.if" else f" : ({_types(op.operands)})"
    return f"{start} ({_names(op.operands)}) {{{pairs}}}{signature} -> {_types(op.results)}"


def operation_lines(op: Operation) -> Iterator[str]:
    """The operation's own line, then its regions."""
    heading = escape(_heading(op))
    if not op.regions:
        yield heading
        return
    yield heading + " {"
    for index, region in enumerate(op.regions):
        if index:
            yield "} else {" if op.name == "pd_op.if" else "} {"
        for block in region:
            if block.arguments or len(region) > 1:
                yield "^" + ", ".join(f"{value.name} {{}}" for value in block.arguments)
            yield from block_lines(block)
    yield "}"


def block_lines(block: Block) -> Iterator[str]:
    """The block's operations, indented one step."""
    for op in block.operations:
        for line in operation_lines(op):
            yield _INDENT + line
