"""Integer arithmetic that may wrap around, which TVM's simplifier takes for exact.

It makes `a + 1 > a` true, and `(a * 15) % 15` zero. It has no such rules for unsigned integers, so
a sum or a product that it would get wrong is done in those, and its result is hidden.
"""

import functools
from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx
from tvm.ir.prim import expr_deep_equal

from .._tirkit import (
    INTEGERS,
    Interval,
    Ranges,
    dtype_of,
    find,
    key_of,
    limits_of,
    opaque,
    tensor_read,
    with_values,
)

_RING = (tirx.Add, tirx.Sub, tirx.Mul)
# Whether arithmetic on positions may wrap is judged as if each symbolic size were this. Then a
# flat index does not, and a hash does.
_SIZE = {"int32": 2**15, "int64": 2**24}


def with_wrapping(op: te.ComputeOp) -> te.ComputeOp:
    """`op` itself, unless TVM would simplify it to something else than it does what may wrap."""
    values = op.body[0].source if isinstance(op.body[0], tirx.Reduce) else op.body
    if not _has_integer_arithmetic(values):
        return op
    ranges = functools.cache(lambda: _ranges(op))
    try:
        hidden = _mapped(values, ranges, opaque, is_needed=False)
        if all(map(_simplify_alike, *_with_buffers(op, [values, hidden]))):
            return op
    except (ValueError, RuntimeError):  # a constant that TVM has folded does not fit its type
        return with_values(op, lambda body: _mapped(body, ranges, _unsigned, is_needed=True))
    return with_values(op, lambda body: _mapped(body, ranges, _unsigned, is_needed=False))


def _has_integer_arithmetic(values: Any) -> bool:
    """Whether there is any outside the indices of a read."""
    found = []

    def visit(node: tirx.Expr) -> Any:
        if isinstance(node, tvm.ir.Call):
            is_plain = tensor_read(node) is not None and len(find(node, tvm.ir.Call)) == 1
            return tvm_ffi.WalkResult.SKIP if is_plain else None
        found.append(dtype_of(node) in INTEGERS)
        return None

    tvm_ffi.structural_walk(values, ((*_RING, tirx.Cast, tvm.ir.Call), visit), order="pre")
    return any(found)


def _ranges(op: te.ComputeOp) -> Ranges:
    axes = [*op.axis, *op.reduce_axis]
    shapes = [x.shape for x in op.input_tensors]
    variables = find([op.body, shapes, [axis.dom for axis in axes]], tirx.Var)
    ranges = Ranges({x: Interval(0, _SIZE[dtype_of(x)]) for x in variables if dtype_of(x) in _SIZE})
    for axis in axes:
        ranges = ranges.with_loop(axis.var, axis.dom.min, axis.dom.extent)
    return ranges


def _is_ring(node: tirx.Expr) -> bool:
    return isinstance(node, _RING) and dtype_of(node) in INTEGERS


def _may_wrap(node: tirx.Expr, ranges: Ranges) -> bool:
    """Whether a sum of products does, or a cast between integers."""
    is_cast = isinstance(node, tirx.Cast) and {dtype_of(node), dtype_of(node.value)} <= {*INTEGERS}
    if not is_cast and not _is_ring(node):
        return False
    if not ranges.before_wrapping(node).is_within(limits_of(dtype_of(node))):
        return True
    return not is_cast and any(_may_wrap(side, ranges) for side in (node.a, node.b))


def _mapped(
    root: Any,
    ranges: Callable[[], Ranges],
    hide: Callable[[tirx.Expr], tirx.Expr],
    is_needed: bool,
) -> Any:
    """`root` with `hide` around each outermost part that may wrap.

    Unless it `is_needed` everywhere, that is only under an operation which could tell.
    """
    parents: list[Any] = [None]

    def visit(node: tirx.Expr, mutator: Any) -> tirx.Expr:
        if isinstance(node, tirx.Reduce):  # its axes must stay as they are
            source = mutator.mutate(node.source)
            return tirx.Reduce(node.combiner, source, node.axis, node.condition, 0, node.init)
        parent = parents[-1]
        parents.append(node)
        made = mutator.default_mutate(node)
        parents.pop()
        if isinstance(node, tirx.Min | tirx.Max) and _is_ring(parent):
            # TVM makes `max(a, b) - a` into `max(0, b - a)`.
            return opaque(made) if _may_wrap(parent, ranges()) else made
        can_tell = parent is not None and not isinstance(parent, tvm.ir.Call)
        is_outermost = not (_is_ring(node) and _is_ring(parent))
        is_exposed = is_outermost and (is_needed or can_tell)
        return hide(made) if is_exposed and _may_wrap(node, ranges()) else made

    return tvm_ffi.structural_mutate(root, (tvm.ir.Expr, visit))


def _with_buffers(op: te.ComputeOp, root: Any) -> Any:
    """`root`, reading buffers as it will in the function. The simplifier fails on tensors."""
    buffers = {key_of(x): tirx.decl_buffer(x.shape, x.dtype) for x in op.input_tensors}

    def load(call: tvm.ir.Call) -> tirx.Expr:
        x = tensor_read(call)
        return call if x is None else tirx.BufferLoad(buffers[key_of(x)], call.args[1:])

    return tvm_ffi.structural_map(root, (tvm.ir.Call, load))


def _simplify_alike(plain: tirx.Expr, hidden: tirx.Expr) -> bool:
    shown = tirx.BitwiseNot, lambda x: x.a.a if isinstance(x.a, tirx.BitwiseNot) else x
    simplified = (tvm.sym.Analyzer().simplify(value) for value in (hidden, plain))
    return expr_deep_equal(*(tvm_ffi.structural_map(x, shown) for x in simplified))


def _unsigned(value: tirx.Expr) -> tirx.Expr:
    dtype = dtype_of(value)
    if not _is_ring(value):
        return opaque(value)
    unsigned = f"u{dtype.removeprefix('u')}"

    def converted(node: tirx.Expr) -> tirx.Expr:
        if isinstance(node, tirx.IntImm):
            return tirx.const(node.value % 2 ** tvm.DataType(dtype).bits, unsigned)
        if isinstance(node, tirx.Sub):  # TVM fails on `0U - 1U`
            negated = tirx.Add(tirx.BitwiseNot(converted(node.b)), tirx.const(1, unsigned))
            return tirx.Add(converted(node.a), negated)
        if _is_ring(node):
            return type(node)(converted(node.a), converted(node.b))
        return node.astype(unsigned)

    result = converted(value)
    if dtype == "int32":  # in an index or a condition `emit_te` drops the cast, so extend the sign
        sign = tirx.const(2**31, "uint32")
        result = tirx.Cast("int64", result ^ sign) - tirx.const(2**31, "int64")
    return opaque(result if dtype == unsigned else tirx.Cast(dtype, result))
