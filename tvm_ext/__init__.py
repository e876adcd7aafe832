"""Paddle's operators, schedules and programs for Apache TVM."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _tvm

# isort: split

from . import _register, collectives, errors, ops, relax, schedules
from ._explain import explain
from ._user_operators import register_operator
from .autodiff import grad, gradient
from .errors import Error
from .pipeline import get_pipeline
from .runtime import build, jit
from .schedules import default_schedule, schedule
from .schedules.inline import override_reverse_compute_inline

if TYPE_CHECKING:
    from . import paddle, testing, tuning
    from .exporting import export
    from .frontends import compile_model, load_model, register_torch_converter
    from .model import Model
    from .paddle import from_paddle
    from .tuning import tune

__all__ = [
    "Error",
    "Model",
    "build",
    "collectives",
    "compile_model",
    "default_schedule",
    "errors",
    "explain",
    "export",
    "from_paddle",
    "get_pipeline",
    "grad",
    "gradient",
    "jit",
    "load_model",
    "ops",
    "override_reverse_compute_inline",
    "paddle",
    "register_operator",
    "register_torch_converter",
    "relax",
    "schedule",
    "schedules",
    "testing",
    "tune",
    "tuning",
]

# Names that load on first use, and the subpackage that each is or comes from.
_LAZY = {
    "Model": "model",
    "compile_model": "frontends",
    "export": "exporting",
    "from_paddle": "paddle",
    "load_model": "frontends",
    "paddle": "paddle",
    "register_torch_converter": "frontends",
    "testing": "testing",
    "tune": "tuning",
    "tuning": "tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package = importlib.import_module(f"{__name__}.{_LAZY[name]}")
    return package if name == _LAZY[name] else getattr(package, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_register.register()
