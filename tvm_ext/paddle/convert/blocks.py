"""Operations, converted one after another. A region goes through here as the program does."""

from collections.abc import Iterable
from typing import Any

from tvm import relax

from ... import lowering
from ...errors import InvalidValueError
from ...graph import constant
from ...lowering import TensorArray, Term, check_dtype
from ..ir import Operation, TensorType, Value
from . import registry
from .context import Context, has_lod


def convert_operations(ctx: Context, operations: Iterable[Operation]) -> None:
    """A refusal names its operation."""
    for op in operations:
        with ctx.converting(op):
            _convert(ctx, op)


def _convert(ctx: Context, op: Operation) -> None:
    scope = ctx.scope
    if (name := op.weight_name) is not None:
        if name not in scope.facts.weights:
            raise InvalidValueError(f"weight {name!r} was not loaded")
        array = scope.facts.weights[name]
        scope[op.results[0]] = constant(array, check_dtype(array.dtype.name))
        return
    if op.name == "builtin.parameter":  # which is not saved, such as a dropout's state
        scope[op.results[0]] = None
    if (converter := registry.converter_of(op)) is None:
        return
    operands = [scope[value] for value in op.operands]
    if op.name == "pd_op.assign" and op.results and op.operands and operands[0] is None:
        scope[op.results[0]] = None
        return
    returned = converter(ctx, op, operands)
    results = returned if isinstance(returned, tuple) else (returned,)
    lod = next((scope.lods[value] for value in op.operands if value in scope.lods), None)
    for value, result in zip(op.results, results, strict=False):
        if result is not None or op.regions:
            scope[value] = _bind(ctx, result, value)
            if lod is not None and has_lod(value):
                scope.lods[value] = lod


def _bind(ctx: Context, result: Any, value: Value) -> Any:
    if result is None or isinstance(result, TensorArray):
        return result
    if isinstance(result, list):
        return [ctx.emit(item) for item in result]
    result = lowering.within_limits(Term(ctx, result)).expr
    # Before Paddle 2.5 there were no 0-D tensors: what is now a scalar had the shape [1].
    if isinstance(value.type, TensorType) and value.type.shape == (1,) and result.ty.ndim == 0:
        return ctx.emit(relax.op.reshape(result, [1]))
    return result
