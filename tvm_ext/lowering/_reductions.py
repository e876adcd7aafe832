"""Reductions along axes, and running totals. `None` for the axes means all of them."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from tvm import relax, te, tirx

from .. import _tirkit, _vmath, ops
from ._arithmetic import divide, power
from ._terms import Term, exp, log, sqrt, where

Axes: TypeAlias = Sequence[int] | None


def extremum(x: Term, name: str, axes: Axes, keep: bool = False) -> Term:
    """The "max" or the "min". An empty axis is refused."""
    for a in range(x.rank) if axes is None else axes:
        x.ctx.require(not x.rank or x.shape[x.axis(a)] > 0, f"axis {x.axis(a)} is empty")
    return x.reduce(name, axes, keep)


def place_of_extremum(x: Term, name: str, axis: int | None, keep: bool = False) -> Term:
    """Where the first "max" or "min" is along `axis`, or in the flattened `x`."""
    if axis is None or not x.rank:
        return place_of_extremum(x.flat(), name, 0).reshape([1] * x.rank * keep)
    x.ctx.require(x.shape[x.axis(axis)] > 0, f"axis {x.axis(axis)} is empty")
    return x.apply(getattr(relax.op, f"arg{name}"), x.axis(axis), keep)


def any_(x: Term, axes: Axes = None, keep: bool = False) -> Term:
    return x.astype("bool").astype("uint8").reduce("max", axes, keep).astype("bool")


def all_(x: Term, axes: Axes = None, keep: bool = False) -> Term:
    return ~any_(~x.astype("bool"), axes, keep)


def variance(x: Term, axes: Axes, keep: bool = False, correction: float = 0) -> Term:
    """The squares about the mean, over their number less `correction`."""
    axes = range(x.rank) if axes is None else axes
    count = x.like(math.prod(x.shape[x.axis(a)] for a in axes) if x.rank else 1)
    squares = power(x - x.mean(axes, True), 2).sum(axes, keep)
    return divide(squares, (count - correction).at_least(0))


def logsumexp(x: Term, axes: Axes, keep: bool = False) -> Term:
    top = x.reduce("max", axes, True)
    top = where(abs(top) < math.inf, top, 0)
    total = log(exp(x - top).sum(axes, keep))
    return total + top.reshape(total.shape)


def vector_norm(x: Term, order: float, axes: Sequence[int] | None, keep: bool) -> Term:
    if order == 0:
        return (~x.equals(0)).astype(x.dtype).sum(axes, keep)
    if math.isinf(order):
        return abs(x).reduce("max" if order > 0 else "min", axes, keep)
    if order == 2:
        return sqrt((x * x).sum(axes, keep))
    return power(power(abs(x), order).sum(axes, keep), 1 / order)


def _log_add_exp(a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    gap = tirx.Select(
        tirx.all(a <= b, b <= a), _vmath.real(0, a), a - b
    )  # equal infinities have none
    return tirx.max(a, b) + _vmath.softplus(-tirx.abs(gap))


_SCANS = {"sum": (operator.add, 0), "prod": (operator.mul, 1), "log": (_log_add_exp, -math.inf)}


def _combination(kind: str, dtype: str) -> tuple[Callable[..., tirx.Expr], float]:
    """How a scan takes in an element, and what it starts from."""
    if kind in _SCANS:
        return _SCANS[kind]
    low, high = (
        (-math.inf, math.inf) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    combine = functools.partial(_tirkit.extremum, tirx.Max if kind == "max" else tirx.Min)
    return combine, low if kind == "max" else high


def running(x: Term, kind: str, axis: int, exclusive: bool = False, reverse: bool = False) -> Term:
    """The running "sum", "prod", "max", "min" or "log" (of the sum of exponentials) on `axis`."""
    shape, axis = x.shape or [1], x.axis(axis)
    after = [math.prod(shape[axis + 1 :])] if shape[axis + 1 :] else []
    rows = x.reshape([math.prod(shape[:axis]), shape[axis], *after])

    def scan(rows: te.Tensor) -> te.Tensor:
        return ops.scan(rows, *_combination(kind, x.dtype), exclusive, reverse)

    return rows.compute(scan).reshape(x.shape)
