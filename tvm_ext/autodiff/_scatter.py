"""The gradient of a read whose index map has no inverse, as when the index is data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import te, tirx

from .._tirkit import (
    Buffer,
    conjuncts,
    dtype_of,
    extern_op,
    find,
    in_loops,
    key_of,
    renewed,
    sequence,
    tensor_read,
    tir,
)
from ._stages import Box, reads

SCATTER = "tvm_ext.scatter"  # on the block of an extern that `scattered` made


def scattered(
    like: te.Tensor,
    box: Box,
    indices: Sequence[tirx.Expr],
    needs: Sequence[tirx.Expr],
    value: tirx.Expr,
) -> te.Tensor:
    """Zeros, to which `value` is added at `indices` for each point of `box` that meets `needs`.

    It is plain loops, and no kernel of an operator's, so that `build` checks its indices.
    """

    def declare(x: te.Tensor) -> Buffer:
        return tirx.decl_buffer(tuple(x.shape), dtype_of(x), x.op.name, layout=None)

    out = declare(like)
    body = tir.store(out, tirx.BufferLoad(out, indices) + value, indices)
    for need in reversed(needs):
        body = tir.IfThenElse(need, body, None)
    for var, span in reversed(list(box.items())):
        body = tir.For(var, span.min, span.extent, tir.ForKind.SERIAL, body)
    inputs = {key_of(x): x for x in reads(body)}
    buffers = {key: declare(x) for key, x in inputs.items()}

    def load(call: tvm.ir.Call) -> tirx.Expr:
        x = tensor_read(call)
        return call if x is None else tirx.BufferLoad(buffers[key_of(x)], call.args[1:])

    body = renewed(tvm_ffi.structural_map(body, (tvm.ir.Call, load)))
    at = [tirx.Var(f"i{n}", dtype_of(extent)) for n, extent in enumerate(like.shape)]
    zero = tir.store(out, tirx.const(0, dtype_of(like)), at)
    zero = in_loops(zero, [*zip(at, like.shape, strict=True)])
    if at:
        zero = tir.For(zero.loop_var, zero.min, zero.extent, tir.ForKind.PARALLEL, zero.body)
    body = sequence([zero, body])
    parts = list(inputs.values()), list(buffers.values()), [out], body
    return extern_op(f"d_{like.op.name}", "", {SCATTER: 1}, *parts).output(0)


class Scatter(NamedTuple):
    """The arguments of `scattered`."""

    box: Box
    indices: Sequence[tirx.Expr]
    needs: tuple[tirx.Expr, ...]
    value: tirx.Expr

    @classmethod
    def of(cls, op: te.ExternOp) -> "Scatter":
        tensors = dict(zip(op.input_placeholders, op.inputs, strict=True))

        def read(load: tvm.ir.TensorLoad) -> tirx.Expr:
            return tensors[load.source](*load.indices) if load.source in tensors else load

        body: Any = tvm_ffi.structural_map(tirx.stmt_list(op.body)[-1], (tvm.ir.TensorLoad, read))
        loops, tests = find(body, tir.For)[::-1], find(body, tir.IfThenElse)[::-1]
        [store] = find(body, tir.BufferStore)
        box = {x.loop_var: tvm.ir.Range.from_min_extent(x.min, x.extent) for x in loops}
        needs = tuple(x for test in tests for x in conjuncts(test.condition))
        zero = tirx.const(0, dtype_of(store.value))
        value = tvm_ffi.structural_map(store.value, (tvm.ir.TensorLoad, lambda _: zero))
        return cls(box, list(store.indices), needs, value)
