"""Reductions along axes."""

import math
from collections.abc import Callable, Sequence

from tvm import relax

from ...graph import constant
from .context import Context, Operand, normalize_axis
from .elementwise import cast
from .registry import register_converter


def _reduce(
    ctx: Context, reducer: Callable[..., relax.Expr], x: relax.Expr, axis: Operand, keepdim: bool
) -> relax.Expr:
    """An empty `axis` means every axis."""
    shape = ctx.shape(x)
    named = {normalize_axis(a, max(len(shape), 1), "axis") for a in ctx.integers(axis, "axis")}
    axes = sorted(named or range(len(shape)))
    if not shape:
        return x
    if reducer in (relax.op.max, relax.op.min):
        for a in axes:
            ctx.require(shape[a] > 0, f"axis {a} is empty")
    return reducer(x, axes, keepdim)


def _register_reduction(name: str) -> None:
    @register_converter(f"pd_op.{name}")
    def reduction(
        ctx: Context,
        x: relax.Expr,
        axes: Operand | None = None,
        *,
        keepdim: bool,
        axis: Sequence[int] = (),
    ) -> relax.Expr:
        """The axes are an operand in newer programs, and the attribute `axis` in older ones."""
        named = constant(axis, "int64") if axes is None else axes
        return _reduce(ctx, getattr(relax.op, name), x, named, keepdim)


for _name in ("max", "mean", "min"):
    _register_reduction(_name)


@register_converter("pd_op.sum")
def sum_(
    ctx: Context, x: relax.Expr, axis: Operand, *, keepdim: bool, dtype: str = "Undefined"
) -> relax.Expr:
    if dtype == "Undefined":
        dtype = "int64" if ctx.dtype(x) in ("bool", "int32") else ctx.dtype(x)
    return _reduce(ctx, relax.op.sum, ctx.emit(cast(ctx, x, dtype=dtype)), axis, keepdim)


def _register_search(name: str) -> None:
    @register_converter(f"pd_op.{name}")
    def search(
        ctx: Context, x: relax.Expr, axis: relax.Expr, *, keepdims: bool, flatten: bool, dtype: str
    ) -> relax.Expr:
        shape, [along] = ctx.shape(x), ctx.integers(axis, "axis")
        if flatten or not shape:
            x, along = ctx.emit(relax.op.reshape(x, [math.prod(shape)])), 0
        along = normalize_axis(along, len(ctx.shape(x)), "axis")
        ctx.require(ctx.shape(x)[along] > 0, f"axis {along} is empty")
        found = getattr(relax.op, name)(x, along, keepdims)
        if flatten or not shape:
            found = relax.op.reshape(found, [1] * len(shape) * keepdims)
        return cast(ctx, ctx.emit(found), dtype=dtype)


_register_search("argmax")
_register_search("argmin")
