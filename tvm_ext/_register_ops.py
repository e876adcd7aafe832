from types import SimpleNamespace

import tvm
import tvm_ffi
from tvm import tirx

from .errors import InvalidValueError
from .ops._guards import ERROR_KIND
from .ops._intrinsic import INTRINSICS


def _add_intrinsics() -> None:
    from tvm.tirx.script.builder.ir import register_script_namespace

    known = set(tvm.ir.Op.list_op_names())
    for name, intrinsic in INTRINSICS.items():
        if intrinsic.op_name in known:
            continue
        tvm.ir.register_op_attr(
            intrinsic.op_name, "TCallEffectKind", tirx.CallEffectKind.Pure.value
        )
        tvm.ir.register_op_attr(intrinsic.op_name, "TVectorizable", True)
        tvm.ir.register_op_attr(intrinsic.op_name, "TScriptPrinterName", f"tvm_ext.{name}")
        tirx.register_intrin_lowering(intrinsic.op_name, "default", f=intrinsic.lower)
    register_script_namespace("tvm_ext", SimpleNamespace(**INTRINSICS))


_add_intrinsics()
tvm_ffi.register_error(ERROR_KIND, InvalidValueError)
