"""Reductions along axes, and running totals. An empty `axis` means every axis."""

from collections.abc import Sequence

from ... import lowering
from ...lowering import Term, Terms, extremum, integers, running, vector_norm
from .dialect import formula, movement


def _register_reduction(name: str) -> None:
    @movement(name)
    def reduction(
        x: Term, axes: Terms | None = None, *, keepdim: bool, axis: Sequence[int] = ()
    ) -> Term:
        """The axes are an operand in newer programs, and the attribute `axis` in older ones."""
        named = (axis if axes is None else integers(axes, "axis")) or None
        return x.mean(named, keepdim) if name == "mean" else extremum(x, name, named, keepdim)


def _register_extremum(name: str) -> None:
    @formula(f"a{name}")
    def value(x: Term, *, axis: Sequence[int] = (), keepdim: bool = False) -> Term:
        return extremum(x, name, axis or None, keepdim)

    @movement(f"arg{name}")
    def place(x: Term, axis: Term, *, keepdims: bool, flatten: bool, dtype: str) -> Term:
        [along] = integers(axis, "axis")
        return lowering.place_of_extremum(x, name, None if flatten else along, keepdims).astype(
            dtype
        )


for _name in ("max", "mean", "min"):
    _register_reduction(_name)
_register_extremum("max")
_register_extremum("min")


@movement("sum")
def sum_(x: Term, axis: Terms, *, keepdim: bool, dtype: str = "Undefined") -> Term:
    if dtype == "Undefined":
        dtype = "int64" if x.dtype in ("bool", "int32") else x.dtype
    return x.astype(dtype).sum(integers(axis, "axis") or None, keepdim)


@formula("any")
def any_(x: Term, *, axis: Sequence[int] = (), keepdim: bool = False) -> Term:
    return lowering.any_(x, axis or None, keepdim)


@formula("all")
def all_(x: Term, *, axis: Sequence[int] = (), keepdim: bool = False) -> Term:
    return lowering.all_(x, axis or None, keepdim)


@formula("equal_all")
def equal_all(x: Term, y: Term) -> Term:
    if x.rank != y.rank or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(x.shape, y.shape, strict=True)
    ):
        return x.like(0) > 0
    return all_(x.equals(y.require(x.shape, "y")))


@formula("prod")
def prod(x: Term, axis: Terms, *, keepdim: bool = False, reduce_all: bool = False) -> Term:
    return x.reduce("prod", None if reduce_all else integers(axis, "axis") or None, keepdim)


@formula("mean_all")
def mean_all(x: Term) -> Term:
    return x.mean()


@formula("var")
def variance(
    x: Term,
    *,
    axis: Sequence[int] = (),
    keepdim: bool = False,
    unbiased: bool = True,
    correction: float = 1.0,
) -> Term:
    """`unbiased` only repeats whether there is a `correction`."""
    return lowering.variance(x, axis or None, keepdim, correction)


@formula("logsumexp")
def logsumexp(
    x: Term, *, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False
) -> Term:
    return lowering.logsumexp(x, None if reduce_all else axis or None, keepdim)


@formula("p_norm")
def p_norm(
    x: Term,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 0.0,
    keepdim: bool = False,
    asvector: bool = False,
) -> Term:
    """`epsilon` concerns only the gradient."""
    return vector_norm(x, porder, None if asvector else [axis], keepdim)


@formula("frobenius_norm")
def frobenius_norm(x: Term, axis: Terms, *, keep_dim: bool, reduce_all: bool) -> Term:
    return vector_norm(x, 2, None if reduce_all else integers(axis, "axis") or None, keep_dim)


@formula("squared_l2_norm")
def squared_l2_norm(x: Term) -> Term:
    return (x * x).sum()


@formula("dist")
def dist(x: Term, y: Term, *, p: float = 2.0) -> Term:
    return vector_norm(x - y, p, None, False)


@formula("cumsum")
def cumsum(
    x: Term, axis: Term, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Term:
    x, along = (x.flat(), 0) if flatten else (x, integers(axis.item("int64"), "axis")[0])
    return running(x, "sum", along, exclusive, reverse)


@formula("cumprod")
def cumprod(x: Term, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Term:
    return running(x, "prod", dim, exclusive, reverse)


@formula("logcumsumexp")
def logcumsumexp(
    x: Term, *, axis: int, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Term:
    return running(x.flat() if flatten else x, "log", 0 if flatten else axis, exclusive, reverse)
