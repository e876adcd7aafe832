"""Whether a program may write to an input or a buffer, judged from its JSON.

Only decomposing it tells for sure, and that takes longer than loading a model from the cache.
"""

import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._source import require

_IN_PLACE = re.compile(r"torch\.ops\.\w+\.(\w*[^_]_|__i\w+__|\w+(?=\.\w*out$))(\.\w+)?")
# These may give their operand itself, though their schemas do not say so.
_PASS_ON = re.compile(r"torch\.ops\.aten\.(\w*dropout|type_as|_unsafe_view|atleast_\dd)\.\w+")
_TRAINING = ("training", "use_input_stats")  # with which a norm updates its statistics


def _tensors(value: Any) -> Iterator[str]:
    """The names of the tensors in an argument."""
    if isinstance(value, list):
        yield from (name for item in value for name in _tensors(item))
    elif isinstance(value, dict) and "as_graph" not in value:
        yield from [value["name"]] if value.keys() == {"name"} else _tensors(list(value.values()))


def _subgraphs(node: Mapping[str, Any]) -> list[Any]:
    return [x["arg"]["as_graph"]["graph"] for x in node["inputs"] if "as_graph" in x["arg"]]


def _trains(node: Mapping[str, Any]) -> bool:
    return any(x["name"] in _TRAINING and x["arg"].get("as_bool") for x in node["inputs"])


def _has_writes(graph: Mapping[str, Any]) -> bool:
    return any(
        _IN_PLACE.fullmatch(node["target"])
        or _trains(node)
        or any(map(_has_writes, _subgraphs(node)))
        for node in graph["nodes"]
    )


def _writes_to_inputs(graph: Mapping[str, Any]) -> bool:
    torch, shared = require("torch"), set(_tensors(graph["inputs"]))
    for node in graph["nodes"]:
        used = {x["name"] for x in node["inputs"] if shared.intersection(_tensors(x["arg"]))}
        if not used or not node["target"].startswith("torch.ops."):
            continue
        if subgraphs := _subgraphs(node):
            writes, aliases = any(map(_writes_to_inputs, subgraphs)), True
        else:
            try:
                schema = operator.attrgetter(node["target"].removeprefix("torch."))(torch)._schema
            except AttributeError:  # which loading the program will explain
                return True
            views = [x.alias_info for x in schema.arguments if x.name in used and x.alias_info]
            writes = any(x.is_write for x in views) or (_trains(node) and "running_mean" in used)
            aliases = bool(views or _PASS_ON.fullmatch(node["target"]))
        if writes:
            return True
        shared.update(_tensors(node["outputs"]) if aliases else ())
    return False


def may_write(program: Mapping[str, Any]) -> bool:
    """It needs PyTorch only if the program has an operator that works in place."""
    module = program["graph_module"]
    if any("user_output" not in spec for spec in module["signature"]["output_specs"]):
        return True
    return _has_writes(module["graph"]) and _writes_to_inputs(module["graph"])
