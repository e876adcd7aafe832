"""Operations, converted one after another. A region goes through here as the program does."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from tvm import relax

from ..._tirkit import is_unwieldy
from ...errors import Error, InvalidValueError
from ...graph import constant
from ..ir import Operation, TensorType, Value
from ..ir.printer import escape
from ..ir.types import check_extents
from . import registry
from .context import Context, check_dtype, has_lod, label, with_shape
from .registry import TensorArray
from .scope import Scope


def convert_operations(scope: Scope, operations: Iterable[Operation]) -> None:
    """A refusal names its operation."""
    for op in operations:
        try:
            with np.errstate(all="ignore"):  # constants overflow silently, as kernels do
                _convert(scope, op)
        except Error as error:
            raise type(error)(f"{label(op)}: {error}") from error
        except Exception as error:
            # Relax's type inference is what checks most operands, and it raises many classes.
            reason = escape(str(error).strip().partition("\n")[0])
            raise InvalidValueError(f"{label(op)}: {type(error).__name__}: {reason}") from error


def _convert(scope: Scope, op: Operation) -> None:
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
    context = Context(scope, op)
    operands = [scope[value] for value in op.operands]
    if op.name == "pd_op.assign" and op.results and op.operands and operands[0] is None:
        scope[op.results[0]] = None
        return
    returned = converter(context, op, operands)
    results = returned if isinstance(returned, tuple) else (returned,)
    lod = next((scope.lods[value] for value in op.operands if value in scope.lods), None)
    for value, result in zip(op.results, results, strict=False):
        if result is not None or op.regions:
            scope[value] = _bind(context, result, value)
            if lod is not None and has_lod(value):
                scope.lods[value] = lod


def _bind(context: Context, result: Any, value: Value) -> Any:
    if result is None or isinstance(result, TensorArray):
        return result
    if isinstance(result, list):
        return [context.emit(item) for item in result]
    result = _within_limits(context, context.emit(result))
    # Before Paddle 2.5 there were no 0-D tensors: what is now a scalar had the shape [1].
    if isinstance(value.type, TensorType) and value.type.shape == (1,) and result.ty.ndim == 0:
        return context.emit(relax.op.reshape(result, [1]))
    return result


def _within_limits(context: Context, x: relax.Expr) -> relax.Expr:
    """`x`, refused if it is too large, and with a variable for each extent that is unwieldy."""
    if not isinstance(getattr(x.ty, "shape", None), relax.ShapeExpr):
        return x
    shape = context.shape(x)
    check_extents([n if isinstance(n, int) else -1 for n in shape])
    if not any(map(is_unwieldy, shape)):
        return x
    return with_shape(context, x, context.new_shape(shape, "the result"))
