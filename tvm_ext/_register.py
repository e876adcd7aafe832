"""Everything that `import tvm_ext` adds to TVM. Nothing here replaces a name that TVM has."""

import contextlib
from types import SimpleNamespace

import tvm
import tvm_ffi
from tvm import relax, s_tir, tirx, topi
from tvm.relax import script as relax_script
from tvm.relax.script import parser as relax_parser
from tvm.tirx.script.builder.ir import register_script_namespace

from . import errors
from ._vmath import INTRINSICS
from .collectives import (
    INTO,
    RAISE,
    RETURNING,
    TRY_INTO,
    abort_on_failure,
    collective_into,
    collective_result,
    raise_collective_error,
    try_collective_into,
)
from .ops import OPERATORS
from .pipeline import PIPELINE_NAME, named_pipeline, tir_pipeline
from .relax import BACKWARD, FORWARD, gradient_rule
from .schedules import inline
from .schedules.gpu import exact_doubles

_NAMESPACE = "tvm_ext"  # in TVMScript: T.tvm_ext.cbrt and R.tvm_ext.cbrt


def _add_missing(owner: object, name: str, value: object) -> None:
    if not hasattr(owner, name):
        setattr(owner, name, value)


def _add_errors() -> None:
    # An exception crosses TVM's C++ as a name, and an unknown name comes back as RuntimeError.
    for name in errors.__all__:
        tvm_ffi.register_error(f"{_NAMESPACE}.{name}", getattr(errors, name))


def _add_computes() -> None:
    for name, entry in OPERATORS.items():
        _add_missing(topi.vision if entry.vision else topi, name, entry.compute)


def _add_intrinsics(known: set[str]) -> None:
    for name, intrinsic in INTRINSICS.items():
        if (op := intrinsic.op_name) not in known:
            tvm.ir.register_op_attr(op, "TCallEffectKind", tirx.CallEffectKind.Pure.value)
            tvm.ir.register_op_attr(op, "TVectorizable", True)
            tvm.ir.register_op_attr(op, "TScriptPrinterName", f"{_NAMESPACE}.{name}")
            tirx.register_intrin_lowering(op, "default", f=intrinsic.lower)
            tirx.register_intrin_lowering(
                op, "cuda", f=lambda call, lower=intrinsic.lower: exact_doubles(lower(call))
            )
    register_script_namespace(_NAMESPACE, SimpleNamespace(**INTRINSICS))


def _add_relax_operators(known: set[str]) -> None:
    operators = [*FORWARD.values(), *BACKWARD.values()]
    for operator in operators:
        if (op := operator.op_name) not in known:
            tvm.ir.register_op_attr(op, "FPurity", operator.is_pure)
            tvm.ir.register_op_attr(op, "FInferType", operator.infer_type)
            tvm.ir.register_op_attr(op, "FLegalize", operator.legalize)
            if operator.name in FORWARD:
                relax.op.register_gradient(op, gradient_rule(operator.name))
    calls = {operator.name: operator.call for operator in operators}
    for script in (relax_script, relax_parser):
        _add_missing(script, _NAMESPACE, SimpleNamespace(**calls))


def _add_collectives() -> None:
    for name, call in (
        (INTO, collective_into),
        (RETURNING, collective_result),
        (TRY_INTO, try_collective_into),
        (RAISE, raise_collective_error),
    ):
        tvm.register_global_func(name, call, override=True)
    # Not at the first collective: a rank may fail before it, while the others wait there.
    abort_on_failure()


def _add_primitives() -> None:
    for method in (inline.checked_reverse_compute_inline, inline.can_reverse_compute_inline):
        _add_missing(s_tir.Schedule, method.__name__, method)


def _add_pipelines() -> None:
    tirx.register_tir_pipeline(PIPELINE_NAME, tir_pipeline)
    with contextlib.suppress(ValueError):  # it is there already
        relax.register_pipeline(PIPELINE_NAME)(named_pipeline)


def register() -> None:
    """Add our names to TVM. A second call changes nothing."""
    known = set(tvm.ir.Op.list_op_names())
    _add_errors()
    _add_computes()
    _add_intrinsics(known)
    _add_relax_operators(known)
    _add_collectives()
    _add_primitives()
    _add_pipelines()
