"""Pooling. Relax's operators serve where they agree with Paddle, and `_pool` elsewhere."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import relax, te, tirx

from . import windows
from .context import Context, check_choice
from .extents import Extent, simplified
from .registry import register_converter


class _Bins(NamedTuple):
    """How one axis is pooled. Bin `i` is `[start(i), stop(i))`, and may overhang the image."""

    number: Extent
    longest: Extent
    start: Callable[[Extent], Extent]
    stop: Callable[[Extent], Extent]


def _adaptive_bins(size: Extent, number: int) -> _Bins:
    return _Bins(
        number,
        (size + number - 1) // number + 1,
        lambda i: i * size // number,
        lambda i: ((i + 1) * size + number - 1) // number,
    )


def _sliding_bins(size: Extent, window: int, stride: int, before: Extent, after: Extent) -> _Bins:
    return _Bins(
        simplified((size + (before + after) - window) // stride + 1),
        window,
        lambda i: i * stride - before,
        # Paddle ends the padded axis by the padding before it, even where the two differ.
        lambda i: tirx.min(i * stride - before + window, size + before),
    )


def _span(x: te.Tensor, axis: int, bins: _Bins, i: Extent) -> tuple[Extent, Extent]:
    """The part of bin `i` that is inside the image."""
    return tirx.max(bins.start(i), 0), tirx.min(bins.stop(i), x.shape[axis])


def _reduce(
    x: te.Tensor,
    bins: dict[int, _Bins],
    reducer: Callable[..., tirx.Expr],
    neutral: tirx.Expr,
    term: Callable[[Sequence[Extent], Sequence[Extent]], tirx.Expr],
) -> te.Tensor:
    """Reduce `term(result's index, x's index)` over each bin of the axes in `bins`."""
    shape = [bins[axis].number if axis in bins else n for axis, n in enumerate(x.shape)]
    steps = {axis: te.reduce_axis((0, bins[axis].longest), f"r{axis}") for axis in bins}

    def reduce(*index: Extent) -> Extent:
        source, inside = list(index), []
        for axis, step in steps.items():
            start, stop = _span(x, axis, bins[axis], index[axis])
            source[axis] = start + step
            inside.append(source[axis] < stop)
        element = tirx.if_then_else(tirx.all(*inside), term(index, source), neutral)
        return reducer(element, axis=list(steps.values()))

    return te.compute(shape, reduce, name="pool")


def _pool(x: te.Tensor, bins: dict[int, _Bins], kind: str, exclusive: bool) -> te.Tensor:
    """Pool the axes in `bins`. An `exclusive` average does not count the overhang."""
    if kind == "max":
        return _reduce(x, bins, te.max, tirx.min_value(x.dtype), lambda _, source: x(*source))
    total = _reduce(x, bins, te.sum, tirx.const(0, x.dtype), lambda _, source: x(*source))

    def average(*index: Extent) -> Extent:
        spans = [
            _span(x, axis, b, index[axis])
            if exclusive
            else (b.start(index[axis]), b.stop(index[axis]))
            for axis, b in bins.items()
        ]
        area = math.prod(tirx.max(stop - start, 1) for start, stop in spans)
        return total(*index) / tirx.Cast(x.dtype, area)

    return te.compute(total.shape, average, name="pool_divide")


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

        def general(bins: Callable[[int, Extent], _Bins]) -> relax.Expr:
            def pool(x: te.Tensor) -> te.Tensor:
                by_axis = {axis: bins(i, x.shape[axis]) for i, axis in enumerate(axes)}
                return _pool(x, by_axis, pooling_type, exclusive)

            return ctx.builder.emit_te(pool, x)

        # Paddle's kernel forgets `adaptive` for a maximum, and slides a window. We use the bins.
        if adaptive:
            if not all(isinstance(n, int) and n % kernel[i] == 0 for i, n in enumerate(sizes)):
                return general(lambda i, size: _adaptive_bins(size, kernel[i]))
            even = [n // kernel[i] for i, n in enumerate(sizes)]
            stock = maximum if pooling_type == "max" else average
            return x if sizes == kernel else stock(x, even, even, layout=layout)

        windows.check_positive("strides", strides, count)
        padding = windows.resolve_padding(padding_algorithm, paddings, sizes, kernel, strides)
        # Relax's ceil_mode drops a last window that starts in the padding, and Paddle's keeps it.
        extra = [stride - 1 if ceil_mode else 0 for stride in strides]

        def sliding(i: int, size: Extent) -> _Bins:
            pair = padding[i] if padding else windows.same_padding(size, kernel[i], strides[i])
            return _sliding_bins(size, kernel[i], strides[i], pair[0], pair[1] + extra[i])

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


@register_converter("pd_op.max_pool2d_with_index")
def max_pool2d_with_index(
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
    """The second result is the place of each bin's first maximum, as `row * width + column`."""
    windows.spatial_axes(ctx.shape(x), "NCHW")
    sizes = ctx.shape(x)[2:]
    _check_not_empty(ctx, sizes)
    if global_pooling:
        # One bin, or as in pool2d a bin of every pixel if it is adaptive too.
        kernel_size, strides, paddings, adaptive = (1, 1), (1, 1), (0, 0), not adaptive
    windows.check_positive("kernel_size", kernel_size)
    if not adaptive:
        windows.check_positive("strides", strides)
        pairs = windows.resolve_padding("EXPLICIT", paddings, sizes, kernel_size, strides) or []
        padded = [(a, b + ceil_mode * (strides[i] - 1)) for i, (a, b) in enumerate(pairs)]
        windows.check_fit(ctx, sizes, kernel_size, padded)

    def bins(x: te.Tensor) -> dict[int, _Bins]:
        return {
            2 + i: _adaptive_bins(size, kernel_size[i])
            if adaptive
            else _sliding_bins(size, kernel_size[i], strides[i], *padded[i])
            for i, size in enumerate(x.shape[2:])
        }

    def pool(x: te.Tensor) -> te.Tensor:
        return _pool(x, bins(x), "max", exclusive=True)

    def pool_index(x: te.Tensor, best: te.Tensor) -> te.Tensor:
        none = tirx.max_value("int32")

        def place(index: Sequence[Extent], source: Sequence[Extent]) -> tirx.Expr:
            flat = tirx.Cast("int32", source[2] * x.shape[3] + source[3])
            return tirx.Select(x(*source) >= best(*index), flat, none)

        first = _reduce(x, bins(x), te.min, none, place)
        # With ceil_mode, a last bin may lie wholly in the padding.
        return te.compute(
            first.shape, lambda *i: tirx.Select(first(*i) < none, first(*i), -1), name="pool_mask"
        )

    best = ctx.builder.emit_te(pool, x)
    return best, ctx.builder.emit_te(pool_index, x, best)
