"""The types of values."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..._limits import check_extents
from ...errors import InvalidValueError

# Real programs have at most 2.
MAX_LOD_LEVELS = 16

# NumPy's name for each element type, and the one that Paddle prints.
DTYPES = {
    "bool": "b",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "uint8": "u8",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "float8_e4m3fn": "f8e4m3fn",
    "float8_e5m2": "f8e5m2",
    "complex64": "c64",
    "complex128": "c128",
}


class Symbol(str):
    """An attribute that is a name, such as a dtype or a place. It prints without quotes."""

    __slots__ = ()


class Type:
    """The base of the types below. Each prints as Paddle's does."""


@dataclass(frozen=True)
class TensorType(Type):
    """A dense tensor. `dtype` is NumPy's name; -1 in `shape` is a dynamic dimension."""

    shape: tuple[int, ...]
    dtype: str
    lod_level: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        check_extents(self.shape)
        if self.dtype not in DTYPES:
            raise InvalidValueError(f"unknown dtype {self.dtype!r}")
        if not 0 <= self.lod_level <= MAX_LOD_LEVELS:
            raise InvalidValueError(
                f"a tensor has {self.lod_level} levels of LoD; the limit is {MAX_LOD_LEVELS}"
            )

    def __str__(self) -> str:
        return f"tensor<{'x'.join([*map(str, self.shape), DTYPES[self.dtype]])}>"

    def admits(self, shape: Sequence[int]) -> bool:
        """Whether `shape` has this rank, and agrees with every dimension that is not dynamic."""
        return len(shape) == len(self.shape) and all(
            declared in (-1, extent) for declared, extent in zip(self.shape, shape, strict=True)
        )


@dataclass(frozen=True)
class VectorType(Type):
    """A list of fixed length, as `builtin.combine` makes."""

    elements: tuple[Type, ...]

    def __str__(self) -> str:
        return f"vec[{','.join(map(str, self.elements))}]"


@dataclass(frozen=True)
class OpaqueType(Type):
    """Any other type, known only by its name."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, init=False)
class TensorArrayType(OpaqueType):
    """A list of tensors that grows as the program runs. Paddle does not hold it to `dtype`."""

    dtype: str

    def __init__(self, dtype: str) -> None:
        if dtype not in DTYPES:
            raise InvalidValueError(f"unknown dtype {dtype!r}")
        object.__setattr__(self, "name", f"pd_op.tensor_array<{DTYPES[dtype]}>")
        object.__setattr__(self, "dtype", dtype)


# The type of an optional result that is absent.
NULL = OpaqueType("<<NULL TYPE>>")
