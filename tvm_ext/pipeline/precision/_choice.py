"""The precision that a module is compiled in, which it carries as an attribute."""

from typing import Any

import tvm

from ...errors import InvalidTypeError, InvalidValueError

FLOAT32 = "float32"  # which keeps a module's own dtypes
PRECISIONS = (FLOAT32, "bfloat16")
_ATTRIBUTE = "tvm_ext.precision"


def checked_precision(precision: Any) -> str:
    if not isinstance(precision, str):
        raise InvalidTypeError(f"precision must be a string, not {type(precision).__name__}")
    if precision not in PRECISIONS:
        raise InvalidValueError(f"precision must be 'float32' or 'bfloat16', not {precision!r}")
    return precision


def with_precision(mod: tvm.IRModule, precision: str) -> tvm.IRModule:
    return mod if checked_precision(precision) == FLOAT32 else mod.with_attr(_ATTRIBUTE, precision)


def precision_of(mod: tvm.IRModule) -> str:
    return str(mod.attrs.get(_ATTRIBUTE, FLOAT32)) if mod.attrs else FLOAT32
