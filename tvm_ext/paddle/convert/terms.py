"""Tensors that take Python's operators and numbers, in which converters are written as formulas."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from tvm import relax, te, tirx

from ..._tirkit import NARROW_FLOATS, Extent, equal, int64, same_extent, show, simplified
from ...graph import constant
from .broadcasting import broadcast, stretch
from .context import Context, normalize_axis
from .creation import filled
from .elementwise import cast, scalar
from .elementwise import where as choose
from .indexing import Span, cut
from .linalg import matmul
from .registry import register_converter
from .tensors import join


def _binary(name: str, is_reflected: bool = False) -> Callable[[Term, Any], Term]:
    def method(self: Term, other: Any) -> Term:
        operands = [self.expr, self.like(other).expr][:: -1 if is_reflected else 1]
        return Term(self.ctx, getattr(relax.op, name)(*broadcast(self.ctx, *operands)))

    return method


class Term:
    """A Relax tensor within a conversion. A number or an extent beside it takes its dtype."""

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
    __and__, __or__ = _binary("logical_and"), _binary("logical_or")
    equals, _power = _binary("equal"), _binary("power")
    at_least, at_most = _binary("maximum"), _binary("minimum")

    def __pow__(self, other: Any) -> Term:
        exponent = self.like(other)
        if exponent.rank:
            return self._power(exponent)
        return self._power(exponent.reshape([1])).reshape(self.shape)  # TVM warns at a 0-D constant

    def __neg__(self) -> Term:
        return self.apply(relax.op.negative)

    def __abs__(self) -> Term:
        return self.apply(relax.op.abs)

    def __invert__(self) -> Term:
        return self.apply(relax.op.logical_not)

    def __matmul__(self, other: Term) -> Term:
        return Term(self.ctx, matmul(self.ctx, self.expr, other.expr))

    @property
    def shape(self) -> list[Extent]:
        return self.ctx.shape(self.expr)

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
        return Term(self.ctx, operator(self.expr, *map(_unwrapped, args)))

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


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return value.expr if isinstance(value, Term) else value


def kernel(ctx: Context, function: Callable[..., Any], *args: Any) -> Any:
    """The result of a TE compute, or a tuple of its results."""
    call = ctx.builder.normalize(ctx.builder.call_te(function, *map(_unwrapped, args)))
    if isinstance(call.ty, relax.TensorType):
        return Term(ctx, call)
    return tuple(Term(ctx, result) for result in ctx.unpack(call))


def number(ctx: Context, value: Any, dtype: str) -> Term:
    """A number or an extent as a 0-D tensor."""
    if isinstance(value, int | float):
        return Term(ctx, constant(np.array(value).astype(dtype), dtype))
    return Term(ctx, relax.op.shape_to_tensor(relax.ShapeExpr([int64(value)]))).item(dtype)


def full(ctx: Context, shape: Sequence[Extent], value: Any, dtype: str) -> Term:
    return Term(ctx, filled(shape, number(ctx, value, dtype).expr))


def arange(ctx: Context, count: Extent) -> Term:
    def indices(count: Extent) -> te.Tensor:
        return te.compute([int64(count)], lambda i: int64(i), name="arange")

    if same_extent(count, 0):
        return Term(ctx, constant([], "int64"))
    return kernel(ctx, indices, count)


def extents(x: Terms, name: str) -> list[Extent]:
    items = x if isinstance(x, list) else [x]
    return [n for item in items for n in item.ctx.extents(item.expr, name)]


def integers(x: Terms, name: str) -> list[int]:
    items = x if isinstance(x, list) else [x]
    return [n for item in items for n in item.ctx.integers(item.expr, name)]


def extent(x: Term, name: str) -> Extent:
    """The one integer in `x`."""
    return extents(x.item("int64"), name)[0]


def concat(items: Sequence[Term], axis: int) -> Term:
    return Term(items[0].ctx, join(items[0].ctx, [item.expr for item in items], axis))


def stack(items: Sequence[Term], axis: int) -> Term:
    return concat([item.unsqueeze(axis) for item in items], axis)


def where(condition: Term, yes: Any, no: Any) -> Term:
    like, ctx = yes if isinstance(yes, Term) else no, condition.ctx
    return Term(ctx, choose(ctx, condition.expr, like.like(yes).expr, like.like(no).expr))


def _unary(operator: Callable[..., relax.Expr]) -> Callable[[Term], Term]:
    return lambda x: x.apply(operator)


exp, log, sqrt = map(_unary, (relax.op.exp, relax.op.log, relax.op.sqrt))
tanh, sigmoid, floor = map(_unary, (relax.op.tanh, relax.op.sigmoid, relax.op.floor))

_OPERANDS: dict[Any, Any] = {
    Term: relax.Expr,
    Term | None: relax.Expr | None,
    list[Term]: list[relax.Expr],
    Terms: relax.Expr | list[relax.Expr],
}


def _for_registry(parameter: inspect.Parameter) -> inspect.Parameter:
    """A lambda has no annotations, so its defaults tell what it takes."""
    annotation, default = parameter.annotation, parameter.default
    if parameter.kind is parameter.KEYWORD_ONLY:
        if annotation is parameter.empty:
            annotation = Sequence[int] if default == () else type(default)
    elif annotation is parameter.empty:
        annotation = Term | None if default is None else Term
    return parameter.replace(annotation=_OPERANDS.get(annotation, annotation))


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_each(change, item) for item in value)
    return None if value is None else change(value)


def _converter(*names: str, widens: bool) -> Callable[[Callable[..., Any]], Any]:
    def register(function: Callable[..., Any]) -> Any:
        parameters = list(inspect.signature(function).parameters.values())
        takes_context = parameters[0].name == "ctx"

        def convert(ctx: Context, *operands: Any, **attributes: Any) -> Any:
            narrow: list[str] = []

            def operand(expr: relax.Expr) -> Term:
                if widens and ctx.dtype(expr) in NARROW_FLOATS:
                    narrow.append(ctx.dtype(expr))
                    return Term(ctx, expr).astype("float32")
                return Term(ctx, expr)

            def result(term: Term) -> relax.Expr:
                return (term.astype(narrow[0]) if narrow and term.dtype == "float32" else term).expr

            terms = _each(operand, operands)
            return _each(result, function(*[ctx] * takes_context, *terms, **attributes))

        context = inspect.Parameter("ctx", inspect.Parameter.POSITIONAL_ONLY)
        signature = inspect.Signature([context, *map(_for_registry, parameters[takes_context:])])
        vars(convert).update(__signature__=signature)
        convert.__qualname__ = names[0]
        register_converter(*(name if "." in name else f"pd_op.{name}" for name in names))(convert)
        return function

    return register


# Each registers a function of `Term`s, after `ctx` if it names that first. A formula works on
# 16-bit floats in float32. A movement, which mostly picks and places elements, does not.
formula = functools.partial(_converter, widens=True)
movement = functools.partial(_converter, widens=False)
