"""Branches and loops."""

from collections.abc import Sequence
from typing import Any

import onnx

from .... import lowering
from ....errors import InvalidValueError, UnsupportedError
from ....lowering import Iteration, Term
from .._table import Node, converts


def _tensors(values: Sequence[Any]) -> list[Term]:
    if not all(isinstance(x, Term) for x in values):
        raise UnsupportedError("only tensors can pass into or out of a loop, or a branch on data")
    return list(values)


@converts("If")
def branch(
    node: Node, condition: Term, *, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto
) -> tuple[Any, ...]:
    if (known := condition.item("bool").value) is not None:
        return tuple(node.run(then_branch if known else else_branch, []))
    ranks = set()

    def results(graph: onnx.GraphProto) -> list[Term]:
        made = _tensors(node.run(graph, []))
        ranks.add(tuple(x.rank for x in made))
        if len(ranks) > 1:
            raise UnsupportedError(
                "its branches give different ranks; if a size chooses between them, fix the shapes"
            )
        return made

    parts = (lambda: results(then_branch)), (lambda: results(else_branch))
    return tuple(lowering.branch(node.ctx, condition, *parts))


@converts("Loop")
def loop(
    node: Node,
    trip_count: Term | None = None,
    condition: Term | None = None,
    *initial: Term,
    body: onnx.GraphProto,
) -> tuple[Term, ...]:
    count = len(initial)
    if len(body.output) <= count:
        raise InvalidValueError("its body must give a condition and each carried value")
    is_counted = condition is None and trip_count is not None  # and the body's condition is ignored

    def step(index: Term, carried: list[Term]) -> Iteration:
        index, truth = (
            x.reshape([1] * len(declared.type.tensor_type.shape.dim))
            for x, declared in zip((index, index.like(1).astype("bool")), body.input, strict=False)
        )
        goes_on, *made = _tensors(node.run(body, [index, truth, *carried]))
        return Iteration(made[:count], made[count:], None if is_counted else goes_on)

    stacks = len(body.output) - 1 - count
    last, stacked = lowering.iterate(
        node.ctx, trip_count, condition, _tensors(initial), step, stacks
    )
    return (*last, *stacked)


@converts("Scan")
def scan(
    node: Node,
    *inputs: Term,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> tuple[Term, ...]:
    if node.opset < 9:
        raise UnsupportedError("it scans a batch before opset 9; export the model in a later one")
    count = len(inputs) - num_scan_inputs
    if not 0 <= count < len(inputs) or len(body.output) < count:
        raise InvalidValueError(f"num_scan_inputs, {num_scan_inputs}, does not fit its body")

    def each(
        items: Sequence[Term], axes: Sequence[int] | None, directions: Sequence[int] | None
    ) -> list[tuple[Term, int, int]]:
        zeros = [0] * len(items)
        triples = zip(items, axes or zeros, directions or zeros, strict=True)
        return [(x, x.axis(axis), is_backwards) for x, axis, is_backwards in triples]

    scanned = each(_tensors(inputs[count:]), scan_input_axes, scan_input_directions)
    rows = [x.moved(axis, 0) for x, axis, _ in scanned]
    steps = rows[0].shape[0]
    rows = [x.require([steps, *x.shape[1:]], "a scanned input") for x in rows]

    def step(index: Term, carried: list[Term]) -> Iteration:
        items = [
            x.take(index.like(steps - 1) - index if is_backwards else index, 0)
            for x, (_, _, is_backwards) in zip(rows, scanned, strict=True)
        ]
        made = _tensors(node.run(body, [*carried, *items]))
        return Iteration(made[:count], made[count:])

    stacks = len(body.output) - count
    last, stacked = lowering.scan(node.ctx, steps, _tensors(inputs[:count]), step, stacks)
    outputs = [
        (lowering.flip(x, [0]) if is_backwards else x).moved(0, axis)
        for x, axis, is_backwards in each(stacked, scan_output_axes, scan_output_directions)
    ]
    return (*last, *outputs)
