"""The `.json` file of Paddle 3: PIR, with its keys and dialect names shortened."""

import json
import math
import reprlib
from typing import Any, TypeVar

from ...errors import InvalidValueError, UnsupportedError
from ..ir import (
    DTYPES,
    NULL,
    Block,
    OpaqueType,
    Operation,
    Symbol,
    TensorArrayType,
    TensorType,
    Type,
    Value,
    VectorType,
    check_nesting,
)

# Paddle 3.3 writes 4. So far, a new version has widened attributes or added some with defaults.
NEWEST_VERSION = 4

_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "pd_dist"}
ELEMENT_TYPES = {f"0.t_{short}": name for name, short in DTYPES.items()} | {
    "0.t_bool": "bool",
    "0.t_ui8": "uint8",
}
_NON_FINITE = {"NAN": math.nan, "INF": math.inf, "-INF": -math.inf}
_PLACES = {0: "undefined", 1: "cpu", 2: "gpu", 3: "gpu_pinned", 4: "xpu"}
# A parameter's attributes are saved by position, under these two keys.
_PARAMETER_FLAGS = {
    "A": ("is_distributed", "is_parameter", "need_clip"),
    "OA": ("persistable", "stop_gradient", "trainable"),
}

_T = TypeVar("_T")


def read(data: bytes) -> Block:
    """The top block of the program in `data`."""
    try:
        root = json.loads(data)
    except RecursionError:
        raise InvalidValueError("is JSON whose nesting is too deep for a program") from None
    except ValueError as error:
        raise InvalidValueError(f"is truncated, or is not JSON: {error}") from None
    header = root.get("base_code") if isinstance(root, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise InvalidValueError('is JSON, but not a Paddle program: it has no magic "pir"')
    version = _get(header, "version", int)
    if not 0 <= version <= NEWEST_VERSION:
        raise UnsupportedError(
            f"has PIR version {version}; tvm_ext reads versions up to {NEWEST_VERSION}"
        )
    regions = _Reader().regions(_get(root, "program", dict), 0)
    if [len(region) for region in regions] != [1]:
        raise InvalidValueError("is malformed: a program must have one region of one block")
    return regions[0][0]


def _expect(value: Any, kind: type[_T], what: str) -> _T:
    # An editor may write 1.0 as 1.
    if kind is float and type(value) is int and abs(value) < 2**1023:
        value = float(value)
    too_large = type(value) is int and not -(2**63) <= value < 2**64
    if too_large or type(value) is not kind:
        raise InvalidValueError(
            f"is malformed: {what} should be of type {kind.__name__}, not {reprlib.repr(value)}"
        )
    return value


def _get(node: Any, key: str | int, kind: type[_T]) -> _T:
    """`node[key]`, which must be there and be a `kind`."""
    _expect(node, dict if isinstance(key, str) else list, f"what holds item {key!r}")
    try:
        return _expect(node[key], kind, f"item {key!r}")
    except LookupError:
        raise InvalidValueError(
            f"is malformed: item {key!r} is missing from {reprlib.repr(node)}"
        ) from None


def _optional_list(node: dict[str, Any], key: str) -> list[Any]:
    return _get(node, key, list) if key in node else []


def _integers(node: Any, key: str | int) -> tuple[int, ...]:
    return tuple(_expect(item, int, "an extent") for item in _get(node, key, list))


def _full_name(short: str) -> str:
    dialect, dot, name = short.partition(".")
    return _DIALECTS.get(dialect, dialect) + dot + name


def _type(node: Any, depth: int) -> Type:
    check_nesting(depth)
    tag = _get(node, "#", str)
    if tag == "0.t_dtensor":
        data = _get(node, "D", list)
        element = _get(_get(data, 0, dict), "#", str)
        if element not in ELEMENT_TYPES:
            return OpaqueType(f"tensor<{_full_name(element)}>")
        # As in a .pdmodel, shape inference may have done arithmetic on -1.
        shape = tuple(max(extent, -1) for extent in _integers(data, 1))
        return TensorType(shape, ELEMENT_TYPES[element], len(_get(data, 3, list)))
    if tag == "0.t_vec":
        return VectorType(tuple(_type(item, depth + 1) for item in _get(node, "D", list)))
    if tag == "1.t_dense_tensor_array":
        element = _get(_get(_get(node, "D", list), 0, dict), "#", str)
        # Paddle may leave the element type undefined.
        return TensorArrayType(ELEMENT_TYPES.get(element, "float32"))
    return NULL if tag == "NULL" else OpaqueType(_full_name(tag).replace(".t_", ".", 1))


def _scalar(data: list[Any]) -> Any:
    dtype = _get(data, 0, str)
    if dtype.startswith("complex"):
        return complex(_get(data, 1, float), _get(data, 2, float))
    return _get(data, 1, bool if dtype == "bool" else int if "int" in dtype else float)


def _attribute(node: Any, depth: int) -> Any:
    check_nesting(depth)
    match _get(node, "#", str):
        case "0.a_bool":
            return _get(node, "D", bool)
        case "0.a_i32" | "0.a_i64" | "0.a_index":
            return _get(node, "D", int)
        case "0.a_f32" | "0.a_f64":
            special = _get(node, "VD", str).upper() if "VD" in node else None
            return _NON_FINITE[special] if special in _NON_FINITE else _get(node, "D", float)
        case "0.a_c64" | "0.a_c128":
            return _scalar(["complex", *_get(node, "D", list)])
        case "0.a_str" | "0.a_tensorname":
            return _get(node, "D", str)
        case "0.a_array":
            return tuple(_attribute(item, depth + 1) for item in _get(node, "D", list))
        case "0.a_type":
            return _type(_get(node, "D", dict), depth + 1)
        case "1.a_intarray":
            return _integers(node, "D")
        case "1.a_scalar":
            return _scalar(_get(node, "D", list))
        case "1.a_dtype" | "1.a_layout":
            return Symbol(_get(node, "D", str).removesuffix("(ALL_DTYPE)"))
        case "1.a_place":
            data = _get(node, "D", list)
            device = _PLACES.get(_get(data, 0, int)) or _get(data, 2, str)
            index = "" if device in ("cpu", "gpu_pinned") else f":{_get(data, 1, int)}"
            return Symbol(f"Place({device}{index})")
        case "NULL":
            return None
        case tag:
            # Enough to print the program. No converter takes such a value for a real one.
            return OpaqueType(f"<{_full_name(tag)}>")


def _attributes(node: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    attributes: dict[str, Any] = {}
    for key in keys:
        for entry in _optional_list(node, key):
            name = _get(entry, "N", str)
            value = _attribute(_get(entry, "AT", dict), 0)
            if attributes.setdefault(name, value) is not value and attributes[name] != value:
                raise InvalidValueError(f"is malformed: attribute {name!r} has two values")
    return attributes


class _Reader:
    """Turns the numbers by which the file refers to values into `Value`s."""

    def __init__(self) -> None:
        self._values: dict[int, Value | None] = {0: None}

    def regions(self, node: dict[str, Any], depth: int) -> list[list[Block]]:
        return [
            [self._block(block, depth) for block in _get(region, "blocks", list)]
            for region in _optional_list(node, "regions")
        ]

    def _block(self, node: Any, depth: int) -> Block:
        check_nesting(depth)
        operations = _get(node, "ops", list)
        declared = _optional_list(node, "args") + _optional_list(node, "kwargs")
        arguments = [self._define(argument, "#") for argument in declared]
        return Block([self._operation(op, depth) for op in operations], arguments)

    def _define(self, node: Any, key: str) -> Value:
        number, value = _get(node, key, int), Value(_type(_get(node, "TT", dict), 0))
        if number == 0:  # an optional result that is absent
            return value
        if self._values.setdefault(number, value) is not value:
            raise InvalidValueError(f"is malformed: value {number} is defined twice")
        return value

    def _use(self, node: Any, user: str) -> Value | None:
        number = _get(node, "%", int)
        if number not in self._values:
            raise InvalidValueError(f"is malformed: {user!r} uses the undefined value {number}")
        return self._values[number]

    def _operation(self, node: Any, depth: int) -> Operation:
        name = _full_name(_get(node, "#", str))
        if name == "p":
            return self._parameter(node)
        operands = [self._use(operand, name) for operand in _get(node, "I", list)]
        results = [self._define(result, "%") for result in _get(node, "O", list)]
        attributes = _attributes(node, ("A", "OA", "DA", "QA"))
        return Operation(name, operands, results, attributes, self.regions(node, depth + 1))

    def _parameter(self, node: dict[str, Any]) -> Operation:
        attributes = _attributes(node, ("DA", "QA"))
        attributes["parameter_name"] = _get(_get(node, "A", list), 3, str)
        for key, names in _PARAMETER_FLAGS.items():
            for name, flag in zip(names, _optional_list(node, key), strict=False):
                attributes[name] = (bool(flag),)
        result = self._define(_get(node, "O", dict), "%")
        return Operation("builtin.parameter", (), [result], attributes)
