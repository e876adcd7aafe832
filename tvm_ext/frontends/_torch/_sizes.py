"""Arithmetic on a program's symbolic numbers.

An integer is an extent, and a bool is a condition on extents. A float that is not known is a 0-D
float64 `Term`.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
import tvm
from tvm import relax, tirx

from ..._tirkit import (
    Condition,
    Extent,
    differ,
    dtype_of,
    equal,
    greatest,
    int64,
    least,
    select,
    simplified,
)
from ...errors import UnsupportedError
from ...lowering import Context, Term, extent, number, sqrt


def _connective(combine: Callable[..., Any], decider: bool) -> Callable[..., Condition]:
    def connect(*conditions: Condition) -> Condition:
        unknown = [x for x in conditions if not isinstance(x, bool)]
        if any(x is decider for x in conditions):
            return decider
        return combine(*unknown) if unknown else not decider

    return connect


def _negated(condition: Condition) -> Condition:
    return not condition if isinstance(condition, bool) else tirx.Not(condition)


_ROUNDINGS = {"floor": relax.op.floor, "ceil": relax.op.ceil, "round": relax.op.round}
_ROUNDINGS |= dict.fromkeys(("trunc", "sym_int"), relax.op.trunc)
_SHARED = {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod", "neg", "lt", "le", "gt", "ge")
}
_OF_EXTENTS: dict[str, Callable[..., Any]] = {
    **_SHARED,
    **dict.fromkeys(("pos", *_ROUNDINGS), lambda n: n),
    "abs": lambda n: greatest(n, -n),
    "pow": lambda n, exponent: math.prod([n] * exponent),
    "eq": equal,
    "ne": differ,
    "sym_max": greatest,
    "sym_min": least,
    "and_": _connective(tirx.all, False),
    "or_": _connective(tirx.any, True),
    "sym_not": _negated,
    "sym_ite": select,
}
_OF_REALS: dict[str, Callable[..., Any]] = {
    **_SHARED,
    **{name: functools.partial(Term.apply, operator=f) for name, f in _ROUNDINGS.items()},
    **dict.fromkeys(("pos", "sym_float"), lambda x: x),
    "abs": abs,
    "truediv": operator.truediv,
    "pow": operator.pow,
    **dict.fromkeys(("sqrt", "sym_sqrt", "_sym_sqrt"), sqrt),
    "eq": Term.equals,
    "ne": lambda x, y: ~x.equals(y),
    "sym_max": Term.at_least,
    "sym_min": Term.at_most,
}
_SHIFTS = {"lshift": "mul", "rshift": "floordiv"}  # with a power of 2
SIZE_OPERATORS = {*_OF_EXTENTS, *_OF_REALS, *_SHIFTS}
# The same, by the names of SymPy's classes and of those that PyTorch adds.
_BY_CLASS = {
    kind: name
    for name, kinds in {
        "add": "Add",
        "mul": "Mul",
        "floordiv": "FloorDiv CleanDiv",
        "mod": "Mod PythonMod",
        "truediv": "IntTrueDiv FloatTrueDiv",
        "pow": "Pow PowByNatural FloatPow",
        "abs": "Abs",
        "floor": "floor FloorToInt",
        "ceil": "ceiling CeilToInt",
        "trunc": "TruncToInt",
        "round": "RoundToInt",
        "sym_float": "ToFloat",
        "sqrt": "OpaqueUnaryFn_sqrt",
        "sym_max": "Max",
        "sym_min": "Min",
        "eq": "Equality",
        "ne": "Unequality",
        "lt": "StrictLessThan",
        "le": "LessThan",
        "gt": "StrictGreaterThan",
        "ge": "GreaterThan",
        "and_": "And",
        "or_": "Or",
        "sym_not": "Not",
    }.items()
    for kind in kinds.split()
}
_MAX_EXPONENT = 8


def as_number(x: Term) -> Any:
    """The one element of `x`."""
    if x.value is not None:
        return x.value.item()
    if x.is_float:
        return x.item("float64")
    found = extent(x, "a number")
    return found > 0 if x.dtype == "bool" else found


def as_term(ctx: Context, value: Any, dtype: str) -> Term:
    """A number, a size or a tensor, as a tensor of `dtype`."""
    if isinstance(value, Term):
        return value.astype(dtype)
    is_condition = tvm.ir.is_prim_expr(value) and dtype_of(value) == "bool"
    return number(ctx, select(value, 1, 0) if is_condition else value, dtype)


def calculated(ctx: Context, name: str, operands: Sequence[Any]) -> Any:
    """The result of one of `SIZE_OPERATORS`."""
    operands = operands[:1] if name == "round" else operands  # its digits are None
    if name in _SHIFTS:
        n, bits = operands
        ctx.require(bits >= 0, "a size is shifted by a negative number")
        factor = 2**bits if isinstance(bits, int) else int64(1) << bits
        return calculated(ctx, _SHIFTS[name], [n, factor])
    is_real = name not in _OF_EXTENTS or any(isinstance(x, Term | float) for x in operands)
    if name == "pow":
        is_real |= not (isinstance(operands[1], int) and 0 <= operands[1] <= _MAX_EXPONENT)
    if is_real:
        result = _OF_REALS[name](
            *(x if isinstance(x, Term) else number(ctx, x, "float64") for x in operands)
        )
        return as_number(result.astype("int64") if name in _ROUNDINGS else result)
    if name in ("floordiv", "mod"):
        ctx.require(differ(operands[1], 0), "a size is divided by zero")
    result = _OF_EXTENTS[name](*operands)
    return (
        result
        if isinstance(result, bool)
        or dtype_of(int64(result) if isinstance(result, int) else result) == "bool"
        else simplified(result)
    )


class Sizes:
    """The extent that stands for each of PyTorch's formulas for a size.

    PyTorch simplifies further than TVM can, as it takes every size to be 2 or more. Holding each
    result to one extent for each formula lets kernels be shared, fused and matched.
    """

    def __init__(self, ctx: Context, known: Mapping[Any, Extent] | None = None) -> None:
        self.ctx, self._known = ctx, dict(known or {})

    def nested(self) -> "Sizes":
        return Sizes(self.ctx, self._known)

    def evaluated(self, formula: sympy.Basic) -> Any:
        """Raises `KeyError` for a symbol or a function that it does not know."""
        if formula in self._known:
            return self._known[formula]
        if formula.is_Number:
            return int(formula) if formula.is_Integer else float(formula)
        if formula in (sympy.true, sympy.false):
            return bool(formula)
        name, operands = _BY_CLASS[type(formula).__name__], list(map(self.evaluated, formula.args))
        if len(operands) == 1:
            return calculated(self.ctx, name, operands)
        return functools.reduce(lambda *pair: calculated(self.ctx, name, pair), operands)

    def expected(self, size: int | torch.SymInt) -> Extent | None:
        """The extent for `size`, if the sizes that it depends on are known."""
        try:
            return size if isinstance(size, int) else self.evaluated(size.node.expr)
        except KeyError:
            return None

    def usual(self, size: int | torch.SymInt, found: Extent) -> Extent:
        """The extent that has stood for `size` so far, or else `found`."""
        if isinstance(size, int) or size.node.expr.is_Integer:
            return int(size)
        return self._known.get(size.node.expr, found)

    def learn(self, size: int | torch.SymInt, found: Extent) -> None:
        if not isinstance(size, int):
            self._known.setdefault(size.node.expr, found)

    def held(self, x: Term, example: torch.Tensor, name: str) -> Term:
        """`x`, with the usual extents for the shape of `example`."""
        if x.rank != example.dim():
            raise UnsupportedError(f"{name} has rank {x.rank}, and in PyTorch {example.dim()}")
        for size, found in zip(example.shape, x.shape, strict=True):
            self.learn(size, found)
        return x.require(list(map(self.usual, example.shape, x.shape)), name)

    def solve(self) -> None:
        """Learn each symbol that the inputs have only in a formula such as `2 * n + 1`."""
        for formula, found in list(self._known.items()):
            if len(unknown := formula.free_symbols - self._known.keys()) == 1:
                [symbol] = unknown
                offset, factor = formula.subs(symbol, 0), formula.coeff(symbol)
                if offset.is_Integer and factor.is_Integer and formula == factor * symbol + offset:
                    self._known[symbol] = (found - int(offset)) // int(factor)
