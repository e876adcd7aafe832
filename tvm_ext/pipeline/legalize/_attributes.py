"""Changing an attribute of a call."""

from typing import Any

import tvm
from tvm import relax


def with_attributes(call: relax.Call, **changed: Any) -> tvm.ir.Attrs:
    """A copy of the call's attributes, with some changed."""
    kind = call.attrs.__tvm_ffi_type_info__
    fields = {field.name: getattr(call.attrs, field.name) for field in kind.fields}
    return tvm.ir.make_node(kind.type_key, **fields | changed)
