"""Ordinary TE and TOPI programs, of one operator each."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import te, topi


class Program(NamedTuple):
    """`--scale` multiplies each extent that is < 0."""

    shapes: Sequence[Sequence[int]]
    compute: Callable[..., te.Tensor]
    in_numpy: Callable[..., np.ndarray]
    numpy_is_a_peer: bool = True  # and not only the reference
    dtype: str = "float32"
    # Of `numpy`, `torch` or `jax.numpy`, and then the arrays.
    formula: Callable[..., Any] | None = None
    draw: Callable[[list[np.ndarray]], list[np.ndarray]] = list  # the inputs, from normal ones

    def scaled(self, scale: int) -> list[list[int]]:
        return [[-n * scale if n < 0 else n for n in shape] for shape in self.shapes]


def _columns_by_columns(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    k = te.reduce_axis((0, a.shape[0]))
    return te.compute((a.shape[1], b.shape[1]), lambda i, j: te.sum(a[k, i] * b[k, j], axis=k))


def _attention(q: te.Tensor, k: te.Tensor, v: te.Tensor) -> te.Tensor:
    weights = topi.nn.softmax(topi.nn.batch_matmul(q, k) * int(q.shape[-1]) ** -0.5)
    return topi.nn.batch_matmul(weights, v, transpose_b=False)


def _softmax(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def _convolve(x: np.ndarray, weight: np.ndarray, stride: int = 1) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows[:, :, ::stride, ::stride], weight, optimize=True)


def _convolution(shapes: Any, stride: int) -> Program:
    return Program(
        shapes,
        lambda x, w: topi.nn.conv2d_nchw(x, w, stride, 1, 1),
        functools.partial(_convolve, stride=stride),
        numpy_is_a_peer=False,
    )


def _function(name: str, count: int = 2**21) -> Program:
    return Program([[-count]], getattr(topi, name), getattr(np, name))


def _by_rows(a: Any, b: Any) -> Any:
    return a @ b.swapaxes(-1, -2)


PROGRAMS = {
    "matmul": Program([[-1024, 1024], [1024, 1024]], topi.matmul, operator.matmul),
    "matmul_2048": Program([[-2048, 2048], [2048, 2048]], topi.matmul, operator.matmul),
    "matmul_float64": Program(
        [[-512, 512], [512, 512]], topi.matmul, operator.matmul, dtype="float64"
    ),
    "matmul_by_hand": Program([[701, -509], [701, 997]], _columns_by_columns, lambda a, b: a.T @ b),
    "dense": Program([[-128, 768], [3072, 768]], topi.nn.dense, _by_rows),
    "dense_one_row": Program([[1, 2048], [-2048, 2048]], topi.nn.dense, _by_rows),
    "batch_matmul": Program([[-12, 256, 64]] * 2, topi.nn.batch_matmul, _by_rows),
    "conv_nchw": _convolution([[-1, 64, 56, 56], [64, 64, 3, 3]], 1),
    "conv_strided": _convolution([[-1, 256, 14, 14], [512, 256, 3, 3]], 2),
    "conv_nhwc": Program(
        [[-1, 56, 56, 64], [3, 3, 64, 64]],
        lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 1, 1),
        lambda x, w: np.moveaxis(_convolve(np.moveaxis(x, 3, 1), w.transpose(3, 2, 0, 1)), 1, 3),
        numpy_is_a_peer=False,
    ),
    "attention": Program(
        [[-12, 256, 64]] * 3,
        _attention,
        lambda q, k, v: _softmax(_by_rows(q, k) * q.shape[-1] ** -0.5) @ v,
        numpy_is_a_peer=False,
    ),
    "softmax": Program([[-2048, 1024]], topi.nn.softmax, _softmax, numpy_is_a_peer=False),
    "layer_norm": Program(
        [[-2048, 768], [768], [768]],
        lambda x, gain, offset: topi.nn.layer_norm(x, gain, offset, [1]),
        lambda x, g, b: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * g + b,
        numpy_is_a_peer=False,
    ),
    "gelu": Program(
        [[-(2**21)]],
        lambda x: x * 0.5 * (1 + topi.erf(x * 0.5**0.5)),
        lambda x: x * 0.5 * (1 + np.vectorize(math.erf)(x * 0.5**0.5)),
        numpy_is_a_peer=False,
    ),
    **{name: _function(name) for name in ("exp", "tanh", "sin")},
    "argmax": Program(
        [[-2048, 1024]],
        lambda x: topi.argmax(x, 1),
        lambda x: x.argmax(1),
    ),
    "transpose": Program([[-2048, 2048]], topi.transpose, lambda x: x.T.copy()),
    "sum": _function("sum", 2**24),
}
