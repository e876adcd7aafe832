"""`tvm.compile`, past two faults of TVM's."""

from typing import Any

import tvm
from tvm.ir.transform import PassContext
from tvm.target import Target

from ..pipeline import PIPELINE_NAME
from ._cuda import ieee_arithmetic


def compile_scheduled(what: Any, target: Target, **options: Any) -> tvm.runtime.Executable:
    options = {"tir_pipeline": PIPELINE_NAME, **options}
    if target.kind.name != "cuda":
        return _compile(what, target, **options)
    with ieee_arithmetic(str(target.attrs["arch"])):
        return _compile(what, target, **options)


def _compile(what: Any, target: Target, **options: Any) -> tvm.runtime.Executable:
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
