"""What shapes a model's code besides its source, and has to be there again for a recompile."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
from tvm import relax

import _tvm_ext_backend as backend

from .._tirkit import find
from ..errors import UnsupportedError
from ..pipeline import FLOAT32
from ..records import Carried


class Recipe(NamedTuple):
    tuning: Sequence[Any] = ()  # the winning records of its kernels, as `Recorder` lists them
    legalizers: Sequence[str] = ()  # its operators that the user had given another legalizer
    precision: str = FLOAT32

    def database(self, name: str) -> Carried | None:
        """Its tuning, for compiling the model called `name` again."""
        return Carried(self.tuning, f"of {name}") if self.tuning else None

    def check_legalizers(self) -> None:
        if missing := sorted(set(self.legalizers) - replaced_legalizers()):
            raise UnsupportedError(
                f"it was compiled with your own legalizer for {', '.join(missing)}: register that"
            )


def replaced_legalizers() -> set[str]:
    """The Relax operators whose legalizer is not the one that `import tvm` left."""
    now = backend.legalizers()
    return {
        name
        for name, stock in backend.STOCK_LEGALIZERS.items()
        if not (now[name] is None if stock is None else stock.same_as(now[name]))
    }


def users_legalizers(mod: tvm.IRModule) -> list[str]:
    """The operators of a module that the user has given another legalizer."""
    if not (replaced := replaced_legalizers()):
        return []
    functions = [func for func in mod.functions.values() if isinstance(func, relax.Function)]
    calls = find(functions, relax.Call)
    return sorted(replaced & {call.op.name for call in calls if isinstance(call.op, tvm.ir.Op)})
