"""What the rules share: reading stages, and making them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import tvm
from tvm import te, tirx

from .._tirkit import dtype_of, find, key_of, simplify, substitute, tensor_read, with_tensors
from .._tirkit.solver import mentions
from ..errors import UnsupportedError

Box: TypeAlias = Mapping[tirx.Var, tvm.ir.Range]  # a range may use the variables before it
Element: TypeAlias = Callable[..., tirx.Expr]  # from indices to a value. A tensor is one


class NoGradient(Exception):
    """Why an operation has none. The walk adds the name of the stage."""


def refusal(name: str, cause: NoGradient) -> UnsupportedError:
    return UnsupportedError(f"the stage {name!r} has no gradient: {cause}")


def is_float(value: te.Tensor | tirx.Expr) -> bool:
    return "float" in dtype_of(value)


def is_zero(value: tirx.Expr) -> bool:
    return isinstance(value, tirx.FloatImm) and value.value == 0


def reads(root: Any) -> list[te.Tensor]:
    """The tensors whose elements `root` reads."""
    return [x for x in map(tensor_read, find(root, tvm.ir.Call)) if x is not None]


def box_of(axes: Iterable[tirx.IterVar]) -> dict[tirx.Var, tvm.ir.Range]:
    return {axis.var: axis.dom for axis in axes}


def moved(box: Box, bindings: Mapping[tirx.Var, tirx.Expr]) -> tuple[list[tirx.IterVar], dict]:
    """New reduction axes for `box` under `bindings`, and the bindings with those added."""
    axes, here = [], dict(bindings)
    for var, span in box.items():
        start, extent = substitute([span.min, span.extent], here)
        fresh = tirx.Var(var.name, var.ty)
        domain = tvm.ir.Range.from_min_extent(start, extent)
        axes.append(tirx.IterVar(domain, fresh, tirx.IterVar.CommReduce))
        here[var] = fresh
    return axes, here


def summed(term: tirx.Expr, box: Box, bindings: Mapping[tirx.Var, tirx.Expr]) -> tirx.Expr:
    """The sum of `term` over `box`, as the body of a stage whose axes `bindings` names."""
    axes, here = moved(box, bindings)
    return te.sum(substitute(term, here), axes)


def ends(value: tirx.Expr, box: Box) -> tuple[tirx.Expr, tirx.Expr] | None:
    """Bounds on `value` over a rectangular box, both inclusive, if it has any."""
    spans = {v: tvm.sym.IntervalSet(r.min, r.min + r.extent - 1) for v, r in box.items()}
    found = tvm.sym.Analyzer().int_set(value, spans)
    bounds = found.min_value, found.max_value
    is_known = all(tvm.ir.is_prim_expr(x) and "int" in dtype_of(x) for x in bounds)
    return bounds if is_known and not reads(value) else None


def rectangular(box: Box) -> tuple[dict[tirx.Var, tvm.ir.Range], list[tirx.Expr]] | None:
    """A box around `box` whose ranges are fixed, and the conditions for lying in `box`.

    None if a range depends on data.
    """
    around: dict[tirx.Var, tvm.ir.Range] = {}
    conditions = []
    for var, span in box.items():
        first, last = span.min, simplify(span.min + span.extent - 1)
        if reads([first, last]) or mentions(first, box) or mentions(last, box):
            low, high = ends(first, around), ends(last, around)
            if low is None or high is None:
                return None
            conditions += [var >= first, var <= last]
            span = tvm.ir.Range.from_min_extent(low[0], simplify(high[1] - low[0] + 1))
        around[var] = span
    return around, conditions


def stage(shape: Sequence[tirx.Expr], element: Element, name: str) -> te.Tensor:
    """`te.compute`, for an `element` of any signature."""
    return te.compute(list(shape), lambda *at: element(*at), name=name)


def apart(
    tensors: Sequence[te.Tensor],
    operands: Sequence[te.Tensor],
    change: Callable[[list[te.Tensor]], Sequence[te.Tensor]],
) -> list[te.Tensor]:
    """`change` of `tensors`, which it sees with a placeholder for each of `operands`."""
    hidden = {key_of(x): te.placeholder(x.shape, x.dtype, x.op.name) for x in operands}
    back = {key_of(hidden[key_of(x)]): x for x in operands}
    return with_tensors(change(with_tensors(tensors, hidden)), back)
