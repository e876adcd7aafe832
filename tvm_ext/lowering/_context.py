"""The state of one conversion, and what a converter can ask of it."""

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, te, tirx

from .._limits import MAX_ELEMENTS
from .._tirkit import (
    Condition,
    Extent,
    equal,
    find,
    greatest,
    holds,
    is_plain,
    is_unwieldy,
    same_extent,
    show_extent,
    structural_key,
)
from ..errors import Error, InvalidValueError, UnsupportedError
from . import _guards
from ._bounds import least_values, refined
from ._checks import check_size
from ._folding import Folder
from ._scope import Scope

# A shape, or a list of axes or bounds: one tensor, or a list of tensors of one element.
Operand: TypeAlias = relax.Expr | list[relax.Expr]

# Each integer that is read from data costs two variables. The longest lists are a split's sections.
_MAX_READ = 64


class Context:
    """The conversion of one program to a Relax function of `parameters`.

    `builder` is the `relax.BlockBuilder`. With `broadcast`, a dynamic extent that turns out to be
    1 stretches to its partner's, at a cost in speed. Otherwise the two must be equal.
    """

    def __init__(self, parameters: Sequence[relax.Var], broadcast: bool = False) -> None:
        self.builder, self.parameters = relax.BlockBuilder(), list(parameters)
        self.stretches = broadcast
        self.label = "the program"  # how a refusal names what is being converted
        sizes = set(find([var.ty for var in parameters], tirx.Var))
        self.scope = Scope(Folder(self.builder), sizes)  # a region has its own, while it is built
        self.conversions: Counter[str] = Counter()  # of each operation's regions, by its label
        # Sizes that the data decide, each with extents of which one is at least as large.
        self.limits: list[tuple[tirx.Var, Sequence[Extent]]] = []
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def naming(self, label: str) -> Iterator[None]:
        """Convert one operation. A refusal, now or when the model runs, begins with `label`."""
        outer, self.label = self.label, label
        try:
            with np.errstate(all="ignore"):  # constants overflow silently, as kernels do
                yield
        except Error as error:
            raise type(error)(f"{label}: {error}") from error
        except Exception as error:
            # Relax's type inference is what checks most operands, and it raises many classes.
            line = str(error).strip().partition("\n")[0]
            reason = "".join(filter(str.isprintable, line))
            raise InvalidValueError(f"{label}: {type(error).__name__}: {reason}") from error
        finally:
            self.label = outer

    def emit(self, x: relax.Expr) -> relax.Expr:
        """Bind `x` to a variable, or fold it to a constant, as happens to a converter's result."""
        return self.scope.folder.emit(x)

    def unpack(self, call: relax.Expr) -> tuple[relax.Expr, ...]:
        """A variable for each result of a `call` that has several."""
        results = self.emit(call)
        return tuple(self.emit(results[index]) for index in range(len(results.ty.fields)))

    def shape(self, x: relax.Expr) -> list[Extent]:
        """The extents of `x`: an `int` where known, and a symbolic expression where dynamic."""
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

    def extents(self, x: Operand, name: str) -> list[Extent]:
        """The numbers in an operand such as a shape, symbolic where they are not constant.

        Those that come from data are read when the model runs, and may have either sign.
        `name` is for the refusal.
        """
        numbers: list[Extent] = []
        for item in x if isinstance(x, list) else [x]:
            if "int" not in self.dtype(item):
                raise InvalidValueError(f"{name} must hold integers, not {self.dtype(item)}")
            if isinstance(x, list) and not isinstance(math.prod(shape := self.shape(item)), int):
                item = self.require_shape(item, [1] * len(shape), f"an item of {name}")
            array = self.scope.folder.value(item)
            numbers += self._read(item, name) if array is None else array.ravel().tolist()
        return list(map(self.refined, numbers))

    def refined(self, n: Extent) -> Extent:
        """An extent or a condition, simplified by what has been required so far."""
        return refined(n, self.scope.least)

    def _read(self, x: relax.Expr, name: str) -> list[Extent]:
        if x in self.scope.read:
            return self.scope.read[x]
        count = math.prod(self.shape(x))
        if not isinstance(count, int):
            raise UnsupportedError(f"the length of {name} must be known")
        if count > _MAX_READ:
            raise UnsupportedError(f"{name} has {count} items from data; the limit is {_MAX_READ}")
        flat = self.emit(relax.op.astype(relax.op.reshape(x, [count]), "int64"))
        # TVM takes every variable in a shape to be 0 or more, so each sign gets one of its own.
        signed = relax.op.concat([flat, relax.op.negative(flat)])
        parts = self.emit(relax.op.maximum(signed, relax.const(0, "int64")))
        variables = self._match(parts, 2 * count)
        self.scope.read[x] = [variables[i] - variables[count + i] for i in range(count)]
        return self.scope.read[x]

    def count_in(self, x: relax.Expr, most: Extent) -> Extent:
        """The one int64 in `x`, which the caller vouches is an extent of at most `most`."""
        known = self.scope.folder.value(x)
        return self.limited(self._match(x, 1)[0], most) if known is None else known.item()

    def limited(self, n: Extent, *limits: Extent) -> Extent:
        """`n`, which is at most the greatest of `limits`. An export pads a result by that."""
        if isinstance(n, tirx.Var):
            self.limits.append((n, limits))
        return n

    def _match(self, sizes: relax.Expr, count: int) -> list[Extent]:
        """A new variable for each item of an int64 vector."""
        return self.variables_of(relax.op.tensor_to_shape(sizes), count)

    def variables_of(self, shape: relax.Expr, count: int) -> list[Extent]:
        """A new variable for each item of a Relax shape."""
        variables = [te.var(f"size_{self.unique_number()}", "int64") for _ in range(count)]
        self.builder.match_cast(self.builder.emit(shape), relax.ShapeType(variables))
        self.scope.sizes.update(variables)
        return variables

    def unique_number(self) -> int:
        return next(self._numbers)

    def _variable_for(self, n: Extent) -> Extent:
        if (key := structural_key(n)) not in self.scope.named:
            # By way of a tensor, or TVM would put the expression back in the variable's place.
            self.scope.named[key] = self.count_in(self.builder.emit_te(_vector, n), n)
        return self.scope.named[key]

    def new_shape(self, extents: Sequence[Extent], name: str) -> list[Extent]:
        """`extents`, checked not to be negative, in a form that any operator can work with."""
        shape = list(map(self.refined, extents))
        from_data = not all(map(is_plain, shape))
        for axis, n in enumerate(shape):
            self.require(n >= 0, f"{name} has a negative extent")
            if not is_plain(n) or is_unwieldy(n):
                shape[axis] = self._variable_for(n)
        check_size(shape)
        room = MAX_ELEMENTS  # by dividing, as the product could overflow
        for n in shape if from_data else ():
            self.require(n <= room, f"{name} is over the limit of 2**40 elements")
            room = room // greatest(n, 1)
        return shape

    def integers(self, x: Operand, name: str) -> list[int]:
        """As `extents`, for an operand such as axes, which must be constant."""
        numbers = self.extents(x, name)
        if not all(isinstance(n, int) for n in numbers):
            raise UnsupportedError(f"{name} must be a constant, but is computed at run time")
        return numbers

    def require(self, condition: Condition, complaint: str) -> None:
        """Refuse with `complaint` unless a condition on extents holds: now, or at run time."""
        if holds(condition) or (condition := self.refined(condition)) is True:
            return
        if condition is False or holds(tvm.tirx.Not(condition)):
            raise InvalidValueError(complaint)
        key, required = tvm_ffi.structural_hash(condition), self.scope.required
        if key not in required or not tvm_ffi.structural_equal(required[key], condition):
            required[key] = condition
            _guards.check_extents(self.builder, condition, f"{self.label}: {complaint}")
            for variable, least in least_values(condition).items():
                self.scope.least[variable] = max(least, self.scope.least.get(variable, 0))

    def require_elements(
        self,
        x: relax.Expr,
        conditions: Callable[..., list[Condition]],
        complaint: str,
        *bounds: Extent,
    ) -> relax.Expr:
        """`x`, once each of its integers meets all of `conditions(integer, *bounds)`."""
        array = self.scope.folder.value(x)
        if array is None:
            complaint = f"{self.label}: {complaint}"
            return _guards.check_elements(self.builder, x, conditions, list(bounds), complaint)
        for n in (array if array.dtype == object else np.unique(array)).ravel().tolist():
            for condition in conditions(n, *bounds):
                self.require(condition, complaint)
        return x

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
        for axis, (a, b) in enumerate(pairs):
            wanted = f"{show_extent(b)}, not {show_extent(a)}"
            self.require(equal(a, b), f"the extent of axis {axis} of {name} must be {wanted}")
        return with_shape(self, x, shape)


def with_shape(ctx: Context, x: relax.Expr, shape: Sequence[Extent]) -> relax.Expr:
    """`x`, with other expressions for its extents, which must have the same values."""
    dtype, pairs = ctx.dtype(x), zip(ctx.shape(x), shape, strict=True)
    if any(isinstance(new, tvm.tirx.Var) and not same_extent(old, new) for old, new in pairs):
        # Relax would take the cast to define the variable, and recurse until it crashed if the
        # old extent depended on that variable. So it must first forget the old extents.
        x = ctx.builder.match_cast(x, relax.TensorType(dtype=dtype, ndim=len(shape)))
    return ctx.builder.match_cast(x, relax.TensorType(list(shape), dtype))


def _vector(n: Extent) -> te.Tensor:
    return te.compute([1], lambda _: n, name="extent")
