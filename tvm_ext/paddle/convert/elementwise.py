"""Operators that work on each element by itself."""

from collections.abc import Callable

import numpy as np
from tvm import relax

from ...errors import UnsupportedError
from .context import Context, check_choice, check_dtype
from .registry import register_converter


def broadcast(
    ctx: Context, x: relax.Expr, y: relax.Expr, skip: int = 0
) -> tuple[relax.Expr, relax.Expr]:
    """`x` and `y`, with shapes that Relax can broadcast, apart from their last `skip` axes.

    Only an extent known to be 1 stretches. An open one must equal its partner at run time.
    """
    x_shape, y_shape = ctx.shape(x), ctx.shape(y)
    for axis in range(-min(len(x_shape), len(y_shape)), -skip):
        known = [n for n in (x_shape[axis], y_shape[axis]) if isinstance(n, int)]
        if 1 not in known:
            x_shape[axis] = y_shape[axis] = known[0] if known else x_shape[axis]
    return ctx.require_shape(x, x_shape, "x"), ctx.require_shape(y, y_shape, "y")


def _register_binary(
    name: str, arithmetic: Callable[..., relax.Expr], logical: Callable[..., relax.Expr]
) -> None:
    @register_converter(name)
    def binary(ctx: Context, x: relax.Expr, y: relax.Expr) -> relax.Expr:
        return (logical if ctx.dtype(x) == "bool" else arithmetic)(*broadcast(ctx, x, y))


_register_binary("pd_op.add", relax.op.add, relax.op.logical_or)
_register_binary("pd_op.subtract", relax.op.subtract, relax.op.logical_xor)
_register_binary("pd_op.multiply", relax.op.multiply, relax.op.logical_and)


@register_converter("pd_op.relu")
def relu(ctx: Context, x: relax.Expr) -> relax.Expr:
    return relax.op.nn.relu(x)


@register_converter("pd_op.cast")
def cast(ctx: Context, x: relax.Expr, *, dtype: str) -> relax.Expr:
    return relax.op.astype(x, check_dtype(dtype))


def _scalar(ctx: Context, value: relax.Expr, dtype: str) -> relax.Expr:
    """A tensor of one element as a 0-D one of `dtype`, and a constant if it was one."""
    if (array := ctx.constant(value)) is not None:
        return relax.const(array.reshape(()), dtype)
    return relax.op.astype(relax.op.reshape(value, []), dtype)


@register_converter("pd_op.scale")
def scale(
    ctx: Context, x: relax.Expr, factor: relax.Expr, *, bias: float, bias_after_scale: bool
) -> relax.Expr:
    dtype = ctx.dtype(x)
    factor, offset = _scalar(ctx, factor, dtype), relax.const(np.array(bias), dtype)
    if bias and not bias_after_scale:
        x = relax.op.add(x, offset)
    # Paddle 2 puts a scale by 1 before every output.
    if ctx.constant(factor) != 1:
        x = relax.op.multiply(x, factor)
    return relax.op.add(x, offset) if bias and bias_after_scale else x


@register_converter("pd_op.dropout")
def dropout(
    ctx: Context,
    x: relax.Expr,
    seed_tensor: relax.Expr | None,
    rate: relax.Expr | None = None,
    *,
    is_test: bool,
    mode: str,
    p: float = 0.5,
    seed: int = 0,
    fix_seed: bool = False,
) -> relax.Expr:
    """The rate is an operand in newer programs, and the attribute `p` in older ones."""
    check_choice("mode", mode, "upscale_in_train", "downgrade_in_infer")
    if not is_test:
        raise UnsupportedError("is_test is false; call model.eval() before exporting")
    if mode == "upscale_in_train":
        return x
    dtype = ctx.dtype(x)
    dropped = relax.const(p, dtype) if rate is None else _scalar(ctx, rate, dtype)
    return relax.op.multiply(x, relax.op.subtract(relax.const(1, dtype), dropped))
