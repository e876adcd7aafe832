"""Normalizations and softmax. A scale or a bias may be absent."""

import math
from collections.abc import Sequence

from tvm import relax

from ..errors import InvalidValueError
from ..graph import batch_norm_affine
from ._rearranging import padded
from ._terms import Term, full, sqrt, widened


def softmax(x: Term, axis: int) -> Term:
    axis = x.axis(axis)
    return x.apply(relax.op.nn.softmax, axis) if x.rank else x.like(1)


def log_softmax(x: Term, axis: int) -> Term:
    return x.apply(relax.op.nn.log_softmax, x.axis(axis)) if x.rank else x * 0


def batch_norm(
    x: Term,
    statistics: tuple[Term, Term] | None,
    scale: Term | None,
    bias: Term | None,
    epsilon: float,
    axis: int = 1,
) -> Term:
    """Each channel along `axis`, standardized by a mean and a variance, or else by its own."""
    shape = x.shape
    if len(shape) < 2:
        raise InvalidValueError(f"x must have rank 2 or more, not shape {shape}")
    # A float16 x may have float32 statistics.
    known = next((z for z in (*(statistics or ()), scale, bias) if z is not None), None)
    wide = widened(known or x).dtype
    shape[axis] = channels = shape[axis] if known is None else known.shape[0]
    y = x.require(shape, "x").astype(wide)
    if statistics is None:
        others = [other for other in range(x.rank) if other != axis]
        centred = y - y.mean(others, True)
        statistics = y.mean(others), centred.apply(relax.op.square).mean(others)
    named = {
        "scale": scale or full(x.ctx, [channels], 1, wide),
        "bias": bias or full(x.ctx, [channels], 0, wide),
        "mean": statistics[0],
        "variance": statistics[1],
    }
    vectors = [z.require([channels], name).astype(wide) for name, z in named.items()]
    along = [channels] + [1] * (x.rank - 1 - axis)
    return y.apply(batch_norm_affine, vectors, epsilon, along, wide).astype(x.dtype)


def layer_norm(x: Term, scale: Term | None, bias: Term | None, epsilon: float, first: int) -> Term:
    """Standardized over the axes from `first` on."""
    wide = "float64" if x.dtype == "float64" else "float32"
    axes, inner, y = list(range(first, x.rank)), x.shape[first:], x.astype(wide)

    def parameter(given: Term | None, name: str, neutral: float) -> Term:
        if given is None:
            return full(x.ctx, inner, neutral, wide)
        return given.flat().require([math.prod(inner)], name).reshape(inner).astype(wide)

    if len(axes) == 1 and (known := scale or bias) is not None:
        inner = [known.size]
        y = y.require(x.shape[:first] + inner, "x")
    gain, offset = parameter(scale, "scale", 1), parameter(bias, "bias", 0)
    if wide == "float64":  # which TVM's kernel lacks
        return standardized(y, axes, epsilon) * gain + offset
    return y.apply(relax.op.nn.layer_norm, gain, offset, axes, epsilon).astype(x.dtype)


def standardized(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    centred = x - x.mean(axes, True)
    return centred * (1 / sqrt((centred * centred).mean(axes, True) + epsilon))


def affine(x: Term, scale: Term | None, bias: Term | None, axis: int) -> Term:
    """`x * scale + bias`, for vectors along `axis`."""
    if scale is not None:
        x = x * scale.astype(x.dtype).along(axis, x.rank)
    return x if bias is None else x + bias.astype(x.dtype).along(axis, x.rank)


def _for_stock_norm(x: Term, scale: Term | None, bias: Term | None) -> list[Term]:
    """A scale and a bias for each channel, if Relax's operator, which is faster, can take `x`."""
    if x.dtype != "float32" or x.rank < 3 or not isinstance(x.shape[1], int):
        return []
    factors = (
        scale or full(x.ctx, x.shape[1:2], 1, x.dtype),
        bias or full(x.ctx, x.shape[1:2], 0, x.dtype),
    )
    return [z.astype(x.dtype).flat().expand(x.shape[1:2], "a scale or a bias") for z in factors]


def group_norm(
    x: Term, scale: Term | None, bias: Term | None, epsilon: float, groups: int, axis: int = 1
) -> Term:
    """Standardized over each image's groups of channels, which lie along axis 1 or the last."""
    shape, known = x.shape, scale or bias
    shape[axis] = channels = shape[axis] if known is None else known.size
    x = x.require(shape, "x")
    x.ctx.require(
        groups > 0 and channels % groups < 1, f"groups, {groups}, must divide the channels"
    )
    if axis == 1 and (factors := _for_stock_norm(x, scale, bias)):
        return x.apply(relax.op.nn.group_norm, *factors, groups, 1, [*range(2, x.rank)], epsilon)
    pixels = math.prod(n for a, n in enumerate(shape) if a not in (0, axis))
    if axis == 1:
        y = standardized(x.reshape([shape[0], groups, channels // groups * pixels]), [2], epsilon)
    else:
        y = standardized(x.reshape([shape[0], pixels, groups, channels // groups]), [1, 3], epsilon)
    return affine(y.reshape(shape), scale, bias, axis)


def instance_norm(x: Term, scale: Term | None, bias: Term | None, epsilon: float) -> Term:
    if factors := _for_stock_norm(x, scale, bias):
        return x.apply(relax.op.nn.instance_norm, *factors, 1, [*range(2, x.rank)], epsilon)
    return affine(standardized(x, range(2, x.rank), epsilon), scale, bias, 1)


def rms_norm(x: Term, scale: Term | None, epsilon: float, count: int = 1) -> Term:
    """Divided by the root of the mean square over the last `count` axes."""
    y = x * ((x * x).mean(range(-count, 0), True) + epsilon).apply(relax.op.rsqrt)
    return y if scale is None else y * scale.astype(x.dtype)


def local_response_norm(
    x: Term, count: int, k: float, alpha: float, beta: float, axis: int
) -> Term:
    """`x / (k + alpha * s) ** beta`, where `s` sums the squares of `count` neighbours on `axis`."""
    pairs = [((count - 1) // 2, count // 2) if a == axis else (0, 0) for a in range(x.rank)]
    squares = padded(x * x, pairs, "constant", x.like(0))
    total = sum((squares.part(axis, i, x.shape[axis]) for i in range(count)), x.like(0))
    return x * (k + alpha * total) ** -beta
