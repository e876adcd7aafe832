"""A tensor as a view of another: what a chain of reshapes, transposes and slices comes to."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tvm import relax, tirx

from .._tirkit import Algebra, Poly, static
from ._reading import Shape, array_of, dims, is_shaped, operator_of, scalar_of

_ONE = Poly.of(1)
_RESHAPES = ("reshape", "expand_dims", "squeeze", "flatten")
MOVEMENTS = (*_RESHAPES, "permute_dims")  # they keep every element, once


class Run(NamedTuple):
    extent: Poly
    stride: Poly


def _joined(runs: Sequence[Run]) -> list[Run]:
    """The fewest runs that visit the same elements in the same order."""
    joined: list[Run] = []
    for run in runs:
        if joined and joined[-1].stride == run.extent * run.stride:
            run = Run(joined.pop().extent * run.extent, run.stride)
        if run.extent != _ONE:
            joined.append(run)
    return joined


class View(NamedTuple):
    """Each axis counts through its runs, the outermost first. One of extent 1 has none."""

    base: relax.Expr
    axes: Sequence[Sequence[Run]]
    start: Poly = Poly()
    scale: float = 1  # each element is multiplied by it

    def runs(self, axes: slice = slice(None)) -> list[Run]:
        return _joined([run for axis in self.axes[axes] for run in axis])

    def permuted(self, order: Sequence[int]) -> "View":
        return self._replace(axes=[self.axes[axis] for axis in order])

    def reshaped(self, shape: Sequence[Poly]) -> "View | None":
        left, axes = self.runs(), []
        for wanted in reversed(shape):
            axis: list[Run] = []
            while wanted != _ONE:
                if not left or not wanted:
                    return None
                run = left.pop()
                if (rest := run.extent.over(wanted)) is not None:
                    left += _joined([Run(rest, run.stride * wanted)])
                    run = Run(wanted, run.stride)
                if (remaining := wanted.over(run.extent)) is None:
                    return None
                axis, wanted = [run, *axis], remaining
            axes.append(axis)
        return None if left else self._replace(axes=axes[::-1])

    def broadcast(self, shape: Sequence[Poly]) -> "View | None":
        axes = []
        for runs, extent in zip(
            [[]] * (len(shape) - len(self.axes)) + [*self.axes], shape, strict=True
        ):
            if runs and math.prod((run.extent for run in runs), start=_ONE) != extent:
                return None
            axes.append(runs or _joined([Run(extent, Poly())]))
        return self._replace(axes=axes)

    def sliced(self, axis: int, part: range) -> "View | None":
        [run, *more] = _joined(self.axes[axis]) or [Run(_ONE, Poly())]
        if more or part.step < 1 or not part:
            return None
        axes = list(self.axes)
        axes[axis] = _joined([Run(Poly.of(len(part)), run.stride * part.step)])
        return self._replace(axes=axes, start=self.start + run.stride * part.start)


def axes_of(call: relax.Call) -> list[int]:
    """The order that a `permute_dims` gives."""
    rank, axes = call.args[0].ty.ndim, call.attrs.axes
    return [*reversed(range(rank))] if axes is None else [int(axis) % rank for axis in axes]


class Views:
    """Looks through the calls in `values`, as far as strides can describe them."""

    def __init__(self, values: Mapping[relax.Expr, Any]) -> None:
        self._values, self._algebra = values, Algebra()

    def extents(self, shape: Shape) -> list[Poly]:
        return [self._algebra.of(dim) for dim in shape]

    def expression(self, poly: Poly) -> tirx.Expr:
        return self._algebra.expression(poly)

    def whole(self, x: relax.Expr) -> View:
        axes, stride = [], _ONE
        for extent in reversed(self.extents(dims(x))):
            axes.append(_joined([Run(extent, stride)]))
            stride *= extent
        return View(x, axes[::-1])

    def is_reshape(self, view: View) -> bool:
        """Whether it has all the elements of its base, in their order."""
        return not view.start and view.runs() == self.whole(view.base).runs()

    def of(self, x: relax.Expr, scaled: bool = False) -> View:
        """With `scaled`, it also looks through products with a number."""
        return self.of_call(self._values.get(x), dims(x), scaled) or self.whole(x)

    def of_call(self, call: Any, shape: Shape, scaled: bool = False) -> View | None:
        if isinstance(call, relax.TupleGetItem):
            return self._piece(self._values.get(call.tuple_value), call.index, scaled)
        name = operator_of(call)
        if name is None or not call.args or not is_shaped(x := call.args[0]):
            return None
        if name in _RESHAPES or (name == "memory.view" and self._keeps_elements(call)):
            view = self.of(x, scaled)
            return view.reshaped(self.extents(shape)) or self.whole(x).reshaped(self.extents(shape))
        if name == "permute_dims":
            return self.of(x, scaled).permuted(axes_of(call))
        if name == "broadcast_to":
            return self.of(x, scaled).broadcast(self.extents(shape))
        if name == "strided_slice":
            return self._slice(call, scaled)
        if name == "take":
            return self._item(call, shape, scaled)
        factor = scalar_of(call.args[1]) if scaled and name in ("multiply", "divide") else None
        if not factor or not math.isfinite(factor) or len(shape) != x.ty.ndim:
            return None
        view = self.of(x, scaled)
        return view._replace(scale=view.scale * (factor if name == "multiply" else 1 / factor))

    def _slice(self, call: relax.Call, scaled: bool) -> View | None:
        x, *lists = call.args
        if not all(isinstance(items, relax.Tuple) for items in lists):
            return None
        view: View | None = self.of(x, scaled)
        for numbers in zip(*(items.fields for items in lists), strict=True):
            axis, *bounds = map(static, numbers)
            if view is None or axis is None or None in bounds or not (n := static(dims(x)[axis])):
                return None
            view = view.sliced(axis, range(n)[slice(*bounds)])
        return view

    def _item(self, call: relax.Call, shape: Shape, scaled: bool) -> View | None:
        x, index, axis = call.args[0], array_of(call.args[1]), call.attrs.axis
        if index is None or index.size != 1 or axis is None:
            return None
        if not 0 <= (i := int(index.item())) < (static(dims(x)[int(axis)]) or 0):
            return None
        view = self.of(x, scaled).sliced(int(axis), range(i, i + 1))
        return view and view.reshaped(self.extents(shape))

    def _piece(self, split: Any, number: int, scaled: bool) -> View | None:
        if operator_of(split) != "split" or not is_shaped(x := split.args[0]):
            return None
        axis, pieces = int(split.attrs.axis), list(split.ty.fields)[: number + 1]
        lengths = [static(getattr(piece.shape, "values", dims(x))[axis]) or 0 for piece in pieces]
        given = split.attrs.indices_or_sections
        cuts = [] if isinstance(given, int | tirx.IntImm) else [int(cut) for cut in given]
        if 0 in lengths or cuts != sorted(cuts) or min(cuts, default=0) < 0:
            return None
        return self.of(x, scaled).sliced(axis, range(sum(lengths[:-1]), sum(lengths)))

    def _keeps_elements(self, view: relax.Call) -> bool:
        """Whether a `memory.view` changes only the shape."""
        options = (self._values.get(x, x) for x in view.args[2:])
        return all(isinstance(x, relax.Tuple) or operator_of(x) == "null_value" for x in options)
