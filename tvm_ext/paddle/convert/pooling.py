"""Pooling, and its inverse."""

import math
from collections.abc import Sequence

from ... import lowering
from ..._tirkit import Extent
from ...lowering import Sliding, Term, Terms, check_choice, check_positive, extents, integers
from .context import Context
from .dialect import formula, movement
from .windows import image_sizes, resolve_padding


def _sliding(
    sizes: Sequence[Extent],
    window: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    algorithm: str,
    ceil_mode: bool,
) -> Sliding:
    """Paddle's `ceil_mode` keeps a last window even if it starts in the padding."""
    check_positive("kernel_size", window, len(sizes))
    check_positive("strides", strides, len(sizes))
    padding = resolve_padding(algorithm, paddings, sizes, window, strides)
    return Sliding(window, strides, padding, [ceil_mode * (stride - 1) for stride in strides])


def _as_pool_pads(sliding: Sliding, sizes: Sequence[Extent], ceil_mode: bool) -> Sliding:
    """`sliding`, with what is peculiar to `pool2d` and `pool3d`."""
    overhang = []
    for i, (before, after) in enumerate(sliding.margins):
        # Paddle rounds toward zero, which keeps a lone window that overhangs by under a stride.
        lacking = sliding.window[i] - sizes[i] - before - after
        is_lone = isinstance(lacking, int) and not ceil_mode and 0 < lacking < sliding.strides[i]
        overhang.append(after + (lacking if is_lone else 0) - before)
    # An average counts as much padding after an axis as there is before it.
    padding = [(before, before) for before, _ in sliding.padding]
    return sliding._replace(padding=padding, overhang=overhang)


@movement("pool2d", "pool3d")
def pool(
    ctx: Context,
    x: Term,
    window: Term | None = None,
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
) -> Term:
    """The window is an operand of pool2d, and the attribute `kernel_size` of pool3d."""
    check_choice("pooling_type", pooling_type, "max", "avg")
    kernel = list(kernel_size) if window is None else integers(window, "kernel_size")
    sizes, is_last = image_sizes(x, data_format, 3 if "3d" in ctx.operation.name else 2)
    if global_pooling and adaptive:
        return x  # Paddle then makes a bin of every pixel
    # Paddle's kernel forgets `adaptive` for a maximum, and slides a window. We use the bins.
    if global_pooling or adaptive:
        counts = [1] * len(sizes) if global_pooling else kernel
        check_positive("kernel_size", counts, len(sizes))
        return lowering.adaptive_pool(x, pooling_type, counts, is_last)
    sliding = _sliding(sizes, kernel, strides, paddings, padding_algorithm, ceil_mode)
    sliding = _as_pool_pads(sliding, sizes, ceil_mode)
    return lowering.pool(x, pooling_type, sliding, not exclusive, is_last)


@movement("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    ctx: Context,
    x: Term,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool = False,
) -> tuple[Term, Term]:
    """The second result is the place of each bin's first maximum, counted within its channel."""
    count = 3 if "3d" in ctx.operation.name else 2
    sizes, _ = image_sizes(x, "NCHW", count)
    if global_pooling:
        # One bin, or as in pool2d a bin of every pixel if it is adaptive too.
        kernel_size = strides = (1,) * count
        paddings, adaptive = (0,) * count, not adaptive
    check_positive("kernel_size", kernel_size, count)
    if adaptive:
        return lowering.max_pool_with_places(x, kernel_size)
    sliding = _sliding(sizes, kernel_size, strides, paddings, "EXPLICIT", ceil_mode)
    return lowering.max_pool_with_places(x, sliding)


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
    sizes, is_last = image_sizes(x, data_format)
    sliding = _sliding(sizes, kernel_size, strides, paddings, padding_algorithm, ceil_mode)
    return lowering.pool(x**norm_type, "sum", sliding, channels_last=is_last) ** (1 / norm_type)


@movement("unpool")
def unpool(
    x: Term,
    indices: Term,
    output_size: Terms,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    data_format: str = "NCHW",
) -> Term:
    """The window has only led to `output_size`."""
    check_choice("data_format", data_format, "NCHW")
    return lowering.unpool(x, indices, extents(output_size, "output_size"))


@movement("unpool3d")
def unpool3d(
    x: Term,
    indices: Term,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    output_size: Sequence[int],
    data_format: str = "NCDHW",
) -> Term:
    check_choice("data_format", data_format, "NCDHW")
    return lowering.unpool(x, indices, output_size)
