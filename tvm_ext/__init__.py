"""Paddle's operators, schedules and programs for Apache TVM."""

from . import _tvm  # noqa: F401  (first: it refuses an unsupported TVM before anything loads it)

# isort: split

from . import _register, errors, ops, schedules
from .errors import Error

__all__ = ["Error", "errors", "ops", "schedules"]

_register.register()
