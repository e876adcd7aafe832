"""The element types."""

import math

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
from tvm import te, tirx

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
INDEX_DTYPES = ("int32", "int64")
BYTES = ("int8", "uint8")
FLOATS = ("float16", "bfloat16", "float32", "float64")
WIDE_FLOATS = ("float32", "float64")
NARROW_FLOATS = ("float16", "bfloat16")
ALL_DTYPES = ("bool", *INTEGERS, *FLOATS)


def dtype_of(value: te.Tensor | tirx.Expr) -> str:
    """The dtype of a tensor or an expression, by name."""
    return str(value.dtype if isinstance(value, te.Tensor) else value.ty.dtype)


def element_type(value: tirx.Expr) -> str:
    """The dtype of a scalar, or of each lane of a vector."""
    return dtype_of(value).partition("x")[0]


def lanes_of(value: tirx.Expr) -> int:
    return int(dtype_of(value).partition("x")[2] or 1)


def vector_type(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def working_dtype(dtype: str) -> str:
    """The dtype that arithmetic on `dtype` is done in."""
    return "float32" if dtype in NARROW_FLOATS else dtype


def cast(expr: tirx.Expr, dtype: str) -> tirx.Expr:
    return expr if dtype_of(expr) == dtype else expr.astype(dtype)


def extreme(dtype: str, largest: bool) -> tirx.Expr:
    """The largest or the least value of `dtype`, which for a float is infinite."""
    if "float" in dtype:
        return tirx.const(math.inf if largest else -math.inf, dtype)
    if dtype == "bool":
        return tirx.const(largest, dtype)
    return tirx.max_value(dtype) if largest else tirx.min_value(dtype)
