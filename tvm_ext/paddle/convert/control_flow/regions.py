"""`pd_op.if` and `pd_op.while`."""

import functools
from collections.abc import Sequence
from typing import Any

import tvm
from tvm import relax

from ....errors import InvalidValueError
from ...ir import Block, TensorType, Value, flow
from .. import registry
from ..blocks import convert_operations
from ..context import Context, scope_of
from ..registry import TensorArray
from .arrays import stored
from .building import Turn, branch, converted_apart, repeat, require_outcome, truth
from .kinds import MismatchError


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
    scope = scope_of(ctx)
    used = dict.fromkeys(map(scope.facts.storage, flow.captured(ctx.operation)))
    return [value for value in used if value in scope.values]


def _store_arrays(ctx: Context) -> None:
    """A region that may or may not run can add only to a run-time list."""
    for value in _outside(ctx):
        if isinstance(scope_of(ctx)[value], TensorArray):
            stored(ctx, value)


def _changed_in_place(ctx: Context) -> list[Value]:
    """The tensors from outside that the regions overwrite, which makes them results too."""
    scope = scope_of(ctx)
    inside = (op for block in flow.blocks_of(ctx.operation) for op in block.walk())
    written = {scope.facts.storage(v) for v in map(registry.overwritten, inside) if v is not None}
    return [v for v in _outside(ctx) if v in written and not isinstance(scope[v], TensorArray)]


def _handed_on(ctx: Context, value: Value | None) -> Any:
    x = scope_of(ctx)[value]
    if value is not None and isinstance(x, TensorArray):
        return stored(ctx, value)
    # For a variable that has no value yet, Paddle 3 passes a number and declares another rank.
    is_number = isinstance(x, tvm.ir.GenericConst) and x.ty.ndim == 0
    is_declared = value is not None and isinstance(value.type, TensorType) and value.type.shape
    return None if is_number and is_declared else x


def _with_changes(
    ctx: Context, results: Sequence[Any], changed: Sequence[Value]
) -> tuple[Any, ...]:
    count = len(ctx.operation.results)
    for value, x in zip(changed, results[count:], strict=True):
        scope_of(ctx)[value] = x
    return tuple(results[:count])


@registry.register_converter(flow.IF)
def if_(ctx: Context, condition: relax.Expr) -> tuple[Any, ...]:
    op, live = ctx.operation, scope_of(ctx).facts.live
    changed = _changed_in_place(ctx)
    if ctx.constant(condition) is None:
        _store_arrays(ctx)

    def run(block: Block, ctx: Context) -> list[Any]:
        convert_operations(scope_of(ctx), block.operations)
        pairs = zip(flow.yielded(block), op.results, strict=True)
        given = [value if result in live else None for value, result in pairs]
        return [_handed_on(ctx, value) for value in (*given, *changed)]

    then, otherwise = (functools.partial(run, b) for b in _blocks(ctx, 2, 0, len(op.results)))
    return _with_changes(ctx, branch(ctx, condition, then, otherwise), changed)


def _is_kept(block: Block, index: int) -> bool:
    """Whether a turn hands the argument at `index` on as it came."""
    value = flow.yielded(block)[1 + index]
    for op in reversed(block.operations):
        if op.name == "pd_op.assign" and value in op.results and op.operands:
            value = op.operands[0]
    return value is block.arguments[index] and value not in map(registry.overwritten, block.walk())


@registry.register_converter(flow.WHILE)
def while_(ctx: Context, condition: relax.Expr, *inputs: Any) -> tuple[Any, ...]:
    op, live = ctx.operation, scope_of(ctx).facts.live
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

    def turn(ctx: Context, carried: list[Any]) -> list[Any]:
        for argument, x in zip(arguments, with_carried(carried), strict=True):
            scope_of(ctx)[argument] = x
        convert_operations(scope_of(ctx), block.operations)
        return [scope_of(ctx)[goes_on], *(_handed_on(ctx, nexts[i]) for i in places)]

    last = _while(ctx, truth(ctx, condition), [results[i] for i in places], turn)
    return _with_changes(ctx, with_carried(last), changed)


def _while(ctx: Context, condition: relax.Expr, initial: list[Any], turn: Turn) -> list[Any]:
    if ctx.constant(condition):
        # One over a batch of 1, for example, needs no loop, and its shapes stay known.
        goes_on, *_ = converted_apart(ctx, lambda inner: turn(inner, initial)).results
        if (known := ctx.constant(goes_on)) is not None and known.size == 1 and not known:
            return turn(ctx, initial)[1:]
    _store_arrays(ctx)

    def at_least_once(ctx: Context) -> list[Any]:
        try:
            return repeat(ctx, initial, turn)
        except MismatchError:  # as when a sum starts from a number
            goes_on, *second = turn(ctx, initial)
            return branch(ctx, goes_on, lambda ctx: repeat(ctx, second, turn), lambda _: second)

    try:
        return branch(ctx, condition, at_least_once, lambda _: initial)
    except MismatchError:
        if ctx.constant(condition) is not None:
            raise
        complaint = "its first turn changes a rank or a dtype, so it must make that turn"
        require_outcome(ctx, condition, True, complaint)
        return at_least_once(ctx)
