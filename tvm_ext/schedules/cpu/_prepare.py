"""Rewrites that no primitive can make, and that let the primitives go further."""

from collections import Counter

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx

from ..._tirkit import (
    Buffer,
    dtype_of,
    element_region,
    find,
    in_loops,
    renewed,
    sequence,
    substitute,
    tir,
    top_level,
    uses,
    with_fields,
    with_root,
)
from .._folds import as_fold, plain_stores
from .._stages import Stage, as_accumulation, as_stage, read_stage, regions, with_bounded_regions
from ..inline import KEEP
from ._graph import counts_from_zero, starts_plainly
from ._one_pass import in_one_pass
from ._reduction import fold_of, operand_strides
from ._respelling import with_epilogue_apart, with_masked_range


def prepared(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` with regular stages, long rows in chunks, and no product of a buffer with itself."""
    func = with_bounded_regions(with_root(func))
    stmts, buffers = top_level(func), list(func.body.block.alloc_buffers)
    users = Counter(buffer for stmt in stmts for buffer in {*find(stmt, tirx.Var)})
    stmts = [
        made
        for stmt in stmts
        for made in with_epilogue_apart(with_masked_range(stmt), buffers, users)
    ]
    for rewrite in (_from_zero, _with_plain_start, _with_operands_apart):
        stmts = [made for stmt in stmts for made in rewrite(stmt, buffers)]
    body = with_fields(func.body, body=sequence(stmts), alloc_buffers=buffers)
    return in_one_pass(func.with_body(body))


def _from_zero(nest: tir.Stmt, _: list[Buffer]) -> list[tir.Stmt]:
    """A stage whose loops and block count from 0. Its indices take the offsets."""
    stage = read_stage(nest)
    if not stage or counts_from_zero(stage, nest) or not (as_stage(nest) or as_accumulation(nest)):
        return [nest]
    block, extents = stage.block, dict([*stage.spatial, *stage.reduction])
    axes, values, old_values = [], [], {}
    for axis, value in zip(block.iter_vars, stage.realize.iter_values, strict=True):
        [loop] = {var for var in find(value, tirx.Var) if var in extents} or [None]
        zero = tirx.const(0, dtype_of(axis.var if loop is None else loop))
        var = tirx.Var(axis.var.name, dtype_of(zero))
        axes.append(tirx.IterVar((zero, extents.get(loop, zero + 1)), var, axis.iter_type))
        values.append(zero if loop is None else loop)
        old_values[axis.var] = value if loop is None else substitute(value, {loop: var})
    parts = {
        x: substitute(getattr(block, x), old_values) for x in ("reads", "writes", "body", "init")
    }
    realize = with_fields(stage.realize, iter_vars=axes, iter_values=values, **parts)
    return [in_loops(realize, list(extents.items()))]


def _with_plain_start(nest: tir.Stmt, buffers: list[Buffer]) -> list[tir.Stmt]:
    """`C = beta * C + A @ B` as a product from 0, and a stage that adds it to `beta * C`."""
    stage = read_stage(nest)
    if stage is None or starts_plainly(stage) or not as_accumulation(nest):
        return [nest]
    if (fold := fold_of(stage)) is None or len(fold.terms) > 1:
        return [nest]
    block, [store] = stage.block, plain_stores(stage.block.body) or []
    starts = (
        [tir.store(store.buffer, _load(store), store.indices)]
        if block.init is None
        else plain_stores(block.init)
    )
    pairs = list(zip(block.iter_vars, stage.realize.iter_values, strict=True))
    spatial = [(axis, value) for axis, value in pairs if axis.iter_type == axis.DataPar]
    summed = [axis.var for axis, _ in pairs if axis.iter_type != axis.DataPar]
    if not starts or len(starts) > 1 or any(uses(starts, var) for var in summed):
        return [nest]
    # In the order of the result's axes, whose last is the one to take in vectors.
    spatial.sort(key=lambda pair: [uses(index, pair[0].var) for index in store.indices][::-1])
    dtype, at = str(store.buffer.dtype), [axis.var for axis, _ in spatial]
    buffers.append(
        tirx.decl_buffer([axis.dom.extent for axis, _ in spatial], dtype, "total", layout=None)
    )
    total, [kind] = tirx.BufferLoad(buffers[-1], at), fold.operations
    step = tir.store(total.source, kind(total, fold.terms[0]), at)
    first = tir.store(total.source, fold.identity(0, dtype), at)
    reduction = with_fields(stage.realize, body=step, init=first, **regions(fold.terms, [total]))
    last = tir.store(store.buffer, kind(starts[0].value, total), store.indices)
    joined = s_tir.SBlock(
        [axis for axis, _ in spatial],
        name_hint=f"{block.name_hint}_joined",
        body=last,
        **regions(last, [_load(store)]),
    )
    joining = in_loops(
        s_tir.SBlockRealize([value for _, value in spatial], True, joined), stage.spatial
    )
    return [in_loops(reduction, [*stage.spatial, *stage.reduction]), renewed(joining)]


def _load(store: tir.BufferStore) -> tvm.ir.TensorLoad:
    return tirx.BufferLoad(store.buffer, store.indices)


def _with_operands_apart(nest: tir.Stmt, buffers: list[Buffer]) -> list[tir.Stmt]:
    stage = read_stage(nest)
    if not (stage and stage.reduction and as_stage(nest)) or (twice := _second_read(stage)) is None:
        return [nest]
    buffers.append(tirx.decl_buffer(twice.source.shape, twice.source.dtype, "operand", layout=None))
    return [_copy(twice.source, buffers[-1]), _reading(nest, twice, buffers[-1])]


def _second_read(stage: Stage) -> tvm.ir.TensorLoad | None:
    """In a product such as `x @ x.T`, the second factor. `cache_read` cannot pack one alone."""
    fold = fold_of(stage) if len(stage.spatial) > 1 else None
    loads = find(fold.terms, tvm.ir.TensorLoad) if fold is not None else []
    if len(loads) != 2 or not loads[0].source.same_as(loads[1].source):
        return None
    pairs = [operand_strides(stage, axis) for axis in stage.spatial]
    is_product = all(any(pair[n] == 0 != pair[1 - n] for pair in pairs) for n in (0, 1))
    return loads[1] if is_product else None


def _copy(source: Buffer, copy: Buffer) -> tir.Stmt:
    x = te.placeholder(source.shape, source.dtype)
    y = te.compute(x.shape, lambda *i: x[i], name="operand", attrs={KEEP: 1})
    func = te.create_prim_func([x, y])
    return substitute(func.body.block.body, dict(zip(func.params, (source, copy), strict=True)))


def _reading(stmt: tir.Stmt, load: tvm.ir.TensorLoad, copy: Buffer) -> tir.Stmt:
    def replace(other: tvm.ir.TensorLoad) -> tirx.Expr:
        return (
            tirx.BufferLoad(copy, load.indices) if tvm_ffi.structural_equal(other, load) else other
        )

    def redirect(realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        body = tvm_ffi.structural_map(realize.block.body, (tvm.ir.TensorLoad, replace))
        fold = as_fold(plain_stores(body) or [])
        reads = list(map(element_region, find(fold.terms if fold else [], tvm.ir.TensorLoad)))
        return with_fields(realize, body=body, reads=reads)

    return tvm_ffi.structural_map(stmt, (s_tir.SBlockRealize, redirect))
