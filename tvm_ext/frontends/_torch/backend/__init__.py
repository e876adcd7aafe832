"""The backend `"tvm_ext"` of `torch.compile`, which PyTorch finds through an entry point.

Dynamo's graph -> AOTAutograd, with `_decompositions` -> a forward and a backward graph
-> `_rewrites` -> `_partition` -> for each part of ours, `_source` -> a `Model`, in `_part`
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd

from ....errors import InvalidValueError
from ._decompositions import decompositions
from ._options import Options
from ._part import with_our_parts
from ._partition import FROZEN
from ._rewrites import respell_scalars, restore_products


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile a graph of Dynamo's. `options` are the fields of `Options`."""
    if mode is not None:
        raise InvalidValueError(f"mode is {mode!r}, but this backend has only options")
    chosen = Options.of(options or {})

    def compile_pass(graph: torch.fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        respell_scalars(graph)
        restore_products(graph)
        return make_boxed_func(with_our_parts(graph, chosen))

    def compile_inference(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        if chosen.freezing:
            _freeze(graph)
        return compile_pass(graph, inputs)

    return aot_autograd(
        fw_compiler=compile_pass,
        inference_compiler=compile_inference,
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )(module, example_inputs)


def _freeze(module: torch.fx.GraphModule) -> None:
    """Mark the parameters and the buffers that the graph does not write to."""
    facts, inputs = (
        torch._guards.TracingContext.get().fw_metadata,
        module.graph.find_nodes(op="placeholder"),
    )
    for number in facts.static_input_indices:
        inputs[number].meta[FROZEN] = not facts.input_info[number].mutates_data
