"""Everything that `import tvm_ext` adds to TVM. Nothing here replaces a name that TVM has."""

from tvm import s_tir, topi

from . import ops
from .schedules import inline


def _add_missing(owner: object, name: str, value: object) -> None:
    if not hasattr(owner, name):
        setattr(owner, name, value)


def _add_computes() -> None:
    for name, info in ops.registry.OPERATORS.items():
        _add_missing(topi.vision if info.vision else topi, name, info.compute)


def _add_primitives() -> None:
    for method in (inline.checked_reverse_compute_inline, inline.can_reverse_compute_inline):
        _add_missing(s_tir.Schedule, method.__name__, method)


def register() -> None:
    """Add our names to TVM. A second call changes nothing."""
    _add_computes()
    _add_primitives()
