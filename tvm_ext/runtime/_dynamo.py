"""Calling a `jit` function where Dynamo, the tracer of `torch.compile`, may be watching.

Dynamo must not look inside. It is imported only once Dynamo is.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ._arrays import arrays_in
from ._jit import FUNCTIONS

_STRUCTURES: dict[int, Any] = {}
_KINDS: dict[str, Any] = {}  # of containers, by name


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        has_tensor = any(isinstance(x, torch.Tensor) for x in tree_leaves((args, kwargs)))
        if has_tensor and "out" not in kwargs and _takes_only_arguments(function.number):
            results = _in_graph(function.number, args, kwargs)
            return _filled(_latest_structure(function.number), iter(results))
    return _apart(function, args, kwargs)


@torch.compiler.assume_constant_result
def _takes_only_arguments(number: int) -> bool:
    """Dynamo would not know that an array of the function's closure is an operand."""
    return not FUNCTIONS[number].body.state.arrays()


@torch.compiler.allow_in_graph
def _in_graph(number: int, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A node of the graph may give a list of tensors, but no dict."""
    results = FUNCTIONS[number].run(args, kwargs)
    if torch.compiler.is_compiling():
        _STRUCTURES[number] = _as_tuples(results)
    return arrays_in(results)


@torch.compiler.assume_constant_result
def _latest_structure(number: int) -> Any:
    """Dynamo, which traces one frame at a time, has just run `_in_graph` to find its results."""
    return _STRUCTURES[number]


def _as_tuples(results: Any) -> Any:
    """How `results` nest, in the only containers that Dynamo takes for constants."""
    if not isinstance(results, dict | list | tuple):
        return None
    keys = tuple(results) if isinstance(results, dict) else ()
    items = results.values() if isinstance(results, dict) else results
    _KINDS[repr(type(results))] = type(results)
    return repr(type(results)), keys, tuple(map(_as_tuples, items))


def _filled(structure: Any, results: Iterator[Any]) -> Any:
    if structure is None:
        return next(results)
    name, keys, parts = structure
    kind, items = _KINDS[name], [_filled(part, results) for part in parts]
    if hasattr(kind, "_fields"):
        return kind(*items)
    return dict(zip(keys, items, strict=True)) if keys else kind(items)


@torch.compiler.disable
def _apart(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return function.run(args, kwargs)
