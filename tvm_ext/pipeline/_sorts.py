"""TOPI's sorts call TVM's runtime, which fails on most dtypes, and misreads bfloat16."""

import tvm
from tvm import tirx
from tvm.ir.transform import PassContext, module_pass

from .._tirkit import dtype_of, find
from ..errors import UnsupportedError

_SORTED = ("float16", "float32", "float64", "int32", "int64")
_DTYPES = {
    "tvm.contrib.sort.sort": _SORTED,
    "tvm.contrib.sort.argsort": _SORTED,
    "tvm.contrib.sort.argsort_nms": ("float32",),
    "tvm.contrib.sort.topk": (*_SORTED, "int8", "uint8"),
}


@module_pass(opt_level=0, name="tvm_ext.RefuseUnsortable")
def refuse_unsortable(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    for name, func in mod.functions_items():
        if not isinstance(func, tirx.PrimFunc) or func.attrs.get("tirx.is_scheduled"):
            continue
        for stmt in find(func.body, tirx.Evaluate):
            callee = next(iter(getattr(stmt.value, "args", ())), None)
            if isinstance(callee, tvm.ir.StringImm) and callee.value in _DTYPES:
                keys = stmt.value.args[1]  # a packed array, whose fifth field is of its dtype
                dtype, known = dtype_of(keys.args[4]), _DTYPES[callee.value]
                if dtype not in known:
                    raise UnsupportedError(
                        f"the kernel {name.name_hint} calls {callee.value}, which takes "
                        f"{', '.join(known)}, but not {dtype}"
                    )
    return mod
