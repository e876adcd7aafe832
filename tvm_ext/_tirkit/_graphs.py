"""Searching and rebuilding graphs of TE tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import tvm
import tvm_ffi
from tvm import te, tirx

TensorKey: TypeAlias = tuple[Any, int]


def key_of(tensor: te.Tensor) -> TensorKey:
    """What tells tensors apart. Their own `==` raises at rank 0."""
    return tensor.op, tensor.value_index


def outputs_of(op: Any) -> list[te.Tensor]:
    return [op.output(number) for number in range(op.num_outputs)]


def upstream(
    tensors: Sequence[te.Tensor],
    inputs: Callable[[Any], Sequence[te.Tensor]] = lambda op: op.input_tensors,
) -> list[Any]:
    """The operations that `tensors` come from, each after those that make its `inputs`."""
    done: dict[Any, None] = {}
    waiting = [(tensor.op, False) for tensor in reversed(tensors)]
    while waiting:
        op, is_ready = waiting.pop()
        if is_ready:
            done[op] = None
        elif op not in done:
            waiting += [(op, True), *((x.op, False) for x in list(inputs(op))[::-1])]
    return list(done)


def tensor_read(expr: tirx.Expr) -> te.Tensor | None:
    """The tensor of which `expr` is an element."""
    is_read = isinstance(expr, tvm.ir.Call) and expr.args and isinstance(expr.args[0], te.Tensor)
    return expr.args[0] if is_read else None


def with_reads(root: Any, new: Mapping[TensorKey, te.Tensor]) -> Any:
    """`root`, reading each of the tensors `new` in place of its key."""

    def replace(call: tvm.ir.Call) -> tirx.Expr:
        old = tensor_read(call)
        found = None if old is None else new.get(key_of(old))
        return call if found is None else found(*call.args[1:])

    return tvm_ffi.structural_map(root, (tvm.ir.Call, replace))


def with_body(op: te.ComputeOp, body: Sequence[tirx.Expr], attrs: Any = None) -> te.ComputeOp:
    attrs = op.attrs if attrs is None else attrs
    return tvm_ffi.get_global_func("te.ComputeOp")(op.name, op.tag, attrs, op.axis, body)


def extern_op(*fields: Any) -> te.ExternOp:
    """From its name, tag, attributes, inputs, their buffers, the outputs' buffers, and its body."""
    return tvm_ffi.get_global_func("te.ExternOp")(*fields)


def reductions(*parts: Any, init: Any = ()) -> list[tirx.Reduce]:
    """The body of a reduction, from its combiner, terms, axes and condition.

    TVM wants its results to share the very same parts.
    """
    *shared, init = map(tvm_ffi.convert, (*parts, init))
    return [tirx.Reduce(*shared, n, init) for n in range(len(parts[1]))]


def with_values(op: te.ComputeOp, change: Callable[[Any], Any]) -> te.ComputeOp:
    """`op` with `change` applied to its body. It is `op` itself if that changes nothing."""
    given = op.body[0] if isinstance(op.body[0], tirx.Reduce) else op.body
    if (first := change(given)).same_as(given):
        return op
    if not isinstance(first, tirx.Reduce):
        return with_body(op, first)
    shared = first.combiner, first.source, first.axis, first.condition
    return with_body(op, reductions(*shared, init=first.init))


def _replaced(value: Any, new: Mapping[TensorKey, te.Tensor]) -> Any:
    if isinstance(value, tvm_ffi.Array):
        return [_replaced(item, new) for item in value]
    return new.get(key_of(value), value) if isinstance(value, te.Tensor) else value


def _rebuilt(op: Any, new: Mapping[TensorKey, te.Tensor]) -> Any:
    """`op`, reading each of the tensors `new` in place of its key."""
    if all(key_of(new.get(key_of(x), x)) == key_of(x) for x in op.input_tensors):
        return op
    if isinstance(op, te.ScanOp):
        parts = (_replaced(x, new) for x in (op.init, op.update, op.state_placeholder, op.inputs))
        return tvm_ffi.get_global_func("te.ScanOp")(op.name, op.tag, op.attrs, op.scan_axis, *parts)
    if not isinstance(op, te.ExternOp):
        attrs = {name: _replaced(value, new) for name, value in op.attrs.items()}
        return with_body(op, with_values(op, lambda body: with_reads(body, new)).body, attrs)
    inputs = [new.get(key_of(x), x) for x in op.inputs]
    buffers = op.input_placeholders, op.output_placeholders
    return extern_op(op.name, op.tag, op.attrs, inputs, *buffers, op.body)


def rewritten(
    tensors: Sequence[te.Tensor], change: Callable[[Any], Sequence[te.Tensor]]
) -> list[te.Tensor]:
    """`tensors`, with the results of each operation on their way replaced by `change` of it.

    The operation that `change` is given reads the replaced tensors already.
    """
    new: dict[TensorKey, te.Tensor] = {}
    for op in upstream(tensors):
        new.update(zip(map(key_of, outputs_of(op)), change(_rebuilt(op, new)), strict=True))
    return [new[key_of(tensor)] for tensor in tensors]


def with_tensors(
    tensors: Sequence[te.Tensor], new: Mapping[TensorKey, te.Tensor]
) -> list[te.Tensor]:
    """`tensors`, computed from each of `new` in place of its key. One key may depend on another."""
    known, ends = dict(new), {op for op, _ in new}
    for op in upstream(tensors, lambda op: () if op in ends else op.input_tensors):
        if op not in ends:
            made = outputs_of(_rebuilt(op, known))
            known.update(zip(map(key_of, outputs_of(op)), made, strict=True))
    return [known.get(key_of(x), x) for x in tensors]
