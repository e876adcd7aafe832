"""Making scans, and a reduction as a scan, which keeps every partial result."""

from collections.abc import Sequence

from tvm import te, tirx

from .._te import lowerable
from .._tirkit import dtype_of, int64, simplify, size, substitute, unravel, upstream
from .._tirkit.solver import conjunction
from ._stages import Box, NoGradient, apart, rectangular, stage


def scanned(
    name: str, inits: Sequence[te.Tensor], updates: Sequence[te.Tensor], states: Sequence[te.Tensor]
) -> list[te.Tensor]:
    """`te.scan`, always as the extern that it is lowered to."""
    inside = {x.op for x in states}
    stages = upstream(updates)
    for op in stages:
        if any(x.op in inside for x in op.input_tensors):
            inside.add(op)
    read = [*inits, *updates, *(x for op in stages if op in inside for x in op.input_tensors)]

    def scan(parts: list[te.Tensor]) -> list[te.Tensor]:
        made = te.scan(parts[: len(inits)], parts[len(inits) :], list(states), name=name)
        return lowerable([made] if isinstance(made, te.Tensor) else made)

    return apart([*inits, *updates], [x for x in read if x.op not in inside], scan)


def folded(
    name: str,
    outer: Box,
    inner: Box,
    states: Sequence[tirx.Var],
    starts: Sequence[tirx.Expr],
    steps: Sequence[tirx.Expr],
) -> list[te.Tensor]:
    """For each point of `outer`, the `states` after they took `steps` at each point of `inner`."""
    if (around := rectangular({**outer, **inner})) is None:
        raise NoGradient("its range depends on data, and it is no sum, maximum or minimum")
    spans, inside = {var: around[0][var] for var in inner}, conjunction(around[1])
    extents = [int64(span.extent) for span in spans.values()]
    count, shape = simplify(size(extents)), [int64(span.extent) for span in outer.values()]
    rows = [te.placeholder([count + 1, *shape], dtype_of(x), name) for x in states]

    def first(start: tirx.Expr) -> te.Tensor:
        def element(_: tirx.Var, *at: tirx.Var) -> tirx.Expr:
            return substitute(start, dict(zip(outer, at, strict=True)))

        return stage([int64(1), *shape], element, f"{name}_first")

    def update(state: tirx.Var, step: tirx.Expr) -> te.Tensor:
        def element(time: tirx.Var, *at: tirx.Var) -> tirx.Expr:
            places = zip(spans.items(), unravel(time - 1, extents), strict=True)
            here = {var: span.min + place for (var, span), place in places}
            here |= {x: row(time - 1, *at) for x, row in zip(states, rows, strict=True)}
            here |= dict(zip(outer, at, strict=True))
            return substitute(tirx.if_then_else(inside, step, state), here)

        return stage([count + 1, *shape], element, name)

    def last(scanned: te.Tensor) -> te.Tensor:
        return stage([x.extent for x in outer.values()], lambda *at: scanned(count, *at), name)

    return [*map(last, scanned(name, [*map(first, starts)], [*map(update, states, steps)], rows))]
