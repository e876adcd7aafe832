"""A contraction of bytes or of bfloat16, in the form that a micro-kernel takes.

    sum over k of x[i, k] * w[k, j]  ->  sum over k, n of x[i, 4 * k + n] * byte n of words[k, j]

Its weights become words that hold several steps of the sum. Its data is copied only if the
micro-kernel wants it wider, or those steps are not neighbours.
"""

import functools
import operator
from collections.abc import Collection, Sequence

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx

from ..._machine import Machine, MicroKernel, microkernel_for
from ..._tirkit import (
    BYTES,
    Buffer,
    ceil_div,
    dtype_of,
    element_region,
    find,
    in_loops,
    sequence,
    static,
    substitute,
    tir,
    top_level,
    uses,
    with_fields,
    working_dtype,
)
from ...ops.nn import SMALL_PRODUCTS
from .._folds import plain_stores
from .._stages import as_stage
from ..inline import KEEP
from ._constants import constant_stages
from ._contraction_axes import with_groups_apart
from ._contraction_plan import Setting, plan_contraction
from ._narrow import narrow_factors, stage_of, with_mixed_signs
from ._nest import guess
from ._reduction import operand_strides
from ._windows import plan_window
from .finish import MICROKERNEL, term_of

_MIN_STEPS = 8  # in the whole sum


def _own_axis(load: tvm.ir.TensorLoad, var: tirx.Var) -> int | None:
    """The axis of an operand that `var` indexes, if it is added to that index and in no other."""
    found = [axis for axis, index in enumerate(load.indices) if uses(index, var)]
    if len(found) != 1:
        return None
    index = load.indices[found[0]]
    is_added = isinstance(index, tirx.Add) and index.b.same_as(var) and not uses(index.a, var)
    return found[0] if is_added or index.same_as(var) else None


def _spreads(loads: Sequence[tvm.ir.TensorLoad], var: tirx.Var, steps: tirx.Expr) -> bool:
    """Whether the 0 that fills a last word of floats would meet a neighbour, which may be NaN."""
    is_shifted = not all(x.indices[_own_axis(x, var) or 0].same_as(var) for x in loads)
    return "float" in dtype_of(loads[0]) and is_shifted and (static(steps) or 1) % 2 == 1


def _is_last(loads: Sequence[tvm.ir.TensorLoad], var: tirx.Var) -> bool:
    """Whether `var` walks the last axis of the first operand, which then needs no other order."""
    return uses(loads[0].indices[-1], var)


def _as_words(
    source: Buffer, axis: int, steps: tirx.Expr, kernel: MicroKernel
) -> tuple[Buffer, tir.Stmt]:
    """Words of the first `steps` along `axis`, with zeros after them."""
    bits = 32 // kernel.k

    def word(x: te.Tensor, *index: tirx.Var) -> tirx.Expr:
        fields = []
        for i in range(kernel.k):
            step = index[axis] * kernel.k + i
            value = x(*index[:axis], step, *index[axis + 1 :])
            value = tirx.reinterpret("uint16", value) if "float" in dtype_of(x) else value
            value = value.astype("int32")
            if i and (static(steps) or 1) % kernel.k:
                value = tirx.if_then_else(step < steps, value, tirx.const(0, "int32"))
            fields.append((value & (2**bits - 1)) << (bits * i))
        return functools.reduce(operator.or_, fields)

    shape = [ceil_div(steps, kernel.k) if i == axis else n for i, n in enumerate(source.shape)]
    return stage_of(source, shape, word, "words")


def _as_data(source: Buffer, axis: int, spare: int, dtype: str) -> tuple[Buffer, tir.Stmt]:
    """A copy in `dtype` with `axis` last, and `spare` zeros after it."""
    extent = source.shape[axis]

    def element(x: te.Tensor, *index: tirx.Var) -> tirx.Expr:
        value = x(*index[:axis], index[-1], *index[axis:-1]).astype(dtype)
        return (
            tirx.if_then_else(index[-1] < extent, value, tirx.const(0, dtype)) if spare else value
        )

    shape = [*source.shape[:axis], *source.shape[axis + 1 :], extent + spare]
    return stage_of(source, shape, element, "operand")


def _over_words(stmt: tir.Stmt, setting: Setting) -> list[tuple[Buffer | None, tir.Stmt]]:
    """The stages that stand for `stmt`, each with its new buffer."""
    stage = as_stage(stmt)
    if stage is None or not (loads := narrow_factors(stage)) or plan_window(stage, setting):
        return [(None, stmt)]
    plan = plan_contraction(apart := with_groups_apart(stage), setting)
    block, extents = stage.block, dict(stage.reduction)
    candidates = [
        ((_is_last(loads, axis.var), static(extents[loop]) or 2**31), axis, loop)
        for axis, loop in zip(block.iter_vars, stage.realize.iter_values, strict=True)
        if loop in extents and all(_own_axis(x, axis.var) is not None for x in loads)
        if not _spreads(loads, axis.var, extents[loop])
    ]
    if plan is None or not candidates:
        return [(None, stmt)]
    moving = [stride != 0 for stride in operand_strides(apart, plan.column)]
    if moving not in ([False, True], [True, False]):
        return [(None, stmt)]
    data, weights = loads[:: 1 if moving[1] else -1]
    _, axis, loop = max(candidates, key=lambda entry: entry[0])
    dtypes = dtype_of(data), dtype_of(weights), working_dtype(str(block.writes[0].source.dtype))
    kernel = microkernel_for(setting.machine, *dtypes, SMALL_PRODUCTS in block.annotations)
    along, across = (_own_axis(x, axis.var) or 0 for x in (data, weights))
    if (
        kernel is None
        or kernel.k == 1
        or guess(stage.reduction) < _MIN_STEPS
        or not weights.indices[across].same_as(axis.var)
    ):
        return [(None, stmt)]

    steps, made = extents[loop], [_as_words(weights.source, across, extents[loop], kernel)]
    spare = -(static(steps) or 1) % kernel.k
    source, indices = data.source, list(data.indices)
    if spare or along < len(indices) - 1 or dtype_of(data) != kernel.data:
        made.append(_as_data(source, along, spare, kernel.data))
        source, indices = made[-1][0], [*indices[:along], *indices[along + 1 :], indices[along]]
    within, field = (tirx.Var(name, axis.var.ty) for name in ("within", "v_within"))
    indices[-1] = substitute(indices[-1], {axis.var: axis.var * kernel.k + field})
    factors = tirx.BufferLoad(source, indices), tirx.BufferLoad(made[0][0], weights.indices)
    count, [store] = ceil_div(steps, kernel.k), plain_stores(block.body) or []
    total = tirx.BufferLoad(store.buffer, store.indices) + term_of(
        kernel, *factors, field, str(store.buffer.dtype)
    )
    shorter, k = (
        tirx.IterVar(tvm.ir.Range(count), axis.var, axis.iter_type),
        tirx.const(kernel.k, dtype_of(loop)),
    )
    axes = [shorter if other.same_as(axis) else other for other in block.iter_vars]
    realize = with_fields(
        stage.realize,
        body=tir.store(store.buffer, total, store.indices),
        iter_vars=[*axes, tirx.IterVar(tvm.ir.Range(k), field, axis.iter_type)],
        iter_values=[*find(stmt, s_tir.SBlockRealize)[-1].iter_values, within],
        reads=list(map(element_region, factors)),
        annotations={**block.annotations, MICROKERNEL: kernel.name},
    )
    loops = [
        (x.loop_var, count if x.loop_var.same_as(loop) else x.extent)
        for x in find(stmt, tir.For)[::-1]
    ]
    return [*made, (None, in_loops(realize, [*loops, (within, k)]))]


def _kept_in_order(stmt: tir.Stmt, data: Collection[Buffer]) -> tir.Stmt:
    """`stmt`, which is not to be inlined if it is a copy that puts a word's elements together."""

    def kept(realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        store = realize.block.body
        if not isinstance(store, tir.BufferStore) or store.buffer not in data:
            return realize
        is_copy = isinstance(store.value, tvm.ir.TensorLoad) and store.value.indices
        if not is_copy or store.value.indices[-1].same_as(store.indices[-1]):
            return realize
        return with_fields(realize, annotations={**realize.block.annotations, KEEP: 1})

    return tvm_ffi.structural_map(stmt, (s_tir.SBlockRealize, kept))


def in_words(func: tir.PrimFunc, machine: Machine) -> tir.PrimFunc:
    """`func`, which is `prepared`, with each contraction that gains by it made over words."""
    dtypes = {str(load.source.dtype) for load in find(func.body, tvm.ir.TensorLoad)}
    if dtypes.isdisjoint([*BYTES, "bfloat16"]):
        return func
    setting = Setting(machine, constants=constant_stages(func)[1])
    mixed = [pair for stmt in top_level(func) for pair in with_mixed_signs(stmt, machine)]
    made = [pair for _, stmt in mixed for pair in _over_words(stmt, setting)]
    if not (buffers := [buffer for buffer, _ in (*mixed, *made) if buffer is not None]):
        return func
    blocks = find([stmt for _, stmt in made], s_tir.SBlock)
    data = {block.reads[0].source for block in blocks if MICROKERNEL in block.annotations}
    body = sequence([_kept_in_order(stmt, data) for _, stmt in made])
    buffers = [*func.body.block.alloc_buffers, *buffers]
    return func.with_body(with_fields(func.body, body=body, alloc_buffers=buffers))
