"""TE programs of several stages, each with a formula that the other compilers take."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import te, tirx, topi

from ._programs import Program


def _program(shapes: Sequence[Sequence[int]], compute: Any, formula: Any, **more: Any) -> Program:
    return Program(shapes, compute, functools.partial(formula, np), formula=formula, **more)


def _swiglu(xp: Any, x: Any, gate: Any, up: Any, down: Any) -> Any:
    product = topi.matmul if xp is topi else xp.matmul
    opening = product(x, gate) / 32
    return product(product(x, up) * opening / (1 + xp.exp(-opening)), down)


def _mlp(xp: Any, x: Any, first: Any, second: Any) -> Any:
    product = topi.matmul if xp is topi else xp.matmul
    return product(xp.tanh(product(x, first) / 8), second)


def _sum(xp: Any, x: Any, axis: Any) -> Any:
    return xp.sum(x, axis, keepdims=True)


def _rms_norm(xp: Any, x: Any, residual: Any) -> Any:
    y = x + residual
    return y / xp.sqrt(_sum(xp, y * y, 1) / int(x.shape[1]) + 1e-6)


def _standardized(xp: Any, x: Any) -> Any:
    count = int(x.shape[0])
    gaps = x - _sum(xp, x, 0) / count
    return gaps / xp.sqrt(_sum(xp, gaps * gaps, 0) / count)


def _log_sum_exp(xp: Any, x: Any) -> Any:
    top = (topi.max if xp is topi else xp.amax)(x, 1, keepdims=True)
    return xp.log(_sum(xp, xp.exp(x - top), 1)) + top


def _normal_equations(xp: Any, a: Any, x: Any) -> Any:
    return xp.sum(a * _sum(xp, a * x, 1), 0)


def _momentum(xp: Any, weight: Any, gradient: Any, velocity: Any, squares: Any) -> Any:
    velocity, squares = velocity * 0.9 + gradient, squares * squares * 0.99 + gradient * gradient
    return weight - velocity / xp.sqrt(squares + 1) * 0.01, velocity, squares


def _window(xp: Any, x: Any, weights: dict[tuple[int, int], float]) -> Any:
    """The weighted sum of some neighbours, by their rows and columns."""
    height, width = (
        int(n) - max(at) for n, at in zip(x.shape, zip(*weights, strict=True), strict=True)
    )
    if xp is not topi:
        return sum(x[i : i + height, j : j + width] * w for (i, j), w in weights.items())
    return te.compute(
        (height, width), lambda a, b: sum(x[a + i, b + j] * w for (i, j), w in weights.items())
    )


def _diffusion(xp: Any, x: Any) -> Any:
    for _ in range(5):
        x = _window(xp, x, {(1, 1): 0.6, (0, 1): 0.1, (2, 1): 0.1, (1, 0): 0.1, (1, 2): 0.1})
    return x


def _edges(xp: Any, x: Any) -> Any:
    x = _window(xp, x, {(0, 0): 0.25, (0, 1): 0.5, (0, 2): 0.25})
    x = _window(xp, x, {(0, 0): 0.25, (1, 0): 0.5, (2, 0): 0.25})
    down, across = (
        _window(xp, x, {(0, 0): 1, (1, 1): -1}),
        _window(xp, x, {(0, 1): 1, (1, 0): -1}),
    )
    return xp.sqrt(down * down + across * across)


def _distances(x: te.Tensor, y: te.Tensor) -> te.Tensor:
    k = te.reduce_axis((0, x.shape[1]))
    gaps = te.compute((x.shape[0], y.shape[0]), lambda i, j: te.sum(te.abs(x[i, k] - y[j, k]), k))
    return topi.min(gaps, 1)


def _causal(q: te.Tensor, k: te.Tensor, v: te.Tensor) -> te.Tensor:
    scores = topi.nn.batch_matmul(q, k) / 8
    seen = te.compute(scores.shape, lambda h, i, j: tirx.Select(j > i, -np.inf, scores[h, i, j]))
    return topi.nn.batch_matmul(topi.nn.softmax(seen), v, transpose_b=False)


def _causal_formula(xp: Any, q: Any, k: Any, v: Any) -> Any:
    if hasattr(xp, "nn"):  # PyTorch has an operator for it
        return xp.nn.functional.scaled_dot_product_attention(
            *(x[None] for x in (q, k, v)), is_causal=True
        )[0]
    scores = xp.where(xp.tri(q.shape[1]) > 0, q @ k.swapaxes(1, 2) / 8, -np.inf)
    weights = xp.exp(scores - _log_sum_exp(xp, scores.swapaxes(1, 2)).swapaxes(1, 2))
    return weights @ v


def _bags(table: te.Tensor, rows: te.Tensor) -> te.Tensor:
    k = te.reduce_axis((0, rows.shape[1]))
    return te.compute((rows.shape[0], table.shape[1]), lambda i, j: te.sum(table[rows[i, k], j], k))


def _with_indices(arrays: list[np.ndarray]) -> list[np.ndarray]:
    table, draws = arrays
    return [table, (draws * 1e9).astype("int64") % len(table)]


def _in_order(xp: Any, x: Any) -> Any:
    return x.sort().values if hasattr(xp, "nn") else xp.sort(x)


_FORMULAS: dict[str, tuple[Sequence[Sequence[int]], Callable[..., Any]]] = {
    "swiglu": ([[-128, 768], [768, 2048], [768, 2048], [2048, 768]], _swiglu),
    "mlp": ([[-16384, 64], [64, 384], [384, 64]], _mlp),
    "rms_norm": ([[-2048, 2048]] * 2, _rms_norm),
    "standardize": ([[-8192, 1024]], _standardized),
    "log_sum_exp": ([[4, -(2**21)]], _log_sum_exp),
    "normal_equations": ([[-5000, 3000], [3000]], _normal_equations),
    "momentum": ([[-(2**21)]] * 4, _momentum),
    "diffusion": ([[-2000, 2000]], _diffusion),
    "edges": ([[-1440, 2560]], _edges),
    "running_sum": ([[-1000, 3000]], lambda xp, x: xp.cumsum(x, 1)),
}
WHOLE_PROGRAMS = {
    **{
        name: _program(shapes, functools.partial(formula, topi), formula)
        for name, (shapes, formula) in _FORMULAS.items()
    },
    "nearest": _program(
        [[-4000, 24], [256, 24]],
        _distances,
        lambda xp, x, y: xp.amin(abs(x[:, None] - y).sum(2), 1),
    ),
    "causal_attention": _program([[-6, 768, 64]] * 3, _causal, _causal_formula),
    "embedding_bag": _program(
        [[60000, 96], [-1024, 32]], _bags, lambda _, x, rows: x[rows].sum(1), draw=_with_indices
    ),
    "sort": _program([[-128, 4000]], topi.sort, _in_order),
}
