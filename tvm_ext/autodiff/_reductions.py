"""The gradients of reductions."""

from collections.abc import Callable, Sequence

from tvm import te, tirx

from .._tirkit import conjuncts, dtype_of, substitute
from .._vmath import real
from ._derivatives import Chain, Flow
from ._folds import folded
from ._stages import box_of, stage, summed
from ._transpose import Share, combines_by, shares


def has_rule(op: te.ComputeOp) -> bool:
    """Whether `through_reduction` takes it. Any other goes through `as_fold`."""
    given = op.body[0]
    is_extremum = combines_by(given, tirx.Max) or combines_by(given, tirx.Min)
    return combines_by(given, tirx.Add) or (is_extremum and not given.init)


def through_reduction(
    op: te.ComputeOp,
    heads: Sequence[te.Tensor | None],
    is_masked: bool,
    is_active: Callable[[te.Tensor], bool],
) -> list[Share]:
    """For sums, maxima and minima. The terms that tie for an extremum share its gradient evenly."""
    given, outer = op.body[0], box_of(op.axis)
    inner, needs = box_of(given.axis), tuple(conjuncts(given.condition))
    chain, made = Chain(is_active, in_reduction=True), []
    for number, head in enumerate(heads):
        if head is None:
            continue
        term, flow = given.source[number], Flow(head(*outer), is_masked, needs)
        if not combines_by(given, tirx.Add):
            is_best = tirx.EQ(term, op.output(number)(*outer))
            each = _per_tie(op, head, is_best)
            flow = flow._replace(value=each(*outer), tests=(is_best,))
        made += shares(outer | inner, chain.flows(term, flow), is_masked)
        if given.init:
            start = chain.flows(given.init[number], Flow(head(*outer), is_masked))
            made += shares(outer, start, is_masked)
    return made


def _per_tie(op: te.ComputeOp, head: te.Tensor, is_best: tirx.Expr) -> te.Tensor:
    given, axes = op.body[0], list(box_of(op.axis))
    one = tirx.const(1, "float64" if dtype_of(head) == "float64" else "float32")
    term = tirx.if_then_else(given.condition, tirx.Select(is_best, one, real(0, one)), real(0, one))

    def count(*at: tirx.Var) -> tirx.Expr:
        return summed(term, box_of(given.axis), dict(zip(axes, at, strict=True)))

    ties = stage(head.shape, count, f"{op.name}_ties")

    def share(*at: tirx.Var) -> tirx.Expr:
        return head(*at) / tirx.max(ties(*at), one).astype(dtype_of(head))

    return stage(head.shape, share, f"d_{op.name}_each")


def as_fold(op: te.ComputeOp) -> list[te.Tensor]:
    """The results of any reduction, by a scan over its terms. A product may then hold zeros."""
    given = op.body[0]
    combiner = given.combiner
    steps = substitute(list(combiner.result), dict(zip(combiner.rhs, given.source, strict=True)))
    steps = [
        tirx.if_then_else(given.condition, *pair) for pair in zip(steps, combiner.lhs, strict=True)
    ]
    starts = list(given.init or combiner.identity_element)
    return folded(op.name, box_of(op.axis), box_of(given.axis), list(combiner.lhs), starts, steps)
