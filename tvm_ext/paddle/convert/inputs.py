"""The parameters of the Relax function: the program's inputs, with the caller's `shapes`."""

import operator
from collections.abc import Mapping, Sequence

from tvm import relax, te

from ..._limits import Shapes, check_extents
from ...errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ...lowering import check_dtype, identifier
from ..ir import Program, TensorType, Value

_READS_LOD = ("bipartite_match", "box_clip")

# Operators whose result has the rows, and so the LoD, of their first operand.
_KEEPS_ROWS = (
    *("assign", "cast", "scale", "clip", "abs", "exp", "sqrt", "relu", "sigmoid", "softmax"),
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "box_clip", "iou_similarity"),
)


def lod_name(name: str) -> str:
    """The name of the second input that an input with a LoD takes."""
    return f"{name}_lod"


def undeclared_lods(program: Program) -> dict[Value, str]:
    """The operands whose LoD is read, and the input, declared without one, whose rows each has.

    Paddle 3 saves no LoD levels, and yet lets a caller attach a LoD to any input.
    """
    inputs = program.inputs
    sources = {
        value: name
        for name, value in inputs.items()
        if isinstance(value.type, TensorType)
        and value.type.shape
        and not value.type.lod_level
        and lod_name(name) not in inputs
    }
    found = {}
    for op in program.block.operations:
        first, kind = next(iter(op.operands), None), op.name.removeprefix("pd_op.")
        if first is None or first not in sources:
            continue
        if kind in _READS_LOD:
            found[first] = sources[first]
        if kind in _KEEPS_ROWS and op.results and _rows(op.results[0]) == _rows(first):
            sources[op.results[0]] = sources[first]
    return found


def _rows(value: Value) -> object:
    return isinstance(value.type, TensorType) and (len(value.type.shape), value.type.shape[:1])


def input_types(program: Program, shapes: Shapes) -> dict[str, TensorType]:
    """Everything that the caller passes, in order, with the dimensions that `shapes` fixes.

    A LoD follows the input that it splits. An undeclared one is there if `shapes` names it.
    """
    if not isinstance(shapes, Mapping):
        raise InvalidTypeError(
            f"shapes must map input names to shapes, not be a {type(shapes).__name__}"
        )
    inputs, types = program.inputs, {}
    asked = {name for name in undeclared_lods(program).values() if lod_name(name) in shapes}
    for name, value in inputs.items():
        if not isinstance(value.type, TensorType):
            raise UnsupportedError(f"input {name!r} is not a dense tensor")
        types[name] = value.type
        if value.type.lod_level > 1:
            raise UnsupportedError(
                f"input {name!r} has {value.type.lod_level} levels of LoD; only one is supported"
            )
        if value.type.lod_level or name in asked:
            if lod_name(name) in inputs:
                raise UnsupportedError(f"{lod_name(name)!r} names both an input and a LoD")
            types[lod_name(name)] = TensorType((-1,), "int64")
    for name, shape in shapes.items():
        if name not in types:
            raise InvalidValueError(f"shapes names {name!r}, but the inputs are {list(types)}")
        types[name] = TensorType(_refine(name, types[name], shape), types[name].dtype)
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
    """A variable for each of `input_types`, with a symbol for each dimension still dynamic."""
    variables = {}
    for name, declared in input_types(program, shapes).items():
        shape, hint = declared.shape, identifier(name)
        extents = [te.var(f"{hint}_{i}", "int64") if n == -1 else n for i, n in enumerate(shape)]
        variables[name] = relax.Var(hint, relax.TensorType(extents, check_dtype(declared.dtype)))
    return variables
