"""Products and normalizations."""

from collections.abc import Sequence
from typing import Any

from .... import lowering
from ...._tirkit import same_extent
from ....lowering import Term, sqrt, where, widened
from .._table import Node, converts, dtype_of_code, formula

converts("MatMul")(lambda a, b: a @ b)


@converts("Einsum")
def einsum(*operands: Term, equation: str) -> Term:
    return lowering.einsum(list(operands), equation)


def _scaled(x: Term, factor: float) -> Term:
    if factor == 1:
        return x
    return (widened(x) if x.is_float else x.astype("float64")) * factor


@converts("Gemm")
def gemm(
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Term:
    """ONNX Runtime's optimizer also writes it for an `a` of any rank."""
    b.require_rank("B", 2)
    y = _scaled((a.moved(-1, -2) if transA else a) @ (b.moved(0, 1) if transB else b), alpha)
    if c is not None and beta:
        bias = _scaled(c, beta)
        wide = y.dtype if alpha != 1 else bias.dtype
        y = (y.astype(wide) + bias.astype(wide)).require(y.shape, "the sum with C")
    return y.astype(a.dtype)


@converts("BatchNormalization")
def batch_norm(
    node: Node,
    x: Term,
    scale: Term,
    bias: Term,
    mean: Term,
    variance: Term,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    is_test: int = 0,
) -> Any:
    """Before opset 14 only the further outputs tell of training, and those are refused."""
    images = x if x.rank > 1 else x.unsqueeze(1)
    if not training_mode:
        return lowering.batch_norm(images, (mean, variance), scale, bias, epsilon).reshape(x.shape)
    others, wide = [0, *range(2, x.rank)], widened(images)
    own = wide.mean(others), lowering.variance(wide, others)
    moving = [
        (old.astype(wide.dtype) * momentum + new * (1 - momentum)).astype(old.dtype)
        for old, new in zip((mean, variance), own, strict=True)
    ]
    return lowering.batch_norm(images, own, scale, bias, epsilon).reshape(x.shape), *moving


@converts("LayerNormalization")
def layer_norm(
    x: Term,
    scale: Term,
    bias: Term | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Any, ...]:
    """It is computed in float32 at least, and `stash_type` is the dtype of the statistics."""
    first, wide, stash = x.axis(axis), widened(x), dtype_of_code(stash_type)
    axes = range(first, x.rank)

    def is_whole(weight: Term | None) -> bool:
        return weight is None or (
            weight.rank == len(axes) and not any(same_extent(n, 1) for n in weight.shape)
        )

    if is_whole(scale) and is_whole(bias):
        y = lowering.layer_norm(
            x.require([*x.shape[:first], *scale.shape], "x"), scale, bias, epsilon, first
        )
    else:
        y = lowering.standardized(wide, axes, epsilon) * widened(scale)
        y = (y if bias is None else y + widened(bias)).astype(x.dtype)
    return (
        y,
        lambda: wide.mean(axes, True).astype(stash),
        lambda: (1 / sqrt(lowering.variance(wide, axes, True) + epsilon)).astype(stash),
    )


@formula("InstanceNormalization")
def instance_norm(x: Term, scale: Term, bias: Term, *, epsilon: float = 1e-5) -> Term:
    x.ctx.require(x.rank > 2, "x must have rank 3 or more")
    x = x.require([x.shape[0], scale.size, *x.shape[2:]], "x")
    return lowering.instance_norm(x, scale, bias.require(scale.shape, "B"), epsilon)


@formula("GroupNormalization")
def group_norm(
    node: Node,
    x: Term,
    scale: Term,
    bias: Term,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Term:
    """It is computed in float32 at least. Before opset 21 each group has one scale and bias."""
    if node.opset < 21:
        each = lowering.divided(x, 1, num_groups)
        scale, bias = (lowering.repeat_interleave(z, each, 0) for z in (scale, bias))
    return lowering.group_norm(x, scale, bias, epsilon, num_groups)


@formula("MeanVarianceNormalization")
def mean_variance_norm(x: Term, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Term:
    over = axes or None
    return (x - x.mean(over, True)) / (sqrt(lowering.variance(x, over, True)) + epsilon)


@formula("LpNormalization")
def lp_norm(x: Term, *, axis: int = -1, p: int = 2) -> Term:
    norm = lowering.vector_norm(x, p, [axis], True)
    return where(norm.equals(0), 0, x / norm)


@formula("LRN")
def local_response_norm(
    x: Term, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Term:
    x.ctx.require(0 < size <= 1024, f"size must be from 1 to 1024, not {size}")
    return lowering.local_response_norm(x, size, bias, alpha / size, beta, 1)
