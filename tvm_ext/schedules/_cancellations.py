"""Expressions of TE that TVM would cancel as if they were real numbers."""

from collections.abc import Sequence

import tvm_ffi
from tvm import te, tirx
from tvm.ir.prim import expr_deep_equal

from .._tirkit import TensorKey, dtype_of, find, key_of, outputs_of, rebuilt, upstream, with_values

_KINDS = (tirx.Sub, tirx.EQ, tirx.NE, tirx.Div, tirx.FloorDiv)


def without_cancellations(tensors: Sequence[te.Tensor]) -> list[te.Tensor]:
    """`tensors`, spelled so that `te.create_prim_func` keeps `(x + y) - y`, `x != x` and their kin.

    Those that appear only when stages are inlined are the business of `finish`.
    """
    new: dict[TensorKey, te.Tensor] = {}
    for op in upstream(tensors):
        made = rebuilt(op, new)
        if isinstance(made, te.ComputeOp) and any(
            _respelled(node) is not node for kind in _KINDS for node in find(made.body, kind)
        ):
            made = with_values(
                made, lambda body: tvm_ffi.structural_map(body, (_KINDS, _respelled))
            )
        new.update(zip(map(key_of, outputs_of(op)), outputs_of(made), strict=True))
    return [new[key_of(tensor)] for tensor in tensors]


def _terms(value: tirx.Expr) -> list[tirx.Expr]:
    return [value.a, value.b] if isinstance(value, tirx.Add) else []


def _respelled(node: tirx.Expr) -> tirx.Expr:
    a, b, dtype = node.a, node.b, dtype_of(node.a)
    is_same = expr_deep_equal(a, b)
    if "float" not in dtype:
        is_quotient = isinstance(node, tirx.Div | tirx.FloorDiv) and is_same
        return tirx.NE(a, tirx.const(0, dtype)).astype(dtype) if is_quotient else node
    if isinstance(node, tirx.Sub):
        pairs = [*((term, b) for term in _terms(a)), *((a, term) for term in _terms(b))]
        cancels = is_same or any(expr_deep_equal(*pair) for pair in pairs)
        return tirx.Add(a, tirx.Mul(b, tirx.const(-1, dtype))) if cancels else node
    if isinstance(node, tirx.EQ | tirx.NE) and is_same:
        is_nan = tirx.isnan(a if dtype == "float64" else a.astype("float32"))
        return is_nan if isinstance(node, tirx.NE) else tirx.Not(is_nan)
    return node
