"""Reading and rewriting the bindings of dataflow blocks."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx

from ..kernels import LAYER_DTYPES

Shape = list[tirx.Expr]


def operator_of(expr: relax.Expr) -> str | None:
    """The name of the stock operator that `expr` calls, such as "nn.conv2d"."""
    is_call = isinstance(expr, relax.Call) and isinstance(expr.op, tvm.ir.Op)
    return expr.op.name.removeprefix("relax.") if is_call else None


def shape_of(expr: relax.Expr) -> Shape | None:
    """The shape of a tensor of a layer's dtype that is not known to be empty, or else None."""
    kind = expr.ty
    if not isinstance(kind, relax.TensorType) or str(kind.dtype) not in LAYER_DTYPES:
        return None
    if not isinstance(kind.shape, relax.ShapeExpr) or kind.vdevice is not None:
        return None
    shape = list(kind.shape.values)
    return None if any(isinstance(dim, tirx.IntImm) and dim.value < 1 for dim in shape) else shape


def array_of(expr: relax.Expr) -> np.ndarray | None:
    """A constant's value, which must not be written to."""
    if not isinstance(expr, tvm.ir.GenericConst) or not isinstance(expr.ty, relax.TensorType):
        return None
    data = expr.value
    return (
        np.from_dlpack(data) if str(data.dtype) == "float32" and all(data.shape) else data.numpy()
    )


def fields_of(builder: relax.BlockBuilder, expr: relax.Expr) -> list[relax.Expr]:
    """The items of a tuple, or else `expr` alone."""
    if isinstance(expr, relax.Tuple):
        return list(expr.fields)
    if isinstance(expr.ty, relax.TensorType):
        return [expr]
    return [builder.emit(relax.TupleGetItem(expr, i)) for i in range(len(expr.ty.fields))]


def use_counts(bindings: Sequence[relax.Binding]) -> Counter[relax.Var]:
    """How often each variable is read. One that is visible outside the block counts once more."""
    counts: Counter[relax.Var] = Counter()

    def count(expr: Any) -> None:
        if isinstance(expr, relax.Call | relax.Tuple):
            for part in expr.args if isinstance(expr, relax.Call) else expr.fields:
                count(part)
        elif isinstance(expr, relax.Var):
            counts[expr] += 1
        elif not isinstance(expr, tvm.ir.Constant):
            counts.update(relax.analysis.free_vars(expr))

    for binding in bindings:
        count(binding.value)
        counts[binding.var] += not isinstance(binding.var, relax.DataflowVar)
    return counts


class Block:
    """The bindings that replace a dataflow block's."""

    def __init__(self, builder: relax.BlockBuilder) -> None:
        self.builder = builder
        self.bindings: list[relax.Binding] = []

    def emit(self, expr: relax.Expr, var: relax.Var | None = None) -> relax.Var:
        """Bind `expr` to `var`, or to a new variable."""
        self.builder._begin_dataflow_block()  # for what normalizing hoists out of the arguments
        expr = self.builder.normalize(expr)
        self.bindings.extend(self.builder._end_block().bindings)
        var = relax.DataflowVar("lv", expr.ty) if var is None else var
        self.bindings.append(relax.VarBinding(var, expr))
        return var


def rewrite_blocks(
    mod: tvm.IRModule, rewrite: Callable[[Sequence[relax.Binding], Block], None]
) -> tvm.IRModule:
    """`mod` with `rewrite(old bindings, new block)` applied to each dataflow block."""
    builder = relax.BlockBuilder(mod.clone())

    def visit(old: relax.DataflowBlock) -> relax.DataflowBlock:
        new = Block(builder)
        rewrite(list(old.bindings), new)
        return relax.DataflowBlock(new.bindings)

    for name, func in mod.functions_items():
        if isinstance(func, relax.Function) and not {"Codegen", "Primitive"} & set(
            func.attrs.keys()
        ):
            builder.update_func(name, tvm_ffi.structural_map(func, (relax.DataflowBlock, visit)))
    return builder.get()
