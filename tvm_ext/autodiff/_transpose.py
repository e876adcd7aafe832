"""From the reads of a tensor to its gradient.

A stage that reads `x[f(i)]` sends a value to that place for each `i`. Inverting `f` turns this into
a gather: each element of the gradient sums over the `i` that read it.

    y[h] = sum(x[2 * h + r] * w[r] for r)
    spread[u] = dy[u // 2] if u % 2 == 0 and 0 <= u // 2 < H else 0
    dx[t] = sum(spread[t - r] * w[r] for r)
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import te, tirx
from tvm.ir import Expr
from tvm.ir.prim import expr_deep_equal

from .._tirkit import (
    Bindings,
    cast,
    ceil_div,
    conjuncts,
    dtype_of,
    find,
    same_extent,
    simplify,
    static,
    substitute,
    tensor_read,
)
from .._tirkit.solver import Domain, Inverse, NotAffine, conjunction, equal, invert, mentions
from .._vmath import real
from ._derivatives import Flow
from ._scatter import scattered
from ._stages import Box, Element, ends, is_zero, reads, rectangular, stage, summed


class Share(NamedTuple):
    """A term of a tensor's gradient."""

    tensor: te.Tensor
    element: Element
    is_masked: bool  # some elements may be 0 because nothing used them


def shares(box: Box, flows: Iterable[tuple[Expr, Flow]], is_masked: bool) -> list[Share]:
    """The terms that a stage over `box` adds to gradients, from the flow to each of its reads."""
    if any(static(span.extent) is not None and span.extent.value <= 0 for span in box.values()):
        return []
    groups: list[tuple[Expr, list[Flow]]] = []
    for read, flow in flows:
        alike = (
            own for other, own in groups if _are_same([read, *flow.needs], [other, *own[0].needs])
        )
        if (group := next(alike, None)) is None:
            groups.append((read, group := []))
        group.append(flow)
    made = []
    for read, group in groups:
        value = functools.reduce(operator.add, [flow.tested() for flow in group])
        element, is_partial = _transposed(box, read, group[0].needs, value)
        is_chosen = any(not _is_zero_test(test) for flow in group for test in flow.tests)
        made.append(Share(read.args[0], element, is_masked or is_partial or is_chosen))
    return made


def _are_same(ours: Sequence[Expr], theirs: Sequence[Expr]) -> bool:
    return len(ours) == len(theirs) and all(map(expr_deep_equal, ours, theirs))


def _is_zero_test(test: Expr) -> bool:
    return isinstance(test, tirx.Not) and isinstance(test.a, tirx.EQ) and is_zero(test.a.b)


def _under(conditions: Sequence[Expr], value: Expr) -> Expr:
    """`value` or 0. A condition that reads memory is tested only once those before it hold."""
    plain = [x for x in conditions if not reads(x)]
    for condition in reversed([conjunction(plain), *filter(reads, conditions)]):
        value = tirx.if_then_else(condition, value, real(0, value))
    return value


def _inverse(box: Box, places: dict[tirx.Var, Expr]) -> tuple[Inverse, list[tirx.Var]]:
    """The solution for those of the `places` that are quasi-affine, and the other places."""

    def solve(chosen: Sequence[tirx.Var]) -> Inverse | None:
        try:
            return invert([places[target] for target in chosen], box, chosen)
        except NotAffine:
            return None

    affine = [target for target, index in places.items() if not reads(index)]
    if (inverse := solve(affine)) is None:
        affine = [target for target in affine if solve([target]) is not None]
        inverse = solve(affine)
    assert inverse is not None
    return inverse, [target for target in places if target not in set(affine)]


def _transposed(box: Box, read: Expr, needs: Sequence[Expr], value: Expr) -> tuple[Element, bool]:
    """The sum of `value` at each place that `read` reads, and whether some places get nothing."""
    tensor, *indices = read.args
    name = f"d_{tensor.op.name}"
    targets = [tirx.Var(f"t{n}", dtype_of(extent)) for n, extent in enumerate(tensor.shape)]
    whole = dict(zip(targets, map(tvm.ir.Range, tensor.shape), strict=True))
    if (around := rectangular(box)) is None:
        return scattered(tensor, box, indices, needs, value), True
    places = dict(zip(targets, indices, strict=True))
    inverse, others = _inverse(around[0], places)
    matches = [equal(x, substitute(places[x], inverse.values)) for x in others]
    if any(mentions(match, inverse.free) for match in matches):
        return scattered(tensor, box, indices, needs, value), True

    domain = Domain({**whole, **inverse.free})
    solved = dict(zip(inverse.values, domain.simplify(inverse.values.values()), strict=True))
    given = [x for need in _at([*around[1], *needs], solved, domain) for x in conjuncts(need)]
    conditions = domain.needed([*inverse.conditions, *(x for x in given if not reads(x))])
    conditions += filter(reads, given)
    value = _at(value, solved, domain)
    if inverse.free:
        value, conditions = _sum(value, conditions, whole, inverse.free, name)
    result = _under([*conditions, *matches], value)

    def element(*at: Expr) -> Expr:
        return substitute(result, dict(zip(targets, at, strict=True)))

    return element, bool(conditions or matches)


def _at(root: Any, values: Bindings, domain: Domain) -> Any:
    """`root` at `values`. Its indices are simplified, as TVM fails where a variable cancels."""

    def tidied(call: tvm.ir.Call) -> Expr:
        if (tensor := tensor_read(call)) is None:
            return call
        return tensor(*(x if reads(x) else domain.simplify([x])[0] for x in call.args[1:]))

    return tvm_ffi.structural_map(substitute(root, values), (tvm.ir.Call, tidied))


def _sum(
    term: Expr, conditions: list[Expr], whole: Box, free: Box, name: str
) -> tuple[Expr, list[Expr]]:
    """A stage for the sum of `term` over `free`: the value, and the conditions that are left."""
    outer = [x for x in conditions if not mentions(x, free)]
    inner = [x for x in conditions if mentions(x, free)]
    if inner and not reads(conditions):
        term, inner = _spread(term, inner, Domain({**whole, **free}, outer), free, name)
    term, finish = (term, lambda total: total) if inner else _factored(term, free)
    # Conditions that guard no read are left to the reader, so that the sum stays a contraction.
    guards = [] if _is_inside(term, Domain({**whole, **free})) else outer
    used = {x for x in whole if any(mentions(part, {x}) for part in (term, *inner))}
    for _ in guards:  # a condition may tie an axis in use to another
        tied = [x for x in guards if mentions(x, used) or reads(x)]
        used |= {x for x in whole if any(mentions(condition, {x}) for condition in tied)}
    dropped = whole.keys() - used
    term = _under(
        [x for x in conditions if any(x is y for y in guards + inner) and not mentions(x, dropped)],
        term,
    )
    steps = {x: _step(term, x) for x in whole if x in used}

    def element(*at: Expr) -> Expr:
        places = {x: i * step for (x, step), i in zip(steps.items(), at, strict=True)}
        return summed(term, free, places)

    shape = [simplify(ceil_div(whole[x].extent, step)) for x, step in steps.items()]
    return finish(stage(shape, element, name)(*(x // step for x, step in steps.items()))), outer


def _is_inside(term: Expr, domain: Domain) -> bool:
    """Whether each read in `term` is certainly within its tensor."""
    return all(
        not reads(index) and domain.holds(index >= 0) and domain.holds(index < extent)
        for read in find(term, tvm.ir.Call)
        if (tensor := tensor_read(read)) is not None
        for index, extent in zip(read.args[1:], tensor.shape, strict=True)
    )


def _step(term: Expr, axis: tirx.Var) -> int:
    """The `s` for which `term` has `axis` only as `axis // s`, so that it is summed once in `s`."""

    def is_own(quotient: tirx.FloorDiv) -> bool:
        numerator = quotient.a
        while isinstance(numerator, tirx.Cast):
            numerator = numerator.value
        return axis.same_as(numerator)

    steps = {static(x.b) for x in find(term, tirx.FloorDiv) if is_own(x)}
    rest = tvm_ffi.structural_map(term, (tirx.FloorDiv, lambda x: x.b if is_own(x) else x))
    return 1 if len(steps) != 1 or mentions(rest, {axis}) else max(steps.pop() or 1, 1)


def _factors(value: Expr) -> list[Expr]:
    return [*_factors(value.a), *_factors(value.b)] if isinstance(value, tirx.Mul) else [value]


def _factored(term: Expr, free: Box) -> tuple[Expr, Callable[[Expr], Expr]]:
    """The part of `term` that varies over `free`, and what makes `term` of that part."""
    if not mentions(term, free):
        return real(1, term), lambda total: total * term
    if isinstance(term, tirx.Mul):
        (a, finish_a), (b, finish_b) = _factored(term.a, free), _factored(term.b, free)
        return a * b, lambda total: finish_b(finish_a(total))
    if isinstance(term, tirx.Div) and not mentions(term.b, free):
        part, finish = _factored(term.a, free)
        return part, lambda total: finish(total) / term.b
    if isinstance(term, tirx.Select) and not mentions(term.condition, free):
        condition, yes, no = term.condition, term.true_value, term.false_value
        if is_zero(no):
            part, finish = _factored(yes, free)
            return part, lambda total: tirx.Select(condition, finish(total), no)
        if is_zero(yes):
            part, finish = _factored(no, free)
            return part, lambda total: tirx.Select(condition, yes, finish(total))
    return term, lambda total: total


def _numerator(index: Expr, free: Box) -> tuple[Expr, int]:
    """`index` as an expression over a constant, rounded down."""
    quotients = [x for x in find(index, tirx.FloorDiv) if mentions(x, free) and static(x.b)]
    if len(quotients) == 1:
        [quotient], zero = quotients, tirx.const(0, dtype_of(quotients[0]))
        rest = tvm_ffi.structural_map(
            index, (tirx.FloorDiv, lambda x: zero if x.same_as(quotient) else x)
        )
        if same_extent(rest + quotient, index):
            return simplify(quotient.a + rest * quotient.b), int(quotient.b)
    return index, 1


def _spread(
    term: Expr, conditions: list[Expr], domain: Domain, free: Box, name: str
) -> tuple[Expr, list[Expr]]:
    """Move the conditions of a product of reads into padded copies, which leaves a contraction."""
    factors = _factors(term)
    if len(factors) < 2 or not all(tensor_read(x) is not None or not reads(x) for x in factors):
        return term, conditions
    facts: list[Expr] = []
    padded = [_padded(x, domain, free, facts, name) if reads(x) else x for x in factors]
    if not all(map(domain.where(facts).holds, conditions)):
        return term, conditions
    return functools.reduce(operator.mul, padded), []


def _padded(read: Expr, domain: Domain, free: Box, facts: list[Expr], name: str) -> Expr:
    """`read` from a copy with zeros around and between. `facts` gets where it reads no zero."""
    tensor, *indices = read.args
    shape = list(tensor.shape)
    steps: dict[int, tuple[Expr, int]] = {}  # an axis's first numerator, and its denominator

    def inside(axis: int, numerator: Expr, step: int) -> list[Expr]:
        place = numerator // step
        return [equal(numerator % step, numerator * 0), place >= 0, place < tensor.shape[axis]]

    for axis, index in enumerate(read.args[1:]):
        numerator, step = _numerator(index, free)
        bounds = ends(numerator, domain.box) if mentions(index, free) else None
        if bounds is not None and (own := domain.needed(inside(axis, numerator, step))):
            facts += own
            steps[axis] = bounds[0], step
            indices[axis] = simplify(numerator - bounds[0])
            shape[axis] = simplify(cast(bounds[1] - bounds[0] + 1, dtype_of(shape[axis])))

    def element(*at: Expr) -> Expr:
        source, tests = list(at), []
        for axis, (first, step) in steps.items():
            source[axis] = (at[axis] + first) // step
            tests += inside(axis, at[axis] + first, step)
        return _under(list(map(simplify, tests)), tensor(*source))

    return stage(shape, element, f"{name}_spread")(*indices) if steps else read


def total(like: te.Tensor, elements: Sequence[Element]) -> te.Tensor:
    """The gradient of `like`, from its terms."""
    name = f"d_{like.op.name}"
    made = stage(
        like.shape, lambda *at: functools.reduce(operator.add, [f(*at) for f in elements]), name
    )
    value, axes = made.op.body[0], [axis.var for axis in made.op.axis]
    source = tensor_read(value)
    if source is None or len(source.shape) != len(axes):
        return made
    places = list(value.args[1:])
    if all(map(expr_deep_equal, places, axes)) and all(map(same_extent, source.shape, like.shape)):
        return source
    offsets = [static(simplify(place - axis)) for place, axis in zip(places, axes, strict=True)]
    if None in offsets or not _is_own_sum(source):
        return made
    # Padding is cut off again, so its gradient need not be summed at all.
    given, old = source.op.body[0], [axis.var for axis in source.op.axis]

    def element(*at: Expr) -> Expr:
        here = {var: i + offset for var, i, offset in zip(old, at, offsets, strict=True)}
        return summed(given.source[0], {axis.var: axis.dom for axis in given.axis}, here)

    return stage(like.shape, element, name)


def _is_own_sum(x: te.Tensor) -> bool:
    if not (isinstance(x.op, te.ComputeOp) and x.op.name.startswith("d_")):
        return False
    given = x.op.body[0]
    is_plain = isinstance(given, tirx.Reduce) and len(given.source) == 1 and not given.init
    return is_plain and static(given.condition) == 1 and combines_by(given, tirx.Add)


def combines_by(reduction: tirx.Reduce, kind: Any) -> bool:
    """Whether each result of a reduction is its own terms, joined by the binary node `kind`."""
    combiner = reduction.combiner
    return all(
        isinstance(result, kind) and {result.a, result.b} == {left, right}
        for result, left, right in zip(combiner.result, combiner.lhs, combiner.rhs, strict=True)
    )
