"""When to compile for exact shapes, and when to leave axes symbolic."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from tvm import tirx

from .._tirkit import simplify, substitute
from ..errors import UnsupportedError

Shapes = tuple[tuple[int, ...], ...]

# Exact shapes give the best code, so the first few get their own.
_EXACT_COMPILES = 3
# TOPI broadcasts, squeezes and skips by these extents, so they are never symbolic.
_SPECIAL_EXTENTS = (0, 1)
_OPERATORS = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.FloorDiv: operator.floordiv,
    tirx.FloorMod: operator.mod,
}


class Pattern:
    """Shapes in which some axes are variables. Axes that share a variable must be equal."""

    def __init__(self, shapes: Shapes, symbolic: set[tuple[int, int]]) -> None:
        variables: dict[int, tirx.Var] = {}
        self._dims: list[list[int | tirx.Var]] = [list(shape) for shape in shapes]
        for array, axis in sorted(symbolic):
            fresh = tirx.Var(f"n{len(variables)}", "int64")
            self._dims[array][axis] = variables.setdefault(shapes[array][axis], fresh)
        self.is_exact = not variables

    def shapes(self) -> list[list[tirx.Expr]]:
        return [
            [tirx.IntImm("int64", dim) if isinstance(dim, int) else dim for dim in dims]
            for dims in self._dims
        ]

    def match(self, shapes: Shapes, special: bool = False) -> dict[tirx.Var, int] | None:
        """The variables' values in `shapes`, or None if they do not fit.

        A variable stands for 0 or 1 only if `special`.
        """
        values: dict[tirx.Var, int] = {}
        for dims, shape in zip(self._dims, shapes, strict=True):
            for dim, extent in zip(dims, shape, strict=True):
                if isinstance(dim, int):
                    if dim != extent:
                        return None
                    continue
                is_allowed = special or extent not in _SPECIAL_EXTENTS
                if not is_allowed or values.setdefault(dim, extent) != extent:
                    return None
        return values


def evaluate(shape: Sequence[tirx.Expr], values: dict[tirx.Var, int]) -> tuple[int, ...] | None:
    """`shape` for the given values of its variables, or None if that is no valid shape."""
    extents = []
    for dim in shape:
        if isinstance(dim, tirx.Var):
            extent = values.get(dim, -1)
        else:
            if not isinstance(dim, tirx.IntImm):
                constants = {var: tirx.IntImm("int64", value) for var, value in values.items()}
                dim = simplify(substitute(dim, constants))
            extent = dim.value if isinstance(dim, tirx.IntImm) else -1
        if extent < 0:
            return None
        extents.append(extent)
    return tuple(extents)


class History:
    """The shapes that one function has been compiled for."""

    def __init__(self) -> None:
        self._first: Shapes | None = None
        self._varied: set[tuple[int, int]] = set()
        self._count = 0

    def record(self, shapes: Shapes) -> None:
        """Take note of shapes that the function accepts."""
        self._first = self._first or shapes
        self._count += 1
        for array, (old, new) in enumerate(zip(self._first, shapes, strict=True)):
            self._varied |= {(array, axis) for axis in range(len(old)) if old[axis] != new[axis]}

    def pattern(self, shapes: Shapes) -> Pattern:
        """The most general pattern for `shapes` that keeps every equality between their axes."""
        if self._count <= _EXACT_COMPILES:
            return Pattern(shapes, set())
        extents = {
            (array, axis): extent
            for array, shape in enumerate(shapes)
            for axis, extent in enumerate(shape)
        }
        fixed = {extents[place] for place in extents.keys() - self._varied}.union(_SPECIAL_EXTENTS)
        return Pattern(shapes, {place for place in self._varied if extents[place] not in fixed})


def evaluated_with(
    dim: tirx.Expr, values: Mapping[tirx.Var, Any], least: Any, greatest: Any
) -> Any:
    """An extent in Python's arithmetic on `values`, which may be another library's symbols."""
    if isinstance(dim, tirx.IntImm | tirx.Var):
        return values[dim] if isinstance(dim, tirx.Var) else dim.value
    if isinstance(dim, tirx.Cast):
        return evaluated_with(dim.value, values, least, greatest)
    function = {**_OPERATORS, tirx.Min: least, tirx.Max: greatest}.get(type(dim))
    if function is None:
        raise UnsupportedError(f"the extent {dim} of a result cannot be dynamic")
    return function(*(evaluated_with(x, values, least, greatest) for x in (dim.a, dim.b)))
