"""A `jit` function inside PyTorch: a node of autograd, and one operator in a traced graph.

It is imported only once PyTorch is.
"""

import functools
import itertools
import uuid
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from tvm import te

from .._log import LOG, first_line
from ..autodiff import mapped
from ..errors import InvalidValueError, UnsupportedError
from ._agreement import agree
from ._arguments import describe, replace_arrays
from ._arrays import arrays_in, type_of
from ._results import arranged, to_torch
from ._shapes import Pattern, evaluated_with
from ._trace import flattened


class Bound(NamedTuple):
    """A call with all but its tensors. An empty array keeps the place of each."""

    function: Any  # what `jit` gave
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def given(self, tensors: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        return replace_arrays((self.args, self.kwargs), iter(tensors))

    def run(self, tensors: Sequence[torch.Tensor]) -> Any:
        return self.function.run(*self.given([x.detach() for x in tensors]))

    def compute(self, *tensors: te.Tensor) -> list[te.Tensor]:
        args, kwargs = self.given(tensors)
        return flattened(self.function.body.function(*args, **kwargs), tensors)[0]

    def backward(
        self, tensors: Sequence[torch.Tensor], needs: Sequence[bool], heads: Sequence[Any]
    ) -> list[torch.Tensor | None]:
        """It computes again what it needs of the forward pass, and can itself be differentiated."""
        args, kwargs = self.given(tensors)
        found = iter(self.function.pullback(tuple(needs), list(heads), *args, **kwargs))
        return [next(found) if is_needed else None for is_needed in needs]


def is_recorded(x: torch.Tensor) -> bool:
    """Whether PyTorch must be told of a call on `x`."""
    return (x.requires_grad and torch.is_grad_enabled()) or _is_traced(x)


def _is_traced(x: torch.Tensor) -> bool:
    return type(x) is not torch.Tensor and is_fake(x)


def about_to_write(name: str, out: torch.Tensor) -> torch.Tensor:
    if is_recorded(out):
        raise InvalidValueError(f"{name} requires a gradient: write to it under torch.no_grad()")
    if out.is_neg():
        raise InvalidValueError(f"{name} is a lazily negated view, which cannot be written to")
    if not out.is_inference():  # or autograd would use the new value where it saved the old
        torch.autograd.graph.increment_version(out)
    return out.detach()


def recorded(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a call of which `is_recorded` holds for some tensor."""
    arrays = arrays_in((args, kwargs))
    tensors = [x if isinstance(x, torch.Tensor) else to_torch(np.array(x)) for x in arrays]
    bound = Bound(
        function, *replace_arrays(_plain((args, kwargs)), iter([np.empty(0)] * len(arrays)))
    )
    if any(map(_is_traced, tensors)):
        structure = function.traced(*bound.given(tensors)).structure
        return arranged(structure, torch.ops.tvm_ext.jit(tensors, _name_of(bound)))
    structures: list[Any] = []
    results = _Node.apply(bound, structures, *tensors)
    return arranged(structures[0], results)


def _plain(arguments: Any) -> Any:
    """With constants for PyTorch's symbolic numbers, so that it traces again for others."""
    kinds = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return mapped(lambda x: kinds[type(x)](x) if type(x) in kinds else x, arguments)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bound: Bound, structures: list[Any], *tensors: torch.Tensor) -> Any:
        results, numbers = bound.run(tensors), itertools.count()
        structures.append(mapped(lambda _: next(numbers), results))
        ctx.bound = bound
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return tuple(arrays_in(results))

    @staticmethod
    def backward(ctx: Any, *heads: Any) -> Any:
        return None, None, *ctx.bound.backward(ctx.saved_tensors, ctx.needs_input_grad[2:], heads)


# The calls that graphs refer to. A graph may outlive the function, so they stay for good.
_BOUND: dict[str, Bound] = {}
_NAMES: dict[Hashable, str] = {}


def _name_of(bound: Bound) -> str:
    """No other process has the same, so neither a saved graph nor a cache can mistake it."""
    key = bound.function, describe("arguments", (bound.args, bound.kwargs), [])
    fresh = f"{getattr(bound.function, '__name__', 'function')} {uuid.uuid4().hex}"
    _BOUND.setdefault(name := _NAMES.setdefault(key, fresh), bound)
    return name


def bound_of(name: str) -> Bound:
    if name not in _BOUND:
        raise UnsupportedError(
            f"the graph calls the jit function {name.rpartition(' ')[0]!r} of another process: "
            "export it again here, or save the model that compile_model makes of it"
        )
    return _BOUND[name]


@torch.library.custom_op("tvm_ext::jit", mutates_args=())
def _operator(tensors: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    return arrays_in(bound_of(name).run(tensors))


@_operator.register_fake
def _results_like(tensors: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    """A dynamic size stays so if the function takes a symbolic one, and is fixed otherwise."""
    bound = bound_of(name)
    if bound.function.is_pullback:
        (needs, _, *args), kwargs = bound.given(tensors)
        return [x.new_empty(x.shape) for x in itertools.compress(arrays_in((args, kwargs)), needs)]
    at = functools.partial(bound.function.traced, *bound.given(tensors))
    shapes, traced = tuple(type_of("", x).shape for x in tensors), at()
    sizes = {(n, axis): size for n, x in enumerate(tensors) for axis, size in enumerate(x.shape)}
    dynamic = {place: size for place, size in sizes.items() if isinstance(size, torch.SymInt)}
    try:
        general = at(Pattern(shapes, set(dynamic))) if dynamic else traced
        traced = general if dynamic and agree(general, traced, shapes) else traced
    except Exception as error:  # a function that needs static shapes may fail in any way
        LOG.info("%r stays static: on symbolic shapes, %s", bound.function, first_line(error))
    values: dict[Any, Any] = {}
    for (n, axis), size in dynamic.items():
        dim = traced.inputs[n].shape[axis]
        torch._check(
            size == (int(dim) if traced.pattern.is_exact else values.setdefault(dim, size))
        )
    extrema = torch.sym_min, torch.sym_max
    return [
        tensors[0].new_empty(
            [evaluated_with(dim, values, *extrema) for dim in x.shape],
            dtype=getattr(torch, str(x.dtype)),
        )
        for x in traced.outputs
    ]


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    tensors, ctx.name = inputs
    ctx.needs = [x.requires_grad for x in tensors]
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


_operator.register_autograd(
    lambda ctx, heads: (bound_of(ctx.name).backward(ctx.saved_tensors, ctx.needs, heads), None),
    setup_context=_save,
)
