"""Repairs of what `FuseOps` makes."""

import functools
import heapq
from collections import defaultdict
from collections.abc import Sequence

import tvm
from tvm import relax
from tvm.ir.transform import PassContext, module_pass

from ..._tirkit import find, static, tir, with_root
from ...graph import Block, operator_of, relax_functions, rewrite_blocks
from ...schedules import is_kernel


@module_pass(opt_level=0, name="tvm_ext.KeepKernelBlocks")
def keep_kernel_blocks(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Put a root block around a sequential kernel, as `FuseTIR` drops the outermost block."""
    mod = mod.clone()
    for name, func in list(mod.functions_items()):
        if isinstance(func, tir.PrimFunc) and is_kernel(func.body):
            mod[name] = with_root(func)
    return mod


@module_pass(opt_level=0, name="tvm_ext.ReleaseUnfusableGroups")
def release_unfusable_groups(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Make a plain function of each group on which `FuseTIR` would fail.

    One has no kernel: `FuseOps` makes it of `t[1][0]`, which is how a gradient is taken from an
    adjoint's result. Another takes both a scalar and a shape.
    """
    mod = mod.clone()
    for name, func in list(mod.functions_items()):
        if not isinstance(func, relax.Function) or not func.attrs.get("Primitive"):
            continue
        has_shape = any(isinstance(param.ty, relax.ShapeType) for param in func.params)
        is_mixed = has_shape and any(map(tvm.ir.is_prim_expr, func.params))
        if is_mixed or not find(func, relax.Call):
            mod[name] = func.without_attr("Primitive")
    return mod


def _in_order(defined: set[tvm.ir.Var], bindings: Sequence[relax.Binding], block: Block) -> None:
    """`defined` has the sizes of the parameters and of the earlier blocks, and gains this one's."""
    casts = [(n, b) for n, b in enumerate(bindings) if isinstance(b, relax.MatchCast)]
    makers = {binding.var: number for number, binding in enumerate(bindings)}
    for number, cast in sorted(casts, key=lambda pair: isinstance(pair[1].ty, relax.TensorType)):
        shape = cast.ty.shape if isinstance(cast.ty, relax.TensorType) else cast.ty
        for n in getattr(shape, "values", None) or ():
            if isinstance(n, tvm.ir.Var) and n not in defined:
                defined.add(n)
                makers[n] = number
    readers, waiting, is_early = defaultdict(list), [], []
    for number, binding in enumerate(bindings):
        parts = [binding.value, binding.var.ty]
        needed = {makers[var] for var in find(parts, tvm.ir.Var) if var in makers} - {number}
        for maker in needed:
            readers[maker].append(number)
        waiting.append(len(needed))
        is_early.append(_is_about_sizes(binding))
    ready = sorted((not is_early[n], n) for n, count in enumerate(waiting) if not count)
    while ready:
        _, number = heapq.heappop(ready)
        block.bindings.append(bindings[number])
        for reader in readers[number]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, (not is_early[reader], reader))
    if len(block.bindings) < len(bindings):  # a cast only checks what something else defines
        block.bindings[:] = bindings


def _is_about_sizes(binding: relax.Binding) -> bool:
    """Whether it makes a shape, or is a kernel from sizes alone to one number, as a check is."""
    value, kind = binding.value, binding.var.ty
    if operator_of(value) != "call_tir":
        return isinstance(kind, relax.ShapeType)
    is_one = isinstance(kind, relax.TensorType) and list(map(static, kind.shape.values)) == [1]
    return is_one and not any(isinstance(x.ty, relax.TensorType) for x in value.args[1].fields)


@module_pass(opt_level=0, name="tvm_ext.SizesFirst")
def sizes_first(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Define and check each size that is found at run time before any kernel relies on it.

    `FuseOps` puts a group where its first member was, and follows only the tensors that it reads.
    """
    functions = list(relax_functions(mod).values())
    if not find(functions, relax.MatchCast):
        return mod
    defined = set(find([param.ty for func in functions for param in func.params], tvm.ir.Var))
    return rewrite_blocks(mod, functools.partial(_in_order, defined))
