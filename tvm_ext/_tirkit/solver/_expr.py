"""Small queries and rewrites on TIR expressions."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import tvm_ffi
from tvm import ir, tirx
from tvm.ir import Expr, Var

from .. import cast, dtype_of, substitute


def collect(node: Any, kind: Any) -> list[Any]:
    """Every occurrence of a node type in a statement or an expression, outside buffers' types."""
    found: list[Any] = []

    def at_variable(var: Var) -> tvm_ffi.WalkResult:
        if kind is Var:
            found.append(var)
        return tvm_ffi.WalkResult.SKIP

    tvm_ffi.structural_walk(node, [(Var, at_variable), (kind, found.append)], order="pre")
    return found


def variables(*exprs: Expr) -> dict[Var, None]:
    """The variables and buffers that the expressions mention, as an ordered set."""
    found: dict[Var, None] = {}
    for expr in exprs:
        if isinstance(expr, Var):
            found[expr] = None
        elif not isinstance(expr, tirx.IntImm):
            found.update(dict.fromkeys(collect(expr, Var)))
    return found


def mentions(expr: Expr, among: Any) -> bool:
    """Whether the expression uses a variable of a set or a dict."""
    return any(var in among for var in variables(expr))


def reads_memory(expr: Expr) -> bool:
    return any(tirx.is_buffer_var(var) for var in variables(expr))


def replace_loads(node: Any, buffer: Var, replacement: Callable[[Expr], Expr]) -> Any:
    """Replace each load from a buffer by what the callback makes of that load."""
    return tvm_ffi.structural_map(
        node,
        (ir.TensorLoad, lambda load: replacement(load) if load.source.same_as(buffer) else load),
    )


def with_fresh_lets(expr: Expr) -> Expr:
    """A copy that may stand beside the original: TIR lets a variable be defined only once."""

    def renew(let: tirx.Let) -> tirx.Let:
        var = Var(let.var.name, let.var.ty)
        return tirx.Let(var, let.value, substitute(let.body, {let.var: var}))

    return tvm_ffi.structural_map(expr, (tirx.Let, renew))


def conjunction(conditions: Iterable[Expr]) -> Expr:
    terms = list(conditions)
    return functools.reduce(tirx.And, terms) if terms else tirx.IntImm("bool", 1)


def equal(a: Expr, b: Expr) -> Expr:
    """The condition `a == b`, in the wider of the two types."""
    dtype = "int64" if "int64" in (dtype_of(a), dtype_of(b)) else dtype_of(a)
    return tirx.EQ(cast(a, dtype), cast(b, dtype))


def same(a: Iterable[Expr], b: Iterable[Expr]) -> bool:
    """Whether two lists of expressions are written the same way."""
    return tvm_ffi.structural_equal(list(a), list(b))
