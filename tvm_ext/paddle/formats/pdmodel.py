"""The `.pdmodel` file of Paddle 1 and 2: operators that read and write named variables.

Each write makes a new value here, which puts the program in SSA form.
"""

from collections import ChainMap
from collections.abc import Iterable
from typing import Any

from ...errors import InvalidValueError, UnsupportedError
from ..ir import Block, OpaqueType, Operation, Symbol, TensorType, Type, Value
from ..ir.verifier import check_nesting
from . import messages
from .legacy import LegacyOp, translate

# The field that holds an attribute's value, by the attribute's kind.
_ATTRIBUTE_FIELDS = dict(
    enumerate(
        (
            *("int", "float", "string", "ints", "floats", "strings", "bool", "bools", "block"),
            *("long", "blocks", "longs", "doubles", "variable", "variables", "double", "scalar"),
            "scalars",
        )
    )
)
_SCALAR_FIELDS = {1: "bool", 2: "long", 3: "double"}
_DENSE = 7
_OTHER_KINDS = {8: "selected_rows", 11: "step_scopes", 13: "tensor_array", 27: "vocab"}
# Feed and fetch lists, readers and raw handles are marked persistable, but are never saved.
_NOT_SAVED = (9, 10, 15, 17)
_NO_VARIABLE = "@EMPTY@"

_Scope = ChainMap[str, Value | None]


def read(data: bytes) -> Block:
    """The top block of the program in `data`, with its operators translated to PIR's."""
    if data.lstrip().startswith(b'{"'):
        raise InvalidValueError("holds JSON; a Paddle 3 program must have the suffix .json")
    complaint = "is truncated, or is not a Paddle program (.pdmodel)"
    program = messages.parse("Program", data, complaint)
    if not program.blocks:
        raise InvalidValueError(complaint)
    return _Reader(program.blocks, _release(program)).top_block()


def _release(program: Any) -> tuple[int, int] | None:
    """The major and minor version of the Paddle that saved `program`, if it says.

    0 stands for a release before 1.6, and also for a build from source, which since 2.0 lists its
    operators' versions.
    """
    number = program.version.number
    if not program.HasField("version") or (not number and program.HasField("operator_versions")):
        return None
    return number // 1_000_000, number // 1000 % 1000


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    """An attribute's field as a Python value."""
    if isinstance(value, bytes):
        return _text(value)
    if isinstance(value, int | float):
        return value
    if isinstance(value, messages.CLASSES["Scalar"]):
        if value.kind in _SCALAR_FIELDS:
            return getattr(value, _SCALAR_FIELDS[value.kind])
        return complex(value.complex.real, value.complex.imag)
    return tuple(map(_plain, value))


def _slots(slots: Iterable[Any]) -> dict[str, list[str]]:
    names = {_text(s.name): [n for n in _plain(s.variables) if n != _NO_VARIABLE] for s in slots}
    return {slot: variables for slot, variables in names.items() if variables}


def _type(variable: Any) -> Type:
    kind, dense = variable.type.kind, variable.type.dense
    if kind == _DENSE:
        return messages.tensor_type(dense.tensor, dense.lod_level)
    return OpaqueType(f"legacy.{_OTHER_KINDS.get(kind, f'type_{kind}')}")


def _data(name: str, type_: Type) -> Operation:
    attributes: dict[str, Any] = {"name": name}
    if isinstance(type_, TensorType):
        attributes |= {"shape": type_.shape, "dtype": Symbol(type_.dtype)}
    return Operation("pd_op.data", (), [Value(type_)], attributes)


class _Reader:
    def __init__(self, blocks: Any, release: tuple[int, int] | None) -> None:
        self._blocks, self._release = blocks, release
        self._unread = set(range(1, len(blocks)))
        self._types: ChainMap[str, Type] = ChainMap(self._declarations(0))

    def top_block(self) -> Block:
        sources = self._weights() | self._inputs()
        scope: _Scope = ChainMap({name: op.results[0] for name, op in sources.items()})
        body = self._operations(0, scope, None)
        return Block([*sources.values(), *body])

    def _declarations(self, index: int) -> dict[str, Type]:
        return {_text(v.name): _type(v) for v in self._blocks[index].variables}

    def _declared(self, name: str) -> Type:
        if name not in self._types:
            raise InvalidValueError(f"is malformed: variable {name!r} is not declared")
        return self._types[name]

    def _weights(self) -> dict[str, Operation]:
        types = {
            _text(variable.name): _type(variable)
            for block in reversed(self._blocks)
            for variable in block.variables
            if variable.persistable and variable.type.kind not in _NOT_SAVED
        }
        return {
            name: Operation("builtin.parameter", (), [Value(types[name])], {"parameter_name": name})
            for name in sorted(types)
        }

    def _inputs(self) -> dict[str, Operation]:
        top = self._blocks[0]
        feeds = sorted(
            (next((a.int for a in op.attributes if a.name == b"col"), 0), name)
            for op in top.operators
            if op.type == b"feed"
            for name in _slots(op.outputs).get("Out", ())
        )
        # A program that was not saved for inference has no feeds, but marks its inputs.
        names = [name for _, name in feeds] or [_text(v.name) for v in top.variables if v.is_input]
        return {name: _data(name, self._declared(name)) for name in names}

    def _nested_block(self, index: int, outer: _Scope) -> Block:
        if index not in self._unread:
            raise InvalidValueError(f"is malformed: block {index} is missing, or is used twice")
        self._unread.remove(index)
        check_nesting(len(outer.maps))
        self._types = self._types.new_child(self._declarations(index))
        scope = outer.new_child()
        arguments: list[Value] = []
        operations = self._operations(index, scope, arguments)
        escaping = [v for name, v in scope.maps[0].items() if name not in self._types.maps[0]]
        self._types = self._types.parents
        return Block([*operations, Operation("cf.yield", escaping)], arguments)

    def _operations(self, index: int, scope: _Scope, free: list[Value] | None) -> list[Operation]:
        """Translate a block. `free`, if given, collects what it reads before anything writes it."""
        operations = []
        for operator in self._blocks[index].operators:
            if operator.type != b"feed":
                operations += self._operator(operator, scope, free)
        return operations

    def _operator(self, operator: Any, scope: _Scope, free: list[Value] | None) -> list[Operation]:
        kind, reads, writes = (
            _text(operator.type),
            _slots(operator.inputs),
            _slots(operator.outputs),
        )
        attributes, regions = {}, []
        for attribute in operator.attributes:
            name, field = _text(attribute.name), _ATTRIBUTE_FIELDS.get(attribute.kind)
            if field is None:
                raise UnsupportedError(f"attribute {name!r} of {kind!r} is of an unknown kind")
            value = _plain(getattr(attribute, field))
            items = value if isinstance(value, tuple) else (value,)
            if field in ("block", "blocks"):
                regions += [[self._nested_block(index, scope)] for index in items]
            elif field in ("variable", "variables"):
                reads[name] = list(items)
            else:
                attributes[name] = value

        def current(name: str) -> Value | None:
            if name in scope:
                return scope[name]
            declared = self._declared(name)
            if free is not None:  # the operator that owns this block supplies it
                scope[name] = value = Value(declared)
                free.append(value)
                return value
            if regions or not isinstance(declared, TensorType):  # it starts empty
                return None
            raise InvalidValueError(f"is malformed: {kind!r} reads {name!r} before it is written")

        inputs = {slot: [current(name) for name in names] for slot, names in reads.items()}
        if kind == "fetch" and len(reads.get("X", ())) == 1:
            attributes["name"], writes = reads["X"][0], {}
        outputs = {slot: [Value(self._declared(n)) for n in writes[slot]] for slot in writes}
        legacy = LegacyOp(kind, inputs, outputs, attributes, regions, release=self._release)
        operations = translate(legacy)
        # Translation drops results that only gradients use, such as XShape.
        kept = {result for operation in operations for result in operation.results}
        for slot, names in writes.items():
            for name, value in zip(names, outputs[slot], strict=True):
                scope[name] = value if value in kept else None
        return operations
