"""Calling a function of tensors on placeholders."""

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from tvm import te

from .._lock import TRACING
from .._refusals import refusing
from .._tirkit import ALL_DTYPES, dtype_of
from ..autodiff import distinct, mapped
from ..errors import InvalidTypeError
from ..ops import CALLS, Call
from ._arguments import replace_arrays
from ._shapes import Pattern, Shapes, evaluate

ArrayType = tuple[tuple[int, ...], np.dtype]
Structure: TypeAlias = Any  # a result's number, or tuples, lists and dicts of those


class Trace(NamedTuple):
    pattern: Pattern
    inputs: list[te.Tensor]
    outputs: list[te.Tensor]
    structure: Structure
    calls: list[Call]  # of our operators

    def output_types(self, shapes: Shapes, special: bool = False) -> list[ArrayType] | None:
        """The results' shapes and dtypes, or None if inputs of `shapes` do not fit the pattern."""
        values = self.pattern.match(shapes, special)
        if values is None:
            return None
        types = []
        for output in self.outputs:
            shape = evaluate(output.shape, values)
            if shape is None:
                return None
            types.append((shape, np.dtype(dtype_of(output))))
        return types


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    with contextlib.suppress(TypeError, ValueError):  # some callables have none
        return inspect.signature(function)
    return None


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    pattern: Pattern,
    dtypes: Sequence[str],
) -> Trace:
    """Call `function` with a placeholder, of the next shape and dtype, for each array."""
    inputs = [
        te.placeholder(shape, dtype, f"input{i}")
        for i, (shape, dtype) in enumerate(zip(pattern.shapes(), dtypes, strict=True))
    ]
    args, kwargs = replace_arrays((args, kwargs), iter(inputs))
    try:
        if (signature := signature_of(function)) is not None:
            signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidTypeError(f"{getattr(function, '__name__', 'function')}: {error}") from None
    calls: list[Call] = []
    context = contextvars.copy_context()
    context.run(CALLS.set, calls)
    with TRACING, refusing(getattr(function, "__name__", "function"), inputs):
        result = context.run(function, *args, **kwargs)
    return Trace(pattern, inputs, *flattened(result, inputs), calls)


def flattened(result: Any, inputs: Sequence[te.Tensor]) -> tuple[list[te.Tensor], Structure]:
    """The tensors in a function's result, each fit to be a kernel's argument, and their places."""
    outputs: list[te.Tensor] = []

    def number(output: Any) -> Structure:
        if isinstance(output, Sequence) and not isinstance(output, str | bytes) and len(output):
            return mapped(number, tuple(output))  # such as an array of TVM's
        if not isinstance(output, te.Tensor):
            kind = type(output).__name__
            raise InvalidTypeError(f"function must return a te.Tensor or several, not {kind}")
        if dtype_of(output) not in ALL_DTYPES:
            raise InvalidTypeError(f"function returns {dtype_of(output)}, which NumPy lacks")
        outputs.append(output)
        return len(outputs) - 1

    structure = mapped(number, tuple(result) if isinstance(result, list) else result)
    if not outputs:
        raise InvalidTypeError(f"function must return a te.Tensor or several, not {result!r}")
    return distinct(outputs, inputs), structure
