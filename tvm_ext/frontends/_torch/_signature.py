"""A program's inputs, and the sizes that it was exported for, read from its JSON."""

import ast
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import UnsupportedError
from ...model import Term
from .._source import Input

# By their numbers in the schema of torch.export.
_DTYPES = {
    **dict(enumerate(("uint8", "int8", "int16", "int32", "int64"), 1)),
    **dict(enumerate(("float16", "float32", "float64"), 6)),
    **{12: "bool", 13: "bfloat16", 28: "uint16"},
}
_SIGNS: dict[Any, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.And: "and", ast.Or: "or", ast.BitAnd: "and", ast.BitOr: "or", ast.Pow: "**"},
}
_FUNCTIONS = {
    **{name: name for name in ("min", "max", "abs", "floor", "ceil", "trunc", "round", "sqrt")},
    **{"sym_min": "min", "sym_max": "max", "sym_int": "trunc", "_sym_sqrt": "sqrt", "int": "trunc"},
    **{"sym_float": "float", "float": "float", "sym_not": "not", "Add": "+", "Mul": "*"},
}
_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
_SIZE = re.compile(r"L(\[[^]]*\](?:\[[^]]*\]|\.\w+)*)\.size\(\)\[(\d+)\]")
_KEY = re.compile(r"\['?([^]]*?)'?\]|\.(\w+)")
_LAYOUT = re.compile(r"\.(stride|storage_offset)\(\)")  # no result depends on it


def _dim(size: dict[str, Any]) -> int | str:
    """A derived size is named by its formula, such as `Mul(2, s0)`."""
    if "as_int" in size:
        return int(size["as_int"])
    text = re.sub(r"Integer\((-?\d+)\)", r"\1", _SYMBOL.sub(r"\1", size["as_expr"]["expr_str"]))
    return int(text) if text.isdecimal() else text


def inputs_of(program: Mapping[str, Any]) -> dict[str, Input]:
    module, inputs = program["graph_module"], {}
    for spec in module["signature"]["input_specs"]:
        if "user_input" in spec:
            name = spec["user_input"]["arg"]["as_tensor"]["name"]
            tensor = module["graph"]["tensor_values"][name]
            dtype = _DTYPES.get(tensor["dtype"], f"number {tensor['dtype']} of PyTorch's")
            inputs[name] = Input(tuple(map(_dim, tensor["sizes"])), dtype)
    return inputs


def _term(node: ast.AST, sizes: Mapping[str, Term]) -> Term:
    """Raises `KeyError` for what a term cannot say."""
    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.Name(name):
            return sizes[name]
        case ast.UnaryOp(ast.USub(), operand):
            return ["-", 0, _term(operand, sizes)]
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            return [_SIGNS[type(sign)], _term(left, sizes), _term(right, sizes)]
        case ast.BoolOp(sign, operands):
            return [_SIGNS[type(sign)], *(_term(x, sizes) for x in operands)]
        case ast.UnaryOp(ast.Not(), operand):
            return ["not", _term(operand, sizes)]
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [first, *others]):
            terms = [_term(x, sizes) for x in (first, *others)]
            if not others:
                return [_FUNCTIONS[name], *terms]
            return functools.reduce(lambda *pair: [_FUNCTIONS[name], *pair], terms)
        case ast.IfExp(test, yes, no):
            return ["if", *(_term(x, sizes) for x in (test, yes, no))]
        case ast.Compare(left, signs, rights):
            steps = zip([left, *rights], signs, rights, strict=False)
            return ["and", *(_term(ast.Compare(a, [sign], [b]), sizes) for a, sign, b in steps)]
    raise KeyError(type(node).__name__)


def conditions_of(
    program: Mapping[str, Any], inputs: Mapping[str, Input], guards: Sequence[str]
) -> list[Term]:
    """What tracing assumed of the sizes. The graph may be wrong for any others."""
    places = [
        (dim, ["size", name, i]) for name, x in inputs.items() for i, dim in enumerate(x.dims)
    ]
    sizes = {dim: place for dim, place in places[::-1] if isinstance(dim, str)}
    conditions: list[Term] = []
    for symbol, limits in program["range_constraints"].items():
        low, high = limits.get("min_val"), limits.get("max_val")
        if symbol in sizes:  # a lower limit of 2 only says that 0 and 1 were not traced
            conditions += [[">=", sizes[symbol], low]] if low is not None and low > 2 else []
            conditions += [["<=", sizes[symbol], high]] if high is not None else []
    texts = [text for text in map(str, guards) if not _LAYOUT.search(text)]
    texts += [
        f"L[{name!r}].size()[{i}] == {dim}" for dim, (_, name, i) in places if "(" in str(dim)
    ]
    numbered = {str(place[1:]): f"size{number}" for number, (_, place) in enumerate(places)}
    sizes |= {f"size{number}": place for number, (_, place) in enumerate(places)}

    def variable(found: re.Match[str]) -> str:
        # The input at L['a'][0] is called a_0.
        words = [re.sub(r"\W", "_", "".join(x)).lower() for x in _KEY.findall(found[1])]
        # A keyword that `**kwargs` took has only its own name.
        keys = [str(["_".join(words[first:]), int(found[2])]) for first in (0, 1)]
        return next((numbered[key] for key in keys if key in numbered), "unknown")

    for text in texts:
        try:
            conditions.append(_term(ast.parse(_SIZE.sub(variable, text), mode="eval").body, sizes))
        except (KeyError, SyntaxError, ValueError, RecursionError):
            raise UnsupportedError(
                f"the program holds only if {text[:200]!r}, which cannot be checked. Export it "
                "with those sizes fixed"
            ) from None
    return list({repr(condition): condition for condition in conditions}.values())
