"""Reductions of TE that TVM would compile to something else, spelled so that it does not."""

from typing import Any

import tvm_ffi
from tvm import te, tirx, topi
from tvm.ir.prim import expr_deep_equal

from .._tirkit import (
    TensorKey,
    dtype_of,
    extreme,
    is_constant,
    key_of,
    outputs_of,
    reductions,
    static,
    substitute,
    tensor_read,
    with_body,
    with_values,
)


class TwoPassVariance:
    """Subtracts the mean first. TOPI's norms take E[x^2] - E[x]^2, which a large mean swamps.

    It is called with each operation of a graph in turn.
    """

    def __init__(self) -> None:
        self._moments: dict[TensorKey, te.Tensor] = {}  # each new sum of squares, and its sum

    def __call__(self, op: te.ComputeOp) -> list[te.Tensor] | None:
        if self._moments and self._moments.keys() & map(key_of, op.input_tensors):
            return outputs_of(with_values(op, lambda body: _two_passes(body, self._moments)))
        if not isinstance(op.body[0], tirx.Reduce) or not _is_moments(op.body[0]):
            return None
        total, squares = (_sum(op, term) for term in op.body[0].source)
        self._moments[key_of(squares)] = total
        return [total, squares]


def with_where_and_init(op: te.ComputeOp) -> list[te.Tensor] | None:
    """A term that `where` leaves out is the identity, and `init` joins the result afterwards.

    TVM drops both, and does not write a reduction of no terms at all.
    """
    if not isinstance(given := op.body[0], tirx.Reduce):
        return None
    extents = [static(axis.dom.extent) for axis in given.axis]
    is_empty = any(extent is not None and extent <= 0 for extent in extents)
    if is_constant(given.condition, 1) and not given.init and not is_empty:
        return None
    combiner, terms, starts = given.combiner, list(given.source), list(given.init)
    neutral = list(map(_identity, combiner.result, combiner.identity_element))
    if not is_constant(given.condition, 1):
        terms = [
            tirx.if_then_else(given.condition, *pair) for pair in zip(terms, neutral, strict=True)
        ]
    if is_empty:
        results = [topi.full(op.output(0).shape, dtype_of(x), x) for x in neutral]
    else:
        body = reductions(combiner, terms, given.axis, tirx.const(True))
        results = outputs_of(with_body(op, body))
    if not starts:
        return results

    def started(result: tirx.Expr) -> te.Tensor:
        def element(*at: tirx.Var) -> tirx.Expr:
            here = {axis.var: index for axis, index in zip(op.axis, at, strict=True)}
            values = [*substitute(starts, here), *(x(*at) for x in results)]
            sides = [*combiner.lhs, *combiner.rhs]
            return substitute(result, dict(zip(sides, values, strict=True)))

        return te.compute(results[0].shape, element, name=f"{op.name}_with_init")

    return list(map(started, combiner.result))


def _identity(result: tirx.Expr, given: tirx.Expr) -> tirx.Expr:
    """TVM's identity for a maximum is the least finite number, which would hide an infinity."""
    if isinstance(result, tirx.Min | tirx.Max):
        limit = tirx.max_value if isinstance(result, tirx.Min) else tirx.min_value
        if dtype_of(given) != "bool" and tvm_ffi.structural_equal(given, limit(dtype_of(given))):
            return extreme(dtype_of(given), largest=isinstance(result, tirx.Min))
    return given


def _is_moments(reduction: tirx.Reduce) -> bool:
    """Whether it sums x and x * x together."""
    if len(reduction.source) != 2 or reduction.init or not is_constant(reduction.condition, 1):
        return False
    (x, square), combiner = reduction.source, reduction.combiner
    sums = [a + b for a, b in zip(combiner.lhs, combiner.rhs, strict=True)]
    return (
        "float" in dtype_of(x)
        and all(getattr(start, "value", None) == 0 for start in combiner.identity_element)
        and all(map(expr_deep_equal, [square, *combiner.result], [x * x, *sums]))
    )


def _sum(like: te.ComputeOp, term: tirx.Expr) -> te.Tensor:
    """The sum of `term`, which is written in the axes of the reduction `like`."""

    def element(*at: tirx.Var) -> tirx.Expr:
        new, here = [], {axis.var: index for axis, index in zip(like.axis, at, strict=True)}
        for k in like.reduce_axis:
            bounds = substitute([k.dom.min, k.dom.min + k.dom.extent], here)
            new.append(te.reduce_axis(tuple(bounds), k.var.name))
            here[k.var] = new[-1].var
        return te.sum(substitute(term, here), axis=new)

    return te.compute(like.output(0).shape, element, name=like.name)


def _two_passes(value: Any, moments: dict[TensorKey, te.Tensor]) -> Any:
    def centred(difference: tirx.Sub) -> tirx.Expr:
        first = difference.a
        squares = tensor_read(first.a) if isinstance(first, tirx.Div) else None
        if squares is None or key_of(squares) not in moments:
            return difference
        total, at, count = moments[key_of(squares)], first.a.args[1:], first.b
        mean = total(*at) / count
        if not expr_deep_equal(difference.b, mean * mean):
            return difference
        x, own = total.op.body[0].source[0], [axis.var for axis in total.op.axis]
        deviation = x - total(*own) / count
        return _sum(total.op, deviation * deviation)(*at) / count

    return tvm_ffi.structural_map(value, (tirx.Sub, centred))
