"""Everything that `import tvm_ext` adds to TVM. Nothing here replaces a name that TVM has."""

from tvm import topi

from . import ops


def _add_missing(owner: object, name: str, value: object) -> None:
    if not hasattr(owner, name):
        setattr(owner, name, value)


def _add_computes() -> None:
    for name, info in ops.registry.OPERATORS.items():
        _add_missing(topi.vision if info.vision else topi, name, info.compute)


def register() -> None:
    """Add our names to TVM. A second call changes nothing."""
    _add_computes()
