"""TOPI's computes whose formulas lose range, digits or NaN, or read out of bounds."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx

from .._tirkit import (
    FLOATS,
    INTEGERS,
    callee_of,
    cast,
    dtype_of,
    outputs_of,
    reductions,
    substitute,
    tensor_read,
    with_body,
    with_values,
    working_dtype,
)
from .._vmath import real

_POOL_SUMS = ("pool_sum", "adaptive_pool_sum")


def _in_working_dtype(formula: Callable[..., tirx.Expr]) -> Callable[..., tirx.Expr]:
    @functools.wraps(formula)
    def widened(*operands: tirx.Expr) -> tirx.Expr:
        dtype = dtype_of(operands[0])
        return cast(formula(*(cast(x, working_dtype(dtype)) for x in operands)), dtype)

    return widened


def _has_other_sign(rest: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    zero = real(0, b)
    return tirx.any(tirx.all(rest < zero, b > zero), tirx.all(rest > zero, b < zero))


@_in_working_dtype
def _floor_mod(a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    """C's remainder is exact. This one has the sign of `b`, even if it is 0."""
    rest = tirx.fmod(a, b)
    size = tirx.abs(tirx.Select(_has_other_sign(rest, b), rest + b, rest))
    return tirx.Select(b < real(0, b), size * real(-1, b), size)


@_in_working_dtype
def _floor_divide(a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    """`floor(a / b)` is one too large where the quotient rounds up to an integer."""
    rest = tirx.fmod(a, b)
    whole = tirx.round((a - rest) / b) - cast(_has_other_sign(rest, b), dtype_of(b))
    return tirx.Select(tirx.EQ(b, real(0, b)), a / b, whole)


@_in_working_dtype
def _log_add_exp(a: tirx.Expr, b: tirx.Expr) -> tirx.Expr:
    gap = tirx.Select(tirx.EQ(a, b), real(0, a), tirx.abs(a - b))  # equal infinities have none
    return tirx.max(a, b) + tirx.log1p(tirx.exp(gap * real(-1, a)))


@_in_working_dtype
def _softplus(x: tirx.Expr) -> tirx.Expr:
    return tirx.max(x, real(0, x)) + tirx.log1p(tirx.exp(tirx.abs(x) * real(-1, x)))


def _argument(expr: tirx.Expr, function: str) -> tirx.Expr | None:
    return expr.args[0] if callee_of(expr) == f"tirx.{function}" else None


def _exact_logarithm(call: tvm.ir.Call, is_softplus: bool) -> tirx.Expr:
    total = _argument(call, "log")
    if not isinstance(total, tirx.Add):
        return call
    a, b = _argument(total.a, "exp"), _argument(total.b, "exp")
    if a is not None and b is not None:
        return _log_add_exp(a, b)
    is_one = isinstance(total.a, tirx.FloatImm) and total.a.value == 1
    return _softplus(b) if is_softplus and is_one and b is not None else call


def with_exact_logarithms(op: te.ComputeOp) -> te.ComputeOp:
    """`logaddexp` and TOPI's softplus, which TVM expands to a logarithm of exponentials."""
    is_softplus = op.tag == "elemwise" and isinstance(op.body[0], tirx.Select)
    change = tvm.ir.Call, functools.partial(_exact_logarithm, is_softplus=is_softplus)
    return with_values(op, lambda body: tvm_ffi.structural_map(body, change))


def _floored(value: Any) -> Sequence[tirx.Expr] | None:
    """The operands in `floor(a / b)`."""
    quotient = _argument(value, "floor")
    return (quotient.a, quotient.b) if isinstance(quotient, tirx.Div) else None


def with_exact_elements(op: te.ComputeOp) -> te.ComputeOp:
    """TOPI's floor division, remainder and sign of floats."""
    value = op.body[0]
    if dtype_of(value) not in FLOATS:
        return op
    if op.name == "T_floor_divide" and (operands := _floored(value)):
        return with_body(op, [_floor_divide(*operands)])
    if op.name == "T_floor_mod" and isinstance(value, tirx.Sub):
        product = value.b
        if operands := _floored(product.a) if isinstance(product, tirx.Mul) else None:
            return with_body(op, [_floor_mod(*operands)])
    if op.name in ("T_floor_divide", "T_floor_mod"):  # by the constant 1, which TVM has folded
        x = _argument(value.b if isinstance(value, tirx.Sub) else value, "floor")
        exact = _floor_mod if isinstance(value, tirx.Sub) else _floor_divide
        return op if x is None else with_body(op, [exact(x, real(1, x))])
    if op.name == "T_sign" and isinstance(value, tirx.Select):
        x, rest = value.condition.a, value.false_value
        rest = tirx.Select(rest.condition, rest.true_value, _in_working_dtype(tirx.abs)(x))
        return with_body(op, [tirx.Select(value.condition, value.true_value, rest)])
    return op


def with_wide_pool(op: te.ComputeOp) -> te.ComputeOp:
    """TOPI's average pools sum integers in their own type, where a sum of bytes wraps around."""
    value = op.body[0]
    if dtype_of(value) not in INTEGERS or not isinstance(value, tirx.Div | tirx.Cast):
        return op
    quotient = value.value if isinstance(value, tirx.Cast) else value
    read: Any = getattr(quotient, "a", None)
    read = read.value if isinstance(read, tirx.Cast) else read
    total = tensor_read(read)
    if total is None or total.op.tag not in _POOL_SUMS or dtype_of(total).endswith("64"):
        return op
    given = total.op.body[0]
    wide = te.sum(given.source[0].astype("int64"), axis=list(given.axis))
    [sums] = outputs_of(
        with_body(total.op, reductions(wide.combiner, wide.source, given.axis, True))
    )
    count = quotient.b.astype("int64")
    return with_body(op, [tirx.truncdiv(sums(*read.args[1:]), count).astype(dtype_of(value))])


def with_lazy_slice_scatter(op: te.ComputeOp) -> te.ComputeOp:
    """TOPI's `slice_scatter` takes from its source everywhere, past its end too, and then masks."""
    value = op.body[0]
    is_where = op.name == "T_where" and isinstance(value, tirx.Select)
    taken = tensor_read(value.true_value) if is_where else None
    if taken is None or taken.op.name != "T_take":
        return op
    clipped = [x for x in taken.op.input_tensors if x.op.tag == "elemwise"]
    if not any(y.op.name == "T_floor_divide" for x in clipped for y in x.op.input_tensors):
        return op
    here = {axis.var: i for axis, i in zip(taken.op.axis, value.true_value.args[1:], strict=True)}
    element = substitute(taken.op.body[0], here)
    return with_body(op, [tirx.if_then_else(value.condition, element, value.false_value)])


def with_enough_padding(op: te.ComputeOp) -> te.ComputeOp:
    """TOPI's Winograd copies its tiles from a padded image that may be too small to hold them."""
    source = tensor_read(op.body[0]) if op.name == "input_tile" else None
    if source is None or source.op.tag != "injective,pad" or len(op.body) > 1:
        return op
    return with_body(op, [_padded_without_end(source, op.body[0].args[1:])])


def _padded_without_end(padded: te.Tensor, at: Sequence[tirx.Expr]) -> tirx.Expr:
    """An element of the result of `topi.nn.pad`, which tests only the axes that it pads."""
    here = {
        axis.var: i.astype(dtype_of(axis.var)) for axis, i in zip(padded.op.axis, at, strict=True)
    }
    value = substitute(padded.op.body[0], here)
    if callee_of(value) == "prim.if_then_else":
        condition, read, fill = value.args
    else:
        condition, read, fill = True, value, tirx.const(0, dtype_of(value))
    if tensor_read(read) is None:
        return padded(*at)
    inside = [i < n for i, n in zip(read.args[1:], read.args[0].shape, strict=True)]
    return tirx.if_then_else(tirx.all(condition, *inside), read, fill)
