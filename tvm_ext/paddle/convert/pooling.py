"""Pooling. Relax's operators serve where they agree with Paddle, and `_pool` elsewhere."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import relax, te, tirx

from . import windows
from .context import Context, Extent, check_choice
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
        (size + before + after - window) // stride + 1,
        window,
        lambda i: i * stride - before,
        # Paddle ends the padded axis by the padding before it, even where the two differ.
        lambda i: tirx.min(i * stride - before + window, size + before),
    )


def _pool(x: te.Tensor, bins: dict[int, _Bins], kind: str, exclusive: bool) -> te.Tensor:
    """Pool the axes in `bins`. An `exclusive` average does not count the overhang."""
    shape = [bins[axis].number if axis in bins else n for axis, n in enumerate(x.shape)]
    steps = {axis: te.reduce_axis((0, bins[axis].longest), f"r{axis}") for axis in bins}

    def span(axis: int, i: Extent, clipped: bool) -> tuple[Extent, Extent]:
        start, stop = bins[axis].start(i), bins[axis].stop(i)
        return (tirx.max(start, 0), tirx.min(stop, x.shape[axis])) if clipped else (start, stop)

    def reduce(*index: Extent) -> Extent:
        source, inside = list(index), []
        for axis, step in steps.items():
            start, stop = span(axis, index[axis], clipped=True)
            source[axis] = start + step
            inside.append(source[axis] < stop)
        neutral = tirx.min_value(x.dtype) if kind == "max" else tirx.const(0, x.dtype)
        element = tirx.if_then_else(tirx.all(*inside), x(*source), neutral)
        return (te.max if kind == "max" else te.sum)(element, axis=list(steps.values()))

    reduced = te.compute(shape, reduce, name=f"pool_{kind}")

    def average(*index: Extent) -> Extent:
        spans = [span(axis, index[axis], clipped=exclusive) for axis in bins]
        area = math.prod(tirx.max(stop - start, 1) for start, stop in spans)
        return reduced(*index) / tirx.Cast(x.dtype, area)

    return reduced if kind == "max" else te.compute(shape, average, name="pool_divide")


@register_converter("pd_op.pool2d")
def pool2d(
    ctx: Context,
    x: relax.Expr,
    kernel_size: relax.Expr,
    *,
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
    check_choice("pooling_type", pooling_type, "max", "avg")
    shape, kernel = ctx.shape(x), ctx.integers(kernel_size, "kernel_size")
    layout, axes = windows.spatial_axes(shape, data_format)
    if global_pooling and adaptive:
        return x  # Paddle then makes a bin of every pixel
    if global_pooling or (adaptive and kernel == [1, 1]):
        return (relax.op.max if pooling_type == "max" else relax.op.mean)(x, axes, keepdims=True)
    windows.check_pair("kernel_size", kernel)
    sizes = [shape[axis] for axis in axes]

    def general(bins: Callable[[int, Extent], _Bins]) -> relax.Expr:
        def pool(x: te.Tensor) -> te.Tensor:
            by_axis = {axis: bins(i, x.shape[axis]) for i, axis in enumerate(axes)}
            return _pool(x, by_axis, pooling_type, exclusive)

        return ctx.builder.emit_te(pool, x)

    if adaptive:
        # Paddle's kernel forgets `adaptive` for a maximum, and slides a window. We use the bins.
        return general(lambda i, size: _adaptive_bins(size, kernel[i]))

    windows.check_pair("strides", strides)
    padding = windows.resolve_padding(padding_algorithm, paddings, sizes, kernel, strides)
    # Relax's ceil_mode drops a last window that starts in the padding, and Paddle's keeps it.
    extra = [stride - 1 if ceil_mode else 0 for stride in strides]

    def sliding(i: int, size: Extent) -> _Bins:
        before, after = padding[i] if padding else windows.same_padding(size, kernel[i], strides[i])
        return _sliding_bins(size, kernel[i], strides[i], before, after + extra[i])

    if padding is None:
        return general(sliding)
    padded = [(before, after + more) for (before, after), more in zip(padding, extra, strict=True)]
    windows.check_fit(sizes, kernel, padded)
    arguments = (x, kernel, strides, windows.relax_padding(padded))
    if pooling_type == "max":
        return relax.op.nn.max_pool2d(*arguments, layout=layout)
    if exclusive or all(after <= before for before, after in padded):
        return relax.op.nn.avg_pool2d(*arguments, count_include_pad=not exclusive, layout=layout)
    return general(sliding)
