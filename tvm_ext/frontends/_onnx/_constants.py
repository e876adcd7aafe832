"""Nodes whose operands are all small constants. TVM's converters need many of them as values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import tvm
from onnx.reference import ReferenceEvaluator
from tvm import relax

from ..._tirkit import ALL_DTYPES
from ...graph import array_of

_MAX_ELEMENTS = 256
# Those with which exporters compute shapes, axes, pads and scales. None makes a large result.
_FOLDED = frozenset(
    {
        *("Abs", "Add", "And", "Cast", "Ceil", "Concat", "Div", "Equal", "Floor", "Gather"),
        *("Greater", "Identity", "Less", "Max", "Min", "Mod", "Mul", "Neg", "Not", "Or"),
        *("Reciprocal", "ReduceProd", "Reshape", "Slice", "Split", "Sqrt", "Squeeze", "Sub"),
        *("Transpose", "Unsqueeze", "Where"),
    }
)


def _is_small(x: Any) -> bool:
    return isinstance(x, tvm.ir.GenericConst) and np.prod(x.value.shape) <= _MAX_ELEMENTS


def fold_constants(node: onnx.NodeProto, operands: Sequence[Any], opset: int) -> list[Any] | None:
    """The node's results, by ONNX's own definition of it."""
    given = {name: x for name, x in zip(node.input, operands, strict=True) if name}
    if node.op_type not in _FOLDED or not all(map(_is_small, given.values())):
        return None
    # Given a node alone, the evaluator takes the newest opset.
    value = onnx.helper.make_empty_tensor_value_info
    graph = onnx.helper.make_graph([node], "", [*map(value, given)], [*map(value, node.output)])
    evaluator = ReferenceEvaluator(graph, opsets={node.domain: opset, "": opset})
    results = evaluator.run(None, {name: array_of(x) for name, x in given.items()})
    arrays = [np.array(result) for result in results]
    if any(array.dtype.name not in ALL_DTYPES for array in arrays):
        return None
    return [relax.const(array, array.dtype.name) for array in arrays]
