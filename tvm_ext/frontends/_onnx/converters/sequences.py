"""Sequences and optional values. What they hold is settled while converting.

A sequence is a Python list, and an optional value is itself or else None.
"""

from typing import Any

import onnx

from .... import lowering
from ....errors import InvalidValueError, UnsupportedError
from ....lowering import Term
from .._table import Node, converts

converts("SequenceConstruct")(lambda first, *others: [first, *others])
converts("SequenceAt")(lambda sequence, position: sequence[_place(position, len(sequence))])

_MAX_ITEMS = 4096  # in a sequence, each of which is a node of the graph


def _place(position: Term, count: int, last: int = -1) -> int:
    """`position` counted from the front. It may be at most `count + last`."""
    [place] = lowering.integers(position.item("int64"), "position")
    if not -count <= place <= count + last:
        raise InvalidValueError(f"position {place} is outside a sequence of {count}")
    return place if place >= 0 else place + count


@converts("SequenceEmpty")
def empty(node: Node, *, dtype: int = onnx.TensorProto.FLOAT) -> list[Term]:
    """Its dtype is that of what is put into it."""
    return []


@converts("SequenceLength")
def length(node: Node, sequence: list[Term]) -> Term:
    return lowering.number(node.ctx, len(sequence), "int64")


@converts("SequenceInsert")
def insert(sequence: list[Term], x: Term, position: Term | None = None) -> list[Term]:
    place = len(sequence) if position is None else _place(position, len(sequence), 0)
    return [*sequence[:place], x, *sequence[place:]]


@converts("SequenceErase")
def erase(sequence: list[Term], position: Term | None = None) -> list[Term]:
    if not sequence:
        raise InvalidValueError("the sequence is empty")
    place = len(sequence) - 1 if position is None else _place(position, len(sequence))
    return [*sequence[:place], *sequence[place + 1 :]]


@converts("ConcatFromSequence")
def concatenate(sequence: list[Term], *, axis: int, new_axis: int = 0) -> Term:
    if not sequence:
        raise InvalidValueError("the sequence is empty")
    return (lowering.stack if new_axis else lowering.concat)(sequence, axis)


@converts("SplitToSequence")
def split_up(x: Term, split: Term | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Term]:
    if split is not None and split.rank:
        return lowering.split(x, axis, lowering.extents(split, "split"))
    size, [each] = (
        x.shape[x.axis(axis)],
        [1] if split is None else lowering.integers(split, "split"),
    )
    if not isinstance(size, int):
        raise UnsupportedError(
            "the length of its sequence depends on a dynamic size; fix the shapes"
        )
    x.ctx.require(each > 0, "split must be positive")
    if size > each * _MAX_ITEMS:
        raise UnsupportedError(f"its sequence would have more than {_MAX_ITEMS} items")
    if split is None and not keepdims:
        return [x.pick(axis, i) for i in range(size)]
    return [x.part(axis, start, min(each, size - start)) for start in range(0, size, each)]


@converts("Optional")
def optional(x: Any = None, *, type: onnx.TypeProto | None = None) -> Any:
    """Nothing can be read from an empty one, so its type does not matter."""
    return x


@converts("OptionalHasElement")
def has_element(node: Node, x: Any = None) -> Term:
    return lowering.number(node.ctx, x is not None, "bool")


@converts("OptionalGetElement")
def element(x: Any) -> Any:
    return x
