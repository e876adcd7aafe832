"""The converters that users give for their own operators. It does not need PyTorch."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from ...errors import InvalidTypeError, InvalidValueError

_Function = TypeVar("_Function", bound=Callable[..., Any])
_NAME = re.compile(r"\w+\.\w+(\.\w+)?")

USER_CONVERTERS: dict[str, Callable[..., Any]] = {}


def register_torch_converter(*names: str) -> Callable[[_Function], _Function]:
    """Make the decorated function the converter of PyTorch's operators `names`.

    A name is a library, an operator and its overload, such as "mylib.swish.default", and
    ".default" may be left out. The function is called as `function(context, *args, **kwargs)`
    with every argument of the operator's schema. A tensor is a Relax expression, and a dynamic
    size a symbolic one. Return an expression, or a tuple of them for several results. It takes the
    place of PyTorch's decomposition, and of any earlier converter.
    """
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidTypeError('register_torch_converter takes names, such as "mylib.swish"')
    for name in names:
        if not _NAME.fullmatch(name):
            raise InvalidValueError(f"{name!r} is not of the form 'library.operator.overload'")

    def register(function: _Function) -> _Function:
        if not callable(function):
            raise InvalidTypeError(f"a converter must be a function, not {type(function).__name__}")
        USER_CONVERTERS.update(dict.fromkeys(map(with_overload, names), function))
        return function

    return register


def with_overload(name: str) -> str:
    return name if name.count(".") > 1 else f"{name}.default"
