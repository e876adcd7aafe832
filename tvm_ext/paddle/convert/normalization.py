"""Normalizations, and softmax."""

import math
from collections.abc import Sequence

from ... import lowering
from ...lowering import Term, check_choice, normalize_axis, sqrt, where
from .dialect import formula, movement


@movement("batch_norm", "batch_norm_", "sync_batch_norm_")
def batch_norm(
    x: Term,
    mean: Term,
    variance: Term,
    scale: Term | None,
    bias: Term | None,
    *,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Term, ...]:
    """`momentum` only moves the running statistics, which a compiled model does not keep."""
    check_choice("data_format", data_format, "NCHW", "NHWC", "AnyLayout")
    axis = x.rank - 1 if data_format == "NHWC" else 1
    if use_global_stats or (is_test and not trainable_statistics):
        return lowering.batch_norm(x, (mean, variance), scale, bias, epsilon, axis), mean, variance
    return (lowering.batch_norm(x, None, scale, bias, epsilon, axis),)


@movement("layer_norm")
def layer_norm(
    x: Term, scale: Term | None, bias: Term | None, *, epsilon: float, begin_norm_axis: int
) -> Term:
    first = normalize_axis(begin_norm_axis, x.rank, "begin_norm_axis")
    return lowering.layer_norm(x, scale, bias, epsilon, first)


@movement("softmax")
def softmax(x: Term, *, axis: int) -> Term:
    return lowering.softmax(x, axis)


@formula("log_softmax")
def log_softmax(x: Term, *, axis: int = -1) -> Term:
    return lowering.log_softmax(x, axis)


@formula("group_norm")
def group_norm(
    x: Term,
    scale: Term | None,
    bias: Term | None,
    *,
    epsilon: float = 1e-5,
    groups: int,
    data_format: str = "NCHW",
) -> Term:
    check_choice("data_format", data_format, "NCHW", "NHWC", "NCL", "NLC", "NCDHW", "NDHWC")
    x.require_rank("x", 2, 3, 4, 5)
    axis = x.rank - 1 if data_format.endswith("C") else 1
    return lowering.group_norm(x, scale, bias, epsilon, groups, axis)


@formula("instance_norm")
def instance_norm(x: Term, scale: Term | None, bias: Term | None, *, epsilon: float = 1e-5) -> Term:
    x.require_rank("x", 2, 3, 4, 5)
    return lowering.instance_norm(x, scale, bias, epsilon)


@formula("rms_norm")
def rms_norm(
    x: Term, scale: Term | None, *, normalized_shape: Sequence[int], epsilon: float = 1e-5
) -> Term:
    return lowering.rms_norm(x, scale, epsilon, max(len(normalized_shape), 1))


@formula("norm")
def norm(x: Term, *, axis: int, epsilon: float = 1e-10, is_test: bool = False) -> tuple[Term, Term]:
    length = sqrt((x * x).sum([axis], True) + epsilon)
    return x / length, length


@formula("lrn")
def lrn(
    x: Term,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "AnyLayout",
) -> Term:
    check_choice("data_format", data_format, "NCHW", "NHWC", "AnyLayout")
    x.require_rank("x", 4)
    x.ctx.require(0 < n < 256 and n % 2 == 1, f"n must be odd and from 1 to 255, not {n}")
    return lowering.local_response_norm(x, n, k, alpha, beta, 3 if data_format == "NHWC" else 1)


@formula("data_norm")
def data_norm(
    x: Term,
    batch_size: Term,
    batch_sum: Term,
    batch_square_sum: Term,
    scale_w: Term | None = None,
    bias: Term | None = None,
    *,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
) -> tuple[Term, Term, Term]:
    """With `slot_dim`, a slot whose first column is 0 was never shown, and gives zeros."""
    x.require_rank("x", 2)
    means, scales = batch_sum / batch_size, sqrt(batch_size / batch_square_sum)
    y = (x - means) * scales
    y = lowering.affine(y, scale_w, bias, 1) if enable_scale_and_shift else y
    if slot_dim > 0:
        x.ctx.require(x.shape[1] % slot_dim < 1, "slot_dim must divide the columns")
        slots = [x.shape[0], x.shape[1] // slot_dim, slot_dim]
        y = where(abs(x.reshape(slots).part(2, 0, 1)) < 1e-7, 0, y.reshape(slots)).reshape(x.shape)
    return y, means, scales


@formula("spectral_norm")
def spectral_norm(
    weight: Term, u: Term, v: Term, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Term:
    weight.ctx.require(0 <= power_iters <= 1000, "power_iters must be from 0 to 1000")
    matrix, u, v = weight.moved(weight.axis(dim, "dim"), 0), u.flat(), v.flat()
    matrix = matrix.reshape([matrix.shape[0], math.prod(matrix.shape[1:])])

    def unit(x: Term) -> Term:
        return x / (sqrt((x * x).sum()) + eps)

    for _ in range(power_iters):
        v = unit(u @ matrix)
        u = unit(matrix @ v)
    return weight / (u * (matrix @ v)).sum()
