"""Loop nests, built from functions of their indices."""

from collections.abc import Callable, Sequence

from tvm import tirx

from .._tirkit import Bindings, is_constant, sequence, static, unravel
from ._stages import Axis

Body = Callable[[tirx.Expr], tirx.Stmt]


def loop(name: str, count: tirx.Expr, body: Body, kind: int = tirx.ForKind.SERIAL) -> tirx.Stmt:
    """`body(i)` for each i below `count`, with no loop if there is at most one."""
    zero = tirx.const(0, str(count.ty))
    if is_constant(count, 0, 1):
        return body(zero) if count.value else sequence([])
    var = tirx.Var(name, count.ty)
    return tirx.For(var, zero, count, kind, body(var))


def nest(
    axes: Sequence[Axis],
    outer: Bindings,
    body: Callable[[Bindings], tirx.Stmt],
    kind: int = tirx.ForKind.SERIAL,
) -> tirx.Stmt:
    """A loop for each of `axes`. `body` is given `outer` and the loops' positions."""
    if not axes:
        return body(outer)
    (var, extent), inner = axes[0], axes[1:]
    return loop(var.name, extent, lambda i: nest(inner, {**outer, var: i}, body, kind), kind)


def positions(flat: tirx.Expr, axes: Sequence[Axis]) -> Bindings:
    """The positions on `axes` at iteration number `flat` of their nest."""
    indices = unravel(flat, [axis.extent for axis in axes])
    return {axis.var: index for axis, index in zip(axes, indices, strict=True)}


def vectors_and_tail(
    count: tirx.Expr, lanes: int, span: Callable[[tirx.Expr, int], tirx.Stmt]
) -> tirx.Stmt:
    """Cover `count` elements with `span(start, width)`: whole vectors first, then the rest.

    A constant rest is one narrower vector, and a symbolic one is taken an element at a time.
    """
    if lanes == 1:
        return loop("i", count, lambda i: span(i, 1))
    whole = loop("vector", count // lanes, lambda i: span(i * lanes, lanes))
    done, rest = count // lanes * lanes, count % lanes
    if static(rest) is None:
        return sequence([whole, loop("tail", rest, lambda i: span(done + i, 1))])
    return sequence([whole, span(done, int(rest))]) if int(rest) else whole


def vector(start: tirx.Expr, width: int, body: Body) -> tirx.Stmt:
    """`body(start + lane)` for `width` lanes at once."""
    count = tirx.const(width, str(start.ty))
    return loop("lane", count, lambda lane: body(start + lane), tirx.ForKind.VECTORIZED)
