"""The Python state that tracing a function reads, so that `jit` can tell when it has changed."""

import contextlib
import dis
import enum
import functools
import operator
import struct
import sys
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..autodiff import mapped
from ._arrays import arrays_in, is_array

float_bits = struct.Struct("d").pack
PLAIN = frozenset({type(None), bool, int, str, bytes})  # equal values of these have equal bits
_LIBRARIES = sys.stdlib_module_names | {"numpy", "tvm", "tvm_ext", "tvm_ffi"}
MAX_DEPTH = 8  # of nested containers, which also ends a cycle
_MAX_STATES = 32  # that one function remembers


class _Identity:
    """Equal for the very same object, which it keeps alive so that no other takes its address."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def wrapped_by_jit(value: Any) -> Any:
    """The function that `jit` was given, if `value` is what it made."""
    return value.__wrapped__ if type(value).__module__ == f"{__package__}._jit" else None


def _variable_key(value: Any) -> Hashable:
    """A key for what a name is bound to: an immutable value, or else the object itself."""
    kind: Any = type(value)
    if kind in PLAIN:
        return kind, value
    if kind is float:
        return kind, float_bits(value)
    if kind is tuple:
        return kind, *map(_variable_key, value)
    return (kind, value.tobytes()) if isinstance(value, np.generic) else _Identity(value)


def _attribute_key(value: Any, depth: int) -> Hashable:
    """A key for an attribute: containers by their contents, and values by their own attributes."""
    kind: Any = type(value)
    if kind in PLAIN or kind is float or depth > MAX_DEPTH:
        return _variable_key(value)
    if isinstance(value, list | tuple | set | frozenset):
        return kind, *[_attribute_key(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return kind, *[_attribute_key(item, depth + 1) for item in value.items()]
    if kind.__hash__ not in (None, object.__hash__) and not isinstance(value, np.generic):
        with contextlib.suppress(TypeError):  # a frozen dataclass may hold a list
            # The hash goes first, as `==` of two different tensors gives no bool.
            return kind, hash(value), value, attributes_key(value, depth + 1)
    return _variable_key(value)


@functools.lru_cache(256)
def _class_attributes(kind: type) -> tuple[str, ...]:
    """The names of the slots and the data that an instance gets from the user's classes."""
    return tuple(
        name
        for base in kind.__mro__
        if not is_library(base.__module__)
        for name, value in vars(base).items()
        if not name.startswith("__")
        and (isinstance(value, MemberDescriptorType) or not hasattr(type(value), "__get__"))
    )


def attributes_key(value: Any, depth: int = 0) -> Hashable:
    """A key for the attributes of an argument. A function's are the variables that it reads."""
    if isinstance(value, (FunctionType, MethodType, functools.partial)):
        own = getattr(value, "__dict__", {})
        return None if depth else (_Snapshot(value).key, _attribute_key(own, 1))
    if isinstance(value, enum.Enum):
        return None
    if isinstance(value, ModuleType):
        own = {} if is_library(value.__name__) else vars(value)
        return tuple((name, _variable_key(item)) for name, item in own.items())
    is_class = isinstance(value, type)
    own = {} if is_class else getattr(value, "__dict__", {})
    key = [(name, _attribute_key(item, depth)) for name, item in own.items()]
    kind: Any = value if is_class else type(value)
    for name in _class_attributes(kind):
        if name not in own:
            key.append((name, _attribute_key(getattr(value, name, None), depth)))
    return tuple(key)


def _key_without_arrays(value: Any) -> Hashable:
    if not arrays_in(value, MAX_DEPTH):
        return _variable_key(value)
    return _attribute_key(mapped(lambda item: np.ndarray if is_array(item) else item, value), 0)


def _argument_key(value: Any) -> Hashable:
    return _attribute_key(value, 0), attributes_key(value, 1)


@functools.lru_cache(1024)
def global_names(code: CodeType) -> frozenset[str]:
    """The globals that a function names, in its lambdas and comprehensions too."""
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    own = frozenset(step.argval for step in dis.get_instructions(code) if step.opname in loads)
    return own.union(*(global_names(c) for c in code.co_consts if isinstance(c, CodeType)))


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except ValueError:  # a cell that has no value yet
        return owner


class _Snapshot:
    """The variables of a callable and of the user's functions that it names, as they are now."""

    def __init__(self, function: Callable[..., Any], takes_arrays: bool = False) -> None:
        """With `takes_arrays`, the arrays in its variables are arguments, and no part of `key`."""
        # Flat lists, so that one `map` reads each kind without running any Python.
        self._owners: list[Any] = []
        self._attributes: list[str] = []
        self._namespaces: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._arguments: list[Any] = []  # those that it brings along, and that may be mutable
        self._seen: set[int] = set()
        self._visit(function)
        self._values = [
            *map(_attribute, self._owners, self._attributes),
            *map(dict.get, self._namespaces, self._names),
        ]
        self._argument_keys = [*map(_argument_key, self._arguments)]
        key_of = _key_without_arrays if takes_arrays else _variable_key
        self.key = (*map(key_of, self._values), *self._argument_keys)

    def arrays(self) -> list[Any]:
        return arrays_in(self._values, MAX_DEPTH)

    def is_current(self) -> bool:
        try:
            now = [
                *map(getattr, self._owners, self._attributes),
                *map(dict.get, self._namespaces, self._names),
            ]
        except ValueError:
            return False
        return all(map(operator.is_, now, self._values)) and (
            not self._arguments or [*map(_argument_key, self._arguments)] == self._argument_keys
        )

    def _visit(self, function: Any) -> None:
        if id(function) in self._seen:
            return
        self._seen.add(id(function))
        if isinstance(function, FunctionType):
            self._visit_function(function)
        elif isinstance(function, MethodType):
            self._visit(function.__func__)
            self._add_argument(function.__self__)
        elif isinstance(function, functools.partial):
            self._visit(function.func)
            self._arguments.append(function.keywords)
            for value in (*function.args, *function.keywords.values()):
                self._add_argument(value)
        elif not is_library(type(function).__module__):
            self._visit(type(function).__call__)
            self._arguments.append(function)
        elif hasattr(function, "__wrapped__"):
            self._visit(function.__wrapped__)

    def _visit_function(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            self._watch(cell, "cell_contents")
            self._follow(_attribute(cell, "cell_contents"))
        if is_library(function.__globals__.get("__name__")):
            return
        for attribute in ("__code__", "__defaults__", "__kwdefaults__"):
            self._watch(function, attribute)
        keywords = function.__kwdefaults__ or {}
        for value in (*(function.__defaults__ or ()), *keywords.values()):
            self._add_argument(value)
        names = sorted(global_names(function.__code__))
        for namespace, keys in ((keywords, keywords), (function.__globals__, names)):
            self._namespaces += [namespace] * len(keys)
            self._names += keys
        for name in names:
            self._follow(function.__globals__.get(name))

    def _watch(self, owner: Any, attribute: str) -> None:
        self._owners.append(owner)
        self._attributes.append(attribute)

    def _follow(self, value: Any) -> None:
        if isinstance(value := wrapped_by_jit(value) or value, FunctionType):
            self._visit(value)

    def _add_argument(self, value: Any) -> None:
        if isinstance(value, FunctionType | MethodType | functools.partial):
            self._visit(value)
        elif type(value) not in PLAIN and type(value) is not float:
            self._arguments.append(value)


class FunctionState:
    """Gives each state of a function's variables a token, for the keys of a cache."""

    def __init__(self, function: Callable[..., Any], takes_arrays: bool = False) -> None:
        self._function, self._takes_arrays = function, takes_arrays
        self._tokens: dict[Hashable, object] = {}
        self._latest: tuple[_Snapshot, object] | None = None

    def token(self) -> object:
        latest = self._latest
        return latest[1] if latest is not None and latest[0].is_current() else self._read(object())

    def arrays(self) -> list[Any]:
        """The arrays that the variables hold, also inside lists and dicts."""
        self.token()
        assert self._latest is not None
        return self._latest[0].arrays()

    def _read(self, new: object) -> object:
        """The token of the present state, which is `new` if that state is."""
        snapshot = _Snapshot(self._function, self._takes_arrays)
        token = self._tokens.setdefault(snapshot.key, new)
        for oldest in list(self._tokens)[:-_MAX_STATES]:
            self._tokens.pop(oldest, None)
        self._latest = snapshot, token
        return token

    @contextlib.contextmanager
    def tracing(self, token: object) -> Iterator[None]:
        """Around a run of the function for `token`. What it changes itself is no new state."""
        if self.token() is not token:
            # Another thread has changed a variable, so what is cached for `token` will not fit it.
            self._tokens = {key: t for key, t in self._tokens.copy().items() if t is not token}
            token = object()
        try:
            yield
        finally:
            self._read(token)
