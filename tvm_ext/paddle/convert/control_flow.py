"""`pd_op.if`, `pd_op.while` and `pd_op.assert`. They run in the compiled module."""

import functools
from collections.abc import Sequence
from typing import Any

import tvm

from ... import lowering
from ...errors import InvalidValueError
from ...lowering import TensorArray, Term, unwrapped
from ..ir import Block, TensorType, Value, flow
from . import registry
from .arrays import stored
from .blocks import convert_operations
from .context import Context
from .dialect import as_terms, movement


def _blocks(ctx: Context, count: int, arguments: int, results: int) -> list[Block]:
    op = ctx.operation
    blocks = flow.blocks_of(op)
    if [len(region) for region in op.regions] != [1] * count:
        raise InvalidValueError(f"it must have {count} regions, of one block each")
    for block in blocks:
        if (len(block.arguments), len(flow.yielded(block))) != (arguments, results):
            raise InvalidValueError(f"a block must take {arguments} values and yield {results}")
    return blocks


def _outside(ctx: Context) -> list[Value]:
    scope = ctx.scope
    used = dict.fromkeys(map(scope.facts.storage, flow.captured(ctx.operation)))
    return [value for value in used if value in scope.values]


def _store_arrays(ctx: Context) -> None:
    """A region that may or may not run can add only to a run-time list."""
    for value in _outside(ctx):
        if isinstance(ctx.scope[value], TensorArray):
            stored(ctx, value)


def _changed_in_place(ctx: Context) -> list[Value]:
    """The tensors from outside that the regions overwrite, which makes them results too."""
    scope = ctx.scope
    inside = (op for block in flow.blocks_of(ctx.operation) for op in block.walk())
    written = {scope.facts.storage(v) for v in map(registry.overwritten, inside) if v is not None}
    return [v for v in _outside(ctx) if v in written and not isinstance(scope[v], TensorArray)]


def _handed_on(ctx: Context, value: Value | None) -> Any:
    x = ctx.scope[value]
    if value is not None and isinstance(x, TensorArray):
        return stored(ctx, value)
    # For a variable that has no value yet, Paddle 3 passes a number and declares another rank.
    is_number = isinstance(x, tvm.ir.GenericConst) and x.ty.ndim == 0
    is_declared = value is not None and isinstance(value.type, TensorType) and value.type.shape
    return None if is_number and is_declared else as_terms(ctx, x)


def _with_changes(
    ctx: Context, results: Sequence[Any], changed: Sequence[Value]
) -> tuple[Any, ...]:
    count = len(ctx.operation.results)
    for value, x in zip(changed, results[count:], strict=True):
        ctx.scope[value] = unwrapped(x)
    return tuple(results[:count])


@movement(flow.IF)
def if_(ctx: Context, condition: Term) -> tuple[Any, ...]:
    op, live = ctx.operation, ctx.scope.facts.live
    changed = _changed_in_place(ctx)
    if condition.value is None:
        _store_arrays(ctx)

    def run(block: Block) -> list[Any]:
        convert_operations(ctx, block.operations)
        pairs = zip(flow.yielded(block), op.results, strict=True)
        given = [value if result in live else None for value, result in pairs]
        return [_handed_on(ctx, value) for value in (*given, *changed)]

    then, otherwise = (functools.partial(run, b) for b in _blocks(ctx, 2, 0, len(op.results)))
    return _with_changes(ctx, lowering.branch(ctx, condition, then, otherwise), changed)


def _is_kept(block: Block, index: int) -> bool:
    """Whether a turn hands the argument at `index` on as it came."""
    value = flow.yielded(block)[1 + index]
    for op in reversed(block.operations):
        if op.name == "pd_op.assign" and value in op.results and op.operands:
            value = op.operands[0]
    return value is block.arguments[index] and value not in map(registry.overwritten, block.walk())


@movement(flow.WHILE)
def while_(ctx: Context, condition: Term, *inputs: Any) -> tuple[Any, ...]:
    op, live = ctx.operation, ctx.scope.facts.live
    [block] = _blocks(ctx, 1, len(inputs), 1 + len(inputs))
    if len(op.results) != len(inputs):
        raise InvalidValueError(f"it must have a result for each of its {len(inputs)} inputs")
    changed = _changed_in_place(ctx)
    results = [_handed_on(ctx, value) for value in (*op.operands[1:], *changed)]
    arguments, goes_on = [*block.arguments, *changed], flow.yielded(block)[0]
    nexts = [*flow.yielded(block)[1:], *changed]
    # What a turn does not change is not carried, so that a weight stays a constant.
    places = [
        i
        for i, pair in enumerate(zip(block.arguments, op.results, strict=True))
        if live.intersection(pair) and not _is_kept(block, i)
    ] + list(range(len(inputs), len(results)))

    def with_carried(carried: Sequence[Any]) -> list[Any]:
        found = dict(zip(places, carried, strict=True))
        return [found.get(i, x) for i, x in enumerate(results)]

    def turn(carried: list[Any]) -> list[Any]:
        for argument, x in zip(arguments, with_carried(carried), strict=True):
            ctx.scope[argument] = unwrapped(x)
        convert_operations(ctx, block.operations)
        return [as_terms(ctx, ctx.scope[goes_on]), *(_handed_on(ctx, nexts[i]) for i in places)]

    initial = [results[i] for i in places]
    last = lowering.while_loop(ctx, condition, initial, turn, lambda: _store_arrays(ctx))
    return _with_changes(ctx, with_carried(last), changed)


@movement("assert")
def assert_(cond: Term, data: list[Term] | None = None, *, summarize: int = -1) -> tuple[()]:
    """`data` and `summarize` are only what Paddle prints when it fails."""
    lowering.require_outcome(cond.astype("bool"), True, "the assertion fails")
    return ()
