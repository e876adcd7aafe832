"""Branches and loops whose parts are Python functions that emit code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tvm import relax

from ...._tirkit import equal
from ....errors import InvalidValueError, UnsupportedError
from ....graph import emit_loop, field
from ..context import Context, scope_of
from ..elementwise import scalar
from ..registry import TensorArray
from . import kinds

# Each gives a list of tensors, run-time arrays, or `None` for a value that is undefined.
Branch: TypeAlias = Callable[[Context], list[Any]]
Turn: TypeAlias = Callable[[Context, list[Any]], list[Any]]  # whether to go on, and the next values

# A loop's body is converted a few times, to find which extents vary, so nesting multiplies.
_MAX_CONVERSIONS = 1000


class Region(NamedTuple):
    """Code that has been converted, and stands nowhere yet."""

    ctx: Context
    block: relax.BindingBlock
    results: list[Any]

    def giving(self, results: Sequence[relax.Expr]) -> relax.SeqExpr:
        """The code, with a tuple as its value."""
        builder = self.ctx.builder
        builder._begin_binding_block()
        given = builder.emit(relax.Tuple(results))
        return relax.SeqExpr([self.block, builder._end_block()], given)


def converted_apart(ctx: Context, branch: Branch) -> Region:
    scope, builder = scope_of(ctx), ctx.builder
    scope.facts.conversions[ctx.operation] += 1
    if scope.facts.conversions[ctx.operation] > _MAX_CONVERSIONS:
        raise UnsupportedError("its loops are nested too deeply to find their shapes")
    inner = Context(scope.nested(), ctx.operation)
    builder.begin_scope()
    builder._begin_binding_block()
    try:
        results = branch(inner)
    finally:
        block = builder._end_block()
        builder.end_scope()
    return Region(inner, block, results)


def _learn_elements(ctx: Context, region: Region) -> bool:
    """Take note of what a region puts in arrays, and say whether that was news."""
    known, is_news = scope_of(ctx).elements, False
    for family, kind in scope_of(region.ctx).elements.items():
        joined = kinds.join(known.get(family), kinds.seen_from(ctx, kind)) or kind
        is_news |= not kinds.are_same(known.get(family), joined)
        known[family] = joined
    return is_news


def truth(ctx: Context, condition: Any) -> relax.Expr:
    """A tensor of one element as a 0-D bool."""
    if not isinstance(condition, relax.Expr):
        raise InvalidValueError("the condition must be a tensor")
    return scalar(ctx, condition, "bool")


def require_outcome(ctx: Context, condition: relax.Expr, outcome: bool, complaint: str) -> None:
    [number] = ctx.extents(scalar(ctx, condition, "int64"), "the condition")
    ctx.require(equal(number, int(outcome)), complaint)


def branch(ctx: Context, condition: Any, then: Branch, otherwise: Branch) -> list[Any]:
    """The results of one of two branches. One that cannot work is an error only if it is taken."""
    condition = truth(ctx, condition)
    if (known := ctx.constant(condition)) is not None:
        return then(ctx) if known else otherwise(ctx)
    regions = []
    for outcome, this, other in ((True, then, otherwise), (False, otherwise, then)):
        try:
            regions.append(converted_apart(ctx, this))
        except InvalidValueError as error:
            require_outcome(ctx, condition, not outcome, str(error))
            return other(ctx)
    joined = []
    for pair in zip(*(region.results for region in regions), strict=True):
        a, b = (kinds.kind_of(ctx, x) for x in pair)
        # Paddle gives a Python number the shape [] or [1], whatever the other branch has.
        is_number = a and b and a.dtype == b.dtype and kinds.is_single(a) and kinds.is_single(b)
        joined.append(a if is_number else kinds.join(a, b))
    bodies = []
    for region in regions:
        _learn_elements(ctx, region)
        pairs = zip(region.results, joined, strict=True)
        bodies.append(region.giving([kinds.passed(x, kind) for x, kind in pairs if kind]))
    return _unpacked(ctx, ctx.builder.emit(relax.If(condition, *bodies)), joined, 0)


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

    def body(inner: Context) -> list[Any]:
        scope_of(inner).is_repeated = True
        variables = [kind and relax.Var("carried", kinds.new_type(inner, kind)) for kind in joined]
        carried[:] = [var for var in variables if var is not None]
        pairs = zip(variables, joined, strict=True)
        goes_on, *results = turn(
            inner, [TensorArray(stored=var) if kind is kinds.ARRAY else var for var, kind in pairs]
        )
        return [truth(inner, goes_on), *results]

    is_settled = False
    while not is_settled:
        region = converted_apart(ctx, body)
        goes_on, *results = region.results
        wider = [kinds.join(k, kinds.kind_of(ctx, x)) for k, x in zip(joined, results, strict=True)]
        is_settled = not _learn_elements(ctx, region) and all(map(kinds.are_same, joined, wider))
        joined = wider

    def passing(values: Sequence[Any]) -> list[relax.Expr]:
        return [kinds.passed(x, kind) for x, kind in zip(values, joined, strict=True) if kind]

    code = region.giving([goes_on, *passing(results)])
    last = emit_loop(ctx.builder, carried, passing(initial), code, scope_of(ctx).sizes)
    return _unpacked(ctx, last, joined, 1)
