"""Handing a module to TVM's code generators."""

from typing import Any

import tvm
from tvm import relax, tirx
from tvm.ir.transform import PassContext
from tvm.target import Target

from ._vm_repairs import ensure_code

# TVM takes a TIR pipeline only by the name that it is registered under.
PIPELINE_NAME = "tvm_ext"


def generate_code(what: Any, target: Target, **options: Any) -> tvm.runtime.Executable:
    """`tvm.compile` with our passes for TIR."""
    options = {"tir_pipeline": PIPELINE_NAME, **options}
    try:
        return tvm.compile(what, target, **options)
    except ValueError as error:
        if "IntImm supports only" not in str(error):
            raise
    # TVM's range analysis fails on a variable that holds an index times a symbolic float, as in a
    # resize. Only its own elimination of common subexpressions makes one, and LLVM repeats that.
    outer = PassContext.current()
    config = {**outer.config, "tirx.disable_cse_tir": True}
    with PassContext(
        outer.opt_level, list(outer.required_pass), list(outer.disabled_pass), config=config
    ):
        return tvm.compile(what, target, **options)


def with_kernels_compiled(mod: tvm.IRModule, target: Target) -> tvm.IRModule:
    """A lowered Relax module whose kernels are machine code for `target` already.

    TVM generates code for the target that `tvm.compile` is given, whatever a function says, and to
    TVM a bare "llvm" is the oldest CPU of its kind.
    """
    kernels = {
        name: func
        for name, func in mod.functions_items()
        if isinstance(func, tirx.PrimFunc) and not func.attrs.get("tirx.is_host_func")
    }
    if not kernels:
        return mod
    mod = mod.clone()
    for name, func in kernels.items():
        mod.update_func(name, relax.ExternFunc(func.attrs["global_symbol"]))
    library = generate_code(tvm.IRModule(kernels), target).mod
    others = mod.attrs.get("external_mods", ()) if mod.attrs else ()
    return ensure_code(mod.with_attr("external_mods", [*others, library]))
