"""Which tensors between layers are stored in bfloat16.

One is if each of its readers is a layer that only rounds it anyway. An image also is if its other
readers are convolutions, which add it as a residual, or layers whose own results are in bfloat16.
So whatever leads to a softmax, a norm, a coordinate or a result without a product between keeps
its precision.
"""

import string
from collections.abc import Collection, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, te, tirx, topi
from tvm.ir.transform import PassContext, module_pass

from ..._te import stock_prim_func
from ..._tirkit import (
    Buffer,
    dtype_of,
    find,
    has_stages,
    sequence,
    substitute,
    tir,
    top_level,
    with_fields,
)
from ...graph import MOVEMENTS, Block, Dataflow, dims, operator_of, rewrite_blocks, shape_of
from ..layout import IMAGES

_NARROW = "bfloat16"


def _is_view(binding: relax.Binding) -> bool:
    """Whether it only picks or moves the elements of its first operand."""
    call = binding.value
    if operator_of(call) == "memory.view":
        has_offset = not isinstance(call.args[3], relax.Tuple)
        return not has_offset and binding.var.ty.dtype == call.args[0].ty.dtype
    return operator_of(call) in (*MOVEMENTS, "strided_slice")


def _view_of(x: relax.Expr, view: relax.Binding) -> relax.Call:
    call = view.value
    if operator_of(call) == "memory.view":  # its dtype is a variable that the builder has not seen
        return relax.op.memory.view(x, view.var.ty.shape)
    return relax.Call(call.op, [x, *call.args[1:]], call.attrs)


def _only_rounds(func: tir.PrimFunc, buffer: Buffer) -> bool:
    casts = [x.value for x in find(func.body, tirx.Cast) if dtype_of(x) == _NARROW]
    loads = [x for x in find(func.body, tvm.ir.TensorLoad) if x.source.same_as(buffer)]
    return {*loads} <= {*casts}


def _with_narrow_inputs(func: tir.PrimFunc, numbers: Collection[int]) -> tir.PrimFunc:
    given = [func.params[number] for number in numbers]
    narrow = {x: tirx.decl_buffer(x.shape, _NARROW, x.name, layout=None) for x in given}

    def replace(node: Any) -> tirx.Expr:
        if isinstance(node, tirx.Cast):
            is_undone = isinstance(node.value, tirx.Cast) and dtype_of(node.value.value) == _NARROW
            return node.value.value if is_undone and dtype_of(node) == _NARROW else node
        if node.source not in narrow:
            return node
        return tirx.Cast("float32", tirx.BufferLoad(narrow[node.source], node.indices))

    body = tvm_ffi.structural_map(func.body, ((tvm.ir.TensorLoad, tirx.Cast), replace))
    params = [narrow.get(x, x) for x in func.params]
    return tir.PrimFunc(params, substitute(body, narrow), attrs=func.attrs)


def _with_narrow_result(func: tir.PrimFunc) -> tir.PrimFunc:
    *inputs, wide = func.params
    given = te.placeholder(wide.shape)
    rounding = stock_prim_func([given, topi.cast(given, _NARROW)], "int64")
    last = substitute(top_level(rounding), {rounding.params[0]: wide})
    buffers = [*func.body.block.alloc_buffers, wide]
    body = with_fields(func.body, body=sequence([*top_level(func), *last]), alloc_buffers=buffers)
    return tir.PrimFunc([*inputs, rounding.params[1]], body, attrs=func.attrs)


class _Narrower:
    def __init__(self, mod: tvm.IRModule, bindings: Sequence[relax.Binding]) -> None:
        self._mod, self._bindings, self._flow = mod, bindings, Dataflow(bindings)
        self._may_be_narrow: set[relax.Expr] = set()  # as far as its readers go
        for binding in reversed(bindings):
            var, readers = binding.var, self._flow.readers[binding.var]
            is_known = self._flow.uses[var] == len(readers) and shape_of(var)
            if is_known and all(self._takes_narrow(reader, var) for reader in readers):
                self._may_be_narrow.add(var)

    def _layer(self, call: Any) -> tir.PrimFunc | None:
        func = self._mod[call.args[0]] if operator_of(call) == "call_tir" else None
        return func if func and IMAGES in func.attrs and has_stages(func) else None

    def _takes_narrow(self, reader: relax.Binding, var: relax.Var) -> bool:
        call, is_passed_on = reader.value, reader.var in self._may_be_narrow
        if _is_view(reader):
            return is_passed_on and call.args[0].same_as(var)
        if (func := self._layer(call)) is None:
            return False
        pairs = zip(func.params, call.args[1].fields, strict=False)
        if all(_only_rounds(func, param) for param, x in pairs if x.same_as(var)):
            return True
        has_product = _NARROW in map(dtype_of, find(func.body, tvm.ir.TensorLoad))
        return bool(func.attrs[IMAGES]) and (is_passed_on or has_product)

    def rewrite(self, block: Block) -> None:
        narrow: dict[relax.Expr, relax.Var] = {}
        for binding in self._bindings:
            var, call = binding.var, binding.value
            if _is_view(binding) and call.args[0] in narrow:
                narrow[var] = block.emit(_view_of(narrow[call.args[0]], binding))
                continue
            func = self._layer(call)
            given = list(call.args[1].fields) if func else []
            numbers = [number for number, x in enumerate(given) if x in narrow]
            if func is None or not (numbers or var in self._may_be_narrow):
                block.bindings.append(binding)
                continue
            func = _with_narrow_inputs(func, numbers)
            func = _with_narrow_result(func) if var in self._may_be_narrow else func
            name = block.builder.add_func(
                func, call.args[0].name_hint.rstrip(string.digits) + "_narrow"
            )
            kind = relax.TensorType(dims(var), func.params[-1].dtype)
            made = relax.call_tir(name, [narrow.get(x, x) for x in given], kind)
            if var in self._may_be_narrow:
                narrow[var] = block.emit(made)
            else:
                block.emit(made, var)


@module_pass(opt_level=0, name="tvm_ext.NarrowTensors")
def narrow_tensors(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    return rewrite_blocks(mod, lambda bindings, block: _Narrower(mod, bindings).rewrite(block))
