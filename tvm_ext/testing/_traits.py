"""What a compute does with its inputs, which decides the values that it must be right for."""

from typing import Any, NamedTuple

import tvm
from tvm import te, tirx

from .._tirkit import FLOATS, callee_of, dtype_of, find, upstream
from ..runtime import Trace


class Traits(NamedTuple):
    reduces: bool  # a result may depend on many elements
    multiplies: bool  # it may multiply or divide two values of the data
    is_elementwise: bool  # it does not reduce, and reads each input only where it writes


def _is_product(node: Any) -> bool:
    if isinstance(node, tvm.ir.Call):
        return callee_of(node).endswith("pow")
    operands = (node.a, node.b) if isinstance(node, tirx.Mul) else (node.b,)
    return dtype_of(node) in FLOATS and all(
        find(x, (tvm.ir.TensorLoad, tirx.Var)) for x in operands
    )


def _reads_in_place(op: te.ComputeOp) -> bool:
    own = [axis.var for axis in op.axis]
    return all(
        len(load.indices) == len(own)
        and all(
            a.same_as(b) or isinstance(a, tirx.IntImm)
            for a, b in zip(load.indices, own, strict=True)
        )
        for load in find(op.body, tvm.ir.TensorLoad)
    )


def traits_of(traced: Trace) -> Traits:
    stages = [op for op in upstream(traced.outputs) if not isinstance(op, te.PlaceholderOp)]
    if not all(isinstance(op, te.ComputeOp) for op in stages):
        return Traits(reduces=True, multiplies=True, is_elementwise=False)
    reduces = any(op.reduce_axis for op in stages)
    values = [op.body for op in stages]
    values += [op.body[0].combiner.result for op in stages if op.reduce_axis]
    multiplies = any(map(_is_product, find(values, (tirx.Mul, tirx.Div, tvm.ir.Call))))
    is_alike = len({str(x.shape) for x in (*traced.inputs, *traced.outputs)}) == 1
    return Traits(
        reduces, multiplies, is_alike and not reduces and all(map(_reads_in_place, stages))
    )
