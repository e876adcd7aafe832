"""Repairs to a module that is lowered for the virtual machine."""

import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.ir.transform import PassContext, module_pass

from .._tirkit import find


@module_pass(opt_level=0, name="tvm_ext.KeepTupleFields")
def keep_tuple_fields(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Drop each release of a variable that a tuple holds, which frees nothing anyway.

    `tvm.compile` lowers a module even if it is lowered. It then reads a tuple's field from the
    variable that the tuple was made of, and the machine crashes if that was released.
    """
    mod = mod.clone()
    for name, func in list(mod.functions_items()):
        if isinstance(func, relax.Function):
            mod[name] = _without_such_releases(func)
    return mod


def _without_such_releases(func: relax.Function) -> relax.Function:
    release = tvm.ir.Op.get("relax.vm.kill_object")
    values = [binding.value for binding in find(func, relax.VarBinding)]
    held = {field for value in values if isinstance(value, relax.Tuple) for field in value.fields}

    def is_kept(binding: relax.Binding) -> bool:
        call = binding.value
        return not (
            isinstance(call, relax.Call) and call.op.same_as(release) and call.args[0] in held
        )

    def visit(block: relax.BindingBlock) -> relax.BindingBlock:
        return type(block)(list(filter(is_kept, block.bindings)))

    return tvm_ffi.structural_map(func, (relax.BindingBlock, visit)) if held else func


@module_pass(opt_level=0, name="tvm_ext.FinishHostFunctions")
def finish_host_functions(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Mark the functions that compute shapes as scheduled.

    `tvm.compile` gives a lowered module to dlight again on a GPU, and dlight fails on them.
    """
    mod = mod.clone()
    for name, func in list(mod.functions_items()):
        if func.attrs.get("tirx.is_host_func"):
            mod[name] = func.with_attr("tirx.is_scheduled", True)
    return mod


@module_pass(opt_level=0, name="tvm_ext.EnsureCode")
def ensure_code(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Give a module that has no kernel an empty one.

    TVM would link an empty C source instead, and then need a C compiler to run it.
    """
    if any(isinstance(func, tirx.PrimFunc) for func in mod.functions.values()):
        return mod
    mod, name = mod.clone(), "tvm_ext_nothing"
    attrs = {"global_symbol": name, "tirx.is_host_func": True}
    mod[name] = tirx.PrimFunc([], tirx.Evaluate(0)).with_attr(attrs)
    return mod
