"""Compiling and calling the parts of a graph that are ours."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ...._log import LOG, first_line
from ...._threads import called_from_torch
from ...._tirkit import resolve_target
from ....errors import Error
from ....model import Model, compile_source
from ....runtime import to_torch
from .._table import example_of
from ._options import Options
from ._partition import FROZEN, REFUSED, partitioned
from ._source import GraphSource, inverse, memory_order, results_of

_MAX_FROZEN = 8  # sets of weights that one graph keeps code for, as Dynamo keeps graphs for a frame


def with_our_parts(module: torch.fx.GraphModule, options: Options) -> Callable[..., Any]:
    """`module` as a function in which all that we can convert is compiled, on its first call."""
    chain, names = partitioned(module)
    for name in names:
        part = _Part(getattr(chain, name), options)
        delattr(chain, name)
        setattr(chain, name, part)
    return chain.forward


def _array(x: Any, order: Sequence[int] | None) -> Any:
    if not isinstance(x, torch.Tensor):
        return np.array(x)
    x = x if order is None else x.permute(order)
    x = x if x.is_contiguous() else x.contiguous()
    return x.detach() if x.dtype is torch.bfloat16 else x.numpy(force=True)


def _unless_plain(order: list[int]) -> list[int] | None:
    return None if order == sorted(order) else order


class _Part:
    """Dynamo calls one graph with the weights of every module of a class, so each set gets code."""

    def __init__(self, module: torch.fx.GraphModule, options: Options) -> None:
        self._module, self._options = module, options
        inputs = list(enumerate(module.graph.find_nodes(op="placeholder")))
        self._frozen = [number for number, node in inputs if node.meta.get(FROZEN)]
        self._inputs = [
            (number, _unless_plain(memory_order(example_of(node))))
            for number, node in inputs
            if not node.meta.get(FROZEN)
        ]
        self._results = [
            inverse(memory_order(x)) if isinstance(x, torch.Tensor) else None
            for x in map(example_of, results_of(module))
        ]
        self._is_tuple = isinstance(module.graph.output_node().args[0], tuple | list)
        # By the weights' addresses. Each keeps its weights, so that no others take their place.
        self._models: dict[tuple[int, ...], tuple[Model, Any]] = {}
        self._instead: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        key = tuple([arguments[number].data_ptr() for number in self._frozen])
        if self._instead is None and key not in self._models:
            self._compile(key, {number: arguments[number].detach() for number in self._frozen})
        if self._instead is not None:
            return self._instead(*arguments)
        called_from_torch()
        made = self._models[key][0](*[_array(arguments[n], order) for n, order in self._inputs])
        results = [
            x.item() if order is None else to_torch(x.transpose(order))
            for x, order in zip(
                made if isinstance(made, tuple) else [made], self._results, strict=True
            )
        ]
        return tuple(results) if self._is_tuple else results[0]

    def _compile(self, key: tuple[int, ...], weights: dict[int, torch.Tensor]) -> None:
        if not self._results:  # it only asserts
            self._instead = self._module
            return
        source, options = GraphSource(self._module, weights), self._options
        try:
            model = compile_source(
                source,
                resolve_target("llvm"),
                options.database,
                None,
                torch.get_num_threads(),
                options.cache,
                options.precision,
            )
        except Error as error:
            if (node := source.failed_node) is None:
                names = ", ".join(source.operators())
                LOG.warning(
                    "a part of the graph stays in PyTorch (%s): %s", names, first_line(error)
                )
                self._instead = self._module
            else:
                call = node.args[0] if node.target is operator.getitem else node
                call.meta[REFUSED] = first_line(error)
                self._instead = with_our_parts(self._module, options)
            return
        self._models[key] = model, weights
        for oldest in list(self._models)[:-_MAX_FROZEN]:
            del self._models[oldest]
