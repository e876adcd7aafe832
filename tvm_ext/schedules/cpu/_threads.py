"""Sharing loops among threads, where that pays."""

from collections.abc import Callable, Sequence

from tvm import tirx

from ..._tirkit import Bindings, is_constant, static, substitute
from .._loops import loop, nest, positions
from .._stages import Axis, product

# (positions on the outer axes, first index of the piece, its length) -> the loops over the piece
Piece = Callable[[Bindings, tirx.Expr, tirx.Expr], tirx.Stmt]


def choose(
    pays: tirx.Expr, threaded: Callable[[], tirx.Stmt], serial: Callable[[], tirx.Stmt]
) -> tirx.Stmt:
    """One of two forms of a loop, picked at run time if `pays` depends on a symbolic extent."""
    if isinstance(pays, tirx.IntImm):
        return threaded() if pays.value else serial()
    return tirx.IfThenElse(pays, threaded(), serial())


def share(
    outer: Sequence[Axis], length: tirx.Expr, chunk: int, piece: Piece, pays: tirx.Expr
) -> tirx.Stmt:
    """Run `piece` over `length` indices for each position on `outer`.

    For threads, each row is cut into pieces of `chunk`, so that a few long rows divide evenly.
    """
    zero = tirx.const(0, str(length.ty))

    def threaded() -> tirx.Stmt:
        known = static(length)
        if known is not None and known <= chunk:
            axes, start, count = list(outer), zero, length
        else:
            part = Axis(tirx.Var("part", length.ty), (length - 1) // chunk + 1)
            axes, start = [*outer, part], part.var * chunk
            even = known is not None and known % chunk == 0
            count = zero + chunk if even else tirx.min(length - start, chunk)

        def task(i: tirx.Expr) -> tirx.Stmt:
            # Divisors that TVM can see are positive spare it a slow analysis of signs.
            at = positions(i, [Axis(var, tirx.max(extent, 1)) for var, extent in axes])
            here = {var: value.astype(var.ty) for var, value in at.items()}
            return piece(at, substitute(start, here), substitute(count, here))

        return loop("task", product(axes), task, tirx.ForKind.PARALLEL)

    if not outer and is_constant(length, 1):
        return piece({}, zero, length)
    return choose(pays, threaded, lambda: nest(outer, {}, lambda at: piece(at, zero, length)))
