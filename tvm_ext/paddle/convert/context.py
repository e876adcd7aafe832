"""What a converter can ask of the conversion that it is part of."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from ...errors import InvalidValueError, UnsupportedError
from ..ir import Operation, Value
from ..ir.types import DTYPES

# A Python int, or an int64 expression of the open dimensions.
Extent = Any


class Context:
    """The first argument of a converter.

    `builder` is the `relax.BlockBuilder`, and `operation` the `Operation` being converted.
    """

    def __init__(
        self, builder: relax.BlockBuilder, operation: Operation, lods: Mapping[Value, relax.Expr]
    ) -> None:
        self.builder = builder
        self.operation = operation
        self._lods = lods

    def shape(self, x: relax.Expr) -> list[Extent]:
        """The extents of `x`: an `int` where known, and a symbolic expression where open."""
        shape = self.builder.normalize(x).ty.shape
        if not isinstance(shape, relax.ShapeExpr):
            raise UnsupportedError("the shape of an operand is not known")
        return [int(n) if isinstance(n, tvm.tirx.IntImm) else n for n in shape.values]

    def dtype(self, x: relax.Expr) -> str:
        """NumPy's name for the dtype of `x`."""
        return str(self.builder.normalize(x).ty.dtype.dtype)

    def constant(self, x: relax.Expr) -> np.ndarray | None:
        """The value of `x` if it is a weight or a constant, and otherwise `None`."""
        return x.value.numpy() if isinstance(x, tvm.ir.GenericConst) else None

    def integers(self, x: relax.Expr | list[relax.Expr], name: str) -> list[int]:
        """The numbers in an operand such as a shape or axes. `name` is for the refusal."""
        numbers = []
        for item in x if isinstance(x, list) else [x]:
            array = self.constant(item)
            if array is None:
                raise UnsupportedError(f"{name} must be a constant, but is computed at run time")
            if array.dtype.kind not in "iu":
                raise InvalidValueError(f"{name} must hold integers, not {array.dtype}")
            numbers += array.ravel().tolist()
        return numbers

    def lod(self, index: int) -> relax.Expr | None:
        """The row offsets (int64, 1-D) of operand number `index`, or `None` if it has no LoD."""
        operand = self.operation.operands[index]
        return None if operand is None else self._lods.get(operand)

    def require_shape(self, x: relax.Expr, shape: Sequence[Extent], name: str) -> relax.Expr:
        """`x`, known to have `shape`. What cannot be checked now is checked when the model runs."""
        actual = self.shape(x)
        pairs = list(zip(actual, shape, strict=False))
        if len(actual) != len(shape) or any(
            isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs
        ):
            raise InvalidValueError(f"{name} has shape {actual}, but must have {list(shape)}")
        if all(same_extent(a, b) for a, b in pairs):
            return x
        return self.builder.match_cast(x, relax.TensorType(list(shape), self.dtype(x)))


def same_extent(a: Extent, b: Extent) -> bool:
    """Whether two extents are equal whatever the open dimensions turn out to be."""
    if isinstance(a, int) or isinstance(b, int):
        return isinstance(a, int) and isinstance(b, int) and a == b
    return bool(tvm.sym.Analyzer().can_prove_equal(a, b))


def check_dtype(dtype: str) -> str:
    """`dtype` as a plain string, if TVM can compute with it."""
    if dtype not in DTYPES or dtype.startswith(("complex", "float8")):
        raise UnsupportedError(f"dtype {dtype!r} is not supported")
    return str(dtype)


def check_choice(name: str, value: str, *choices: str) -> None:
    """Refuse an attribute that is none of `choices`."""
    if value not in choices:
        raise UnsupportedError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def normalize_axis(axis: int, rank: int, name: str) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidValueError(f"{name} is {axis}, which is out of range for rank {rank}")
    return axis % rank
