"""Tensors that take Python's operators and numbers, in which lowerings are written as formulas."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from tvm import relax, te, tirx

from .._tirkit import NARROW_FLOATS, Extent, equal, int64, same_extent, show, simplified
from ..graph import constant
from ._broadcasting import broadcast, stretch
from ._checks import check_dtype, normalize_axis
from ._context import Context
from ._primitives import Span, cast, choose, cut, filled, join, product, scalar

_ON_BOOLS = {
    **dict.fromkeys(("add", "maximum", "bitwise_or"), "logical_or"),
    **dict.fromkeys(("multiply", "minimum", "bitwise_and"), "logical_and"),
    **dict.fromkeys(("subtract", "bitwise_xor"), "logical_xor"),
}


def _binary(name: str, is_reflected: bool = False) -> Callable[[Term, Any], Term]:
    def method(self: Term, other: Any) -> Term:
        operands = [self.expr, self.like(other).expr][:: -1 if is_reflected else 1]
        operator = _ON_BOOLS.get(name, name) if self.dtype == "bool" else name
        return Term(self.ctx, getattr(relax.op, operator)(*broadcast(self.ctx, *operands)))

    return method


class Term:
    """A Relax tensor within a conversion.

    Operands broadcast, and must have one dtype. A number or an extent takes that of the tensor
    beside it. On bools, `+` is "or" and `*` is "and". Use `equals` for `==`.
    """

    def __init__(self, ctx: Context, expr: relax.Expr) -> None:
        self.ctx, self.expr = ctx, ctx.emit(expr)
        self.dtype = ctx.dtype(self.expr)

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __floordiv__, __mod__ = _binary("floor_divide"), _binary("floor_mod")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __and__, __or__, __xor__ = map(_binary, ("bitwise_and", "bitwise_or", "bitwise_xor"))
    equals, _power = _binary("equal"), _binary("power")
    at_least, at_most = _binary("maximum"), _binary("minimum")

    def __pow__(self, other: Any) -> Term:
        exponent = self.like(other)
        if exponent.rank:
            return self._power(exponent)
        return self._power(exponent.reshape([1])).reshape(self.shape)  # TVM warns at a 0-D constant

    def __neg__(self) -> Term:
        return 0 - self if self.dtype.startswith("uint") else self.apply(relax.op.negative)

    def __abs__(self) -> Term:
        return self.apply(relax.op.abs)

    def __invert__(self) -> Term:
        return self.apply(relax.op.logical_not if self.dtype == "bool" else relax.op.bitwise_not)

    def __matmul__(self, other: Term) -> Term:
        return Term(self.ctx, product(self.ctx, self.expr, other.expr))

    @functools.cached_property
    def _shape(self) -> list[Extent]:
        return self.ctx.shape(self.expr)

    @property
    def shape(self) -> list[Extent]:
        return list(self._shape)

    @property
    def value(self) -> np.ndarray | None:
        """Its elements if it is a weight or a constant, and otherwise `None`."""
        return self.ctx.constant(self.expr)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Extent:
        return math.prod(self.shape)

    def like(self, other: Any) -> Term:
        return other if isinstance(other, Term) else number(self.ctx, other, self.dtype)

    def axis(self, axis: int, name: str = "axis") -> int:
        """`axis` counted from the front. A 0-D tensor counts as having one."""
        return normalize_axis(axis, max(self.rank, 1), name)

    def require(self, shape: Sequence[Extent], name: str) -> Term:
        return Term(self.ctx, self.ctx.require_shape(self.expr, shape, name))

    def require_rank(self, name: str, *ranks: int) -> None:
        wanted = " or ".join(map(str, ranks))
        self.ctx.require(self.rank in ranks, f"{name} must have rank {wanted}, not {self.rank}")

    def apply(self, operator: Callable[..., relax.Expr], *args: Any) -> Term:
        """A Relax operator on this and `args`."""
        return Term(self.ctx, operator(self.expr, *map(unwrapped, args)))

    def apply_several(self, operator: Callable[..., relax.Expr], *args: Any) -> tuple[Term, ...]:
        """As `apply`, for an operator that has several results."""
        call = operator(self.expr, *map(unwrapped, args))
        return tuple(Term(self.ctx, result) for result in self.ctx.unpack(call))

    def compute(self, function: Callable[..., Any], *args: Any) -> Any:
        """A TE compute on this and `args`, which must hold every extent that it uses."""
        return kernel(self.ctx, function, self, *args)

    def astype(self, dtype: str) -> Term:
        return Term(self.ctx, cast(self.ctx, self.expr, dtype=dtype))

    def item(self, dtype: str) -> Term:
        """Its one element, as a 0-D tensor."""
        return Term(self.ctx, scalar(self.ctx, self.expr, dtype))

    def reshape(self, shape: Sequence[Extent]) -> Term:
        """The caller vouches for the number of elements."""
        new = [simplified(n) for n in shape]
        if len(new) == self.rank and all(map(same_extent, new, self.shape)):
            return self
        if any(same_extent(n, 0) for n in new):  # which Relax would take to copy an extent
            return full(self.ctx, new, 0, self.dtype)
        return self.apply(relax.op.reshape, relax.ShapeExpr(list(map(int64, new))))

    def flat(self) -> Term:
        return self.reshape([self.size])

    def unsqueeze(self, axis: int) -> Term:
        axis = normalize_axis(axis, self.rank + 1, "axis")
        return self.reshape([*self.shape[:axis], 1, *self.shape[axis:]])

    def along(self, axis: int, rank: int) -> Term:
        """Its elements, to broadcast along `axis` of a tensor of `rank`."""
        return self.reshape([self.size, *[1] * (rank - 1 - axis)])

    def transpose(self, order: Sequence[int]) -> Term:
        is_same = list(order) == sorted(order)
        return self if is_same else self.apply(relax.op.permute_dims, list(order))

    def moved(self, source: int, destination: int) -> Term:
        order = [axis for axis in range(self.rank) if axis != source % self.rank]
        order.insert(destination % self.rank, source % self.rank)
        return self.transpose(order)

    def expand(self, shape: Sequence[Extent], name: str) -> Term:
        """Broadcast to `shape`. Leading extents of 1 that it has no room for are dropped."""
        old = [1] * (len(shape) - self.rank) + self.shape
        complaint = f"cannot expand {name}, of shape {show(self.shape)}, to {show(shape)}"
        for a, b in zip(old, [1] * (len(old) - len(shape)) + list(shape), strict=True):
            self.ctx.require(tirx.any(equal(int64(a), 1), equal(int64(a), b)), complaint)
        old = old[len(old) - len(shape) :]
        if all(map(same_extent, old, shape)):
            return self.reshape(shape)
        if any(same_extent(n, 0) for n in (*old, *shape)):
            return full(self.ctx, shape, 0, self.dtype)
        return Term(self.ctx, stretch(self.ctx, self.expr, old, list(shape)))

    def part(self, axis: int, start: Extent, length: Extent, step: int = 1) -> Term:
        """The caller vouches that it lies inside."""
        span = Span(start, simplified(length), step)
        return Term(self.ctx, cut(self.ctx, self.expr, {axis % self.rank: span}))

    def pick(self, axis: int, index: Extent) -> Term:
        kept = [n for a, n in enumerate(self.shape) if a != axis % self.rank]
        return self.part(axis, index, 1).reshape(kept)

    def take(self, indices: Term, axis: int) -> Term:
        """The caller vouches for the indices."""
        return self.apply(relax.op.take, indices, axis, "clip")

    def reduce(self, name: str, axes: Sequence[int] | None = None, keep: bool = False) -> Term:
        """Relax's reduction of that name, by default over all axes."""
        chosen = range(self.rank) if axes is None else sorted({self.axis(a) for a in axes})
        if not (self.rank and chosen):
            return self
        if name == "mean" and any(same_extent(self.shape[a], 0) for a in chosen):
            return self.sum(axes, keep) * math.nan  # TVM refuses to divide by 0
        return self.apply(getattr(relax.op, name), list(chosen), keep)

    def sum(self, axes: Sequence[int] | None = None, keep: bool = False) -> Term:
        return self.reduce("sum", axes, keep)

    def mean(self, axes: Sequence[int] | None = None, keep: bool = False) -> Term:
        return self.reduce("mean", axes, keep)

    def rearranged(
        self, name: str, shape: Sequence[Extent], source: Callable[..., Any], *extents: Any
    ) -> Term:
        """A tensor of `shape` with the elements at `source(index, old shape, *extents)`."""

        def compute(x: te.Tensor, shape: list[Extent], *extents: Any) -> te.Tensor:
            def element(*index: Extent) -> tirx.Expr:
                return x(*source(list(index), list(x.shape), *extents))

            return te.compute(list(map(int64, shape)), element, name=name)

        compute.__name__ = name
        return self.compute(compute, self.ctx.new_shape(shape, "the result"), *extents)


Terms: TypeAlias = Term | list[Term]  # a shape or axes: one tensor, or a list of single numbers


def unwrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(unwrapped, value))
    return value.expr if isinstance(value, Term) else value


def kernel(ctx: Context, function: Callable[..., Any], *args: Any) -> Any:
    """The result of a TE compute, or a tuple of its results."""
    call = ctx.builder.normalize(ctx.builder.call_te(function, *map(unwrapped, args)))
    if isinstance(call.ty, relax.TensorType):
        return Term(ctx, call)
    return tuple(Term(ctx, result) for result in ctx.unpack(call))


def number(ctx: Context, value: Any, dtype: str) -> Term:
    """A number or an extent as a 0-D tensor."""
    if isinstance(value, int | float):
        return Term(ctx, constant(np.array(value).astype(dtype), dtype))
    return vector(ctx, [value]).item(dtype)


def full(ctx: Context, shape: Sequence[Extent], value: Any, dtype: str) -> Term:
    return Term(ctx, filled(shape, number(ctx, value, dtype).expr))


def arange(ctx: Context, count: Extent) -> Term:
    def indices(count: Extent) -> te.Tensor:
        return te.compute([int64(count)], lambda i: int64(i), name="arange")

    if same_extent(count, 0):
        return Term(ctx, constant([], "int64"))
    return kernel(ctx, indices, count)


def extents(x: Terms, name: str) -> list[Extent]:
    """An item of a list whose size is dynamic is taken to be one number."""
    if not isinstance(x, list):
        return x.ctx.extents(x.expr, name)
    return [n for item in x for n in item.ctx.extents([item.expr], name)]


def integers(x: Terms, name: str) -> list[int]:
    items = x if isinstance(x, list) else [x]
    return [n for item in items for n in item.ctx.integers(item.expr, name)]


def extent(x: Term, name: str) -> Extent:
    """The one integer in `x`."""
    return extents(x.item("int64"), name)[0]


def length_of(count: Term, most: Extent | None = None) -> Extent:
    """A count that the model computes, as an extent. The caller vouches for `most`."""
    [length] = count.ctx.new_shape([extent(count, "a count")], "the result")
    return length if most is None else count.ctx.limited(length, most)


def concat(items: Sequence[Term], axis: int) -> Term:
    return Term(items[0].ctx, join(items[0].ctx, [item.expr for item in items], axis))


def stack(items: Sequence[Term], axis: int) -> Term:
    return concat([item.unsqueeze(axis) for item in items], axis)


def where(condition: Term, yes: Any, no: Any) -> Term:
    like, ctx = yes if isinstance(yes, Term) else no, condition.ctx
    return Term(ctx, choose(ctx, condition.expr, like.like(yes).expr, like.like(no).expr))


def tensor(ctx: Context, values: Any, dtype: str) -> Term:
    """An array, or nested lists of numbers, as a constant."""
    return Term(ctx, constant(values, check_dtype(dtype)))


def vector(ctx: Context, numbers: Sequence[Extent]) -> Term:
    """Extents as an int64 tensor, from which `extents` gets them back."""
    return Term(ctx, relax.op.shape_to_tensor(relax.ShapeExpr(list(map(int64, numbers)))))


def widened(x: Term) -> Term:
    """`x`, in float32 if it is a float of 16 bits."""
    return x.astype("float32") if x.dtype in NARROW_FLOATS else x


def _unary(operator: Callable[..., relax.Expr]) -> Callable[[Term], Term]:
    return lambda x: x.apply(operator)


exp, log, sqrt = map(_unary, (relax.op.exp, relax.op.log, relax.op.sqrt))

tanh, sigmoid, floor = map(_unary, (relax.op.tanh, relax.op.sigmoid, relax.op.floor))
