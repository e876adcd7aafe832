"""The `.pdmodel` file of Paddle 1 and 2: operators that read and write named variables.

Each write makes a new value here, which puts the program in SSA form.
"""

import math
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from ...errors import InvalidValueError, UnsupportedError
from ..ir import (
    Block,
    Operation,
    Symbol,
    TensorArrayType,
    TensorType,
    Type,
    Value,
    check_nesting,
    flow,
)
from . import messages
from .fields import ATTRIBUTE_FIELDS, attribute_of, plain, release_of, slots_of, text, type_of
from .legacy import LegacyOp, join_branches, translate, two_way

# Feed and fetch lists, readers and raw handles are marked persistable, but are never saved.
_NOT_SAVED = (9, 10, 15, 17)
# What Paddle assigns to a variable that has no value yet, so that a loop or a branch can take it.
_NO_VALUE = 1.77113e27

_Scope = ChainMap[str, Value | None]


def read(data: bytes) -> Block:
    """The top block of the program in `data`, with its operators translated to PIR's."""
    if data.lstrip().startswith(b'{"'):
        raise InvalidValueError("holds JSON; a Paddle 3 program must have the suffix .json")
    complaint = "is truncated, or is not a Paddle program (.pdmodel)"
    program = messages.parse("Program", data, complaint)
    if not program.blocks:
        raise InvalidValueError(complaint)
    return _Reader(program.blocks, release_of(program)).top_block()


def _data(name: str, type_: Type) -> Operation:
    attributes: dict[str, Any] = {"name": name}
    if isinstance(type_, TensorType):
        attributes |= {"shape": type_.shape, "dtype": Symbol(type_.dtype)}
    return Operation("pd_op.data", (), [Value(type_)], attributes)


def _is_placeholder(op: Operation) -> bool:
    values = op.attributes.get("values") if op.name == "pd_op.assign_value" else None
    is_one = isinstance(values, tuple) and len(values) == 1 and isinstance(values[0], float)
    return is_one and math.isclose(values[0], _NO_VALUE, rel_tol=1e-6)  # type: ignore[index]


class _Reader:
    def __init__(self, blocks: Any, release: tuple[int, int] | None) -> None:
        self._blocks, self._release = blocks, release
        self._unread = set(range(1, len(blocks)))
        self._types: ChainMap[str, Type] = ChainMap(self._declarations(0))
        self._assigned: dict[int, list[str]] = {}
        self._placeholders: set[Value | None] = {None}

    def top_block(self) -> Block:
        sources = self._weights() | self._inputs()
        scope: _Scope = ChainMap({name: op.results[0] for name, op in sources.items()})
        body = self._operations(0, scope, None)
        return Block([*sources.values(), *join_branches(body)])

    def _declarations(self, index: int) -> dict[str, Type]:
        return {text(v.name): type_of(v) for v in self._blocks[index].variables}

    def _declared(self, name: str) -> Type:
        if name not in self._types:
            raise InvalidValueError(f"is malformed: variable {name!r} is not declared")
        return self._types[name]

    def _weights(self) -> dict[str, Operation]:
        types = {
            text(variable.name): type_of(variable)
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
            (attribute_of(op, b"col", "int") or 0, name)
            for op in top.operators
            if op.type == b"feed"
            for name in slots_of(op.outputs).get("Out", ())
        )
        # A program that was not saved for inference has no feeds, but marks its inputs.
        names = [name for _, name in feeds] or [text(v.name) for v in top.variables if v.is_input]
        return {name: _data(name, self._declared(name)) for name in names}

    def _check_unread(self, index: int | None, depth: int) -> int:
        if index is None or index not in self._unread:
            raise InvalidValueError(f"is malformed: block {index} is missing, or is used twice")
        check_nesting(depth)
        return index

    def _written(self, index: int | None, depth: int) -> list[str]:
        """The variables from outside a block to which it assigns. An array is changed in place."""
        index, names = self._check_unread(index, depth), []
        if index not in self._assigned:
            for operator in self._blocks[index].operators:
                if operator.type in (b"while", b"conditional_block"):
                    names += self._written(attribute_of(operator, b"sub_block", "block"), depth + 1)
                elif operator.type != b"write_to_array":
                    names += [name for slot in slots_of(operator.outputs).values() for name in slot]
            own = self._declarations(index)
            self._assigned[index] = [name for name in dict.fromkeys(names) if name not in own]
        return self._assigned[index]

    def _nested(
        self, index: int, scope: _Scope, free: list[Value] | None, given: Sequence[str]
    ) -> Block:
        """A block that yields the variables `given`. `scope` is its own."""
        self._unread.remove(self._check_unread(index, len(scope.maps) - 1))
        self._types = self._types.new_child(self._declarations(index))
        operations = self._operations(index, scope, free)
        self._types = self._types.parents
        return Block(join_branches([*operations, Operation(flow.YIELD, self._set(scope, given))]))

    def _set(self, scope: _Scope, names: Sequence[str]) -> list[Value | None]:
        """The variables' values, with `None` for one that has none yet."""
        return [None if scope.get(name) in self._placeholders else scope[name] for name in names]

    def _other_region(self, index: int, outer: _Scope) -> Block:
        """A block of an unknown operator, which must supply what nothing has written."""
        arguments: list[Value] = []
        written = self._written(index, len(outer.maps))
        return Block(
            self._nested(index, outer.new_child(), arguments, written).operations, arguments
        )

    def _control_flow(self, operator: Any, scope: _Scope, free: list[Value] | None) -> Operation:
        index, slots = attribute_of(operator, b"sub_block", "block"), slots_of(operator.inputs)
        names = self._written(index, len(scope.maps))
        test = slots.get("Condition" if operator.type == b"while" else "Cond", [])
        if len(test) != 1 or scope.get(test[0]) is None:
            raise InvalidValueError(f"is malformed: {text(operator.type)!r} has no condition")
        before, results = self._set(scope, names), [Value(self._declared(n)) for n in names]
        if operator.type == b"while":
            arguments = {name: Value(self._declared(name)) for name in names}
            body = self._nested(index, scope.new_child({**arguments}), free, [*test, *names])
            region = [Block(body.operations, list(arguments.values()))]
            made = Operation(flow.WHILE, [scope[test[0]], *before], results, {}, [region])
        else:
            body = self._nested(index, scope.new_child(), free, names)
            then = body.operations[:-1], flow.yielded(body)
            made = two_way(scope[test[0]], then, ((), before), results)
        scope.update(zip(names, results, strict=True))
        return made

    def _selection(self, operator: Any, scope: _Scope) -> Operation | None:
        """`select_input`, which Paddle gives two inputs, as a branch that only yields."""
        reads, names = slots_of(operator.inputs), slots_of(operator.outputs).get("Out", [])
        choices, mask = (self._set(scope, reads.get(slot, [])) for slot in ("X", "Mask"))
        if (len(choices), len(mask), len(names)) != (2, 1, 1):
            return None
        scope[names[0]] = result = Value(self._declared(names[0]))
        return two_way(mask[0], ((), choices[1:]), ((), choices[:1]), [result])

    def _operations(self, index: int, scope: _Scope, free: list[Value] | None) -> list[Operation]:
        """Translate a block. `free`, if given, collects what it reads before anything writes it."""
        operations = []
        for name, type_ in self._types.maps[0].items():
            if isinstance(type_, TensorArrayType) and name not in scope.maps[0]:
                scope[name] = array = Value(type_)
                attributes = {"dtype": Symbol(type_.dtype)}
                operations.append(Operation("pd_op.create_array", (), [array], attributes))
        for operator in self._blocks[index].operators:
            is_branch = operator.type == b"conditional_block"
            if operator.type == b"while" or (
                is_branch and attribute_of(operator, b"is_scalar_condition", "bool")
            ):
                operations.append(self._control_flow(operator, scope, free))
            elif operator.type == b"select_input" and (made := self._selection(operator, scope)):
                operations.append(made)
            elif operator.type != b"feed":
                operations += self._operator(operator, scope, free)
        return operations

    def _operator(self, operator: Any, scope: _Scope, free: list[Value] | None) -> list[Operation]:
        kind = text(operator.type)
        reads, writes = slots_of(operator.inputs), slots_of(operator.outputs)
        attributes, regions = {}, []
        for attribute in operator.attributes:
            name, field = text(attribute.name), ATTRIBUTE_FIELDS.get(attribute.kind)
            if field is None:
                raise UnsupportedError(f"attribute {name!r} of {kind!r} is of an unknown kind")
            value = plain(getattr(attribute, field))
            items = value if isinstance(value, tuple) else (value,)
            if field in ("block", "blocks"):
                regions += [[self._other_region(index, scope)] for index in items]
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

        if kind == "write_to_array":
            reads |= writes
        inputs = {slot: [current(name) for name in names] for slot, names in reads.items()}
        if kind == "fetch" and len(reads.get("X", ())) == 1:
            attributes["name"], writes = reads["X"][0], {}
        outputs = {slot: [Value(self._declared(n)) for n in writes[slot]] for slot in writes}
        legacy = LegacyOp(kind, inputs, outputs, attributes, regions, release=self._release)
        operations = translate(legacy)
        # Translation drops results that only gradients use, such as XShape.
        kept = {result for operation in operations for result in operation.results}
        for operation in operations:
            is_copy = (
                operation.name == "pd_op.assign" and {*operation.operands} <= self._placeholders
            )
            if is_copy or _is_placeholder(operation):
                self._placeholders.update(operation.results)
        for slot, names in writes.items() if kind != "write_to_array" else ():
            for name, value in zip(names, outputs[slot], strict=True):
                scope[name] = value if value in kept else None
        return operations
