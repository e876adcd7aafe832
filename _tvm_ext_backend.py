"""tvm_ext's names in TVM, for any process that imports `tvm`, such as MetaSchedule's workers.

TVM calls `load` through the entry point group `tvm.backends`. Each name gets a stand-in that
imports `tvm_ext` when it is first called. So this module stands outside the package, whose import
takes too long for a process that never uses it, and installs hooks.

Nothing here replaces a name that TVM has.
"""

import contextlib
import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

NAMESPACE = "tvm_ext"  # T.tvm_ext.cbrt, R.tvm_ext.cbrt and relax_pipeline="tvm_ext"

# tests/test_import.py holds these to the package's own tables.
INTRINSICS = ("cbrt", "erf", "exp", "expm1", "gelu", "log", "softplus", "tanh")
COLLECTIVES = (
    "c_allgather",
    "c_allreduce_max",
    "c_allreduce_min",
    "c_allreduce_prod",
    "c_allreduce_sum",
)
TOPI = ("bpr_loss", "cbrt", "fill_constant", *COLLECTIVES)
VISION = (
    "bipartite_match",
    "box_clip",
    "box_coder",
    "box_decoder_and_assign",
    "deformable_conv",
    "distribute_fpn_proposals",
    "generate_proposals",
    "grid_sample",
    "iou_similarity",
    "matrix_nms",
    "multiclass_nms",
    "prior_box",
    "roi_align",
    "yolo_box",
)
GRADIENTS = (
    "bpr_loss_gradient",
    "deformable_conv_gradient",
    "grid_sample_gradient",
    "roi_align_gradient",
)
FOR_CONVERTERS = ("resize_image",)
PACKED_FUNCTIONS = (
    "collective",
    "collective_into",
    "next_random_key",
    "on_host",
    "raise_collective_error",
    "try_collective_into",
)
PRIMITIVES = ("can_reverse_compute_inline", "checked_reverse_compute_inline")

# As they were when TVM had been imported. A legalizer is opaque, so only this tells a user's apart.
STOCK_LEGALIZERS: dict[str, Any] = {}


def legalizers() -> dict[str, Any]:
    """Each Relax operator's legalizer, or None if it has none."""
    from tvm import ir

    names = (name for name in ir.Op.list_op_names() if name.startswith("relax."))
    return {name: ir.Op.get(name).get_attr("FLegalize") for name in names}


def _stand_in(role: str, name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return importlib.import_module("tvm_ext._register").ROLES[role](name)(*args, **kwargs)

    call.__name__ = call.__qualname__ = name
    return call


def add_name(owner: object, name: str, value: object) -> None:
    """Set an attribute of one of TVM's modules or classes, if it is absent or a stand-in."""
    if not hasattr(owner, name) or getattr(getattr(owner, name), "__module__", "") == __name__:
        setattr(owner, name, value)


def _add_intrinsics() -> None:
    from tvm import ir, tirx
    from tvm.tirx import script
    from tvm.tirx.script import parser
    from tvm.tirx.script.builder.ir import register_script_namespace

    for name in INTRINSICS:
        op = f"tirx.{NAMESPACE}.{name}"
        ir.register_op_attr(op, "TCallEffectKind", tirx.CallEffectKind.Pure.value)
        ir.register_op_attr(op, "TVectorizable", True)
        ir.register_op_attr(op, "TScriptPrinterName", f"{NAMESPACE}.{name}")
        tirx.register_intrin_lowering(op, "default", f=_stand_in("lower", name))
        tirx.register_intrin_lowering(op, "cuda", f=_stand_in("lower for cuda", name))
    calls = {name: _stand_in("intrinsic", name) for name in INTRINSICS}
    register_script_namespace(NAMESPACE, SimpleNamespace(**calls))
    for module in (script, parser):  # TVM prints T.prefetch, and cannot parse it
        add_name(module, "prefetch", lambda *args: tirx.call_intrin("void", "tirx.prefetch", *args))


def add_relax_operator(name: str, has_gradient: bool) -> None:
    from tvm import ir, relax
    from tvm.relax import script
    from tvm.relax.script import parser

    op = f"relax.{NAMESPACE}.{name}"
    ir.register_op_attr(op, "FPurity", name not in COLLECTIVES)
    ir.register_op_attr(op, "FInferType", _stand_in("infer type", name))
    ir.register_op_attr(op, "FLegalize", _stand_in("legalize", name))
    if has_gradient:
        relax.op.register_gradient(op, _stand_in("gradient", name))
    for module in (script, parser):
        add_name(module, NAMESPACE, SimpleNamespace())
        add_name(getattr(module, NAMESPACE), name, _stand_in("call", name))


def _add_operators() -> None:
    from tvm import topi

    for owner, names in ((topi, TOPI), (topi.vision, VISION)):
        for name in names:
            add_name(owner, name, _stand_in("compute", name))
    for name in (*TOPI, *VISION, *GRADIENTS, *FOR_CONVERTERS):
        add_relax_operator(name, has_gradient=name in (*TOPI, *VISION))


def load() -> None:
    """Add the names. A second call changes nothing."""
    import tvm_ffi
    from tvm import ir, relax, s_tir, tirx

    if f"tirx.{NAMESPACE}.{INTRINSICS[0]}" in ir.Op.list_op_names():
        return
    _add_intrinsics()
    _add_operators()
    STOCK_LEGALIZERS.update(legalizers())
    for name in PACKED_FUNCTIONS:
        tvm_ffi.register_global_func(f"{NAMESPACE}.{name}", _stand_in("packed function", name))
    kernel_error: Any = _stand_in("error", "InvalidValueError")  # what a run-time check raises
    tvm_ffi.register_error(f"{NAMESPACE}.InvalidValueError", kernel_error)
    for name in PRIMITIVES:
        add_name(s_tir.Schedule, name, _stand_in("primitive", name))
    tirx.register_tir_pipeline(NAMESPACE, _stand_in("pipeline", "tir_pipeline"))
    with contextlib.suppress(ValueError):  # the name is taken
        relax.register_pipeline(NAMESPACE)(_stand_in("pipeline", "named_pipeline"))
