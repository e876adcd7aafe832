"""Running a function on other values for the arrays that it names in its closure or its globals."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from types import CellType, FunctionType, MethodType
from typing import Any

from ..autodiff import mapped
from ._arrays import arrays_in
from ._state import MAX_DEPTH, global_names, is_library, wrapped_by_jit


def rebound(function: Callable[..., Any], new: Mapping[int, Any]) -> Callable[..., Any]:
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
