"""Experiments that show how far rounding may move a result.

Moving the reference's inputs shows where the function itself is ill-conditioned, as a sum that
cancels is. Moving each operand within the compute shows where its formula cancels. `_judge.py` says
what each may excuse.
"""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from .._tirkit import FLOATS, callee_of, dtype_of, find, tir
from ._reference import answer
from ._samples import Arrays, Sample, is_float

NOISE = 251  # random numbers in one trial
_TRIALS = 6
_ULPS = (2, 4)  # the range of a move
# Their results may be 0 where the true ones are subnormal.
_UNDERFLOWING = ("exp", "exp2", "exp10", "pow", "sigmoid", "softplus")
_SPREAD_TRIALS = 12


def term_sizes(evaluate: Callable[[np.ndarray], Arrays], like: Arrays) -> list[np.ndarray]:
    """The size of a result that would move as far as each element of `evaluate(noise)` does."""
    rng, sizes = np.random.default_rng(0), [np.zeros(result.shape) for result in like]
    for _ in range(_TRIALS):
        noise = rng.uniform(*_ULPS, NOISE) * rng.choice([-1, 1], NOISE)
        runs = [evaluate(times * noise) for times in (-2, -1, 1, 2)]
        for number, result in enumerate(like):
            if is_float(result):
                a, b, c, d = (run[number].astype(np.float64) for run in runs)
                # On each side apart, so that a step, as in `round` at a half, counts for nothing.
                moved = np.minimum(np.abs(a - b), np.abs(c - d))
                ulp = np.mean(_ULPS) * float(ml_dtypes.finfo(result.dtype).eps)
                sizes[number] = np.fmax(sizes[number], np.where(moved < np.inf, moved, 0) / ulp)
    return sizes


def with_moved_inputs(sample: Sample, noise: np.ndarray) -> Sample:
    """Equal values move alike, so that ties stay ties."""

    def moved(array: np.ndarray) -> np.ndarray:
        if not is_float(array):
            return array
        exact = array.astype(np.float64)
        ulps = noise[exact.view(np.uint64) % np.uint64(NOISE)]
        factors = 1 + ulps * float(ml_dtypes.finfo(array.dtype).eps)
        return np.asarray(exact * factors).astype(array.dtype)

    return sample.map(moved)


def moved_apart(sample: Sample, rtol: float, rng: np.random.Generator) -> Sample:
    """Each float moves by up to `rtol` of itself, and equal ones differently."""

    def moved(array: np.ndarray) -> np.ndarray:
        if not is_float(array):
            return array
        reach = max(rtol, _ULPS[1] * float(ml_dtypes.finfo(array.dtype).eps))
        factors = 1 + rng.uniform(-reach, reach, array.shape)
        return np.asarray(array.astype(np.float64) * factors).astype(array.dtype)

    return sample.map(moved)


def spreads(evaluate: Callable[[np.random.Generator], Arrays], like: Arrays) -> list[np.ndarray]:
    """Twice the furthest that each element of `evaluate(rng)` is from `like`, in a few trials."""
    rng, found = np.random.default_rng(0), [np.zeros(result.shape) for result in like]
    for _ in range(_SPREAD_TRIALS):
        with contextlib.suppress(Exception):  # an operator may refuse the moved values
            for number, (moved, result) in enumerate(zip(evaluate(rng), like, strict=True)):
                distance = np.abs(moved.astype(np.float64) - result.astype(np.float64))
                found[number] = np.fmax(found[number], np.where(distance < np.inf, 2 * distance, 0))
    return found


def wider_answer(reference: Callable[..., Any], sample: Sample, like: Arrays) -> Arrays | None:
    """What the reference gives in more precision, if it takes such arguments."""

    def wider(array: np.ndarray) -> np.ndarray:
        if array.dtype == np.float64:
            return array.astype(np.longdouble)
        return array.astype(np.float64) if is_float(array) or sample.drawn else array

    with contextlib.suppress(Exception):  # whatever a reference raises at another dtype
        results = answer(reference, sample.map(wider)).results
        if [result.shape for result in results] == [result.shape for result in like]:
            return results
    return None


def with_noise(func: tir.PrimFunc) -> tir.PrimFunc | None:
    """`func` with a new first argument: `NOISE` numbers of ulps, by which its operands move.

    There is none if `func` has a `while`, which might then never end.
    """
    if find(func, tir.While):
        return None
    noise, sites = tirx.decl_buffer((NOISE,), "float64", "noise"), itertools.cycle(range(NOISE))

    def drawn(like: tirx.Expr, unit: str, offset: int = 0) -> tirx.Expr:
        size = float(getattr(ml_dtypes.finfo(dtype_of(like)), unit))
        ulps = noise[next(sites)] * tirx.const(size, "float64")
        return (ulps + tirx.const(offset, "float64")).astype(dtype_of(like))

    def moved(value: tirx.Expr) -> tirx.Expr:
        return value * drawn(value, "eps", 1)

    def rule(node: Any) -> tirx.Expr:
        if not tvm.ir.is_prim_expr(node) or dtype_of(node) not in FLOATS:
            return node
        if isinstance(node, tirx.Add | tirx.Sub):
            return type(node)(moved(node.a), moved(node.b))
        if isinstance(node, tirx.Mul):
            return moved(node) + drawn(node, "smallest_subnormal")
        if isinstance(node, tirx.Div):  # the divisor may have overflowed
            inverse = tirx.const(1, dtype_of(node)) / node.b
            return node.a * (moved(inverse) + drawn(node, "smallest_normal"))
        name = callee_of(node).rpartition(".")[2]
        if name in _UNDERFLOWING:
            return moved(node) + drawn(node, "smallest_normal")
        return node

    kinds = tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tvm.ir.Call
    body = tvm_ffi.structural_map(func.body, (kinds, rule))
    return tir.PrimFunc([noise, *func.params], body, attrs=func.attrs)
