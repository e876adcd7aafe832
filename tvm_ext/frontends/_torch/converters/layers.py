"""Products, convolutions, norms, attention and recurrent layers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import te

from .... import lowering, ops
from ...._tirkit import Extent, int64, same_extent
from ....autodiff import gradients
from ....errors import UnsupportedError
from ....lowering import Cell, Term, full, sqrt
from .._table import enter_all, formula, movement


def per_axis(values: Sequence[Any], count: int) -> list[Any]:
    """One number stands for all the axes."""
    return list(values) * (count if len(values) == 1 else 1)


@movement("linear")
def linear(x: Term, weight: Term, bias: Term | None) -> Term:
    """Decomposed, it has a reshape between the product and what could be its epilogue."""
    y = x @ weight.moved(0, -1)
    return y if bias is None else y + bias


@movement("addmm")
def addmm(bias: Term, x: Term, y: Term, *, beta: Any, alpha: Any) -> Term:
    product = x @ y if alpha == 1 else (x @ y) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@formula("addbmm")
def addbmm(bias: Term, x: Term, y: Term, *, beta: Any, alpha: Any) -> Term:
    depth = x.shape[0] * x.shape[2]
    rows, columns = x.moved(0, 1).reshape([x.shape[1], depth]), y.reshape([depth, y.shape[2]])
    return addmm(bias, rows, columns, beta=beta, alpha=alpha)


@formula("_trilinear")
def trilinear(
    a: Term,
    b: Term,
    c: Term,
    new_a: Sequence[int],
    new_b: Sequence[int],
    new_c: Sequence[int],
    summed: Sequence[int],
    unroll_dim: int,
) -> Term:
    """Each operand lacks the axes in its `new`. `unroll_dim` only saves PyTorch memory."""

    def labels(lacking: Sequence[int]) -> str:
        return "".join(chr(ord("a") + i) for i in range(a.rank + len(new_a)) if i not in lacking)

    return lowering.einsum(
        [a, b, c], f"{','.join(map(labels, (new_a, new_b, new_c)))}->{labels(summed)}"
    )


@movement("convolution")
def convolution(
    x: Term,
    weight: Term,
    bias: Term | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Term:
    stride, padding, dilation, extra = (
        per_axis(n, weight.rank - 2) for n in (stride, padding, dilation, output_padding)
    )
    pairs = [(n, n) for n in padding]
    if transposed:
        y = lowering.transposed_convolution(x, weight, stride, pairs, extra, dilation, groups)
    else:
        y = lowering.convolution(x, weight, stride, pairs, dilation, groups)
    return lowering.affine(y, None, bias, 1)


@formula("convolution_backward")
def convolution_backward(
    dy: Term,
    x: Term,
    weight: Term,
    bias_sizes: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Callable[[], Term], ...]:
    """A transposed convolution is the gradient of a plain one, so `x` and `dy` change roles."""
    lowering.filter_shape(weight, weight.rank - 2)
    image, head = (z.moved(1, -1) for z in ((dy, x) if transposed else (x, dy)))

    def convolve(image: te.Tensor, weight: te.Tensor) -> te.Tensor:
        return ops.nn.convolution(
            image, weight, list(stride), list(padding), list(dilation), groups
        )

    def pixels(head: te.Tensor, weight: te.Tensor, shape: Sequence[Extent]) -> te.Tensor:
        image = te.placeholder(list(map(int64, shape)), head.dtype)
        return gradients([convolve(image, weight)], [head], [image])[0]

    def filters(head: te.Tensor, image: te.Tensor) -> te.Tensor:
        own = te.placeholder(list(map(int64, weight.shape)), head.dtype)
        return gradients([convolve(image, own)], [head], [own])[0]

    def of_x() -> Term:
        if transposed:
            return convolution(dy, weight, None, stride, padding, dilation, False, [0], groups)
        return head.compute(pixels, weight, image.shape).moved(-1, 1)

    if transposed and max(output_padding) >= min(stride):
        raise UnsupportedError("its output padding is not less than its stride")
    return of_x, lambda: head.compute(filters, image), lambda: dy.sum([0, *range(2, dy.rank)])


def _statistics(
    x: Term, axes: Sequence[int], epsilon: float, keep: bool
) -> tuple[Callable[[], Term], ...]:
    """The mean and one over the deviation, which a norm also gives, for its gradient."""
    return lambda: x.mean(axes, keep), lambda: 1 / sqrt(lowering.variance(x, axes, keep) + epsilon)


@formula("native_layer_norm")
def layer_norm(
    x: Term, shape: Sequence[Extent], weight: Term | None, bias: Term | None, eps: float
) -> tuple[Any, ...]:
    first = x.rank - len(shape)
    return lowering.layer_norm(x, weight, bias, eps, first), *_statistics(
        x, range(first, x.rank), eps, True
    )


@formula("rms_norm")
def rms_norm(x: Term, shape: Sequence[Extent], weight: Term | None, eps: float | None) -> Term:
    return lowering.rms_norm(
        x, weight, float(np.finfo(x.dtype).eps) if eps is None else eps, len(shape)
    )


@formula("native_group_norm")
def group_norm(
    x: Term,
    weight: Term | None,
    bias: Term | None,
    images: Extent,
    channels: Extent,
    pixels: Extent,
    groups: int,
    eps: float,
) -> tuple[Any, ...]:
    rows = x.reshape([images, groups, channels // groups * pixels])
    return lowering.group_norm(x, weight, bias, eps, groups), *_statistics(rows, [2], eps, False)


@formula("_native_batch_norm_legit_no_training")
def trained_batch_norm(
    x: Term,
    weight: Term | None,
    bias: Term | None,
    mean: Term,
    variance: Term,
    momentum: float,
    eps: float,
) -> tuple[Term]:
    return (lowering.batch_norm(x, (mean, variance), weight, bias, eps),)


@formula("_native_batch_norm_legit.no_stats")
def batch_norm_by_batch(
    x: Term, weight: Term | None, bias: Term | None, training: bool, momentum: float, eps: float
) -> tuple[Any, ...]:
    if same_extent(x.shape[0], 1):  # as PyTorch spells an instance norm
        y = lowering.instance_norm(x, weight, bias, eps)
    else:
        y = lowering.batch_norm(x, None, weight, bias, eps)
    return y, *_statistics(x, [0, *range(2, x.rank)], eps, False)


@formula("_native_batch_norm_legit_functional")
def batch_norm(
    x: Term,
    weight: Term | None,
    bias: Term | None,
    mean: Term,
    variance: Term,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    """The last two results are the new running statistics."""
    if not training:
        return (
            *trained_batch_norm(x, weight, bias, mean, variance, momentum, eps),
            None,
            None,
            mean,
            variance,
        )
    axes = [0, *range(2, x.rank)]
    pairs = (mean, x.mean(axes)), (variance, lowering.variance(x, axes, correction=1))
    moved = (old * (1 - momentum) + new.astype(old.dtype) * momentum for old, new in pairs)
    return *batch_norm_by_batch(x, weight, bias, training, momentum, eps), *moved


@formula("scaled_dot_product_attention")
def attention(
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None,
    *,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> Term:
    if enable_gqa:
        key, value = (
            lowering.repeat_interleave(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value)
        )
    return lowering.attention(query, key, value, mask, scale, is_causal)


@formula("_scaled_dot_product_flash_attention_for_cpu")
def cpu_attention(
    query: Term, key: Term, value: Term, *, is_causal: bool, attn_mask: Term | None, scale: Any
) -> tuple[Term]:
    """What `torch.compile` has for an attention. Our gradient needs no second result."""
    mask = None if attn_mask is None else attn_mask.astype(query.dtype)
    is_grouped = not same_extent(query.shape[-3], key.shape[-3])
    return (
        attention(query, key, value, mask, is_causal=is_causal, scale=scale, enable_gqa=is_grouped),
    )


def _recurrent(mode: str) -> Callable[..., list[Term]]:
    def recurrent(
        x: Term,
        states: Any,
        weights: Sequence[Term],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Term]:
        if train and dropout and num_layers > 1:
            raise UnsupportedError("it is in training mode; call .eval() before torch.export")
        zeros = [] if has_biases else [full(x.ctx, weights[0].shape[:1], 0, x.dtype)] * 2
        count, directions = 4 - len(zeros), 1 + bidirectional
        each = len(weights) // (num_layers * directions)
        cells = [Cell(*weights[i : i + count], *zeros) for i in range(0, len(weights), each)]
        projections = weights[count::each] if each > count else ()
        layers = [cells[i : i + directions] for i in range(0, len(cells), directions)]
        states = states if mode == "LSTM" else [states]
        y, last = lowering.recurrent_layers(
            x.moved(0, 1) if batch_first else x, layers, states, mode, projections=projections
        )
        return [y.moved(0, 1) if batch_first else y, *last]

    return recurrent


movement("mm bmm matmul")(lambda x, y: x @ y)
enter_all(
    formula,
    {
        "_softmax": lambda x, dim, half_to_float: lowering.softmax(x, dim),
        "_log_softmax": lambda x, dim, half_to_float: lowering.log_softmax(x, dim),
        **{f"{mode.lower()}.input": _recurrent(mode) for mode in ops.GATES},
    },
)
