"""Giving a user's operator what ours have."""

import inspect
import keyword
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tvm import ir, topi

import _tvm_ext_backend as backend

from . import ops, relax
from .errors import InvalidTypeError, InvalidValueError

if TYPE_CHECKING:
    from .testing import OpSpec

_REGISTERED: set[str] = set()  # the names that a user may register again


def register_operator(spec: "OpSpec") -> Callable[..., Any]:
    """Enter `spec.compute` under its function's name, for the rest of this process.

    It becomes `topi.NAME`, `tvm_ext.ops.NAME` and `tvm_ext.relax.NAME`, which is returned. Calls
    print and parse as `R.tvm_ext.NAME`, and `spec` is its row in `tvm_ext.testing.SPECS`. Its
    gradient is derived from the compute, unless `spec.gradient` gives one for each argument that
    has no default. Registering a name again replaces your earlier operator, though not in kernels
    that are compiled already.
    """
    from .testing import SPECS, OpSpec

    if not isinstance(spec, OpSpec):
        raise InvalidTypeError(f"spec must be an OpSpec, not {type(spec).__name__}")
    name = getattr(spec.compute, "__name__", "")
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise InvalidValueError(f"spec.compute must have a public name, and is called {name!r}")
    is_taken = any(hasattr(x, name) for x in (topi, ops, relax)) or name in relax.RELAX_OPERATORS
    if is_taken and name not in _REGISTERED:
        raise InvalidValueError(f"spec.compute is called {name!r}, which is taken")
    if spec.gradient is not None and f"{name}_gradient" in relax.FORWARD:
        raise InvalidValueError(f"spec.gradient needs the name '{name}_gradient', which is taken")
    parameters = inspect.signature(spec.compute).parameters.values()
    required = tuple(p.name for p in parameters if p.default is p.empty)
    enter = ops.operator(tuple(spec.dtypes), gradient=spec.gradient, differentiable=required)
    compute = enter(spec.compute)
    for operator in relax.enter_operator(name):
        if operator.op_name not in ir.Op.list_op_names():  # TVM's entry looks ours up at each use
            backend.add_relax_operator(operator.name, has_gradient=operator.name == name)
    call = relax.FORWARD[name].builder()
    for owner, value in ((topi, compute), (ops, compute), (relax, call)):
        setattr(owner, name, value)
    SPECS[name] = spec
    _REGISTERED.add(name)
    return call
