"""The arrays that a function names in its closure or its globals, as arguments of its calls."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any

from .._lock import TRACING
from ..autodiff import mapped
from ._arrays import DTYPE_NAMES, arrays_in
from ._shapes import Pattern
from ._state import MAX_DEPTH, FunctionState, global_names, is_library, wrapped_by_jit
from ._trace import Trace, trace

# The keyword under which they join the other arguments.
_CLOSED = "closed over"


class Body:
    """What is traced of a function. If it `is_open`, that takes tensors for the arrays it names."""

    def __init__(self, function: Callable[..., Any], is_open: bool = False) -> None:
        self.is_open, self.state = is_open, FunctionState(function, is_open)

        def on_tensors(*args: Any, **kwargs: Any) -> Any:
            tensors, firsts = kwargs.pop(_CLOSED)
            pairs = zip(self.state.arrays(), firsts, strict=True)
            return _rebound(function, {id(x): tensors[n] for x, n in pairs})(*args, **kwargs)

        on_tensors.__name__ = getattr(function, "__name__", "function")
        self.function = on_tensors if is_open else function

    def trace(self, call: Any, pattern: Pattern, arrays: Sequence[Any], token: object) -> Trace:
        """For a `call` of arguments and keywords, in the state that `token` stands for."""
        with TRACING, self.state.tracing(token):
            (args, kwargs), dtypes = call, [DTYPE_NAMES[x.dtype] for x in arrays]
            return trace(self.function, args, kwargs, pattern, dtypes)

    def with_arrays(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """A call's keywords, with the arrays that the function names now."""
        if not self.is_open or _CLOSED in kwargs:
            return kwargs
        arrays, first = self.state.arrays(), dict[int, int]()
        # Two variables that hold one array get one tensor, so which do is part of the call.
        firsts = [first.setdefault(id(x), n) for n, x in enumerate(arrays)]
        return {**kwargs, _CLOSED: (arrays, firsts)}


def _rebound(function: Callable[..., Any], new: Mapping[int, Any]) -> Callable[..., Any]:
    """A copy of `function`, and of those that it names, with `new` for the arrays of these ids."""
    copies: dict[int, Any] = {}

    def copy(value: Any) -> Any:
        if isinstance(value, MethodType):
            return MethodType(copy(value.__func__), value.__self__)
        if isinstance(value, functools.partial):
            return functools.partial(copy(value.func), *value.args, **value.keywords)
        if (inner := wrapped_by_jit(value)) is not None:
            return copy(inner)
        if isinstance(value, FunctionType):
            return copies[id(value)] if id(value) in copies else copy_function(value)
        has_arrays = any(id(array) in new for array in arrays_in(value, MAX_DEPTH))
        return mapped(lambda item: new.get(id(item), item), value) if has_arrays else value

    def copy_function(own: FunctionType) -> FunctionType:
        is_users = not is_library(own.__globals__.get("__name__"))
        names = own.__globals__.copy() if is_users else own.__globals__
        cells = tuple(CellType() for _ in own.__closure__ or ())
        made = copies[id(own)] = FunctionType(
            own.__code__, names, own.__name__, own.__defaults__, cells
        )
        made.__kwdefaults__, made.__dict__ = own.__kwdefaults__, own.__dict__
        for cell, given in zip(cells, own.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it may have no value yet
                cell.cell_contents = copy(given.cell_contents)
        if is_users:
            names.update({x: copy(names[x]) for x in global_names(own.__code__) if x in names})
        return made

    return copy(function)
