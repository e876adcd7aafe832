"""Pooling. Relax's operators serve where they agree with Paddle, and `pool_bins` elsewhere."""

import math
from collections.abc import Callable, Sequence

from tvm import relax, te

from ..._tirkit import Extent
from ...ops import Bins, adaptive_bins, first_maximum, pool_bins, sliding_bins
from . import windows
from .context import Context, check_choice
from .registry import register_converter
from .terms import Term, formula


def _check_not_empty(ctx: Context, sizes: Sequence[Extent]) -> None:
    for size in sizes:
        ctx.require(size > 0, "the image is empty")


def _register_pool(count: int) -> None:
    maximum, average = (getattr(relax.op.nn, f"{kind}_pool{count}d") for kind in ("max", "avg"))

    @register_converter(f"pd_op.pool{count}d")
    def pool(
        ctx: Context,
        x: relax.Expr,
        window: relax.Expr | None = None,
        *,
        kernel_size: Sequence[int] = (),
        strides: Sequence[int],
        paddings: Sequence[int],
        ceil_mode: bool,
        exclusive: bool,
        data_format: str,
        pooling_type: str,
        global_pooling: bool,
        adaptive: bool,
        padding_algorithm: str,
    ) -> relax.Expr:
        """The window is an operand of pool2d, and the attribute `kernel_size` of pool3d."""
        check_choice("pooling_type", pooling_type, "max", "avg")
        shape = ctx.shape(x)
        kernel = list(kernel_size) if window is None else ctx.integers(window, "kernel_size")
        layout, axes = windows.spatial_axes(shape, data_format, count)
        sizes = [shape[axis] for axis in axes]
        _check_not_empty(ctx, sizes)
        if global_pooling and adaptive:
            return x  # Paddle then makes a bin of every pixel
        if global_pooling or (adaptive and kernel == [1] * count):
            reduce = relax.op.max if pooling_type == "max" else relax.op.mean
            return reduce(x, axes, keepdims=True)
        windows.check_positive("kernel_size", kernel, count)

        def general(bins: Callable[[int, Extent], Bins]) -> relax.Expr:
            def pool(x: te.Tensor) -> te.Tensor:
                by_axis = {axis: bins(i, x.shape[axis]) for i, axis in enumerate(axes)}
                return pool_bins(x, by_axis, pooling_type, exclusive)

            return ctx.builder.emit_te(pool, x)

        # Paddle's kernel forgets `adaptive` for a maximum, and slides a window. We use the bins.
        if adaptive:
            if not all(isinstance(n, int) and n % kernel[i] == 0 for i, n in enumerate(sizes)):
                return general(lambda i, size: adaptive_bins(size, kernel[i]))
            even = [n // kernel[i] for i, n in enumerate(sizes)]
            stock = maximum if pooling_type == "max" else average
            return x if sizes == kernel else stock(x, even, even, layout=layout)

        windows.check_positive("strides", strides, count)
        padding = windows.resolve_padding(padding_algorithm, paddings, sizes, kernel, strides)
        # Relax's ceil_mode drops a last window that starts in the padding, and Paddle's keeps it.
        extra = [stride - 1 if ceil_mode else 0 for stride in strides]

        for i, size in enumerate(sizes):
            # Paddle rounds toward zero, which keeps a lone window that overhangs by under a stride.
            if isinstance(size, int) and padding and not ceil_mode:
                overhang = kernel[i] - size - sum(padding[i])
                extra[i] = overhang if 0 < overhang < strides[i] else 0

        def sliding(i: int, size: Extent) -> Bins:
            pair = padding[i] if padding else windows.same_padding(size, kernel[i], strides[i])
            return sliding_bins(size, kernel[i], strides[i], pair[0], pair[1] + extra[i])

        if padding is None:
            return general(sliding)
        padded = [(before, after + extra[i]) for i, (before, after) in enumerate(padding)]
        windows.check_fit(ctx, sizes, kernel, padded)
        arguments = (x, kernel, strides, windows.relax_padding(padded))
        if pooling_type == "max":
            return maximum(*arguments, layout=layout)
        if exclusive or all(after <= before for before, after in padded):
            return average(*arguments, count_include_pad=not exclusive, layout=layout)
        return general(sliding)


_register_pool(2)
_register_pool(3)


@register_converter("pd_op.max_pool3d_with_index")
@register_converter("pd_op.max_pool2d_with_index")
def max_pool_with_index(
    ctx: Context,
    x: relax.Expr,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool = False,
) -> tuple[relax.Expr, relax.Expr]:
    """The second result is the place of each bin's first maximum, counted within its channel."""
    count = 3 if "3d" in ctx.operation.name else 2
    windows.spatial_axes(ctx.shape(x), "NCHW", count)
    sizes = ctx.shape(x)[2:]
    _check_not_empty(ctx, sizes)
    if global_pooling:
        # One bin, or as in pool2d a bin of every pixel if it is adaptive too.
        kernel_size = strides = (1,) * count
        paddings, adaptive = (0,) * count, not adaptive
    windows.check_positive("kernel_size", kernel_size, count)
    if not adaptive:
        windows.check_positive("strides", strides, count)
        pairs = windows.resolve_padding("EXPLICIT", paddings, sizes, kernel_size, strides) or []
        padded = [(a, b + ceil_mode * (strides[i] - 1)) for i, (a, b) in enumerate(pairs)]
        windows.check_fit(ctx, sizes, kernel_size, padded)

    def bins(x: te.Tensor) -> dict[int, Bins]:
        return {
            2 + i: adaptive_bins(size, kernel_size[i])
            if adaptive
            else sliding_bins(size, kernel_size[i], strides[i], *padded[i])
            for i, size in enumerate(x.shape[2:])
        }

    def pool(x: te.Tensor) -> te.Tensor:
        return pool_bins(x, bins(x), "max", exclusive=True)

    def pool_index(x: te.Tensor, best: te.Tensor) -> te.Tensor:
        return first_maximum(x, bins(x), best)

    best = ctx.builder.emit_te(pool, x)
    return best, ctx.builder.emit_te(pool_index, x, best)


@formula("lp_pool2d")
def lp_pool2d(
    x: Term,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
    norm_type: float,
) -> Term:
    """Nothing is averaged, so `exclusive` has no effect."""
    check_choice("pooling_type", pooling_type, "lp")
    x.ctx.require(not global_pooling and not adaptive, "it can be neither global nor adaptive")
    x.ctx.require(0 < abs(norm_type) < math.inf, f"norm_type cannot be {norm_type}")
    _, axes = windows.spatial_axes(x.shape, data_format)
    windows.check_positive("kernel_size", kernel_size)
    windows.check_positive("strides", strides)
    sizes = [x.shape[axis] for axis in axes]
    pairs = windows.resolve_padding(padding_algorithm, paddings, sizes, kernel_size, strides) or []
    x.ctx.require(bool(pairs), "SAME padding needs an image of known size")
    padded = [(a, b + ceil_mode * (strides[i] - 1)) for i, (a, b) in enumerate(pairs)]
    windows.check_fit(x.ctx, sizes, kernel_size, padded)

    def pool(x: te.Tensor) -> te.Tensor:
        each = zip(axes, kernel_size, strides, padded, strict=True)
        bins = {axis: sliding_bins(x.shape[axis], k, s, *pair) for axis, k, s, pair in each}
        return pool_bins(x, bins, "sum", exclusive=True)

    return (x**norm_type).compute(pool) ** (1 / norm_type)
