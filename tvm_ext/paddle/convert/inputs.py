"""The parameters of the Relax function: the program's inputs, with the caller's `shapes`."""

import operator
import re
from collections.abc import Mapping, Sequence

from tvm import relax, te

from ...errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ..ir import Program, TensorType
from ..ir.types import check_extents
from .context import check_dtype

Shapes = Mapping[str, Sequence[int | None]]


def lod_name(name: str) -> str:
    """The name of the second input that an input with a LoD takes."""
    return f"{name}_lod"


def input_types(program: Program) -> dict[str, TensorType]:
    """Everything that the caller passes, in order. A LoD follows the input that it splits."""
    inputs, types = program.inputs, {}
    for name, value in inputs.items():
        if not isinstance(value.type, TensorType):
            raise UnsupportedError(f"input {name!r} is not a dense tensor")
        types[name] = value.type
        if value.type.lod_level > 1:
            raise UnsupportedError(
                f"input {name!r} has {value.type.lod_level} levels of LoD; only one is supported"
            )
        if value.type.lod_level:
            if lod_name(name) in inputs:
                raise UnsupportedError(f"{lod_name(name)!r} names both an input and a LoD")
            types[lod_name(name)] = TensorType((-1,), "int64")
    return types


def _refine(name: str, declared: TensorType, given: Sequence[int | None]) -> tuple[int, ...]:
    try:
        shape = [-1 if extent is None else operator.index(extent) for extent in given]
    except TypeError:
        raise InvalidTypeError(
            f"shapes[{name!r}] must be a sequence of integers, not {given!r}"
        ) from None
    try:
        check_extents(shape)
    except InvalidValueError as error:
        raise InvalidValueError(f"shapes[{name!r}]: {error}") from None
    if len(shape) == len(declared.shape):
        shape = [old if new == -1 else new for old, new in zip(declared.shape, shape, strict=True)]
    if not declared.admits(shape):
        raise InvalidValueError(
            f"shapes[{name!r}] is {tuple(given)}, but the program declares {declared.shape}"
        )
    return tuple(shape)


def parameters(program: Program, shapes: Shapes) -> dict[str, relax.Var]:
    """A variable for each of `input_types`, with a symbol for each dimension still open."""
    if not isinstance(shapes, Mapping):
        raise InvalidTypeError(
            f"shapes must map input names to shapes, not be a {type(shapes).__name__}"
        )
    types = input_types(program)
    for name in shapes:
        if name not in types:
            raise InvalidValueError(f"shapes names {name!r}, but the inputs are {list(types)}")
    variables = {}
    for name, declared in types.items():
        shape = _refine(name, declared, shapes[name]) if name in shapes else declared.shape
        # TVM carries a variable's name into generated source.
        hint = re.sub(r"^(?![A-Za-z])|\W", "_", name, flags=re.ASCII)
        extents = [te.var(f"{hint}_{i}", "int64") if n == -1 else n for i, n in enumerate(shape)]
        variables[name] = relax.Var(hint, relax.TensorType(extents, check_dtype(declared.dtype)))
    return variables
