"""A `.pt2` archive, rewritten without the parts that PyTorch would run.

`torch.export.load` unpickles the example inputs and some weights, loads AOTInductor's libraries,
evaluates the sizes and the guards as Python, and imports the modules that the types of the inputs
name. It also writes the graph's names into Python source. So only the graph and the plain tensors
are kept, and each text in them must have the form that `torch.export.save` gives it.
"""

import ast
import contextlib
import io
import json
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, NoReturn

from ..._files import ZIP_DAMAGE, Contents, check_not_impostor, check_zip, set_aside
from ...errors import Error, InvalidValueError, UnsupportedError

_GRAPH = "models/model.json"
_CONFIGS = {
    "data/weights/": "model_weights_config.json",
    "data/constants/": "model_constants_config.json",
}
_HEADERS = ("archive_format", "archive_version", ".data/version", "byteorder")
_NAME = re.compile(r"[\w.+:/ -]*")
_WORD = re.compile(r"[\w.+-]*")
_TARGET = re.compile(r"torch\.ops\.\w+\.\w+(\.\w+)?|(_operator|math)\.\w+|torch\.sym_\w+")
# PyTorch looks for a target only in `torch`, `math` and `operator`. `torch` imports `builtins`.
_ROUND = "torch.builtins.round"
# Text that PyTorch takes only as a value.
_VALUES = ("as_string", "as_strings")
# Their keys are the program's own names, and not those of fields.
_TABLES = re.compile(r"\w+_values|config")
_SIZE_SYNTAX = (ast.Expression, ast.Call, ast.keyword, ast.Name, ast.Load, ast.Constant)
_SIZE_SYNTAX += (ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop)  # type: ignore[assignment]
_SIZE_NAME = re.compile(r"[A-Z][A-Za-z]*|z?[su]f?\d+|zf\d+|floor|ceiling|true|false|oo|int_oo")


class Screened(NamedTuple):
    archive: Contents
    program: dict[str, Any]  # the graph's JSON, as it is in `archive`
    output_names: list[str]
    guards: list[str]
    keywords: list[str]  # the inputs whose places among `forward`'s parameters are not known


def _refuse(what: str, text: str) -> NoReturn:
    raise InvalidValueError(f"has {what} {text[:80]!r}, which PyTorch could run as code")


def _check_size(text: str) -> None:
    try:
        parts = list(ast.walk(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError):
        parts = [ast.Pass()]
    for part in parts:
        word = part.id if isinstance(part, ast.Name) else getattr(part, "value", None)
        is_word = not isinstance(word, str) or re.fullmatch(
            rf"{_SIZE_NAME.pattern}|[-+.\de]+", word
        )
        if not (isinstance(part, _SIZE_SYNTAX) and is_word):
            _refuse("the size", text)


def _cleaned(value: Any, key: str = "") -> Any:
    """A checked copy of JSON, with no metadata, and with every tensor on the CPU."""
    if key == "metadata" and isinstance(value, dict):
        return {}
    if key in ("device", "as_device") and isinstance(value, dict):
        return {"type": "cpu", "index": None}
    if isinstance(value, dict):
        is_table = _TABLES.fullmatch(key)
        return {
            _cleaned(k): _cleaned(item, "entry" if is_table else k) for k, item in value.items()
        }
    if isinstance(value, list):
        return [_cleaned(item, key) for item in value]
    if not isinstance(value, str) or key in _VALUES:
        return value
    if key == "expr_str":
        _check_size(value)
    elif key in ("target", "as_operator"):
        if value in ("builtins.round", _ROUND):
            return _ROUND
        if not _TARGET.fullmatch(value):
            _refuse("the operator", value)
    elif not (_NAME if key.endswith("_name") or not key else _WORD).fullmatch(value):
        _refuse("the name", value)
    return value


def _tree(kind: str, children: list[Any], context: str = "null") -> dict[str, Any]:
    return {"type": f"builtins.{kind}", "context": context, "children_spec": children}


def _output_names(out_spec: str, outputs: list[dict[str, Any]]) -> list[str]:
    """The keys of the dictionary that the model returned, and else the graph's own names."""
    tree = json.loads(out_spec)[1]
    keys = tree["context"] if tree["type"] and "tuple" not in tree["type"] else None
    keys = json.loads(keys) if isinstance(keys, str) and keys.startswith("[") else keys
    is_flat = all(child["type"] is None for child in tree["children_spec"])
    if not (is_flat and isinstance(keys, list) and len(keys) == len(outputs)):
        keys = [None] * len(outputs)
    return [
        key if isinstance(key, str) else output["as_tensor"]["name"]
        for key, output in zip(keys, outputs, strict=True)
        if "as_tensor" in output
    ]


def _give_results(graph: dict[str, Any]) -> None:
    """Make a block such as `with torch.no_grad()` that only writes in place give an operand back.

    PyTorch cannot load one that has no result.
    """
    for number, node in enumerate(graph["nodes"]):
        for inner in (
            x["arg"]["as_graph"]["graph"] for x in node["inputs"] if "as_graph" in x["arg"]
        ):
            _give_results(inner)
            tensors = [x for x in inner["inputs"] if "as_tensor" in x]
            if tensors and not inner["outputs"] and ".wrap_with_" in node["target"]:
                name, own = f"unused_result_{number}", tensors[0]["as_tensor"]["name"]
                graph["tensor_values"][name] = inner["tensor_values"][own]
                inner["outputs"], node["outputs"] = tensors[:1], [{"as_tensor": {"name": name}}]
                node["is_hop_single_tensor_return"] = False


def _leaves(tree: dict[str, Any]) -> int:
    return 1 if tree["type"] is None else sum(map(_leaves, tree["children_spec"]))


def _keywords(module: dict[str, Any]) -> list[str]:
    """The inputs that were exported as keywords, if several were: a file keeps the call's order."""
    in_spec = json.loads(module["module_call_graph"][0]["signature"]["in_spec"])
    positional, named = in_spec[1]["children_spec"]
    specs = [
        x for x in module["signature"]["input_specs"] if x.keys() & {"user_input", "constant_input"}
    ]
    rest, groups = specs[_leaves(positional) :], []
    for count in map(_leaves, named["children_spec"]):
        given, rest = (
            [x["user_input"]["arg"] for x in rest[:count] if "user_input" in x],
            rest[count:],
        )
        groups.append([x["as_tensor"]["name"] for x in given if "as_tensor" in x])
    return [name for group in groups for name in group] if sum(map(bool, groups)) > 1 else []


def _flatten(module: dict[str, Any]) -> list[str]:
    """Make the program take and give flat tuples of tensors, and return its outputs' names.

    An input that is no tensor was traced as a constant, and nothing reads it.
    """
    graph, signature = module["graph"], module["signature"]
    counts, given = {}, []
    for side in ("input", "output"):
        pairs = list(zip(graph[f"{side}s"], signature[f"{side}_specs"], strict=True))
        given = [value for value, spec in pairs if f"user_{side}" in spec]
        if others := {kind for value in given for kind in value} - {"as_tensor", "as_none"}:
            raise UnsupportedError(f"an {side} is a {min(others)[3:]}, and not a tensor")
        kept = [(v, spec) for v, spec in pairs if not ("constant_input" in spec or "as_none" in v)]
        graph[f"{side}s"], signature[f"{side}_specs"] = [v for v, _ in kept], [s for _, s in kept]
        counts[side] = sum("as_tensor" in value for value in given)
    names = _output_names(module["module_call_graph"][0]["signature"]["out_spec"], given)
    module["module_call_graph"], module["treespec_namedtuple_fields"] = [], {}
    module.update(_cleaned(module))
    leaf: dict[str, Any] = {"type": None, "context": None, "children_spec": []}
    arguments = _tree("tuple", [_tree("tuple", [leaf] * counts["input"]), _tree("dict", [], "[]")])
    call = {
        "inputs": [],
        "outputs": [],
        "in_spec": json.dumps([1, arguments]),
        "out_spec": json.dumps([1, _tree("tuple", [leaf] * counts["output"])]),
    }
    module["module_call_graph"] = [{"fqn": "", "signature": call}]
    return names


def _rewritten(archive: zipfile.ZipFile) -> Screened:
    check_zip(archive)
    root = next((n for n in archive.namelist() if n.endswith("/archive_format")), "")
    root = root.removesuffix("archive_format")
    names = {name.removeprefix(root) for name in archive.namelist()}
    if not {_GRAPH, *(folder + name for folder, name in _CONFIGS.items())} <= names:
        raise UnsupportedError(
            "is not what torch.export.save writes in PyTorch 2.9 or later. Older files, and those "
            "of torch.save, TorchScript and AOTInductor, hold pickles or code, which we do not run"
        )
    program = json.loads(archive.read(root + _GRAPH))
    guards, module = program.pop("guards_code", []), program.pop("graph_module")
    # A derived size's range follows from its root's, and PyTorch fails on it after a load.
    ranges = {k: v for k, v in program.pop("range_constraints").items() if k.isidentifier()}
    _give_results(module["graph"])
    keywords, output_names = _keywords(module), _flatten(module)
    for size in ranges:
        _check_size(size)
    program = {**_cleaned(program), "graph_module": module, "range_constraints": ranges}
    texts = {_GRAPH: json.dumps(program), "data/sample_inputs/model.pt": ""}
    tensors: set[str] = set()
    for folder, name in _CONFIGS.items():
        config = _cleaned(json.loads(archive.read(root + folder + name)))
        texts[folder + name] = json.dumps(config)
        for weight, entry in config["config"].items():
            if entry["use_pickle"] or not re.fullmatch(r"(weight|tensor)_\d+", entry["path_name"]):
                raise UnsupportedError(
                    f"holds {weight!r} as a pickle, which loading would run as code. Only plain "
                    "tensors are read: export the model without tensor subclasses or custom objects"
                )
            tensors.add(folder + entry["path_name"])
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as new:
        for name in [*(name for name in _HEADERS if name in names), *texts, *sorted(tensors)]:
            contents = texts[name] if name in texts else archive.read(root + name)
            new.writestr(zipfile.ZipInfo(f"model/{name}"), contents)
    return Screened(set_aside(lambda: [copy.getvalue()]), program, output_names, guards, keywords)


@contextlib.contextmanager
def refusing_damage() -> Iterator[None]:
    """Make a refusal of whatever fails on an archive or on JSON of another form."""
    try:
        yield
    except Error:
        raise
    except (AttributeError, LookupError, TypeError, *ZIP_DAMAGE) as error:
        raise InvalidValueError(
            f"is truncated, or is not a file of torch.export.save: {type(error).__name__}: {error}"
        ) from None


def screened(file: IO[bytes]) -> Screened:
    file.seek(0)
    if not (head := file.read(32)).startswith(b"\x80"):  # a pickle, but not one of Paddle's
        check_not_impostor(head)
    with refusing_damage(), zipfile.ZipFile(file) as archive:
        return _rewritten(archive)
