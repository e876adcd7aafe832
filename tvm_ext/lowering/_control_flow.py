"""Branches and loops whose parts are Python functions that emit code.

A part may be called several times, and may use any `Term` that was made before it. What it makes
leaves it only as its result.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tvm import relax

from .._tirkit import Extent, equal, own_block
from ..errors import InvalidValueError, UnsupportedError
from ..graph import emit_loop, field
from . import _kinds as kinds
from ._context import Context
from ._kinds import MismatchError, TensorArray
from ._scope import Scope
from ._terms import Term, extent, full

# Each gives a list of `Term`s, run-time arrays, or `None` for a value that is undefined.
Branch: TypeAlias = Callable[[], list[Any]]

Turn: TypeAlias = Callable[[list[Any]], list[Any]]  # whether to go on, and the next values

# A loop's body is converted a few times, to find which extents vary, so nesting multiplies.
_MAX_CONVERSIONS = 1000


class _Region(NamedTuple):
    """Code that has been converted, and stands nowhere yet."""

    scope: Scope
    block: relax.BindingBlock
    results: list[Any]

    def giving(self, builder: relax.BlockBuilder, results: Sequence[relax.Expr]) -> relax.SeqExpr:
        """The code, with a tuple as its value."""
        with own_block(builder) as last:
            given = builder.emit(relax.Tuple(results))
        return relax.SeqExpr([self.block, *last], given)


def _converted_apart(ctx: Context, part: Branch) -> _Region:
    ctx.conversions[ctx.label] += 1
    if ctx.conversions[ctx.label] > _MAX_CONVERSIONS:
        raise UnsupportedError("its loops are nested too deeply to find their shapes")
    outer, builder = ctx.scope, ctx.builder
    ctx.scope = inner = outer.nested()
    builder.begin_scope()
    try:
        with own_block(builder) as blocks:
            results = part()
    finally:
        builder.end_scope()
        ctx.scope = outer
    return _Region(inner, blocks[0], results)


def _truth(condition: Any) -> Term:
    """A tensor of one element as a 0-D bool."""
    if not isinstance(condition, Term):
        raise InvalidValueError("the condition must be a tensor")
    return condition.item("bool")


def require_outcome(condition: Term, outcome: bool, complaint: str) -> None:
    """Refuse with `complaint`, now or when the model runs, unless one bool is `outcome`."""
    condition.ctx.require(equal(extent(condition, "the condition"), int(outcome)), complaint)


def _learn_elements(ctx: Context, region: _Region) -> bool:
    """Take note of what a region puts in arrays, and say whether that was news."""
    known, is_news = ctx.scope.elements, False
    for family, kind in region.scope.elements.items():
        joined = kinds.merged(known.get(family), kinds.seen_from(ctx, kind)) or kind
        is_news |= not kinds.are_same(known.get(family), joined)
        known[family] = joined
    return is_news


def branch(ctx: Context, condition: Any, then: Branch, otherwise: Branch) -> list[Any]:
    """The results of one of two branches. One that cannot work is an error only if it is taken."""
    condition = _truth(condition)
    if (known := condition.value) is not None:
        return then() if known else otherwise()
    regions = []
    for outcome, this, other in ((True, then, otherwise), (False, otherwise, then)):
        try:
            regions.append(_converted_apart(ctx, this))
        except InvalidValueError as error:
            require_outcome(condition, not outcome, str(error))
            return other()
    joined = []
    for pair in zip(*(region.results for region in regions), strict=True):
        a, b = (kinds.kind_of(ctx, x) for x in pair)
        # Paddle gives a Python number the shape [] or [1], whatever the other branch has.
        is_number = a and b and a.dtype == b.dtype and kinds.is_single(a) and kinds.is_single(b)
        joined.append(a if is_number else kinds.merged(a, b))
    bodies = []
    for region in regions:
        _learn_elements(ctx, region)
        pairs = zip(region.results, joined, strict=True)
        bodies.append(
            region.giving(ctx.builder, [kinds.passed(x, kind) for x, kind in pairs if kind])
        )
    given = _unpacked(ctx, ctx.builder.emit(relax.If(condition.expr, *bodies)), joined, 0)
    for x, kind, *sides in zip(given, joined, *(r.results for r in regions), strict=True):
        for axis in (axis for axis, n in enumerate(kind.shape if kind else ()) if n is None):
            ctx.limited(x.shape[axis], *(side.shape[axis] for side in sides if side is not None))
    return given


def _unpacked(ctx: Context, items: relax.Expr, joined: Sequence[Any], first: int) -> list[Any]:
    places = iter(range(first, first + len(joined)))
    return [kind and kinds.typed(ctx, field(items, next(places)), kind) for kind in joined]


def repeat(ctx: Context, initial: Sequence[Any], turn: Turn) -> list[Any]:
    """The values after one turn, and as many more as the turns ask for.

    An extent keeps its expression unless a turn changes it. Raises `MismatchError` if a turn
    changes a rank or a dtype.
    """
    joined = [kinds.kind_of(ctx, x) for x in initial]
    carried: list[relax.Var] = []

    def body() -> list[Any]:
        ctx.scope.is_repeated = True
        variables = [kind and relax.Var("carried", kinds.new_type(ctx, kind)) for kind in joined]
        carried[:] = [var for var in variables if var is not None]
        pairs = zip(variables, joined, strict=True)
        goes_on, *results = turn(
            [
                TensorArray(stored=var) if kind is kinds.ARRAY else kind and Term(ctx, var)
                for var, kind in pairs
            ]
        )
        return [_truth(goes_on), *results]

    is_settled = False
    while not is_settled:
        region = _converted_apart(ctx, body)
        goes_on, *results = region.results
        wider = [
            kinds.merged(k, kinds.kind_of(ctx, x)) for k, x in zip(joined, results, strict=True)
        ]
        is_settled = not _learn_elements(ctx, region) and all(map(kinds.are_same, joined, wider))
        joined = wider

    def passing(values: Sequence[Any]) -> list[relax.Expr]:
        return [kinds.passed(x, kind) for x, kind in zip(values, joined, strict=True) if kind]

    code = region.giving(ctx.builder, [goes_on.expr, *passing(results)])
    last = emit_loop(ctx.builder, carried, passing(initial), code, ctx.scope.sizes)
    return _unpacked(ctx, last, joined, 1)


def while_loop(
    ctx: Context,
    condition: Any,
    initial: list[Any],
    turn: Turn,
    prepare: Callable[[], None] = lambda: None,
) -> list[Any]:
    """The values after no turn if `condition` is false, and else after as many as they ask for.

    `prepare` is called before a real loop is made.
    """
    condition = _truth(condition)
    if condition.value:
        # One over a batch of 1, for example, needs no loop, and its shapes stay known.
        goes_on, *_ = _converted_apart(ctx, lambda: turn(initial)).results
        known = goes_on.value if isinstance(goes_on, Term) else None
        if known is not None and known.size == 1 and not known:
            return turn(initial)[1:]
    prepare()

    def at_least_once() -> list[Any]:
        try:
            return repeat(ctx, initial, turn)
        except MismatchError:  # as when a sum starts from a number
            goes_on, *second = turn(initial)
            return branch(ctx, goes_on, lambda: repeat(ctx, second, turn), lambda: second)

    try:
        return branch(ctx, condition, at_least_once, lambda: initial)
    except MismatchError:
        if condition.value is not None:
            raise
        complaint = "its first turn changes a rank or a dtype, so it must make that turn"
        require_outcome(condition, True, complaint)
        return at_least_once()


def for_each(
    ctx: Context, count: Extent, initial: list[Any], step: Callable[[Extent, list[Any]], list[Any]]
) -> list[Any]:
    """`values = step(index, values)` for each index under `count`."""

    def turn(carried: list[Any]) -> list[Any]:
        index = carried[0]
        [number] = ctx.variables_of(relax.op.tensor_to_shape(index.expr), 1)
        return [index + 1 < count, index + 1, *step(number, carried[1:])]

    zero = full(ctx, [1], 0, "int64")
    return branch(
        ctx, zero < count, lambda: repeat(ctx, [zero, *initial], turn)[1:], lambda: initial
    )
