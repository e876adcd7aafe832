"""Branches, loops, assertions, and sizes as numbers."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from .... import lowering
from ...._tirkit import Condition
from ....lowering import Term
from .._sizes import as_number
from .._table import Call, enter_all, movement


def _as_terms(call: Call, values: Sequence[Any]) -> list[Term]:
    """A size passes into and out of a region as a tensor."""
    return [x if isinstance(x, Term) else call.scalar(x, "int64") for x in values]


def _as_traced(terms: Sequence[Term], examples: Sequence[Any]) -> list[Any]:
    pairs = zip(terms, examples, strict=True)
    return [x if isinstance(example, torch.Tensor) else as_number(x) for x, example in pairs]


@movement("cond", library="higher_order")
def cond(
    call: Call, condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]
) -> list[Any]:
    results = lowering.branch(
        call.ctx,
        call.scalar(condition, "bool"),
        lambda: _as_terms(call, call.run(then, operands)),
        lambda: _as_terms(call, call.run(otherwise, operands)),
    )
    return _as_traced(results, call.node.meta["val"])


@movement("while_loop", library="higher_order")
def while_loop(
    call: Call, test: Any, body: Any, initial: Sequence[Any], others: Sequence[Any]
) -> list[Any]:
    examples = call.node.meta["val"]

    def run(graph: Any, carried: Sequence[Term]) -> list[Term]:
        return _as_terms(call, call.run(graph, [*_as_traced(carried, examples), *others]))

    def turn(carried: list[Term]) -> list[Term]:
        return [*run(test, carried := run(body, carried)), *carried]

    first = _as_terms(call, initial)
    return _as_traced(lowering.while_loop(call.ctx, run(test, first)[0], first, turn), examples)


@movement("_assert_scalar")
def assert_scalar(call: Call, condition: Condition, message: str) -> None:
    call.ctx.require(condition, _plain(message))


@movement("_assert_async.msg")
def assert_tensor(x: Term, message: str) -> None:
    lowering.require_outcome(x.astype("bool"), True, _plain(message))


def _plain(message: str) -> str:
    """A program's own text, as it can stand in generated source."""
    return re.sub(r"[^\w .,:;()<>=+*/'-]", " ", message[:200], flags=re.ASCII)


@movement("_assert_tensor_metadata")
def assert_metadata(x: Term, size: Any, stride: Any) -> None:
    """It holds, as every tensor has the type that it was traced with."""


enter_all(
    movement,
    {
        "sym_size.int": lambda x, dim: x.shape[dim],
        "_local_scalar_dense": as_number,
    },
)
