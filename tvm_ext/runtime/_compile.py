"""`tvm.compile` for a scheduled module, on any target."""

from typing import Any

import tvm
from tvm.target import Target

from ..pipeline import generate_code
from ._cuda import ieee_arithmetic


def compile_scheduled(what: Any, target: Target, **options: Any) -> tvm.runtime.Executable:
    if target.kind.name != "cuda":
        return generate_code(what, target, **options)
    with ieee_arithmetic(str(target.attrs["arch"])):
        return generate_code(what, target, **options)
