"""What a Relax variable stands for in C. Each `str` is a C expression."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tvm


@dataclass(eq=False)
class Storage:
    """Memory that is in use from one statement to another. `size` is None if it is not fixed."""

    number: int
    size: int | None
    first: int
    last: int


@dataclass(frozen=True)
class Scalar:
    code: str
    dtype: str = "int64"

    @property
    def member(self) -> str:
        """Of a `tvm_value`."""
        return "f" if "float" in self.dtype else "i"


@dataclass(frozen=True)
class Shape:
    extents: tuple[str, ...]


@dataclass(frozen=True)
class Tensor:
    data: str
    extents: tuple[str, ...]
    dtype: str
    storages: frozenset[Storage] = frozenset()  # any of which it may lie in

    @property
    def item_bytes(self) -> int:
        return int(tvm.DataType(self.dtype).itemsize)

    @property
    def bytes(self) -> str:
        return " * ".join([literal(self.item_bytes), *self.extents])


@dataclass(frozen=True)
class Handle:
    """A pointer to a list, or to an item of one."""

    code: str


def literal(number: int) -> str:
    """An `int64_t`, which a function of variable arguments has to be given."""
    return f"{int(number)}L" if number > -(2**63) else "INT64_MIN"


def as_number(code: str) -> int | None:
    digits = code.removesuffix("L")
    return int(digits) if digits.removeprefix("-").isdecimal() else None


def leaves(value: Any) -> Iterator[Any]:
    """`value`, or what its tuples hold."""
    if isinstance(value, tuple):
        for field in value:
            yield from leaves(field)
    else:
        yield value


def parts(value: Any) -> Iterator[tuple[str, str]]:
    """Each expression in `value`, with the member of a `tvm_value` that can hold it."""
    for leaf in leaves(value):
        if isinstance(leaf, Scalar):
            yield leaf.member, leaf.code
        elif isinstance(leaf, Tensor | Handle):
            yield "p", leaf.data if isinstance(leaf, Tensor) else leaf.code
        yield from (("i", extent) for extent in getattr(leaf, "extents", ()))


def with_parts(value: Any, codes: Iterator[str]) -> Any:
    """`value` with other expressions, in the order of `parts`."""
    if isinstance(value, tuple):
        return tuple(with_parts(field, codes) for field in value)
    if isinstance(value, Scalar | Handle):
        return dataclasses.replace(value, code=next(codes))
    if isinstance(value, Tensor):
        value = dataclasses.replace(value, data=next(codes))
    if isinstance(value, Tensor | Shape):
        value = dataclasses.replace(value, extents=tuple(next(codes) for _ in value.extents))
    return value


def type_of(value: Any) -> Any:
    """Equal for two values that the same variables can hold."""
    if isinstance(value, tuple):
        return tuple(map(type_of, value))
    return type(value), getattr(value, "dtype", None), len(getattr(value, "extents", ()))


def lying_in(value: Any, storages: Iterator[frozenset[Storage]]) -> Any:
    """`value`, each of whose tensors may also lie in the next of `storages`."""
    if isinstance(value, tuple):
        return tuple(lying_in(field, storages) for field in value)
    if isinstance(value, Tensor):
        return dataclasses.replace(value, storages=value.storages | next(storages))
    return value


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]
