"""Expressions that TVM's simplifier would get wrong, most of them by taking floats for reals.

Those that appear only when stages are inlined are the business of `finish`.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir.prim import expr_deep_equal

from .._tirkit import INDEX_DTYPES, dtype_of, find, opaque, simplify, static

_KINDS = (tirx.Sub, tirx.EQ, tirx.NE, tirx.Div, tirx.FloorDiv)
_ORDERS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)


def without_cancellations(body: Any) -> Any:
    """`body`, spelled so that `(x + y) - y`, `x != x` and their kin are computed."""
    return tvm_ffi.structural_map(body, (_KINDS, _respelled))


def _terms(value: tirx.Expr) -> list[tirx.Expr]:
    return [value.a, value.b] if isinstance(value, tirx.Add) else []


def _sides(value: tirx.Expr) -> list[tirx.Expr]:
    return [value.true_value, value.false_value] if isinstance(value, tirx.Select) else []


def _cancels(a: tirx.Expr, b: tirx.Expr) -> bool:
    pairs = [(a, b), *((term, b) for term in _terms(a)), *((a, term) for term in _terms(b))]
    return any(expr_deep_equal(*pair) for pair in [*pairs, *((side, b) for side in _sides(a))])


def _respelled(node: tirx.Expr) -> tirx.Expr:
    a, b, dtype = node.a, node.b, dtype_of(node.a)
    if "float" not in dtype:
        is_quotient = isinstance(node, tirx.Div | tirx.FloorDiv) and expr_deep_equal(a, b)
        return tirx.NE(a, tirx.const(0, dtype)).astype(dtype) if is_quotient else node
    if isinstance(node, tirx.Sub):
        return tirx.Add(a, tirx.Mul(b, tirx.const(-1, dtype))) if _cancels(a, b) else node
    if isinstance(node, tirx.EQ | tirx.NE) and expr_deep_equal(a, b):
        is_nan = tirx.isnan(a if dtype == "float64" else a.astype("float32"))
        return is_nan if isinstance(node, tirx.NE) else tirx.Not(is_nan)
    return node


def with_positive_divisors(body: Any) -> Any:
    """`body`, in which `(12 - i) % 6` does not become `-(i % -6)`, which TVM may lower wrongly."""

    def respelled(node: tirx.FloorMod) -> tirx.Expr:
        is_index = dtype_of(node) in INDEX_DTYPES and not find(node, tvm.ir.Call)
        if not is_index or not find(node.a, tirx.Sub) or (static(node.b) or 0) < 1:
            return node
        divisors = (static(x.b) or 0 for x in find(simplify(node), tirx.FloorMod))
        return node.b - 1 - (-node.a - 1) % node.b if min(divisors, default=0) < 0 else node

    return tvm_ffi.structural_map(body, (tirx.FloorMod, respelled))


def with_unordered_comparisons(body: Any) -> Any:
    """`body`, in which `not x < y` does not become `x >= y`. They differ for NaN.

    TVM also drops a test that such an opposite of it encloses.
    """
    orders = [node for node in find(body, _ORDERS) if "float" in dtype_of(node.a)]
    if not orders:
        return body
    negated = find(find(body, tirx.Not), _ORDERS)

    def hidden(node: tirx.Expr) -> tirx.Expr:
        is_negated = "float" in dtype_of(node.a) and any(expr_deep_equal(node, x) for x in negated)
        is_at_risk = is_negated or any(_are_opposite(node, other) for other in orders)
        return opaque(node) if is_at_risk else node

    return tvm_ffi.structural_map(body, (_ORDERS, hidden))


def _are_opposite(first: tirx.Expr, second: tirx.Expr) -> bool:
    """Whether one is `a < b` and the other `b <= a`, in any spelling."""
    (a, b), (c, d) = (
        (x.a, x.b) if isinstance(x, tirx.LT | tirx.LE) else (x.b, x.a) for x in (first, second)
    )
    are_strict = {isinstance(x, tirx.LT | tirx.GT) for x in (first, second)}
    return len(are_strict) == 2 and expr_deep_equal(a, d) and expr_deep_equal(b, c)
