"""Everything that `import tvm_ext` adds to TVM, and the few names of TVM's that it stands before.

`_tvm_ext_backend` enters our names in TVM's registries, and `ROLES` says what they stand for.
`IN_FRONT` is installed here alone: a process that only imports TVM keeps TVM's behaviour.
"""

import functools
from collections.abc import Callable
from typing import Any

import tvm_ffi
from tvm import s_tir, topi

import _tvm_ext_backend as backend

from . import collectives, errors, pipeline
from ._te import any_scan, create_prim_func
from ._tirkit import RELAX_PASSES, TE_FUNCTIONS
from ._vmath import INTRINSICS
from .ops import NEXT_KEY, ON_HOST, OPERATORS, next_key, on_host
from .relax import RELAX_OPERATORS, gradient_rule, with_derived_gradients
from .schedules import inline
from .schedules.gpu import exact_doubles

_PACKED: dict[str, Callable[..., Any]] = {
    collectives.INTO: collectives.collective_into,
    collectives.RETURNING: collectives.collective_result,
    collectives.TRY_INTO: collectives.try_collective_into,
    collectives.RAISE: collectives.raise_collective_error,
    NEXT_KEY: next_key,
    ON_HOST: on_host,
}

# For each role that a name has in TVM, the function from the name to what fills the role.
ROLES: dict[str, Callable[[str], Any]] = {
    "intrinsic": INTRINSICS.__getitem__,
    "lower": lambda name: INTRINSICS[name].lower,
    "lower for cuda": lambda name: lambda call: exact_doubles(INTRINSICS[name].lower(call)),
    "compute": lambda name: OPERATORS[name].compute,
    "call": lambda name: RELAX_OPERATORS[name].call,
    "infer type": lambda name: RELAX_OPERATORS[name].infer_type,
    "legalize": lambda name: RELAX_OPERATORS[name].legalize,
    "gradient": gradient_rule,
    "packed function": lambda name: _PACKED[f"{backend.NAMESPACE}.{name}"],
    "error": functools.partial(getattr, errors),
    "primitive": functools.partial(getattr, inline),
    "pipeline": functools.partial(getattr, pipeline),
}

# TVM's functions that can be silently wrong, or stop short: the owner, the name, and a function
# from TVM's function to ours. Ours must give TVM's own result wherever that is right.
IN_FRONT: list[tuple[Any, str, Callable[[Any], Callable[..., Any]]]] = [
    (s_tir.Schedule, "reverse_compute_inline", inline.safe_reverse_compute_inline),
    *((s_tir.Schedule, name, inline.checking) for name in inline.CHECKS),
    # Behind `te.create_prim_func`, which Relax's `emit_te` and others have imported by name.
    (TE_FUNCTIONS, "CreatePrimFunc", lambda _: create_prim_func),
    (TE_FUNCTIONS, "ScanOp", lambda stock: any_scan(stock, create_prim_func)),
    (RELAX_PASSES, "Gradient", with_derived_gradients),
]


def _stand_in_front(owner: Any, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """Replace a function of TVM's with `wrap` of it. TVM's stays reachable as `__wrapped__`."""
    stock = getattr(owner, name)
    stock = getattr(stock, "_tvm_ext_stock", stock)  # a second import must not wrap the first's
    ours: Any = functools.update_wrapper(wrap(stock), stock)
    ours._tvm_ext_stock = stock
    setattr(owner, name, ours)


def register() -> None:
    """Add our names to TVM, and put the real thing where users would see a stand-in."""
    backend.load()  # TVM_DEVICE_BACKEND_AUTOLOAD=0 keeps TVM from doing so
    for name, entry in OPERATORS.items():
        backend.add_name(topi.vision if entry.vision else topi, name, entry.compute)
    for name in backend.PRIMITIVES:
        backend.add_name(s_tir.Schedule, name, getattr(inline, name))
    for owner, name, wrap in IN_FRONT:
        _stand_in_front(owner, name, wrap)
    for name, function in _PACKED.items():
        tvm_ffi.register_global_func(name, function, override=True)
    # An exception crosses TVM's C++ as a name, and an unknown name comes back as RuntimeError.
    for name in errors.__all__:
        tvm_ffi.register_error(f"{backend.NAMESPACE}.{name}", getattr(errors, name))
    # Not at the first collective: a rank may fail before it, while the others wait there.
    collectives.abort_on_failure()
