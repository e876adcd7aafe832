"""Reductions and running totals. No `dim`, or an empty one, means every axis."""

from collections.abc import Callable, Sequence
from typing import Any

from .... import lowering
from ...._tirkit import Extent, same_extent
from ....lowering import Term, arange, concat, full, length_of, where, widened
from .._table import Call, enter_all, formula


def _axes(dim: int | Sequence[int] | None) -> Sequence[int] | None:
    return [dim] if isinstance(dim, int) else dim or None


def _summed_as(call: Call, x: Term) -> Term:
    """`x` in the dtype of the result, but wide enough to add up."""
    x = widened(x.astype(call.dtype))
    return x.astype("int64") if x.dtype == "bool" else x


def _reduction(name: str) -> Callable[..., Term]:
    return lambda call, x, dim=None, keepdim=False: _summed_as(call, x).reduce(
        name, _axes(dim), keepdim
    )


def _extremum(name: str) -> Callable[..., Term]:
    return lambda x, dim=None, keepdim=False: lowering.extremum(
        _ordered(x), name, _axes(dim), keepdim
    )


def _ordered(x: Term) -> Term:
    return x.astype("uint8") if x.dtype == "bool" else x


def _place(name: str) -> Callable[..., Term]:
    return lambda x, dim, keepdim: lowering.place_of_extremum(_ordered(x), name, dim, keepdim)


def _extremum_and_place(name: str) -> Callable[..., tuple[Any, ...]]:
    return lambda x, dim, keepdim: (
        _extremum(name)(x, dim, keepdim),
        lambda: _place(name)(x, dim, keepdim),
    )


def _running(kind: str) -> Callable[..., Term]:
    def running(call: Call, x: Term, dim: int) -> Term:
        x = _summed_as(call, x)
        # PyTorch keeps its totals in float64, as our sums and products do anyway.
        return lowering.running(x.astype("float64") if kind == "log" else x, kind, dim)

    return running


def _running_extremum(name: str) -> Callable[..., tuple[Any, ...]]:
    def running(x: Term, dim: int) -> tuple[Any, ...]:
        """Of equal elements, the last is named."""
        x, axis = _ordered(x if x.rank else x.flat()), x.axis(dim)
        best, own = (
            lowering.running(x, name, axis),
            arange(x.ctx, x.shape[axis]).along(axis, x.rank),
        )
        return best, lambda: lowering.running(
            where(x.equals(best) | lowering.isnan(x), own, 0), "max", axis
        )

    return running


def _variance(
    x: Term, dim: Sequence[int] | None, *, correction: float | None, keepdim: bool
) -> Term:
    return lowering.variance(x, _axes(dim), keepdim, 1 if correction is None else correction)


def _variance_and_mean(
    x: Term, dim: Sequence[int] | None, *, correction: float | None, keepdim: bool
) -> tuple[Term, Term]:
    return _variance(x, dim, correction=correction, keepdim=keepdim), x.mean(_axes(dim), keepdim)


def _distances(x: Term, y: Term, p: float, compute_mode: int | None = None) -> Term:
    """`compute_mode` only trades accuracy for speed."""
    return lowering.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, [-1], False)


def _distances_within(x: Term, p: float) -> Term:
    above = lowering.diagonal_numbers(x.ctx, x.shape[0], x.shape[0]) > 0
    return lowering.masked_select(_distances(x, x, p), above)


def _counted(bins: Term, weights: Term, count: Extent) -> Term:
    return lowering.scattered(full(bins.ctx, [count], 0, weights.dtype), [bins], weights, "add")


def _bincount(x: Term, weights: Term | None, minlength: Extent) -> Term:
    x = lowering.checked(x, 2**40, from_end=False)
    count = length_of(concat([x + 1, x.like(minlength).flat()], 0).reduce("max"))
    return _counted(x, x.like(1) if weights is None else weights.astype("float64"), count)


def _histogram(x: Term, bins: int, low: float, high: float) -> Term:
    x = x.flat()
    first, last = (
        (x.like(low), x.like(high))
        if low != high or same_extent(x.size, 0)
        else (x.reduce("min"), x.reduce("max"))
    )
    margin = first.equals(last).astype(x.dtype)
    first, last = first - margin, last + margin
    inside = (x >= first) & (x <= last)
    places = where(inside, (x - first) * bins / (last - first), 0).astype("int64").at_most(bins - 1)
    return _counted(places, inside.astype("int64"), bins)


enter_all(
    formula,
    {
        "sum sum.dim_IntList": _reduction("sum"),
        "mean mean.dim": _reduction("mean"),
        "prod prod.dim_int": _reduction("prod"),
        "amax max": _extremum("max"),
        "amin min": _extremum("min"),
        "argmax": _place("max"),
        "argmin": _place("min"),
        "max.dim": _extremum_and_place("max"),
        "min.dim": _extremum_and_place("min"),
        "any any.dim": lambda x, dim=None, keepdim=False: lowering.any_(x, _axes(dim), keepdim),
        "any.dims": lambda x, dim, keepdim: lowering.any_(x, dim, keepdim),  # here [] is no axis
        "var.correction": _variance,
        "var_mean.correction": _variance_and_mean,
        "linalg_vector_norm": lambda call, x, order, dim, keepdim: lowering.vector_norm(
            _summed_as(call, x), order, _axes(dim), keepdim
        ),
        "_cdist_forward": _distances,
        "_pdist_forward": _distances_within,
        "cumsum": _running("sum"),
        "cumprod": _running("prod"),
        "logcumsumexp": _running("log"),
        "cummax": _running_extremum("max"),
        "cummin": _running_extremum("min"),
        "bincount": _bincount,
        "histc": _histogram,
    },
)
