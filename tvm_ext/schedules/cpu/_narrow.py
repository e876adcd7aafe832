"""The operands of a contraction of bytes or of bfloat16.

x86 multiplies bytes fastest if just one operand has a sign. Flipping the top bit of the other
moves it by 128, which a sum of the first makes good:

    sum(a * b)  ->  sum((a + 128) * b) - 128 * sum(b)
"""

import math
from collections.abc import Callable, Sequence

import tvm
from tvm import s_tir, te, tirx

from ..._machine import Machine, microkernel_for
from ..._te import stock_prim_func
from ..._tirkit import (
    BYTES,
    Buffer,
    dtype_of,
    find,
    in_loops,
    renewed,
    static,
    substitute,
    tir,
    uses,
)
from ...ops.nn import SMALL_PRODUCTS
from .._folds import as_fold, plain_stores
from .._stages import Stage, as_stage, regions
from ..inline import KEEP
from ._graph import is_regular
from ._nest import ANY_EXTENT
from .finish import factors_of

_LEAST_SIDE = 32  # rows and columns of a product that repays the copy and the sum


def narrow_factors(stage: Stage) -> list[tvm.ir.TensorLoad]:
    """The two loads, if the stage sums products of narrow integers in int32, or of bfloat16."""
    fold = as_fold(plain_stores(stage.block.body) or [])
    loads = factors_of(fold.terms[0]) if fold and fold.operations == [tirx.Add] else []
    dtypes = set(map(dtype_of, loads))
    is_integer = fold and dtypes <= {*BYTES, "int16"} and dtype_of(fold.terms[0]) == "int32"
    return loads if is_integer or dtypes == {"bfloat16"} else []


def stage_of(
    source: Buffer, shape: Sequence[tirx.Expr], element: Callable[..., tirx.Expr], name: str
) -> tuple[Buffer, tir.Stmt]:
    """A new buffer, and the stage that gives it `element(source, *indices)`."""
    x = te.placeholder(source.shape, source.dtype)
    attrs = {KEEP: 1} if name == "words" else {}
    y = te.compute(shape, lambda *index: element(x, *index), name=name, attrs=attrs)
    func = stock_prim_func([x, y], dtype_of(shape[-1]))
    made = tirx.decl_buffer(y.shape, y.dtype, name, layout=None)
    renamed = dict(zip(func.params, (source, made), strict=True))
    return made, substitute(func.body.block.body, renamed)


def _cost(machine: Machine, data: str, weight: str) -> float:
    kernel = microkernel_for(machine, data, weight, "int32")
    return math.inf if kernel is None else kernel.cost / kernel.k


def _variant(
    nest: tir.Stmt, axes: Sequence[tirx.IterVar], name: str, *stores: tir.Stmt
) -> tir.Stmt:
    """A stage over some of the axes of `nest`, whose block has `stores` as its body and init."""
    [old] = find(nest, s_tir.SBlockRealize)
    values = dict(zip((axis.var for axis in old.block.iter_vars), old.iter_values, strict=True))
    body, *init = stores
    result = tirx.BufferLoad(body.buffer, body.indices)
    operands = [x for x in find(body, tvm.ir.TensorLoad) if not x.source.same_as(body.buffer)]
    block = s_tir.SBlock(
        axes, name_hint=name, body=body, init=next(iter(init), None), **regions(operands, [result])
    )
    positions = [values[axis.var] for axis in axes]
    loops = [(x.loop_var, x.extent) for x in find(nest, tir.For) if uses(positions, x.loop_var)]
    return renewed(in_loops(s_tir.SBlockRealize(positions, True, block), loops[::-1]))


def _sum_of(
    nest: tir.Stmt, spatial: Sequence[tirx.IterVar], name: str, term: tirx.Expr
) -> tuple[tvm.ir.TensorLoad, tir.Stmt]:
    """An element of a new buffer, and the stage that sums `term` into it."""
    buffer = tirx.decl_buffer([axis.dom.extent for axis in spatial], "int32", name, layout=None)
    total = tirx.BufferLoad(buffer, [axis.var for axis in spatial])
    [block] = find(nest, s_tir.SBlock)
    summed = [axis for axis in block.iter_vars if axis.iter_type == axis.CommReduce]
    stores = (tir.store(buffer, x, total.indices) for x in (total + term, tirx.const(0, "int32")))
    return total, _variant(nest, [*spatial, *summed], name, *stores)


def with_mixed_signs(stmt: tir.Stmt, machine: Machine) -> list[tuple[Buffer | None, tir.Stmt]]:
    """The stages that stand for `stmt`, each with its new buffer."""
    stage = as_stage(stmt)
    loads = narrow_factors(stage) if stage is not None and is_regular(stage, stmt) else []
    if stage is None or {*map(dtype_of, loads)} not in ({"int8"}, {"uint8"}):
        return [(None, stmt)]
    block, dtype = stage.block, dtype_of(loads[0])
    spatial = [axis for axis in block.iter_vars if axis.iter_type == axis.DataPar]

    def side(load: tvm.ir.TensorLoad) -> int:
        """How many results share each of its elements."""
        others = (axis.dom.extent for axis in spatial if not uses(load, axis.var))
        return math.prod(static(extent) or ANY_EXTENT for extent in others)

    (moved, summed), [other] = sorted(loads, key=side), {*BYTES} - {dtype}
    if (
        SMALL_PRODUCTS in block.annotations
        or side(moved) < _LEAST_SIDE
        or _cost(machine, other, dtype) >= _cost(machine, dtype, dtype)
    ):
        return [(None, stmt)]
    shift = 128 if dtype == "int8" else -128

    def flipped(x: te.Tensor, *index: tirx.Var) -> tirx.Expr:
        return (x(*index).astype("int32") + shift).astype(other)

    copy, copying = stage_of(moved.source, moved.source.shape, flipped, "flipped")
    term = tirx.BufferLoad(copy, moved.indices).astype("int32") * summed.astype("int32")
    product, multiplying = _sum_of(stmt, spatial, block.name_hint, term)
    own = [axis for axis in spatial if uses(summed, axis.var)]
    total, adding = _sum_of(stmt, own, f"{block.name_hint}_sums", summed.astype("int32"))
    [start] = plain_stores(block.init) or []
    last = tir.store(start.buffer, start.value + (product - total * shift), start.indices)
    joining = _variant(stmt, spatial, f"{block.name_hint}_joined", last)
    return [(copy, copying), (total.source, adding), (product.source, multiplying), (None, joining)]
