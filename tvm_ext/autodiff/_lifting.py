"""The loops that `te.create_prim_func` writes, as TE again.

Relax keeps only the PrimFunc of an `emit_te`, and a scan only the loops of its step.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx
from tvm.ir.prim import expr_deep_equal

from .._tirkit import (
    Bindings,
    Buffer,
    dtype_of,
    extern_op,
    find,
    is_constant,
    outputs_of,
    same_extent,
    substitute,
    tir,
    top_level,
    uses,
    with_root,
)
from ._folds import folded
from ._stages import Box, Element, NoGradient, moved, refusal, stage

_REDUCERS = {tirx.Add: te.sum, tirx.Max: te.max, tirx.Min: te.min}


def tensors_of(func: tir.PrimFunc, count: int) -> tuple[list[Any], list[te.Tensor]]:
    """A function's arguments as placeholders or numbers, and its last `count` as its results."""
    *_, last = params = list(func.params)
    given = {
        x: te.placeholder(x.shape, x.dtype, x.name)
        for x in params[:-count]
        if tirx.is_buffer_var(x)
    }
    try:
        made = lifted(top_level(with_root(func)), given)
    except NoGradient as cause:
        raise refusal("root", cause) from None
    if not (tirx.is_buffer_var(last) and made.keys() >= {*params[-count:]}):
        raise refusal("root", NoGradient("it does not write each of its results"))
    return [given.get(x, x) for x in params[:-count]], [made[x] for x in params[-count:]]


def lifted(stmts: Sequence[tir.Stmt], given: Mapping[Buffer, Element]) -> dict[Buffer, Any]:
    """`given`, and a tensor for each buffer that `stmts` write. What is no compute is an extern."""
    known = dict(given)
    for stmt in stmts:
        written = dict.fromkeys(store.buffer for store in find(stmt, tir.BufferStore))
        if overwritten := [x.name for x in written if x in known]:
            raise NoGradient(f"it writes {overwritten[0]!r} more than once, or in place")
        known |= _as_compute(stmt, known) or _as_extern(stmt, known)
    return known


def _as_extern(stmt: tir.Stmt, known: Mapping[Buffer, Any]) -> dict[Buffer, te.Tensor]:
    is_block = isinstance(stmt, s_tir.SBlockRealize) and not stmt.block.iter_vars
    name, attrs, body = "loops", {}, stmt
    if is_block and not stmt.block.alloc_buffers:
        name, attrs, body = stmt.block.name_hint, stmt.block.annotations, stmt.block.body
    local = {x.buffer for x in find(body, tir.AllocBuffer)}
    local |= {x for block in find(body, s_tir.SBlock) for x in block.alloc_buffers}
    used = [x for x in dict.fromkeys(find(body, tirx.Var)) if tirx.is_buffer_var(x)]
    inputs, outputs = (
        [x for x in used if (x in known) == kind and x not in local] for kind in (True, False)
    )
    if not all(isinstance(known[x], te.Tensor) for x in inputs):
        raise NoGradient(f"{name!r} reads the state, and is no te.compute")
    op = extern_op(name, "", attrs, [known[x] for x in inputs], inputs, outputs, body)
    return dict(zip(outputs, outputs_of(op), strict=True))


def _as_compute(stmt: Any, known: Mapping[Buffer, Element]) -> dict[Buffer, te.Tensor] | None:
    box: dict[tirx.Var, tvm.ir.Range] = {}
    here: Bindings = {}
    block = None
    while isinstance(stmt, tir.For | s_tir.SBlockRealize):
        if isinstance(stmt, tir.For):
            box[stmt.loop_var] = tvm.ir.Range.from_min_extent(
                *substitute([stmt.min, stmt.extent], here)
            )
            stmt = stmt.body
            continue
        if not is_constant(stmt.predicate, 1) or (block is not None and block.init is not None):
            return None
        block, values = stmt.block, substitute(list(stmt.iter_values), here)
        here |= {axis.var: value for axis, value in zip(block.iter_vars, values, strict=True)}
        stmt = block.body
    stores = _stores(stmt, here)
    if block is None or not stores or (axes := _axes(stores, box)) is None:
        return None

    def read(load: tvm.ir.TensorLoad) -> tirx.Expr:
        if load.source in known:
            return known[load.source](*load.indices)
        is_own = load.source in states and all(
            map(expr_deep_equal, load.indices, stores[0].indices)
        )
        return states[load.source] if is_own else load

    def as_te(root: Any) -> Any:
        return tvm_ffi.structural_map(root, (tvm.ir.TensorLoad, read))

    states = {
        x.buffer: tirx.Var("state", dtype_of(x.value)) for x in stores if block.init is not None
    }
    inner = {var: as_te(span) for var, span in box.items() if var not in axes}
    steps = [as_te(x.value) for x in stores]
    starts = {x.buffer: as_te(x.value) for x in _stores(block.init, here)}
    if (
        find(steps, tvm.ir.TensorLoad)
        or starts.keys() != states.keys()
        or bool(inner) != bool(states)
    ):
        return None
    if not states:
        return {
            x.buffer: _compute(x.buffer.name, axes, step)
            for x, step in zip(stores, steps, strict=True)
        }
    made = _reduction(
        block.name_hint, axes, inner, list(states.values()), [starts[x] for x in states], steps
    )
    return dict(zip(states, made, strict=True))


def _stores(body: Any, here: Bindings) -> list[tir.BufferStore]:
    """The stores of a block's body, with its variables replaced. Empty if it has anything else."""
    stores, here = [], dict(here)
    for stmt in () if body is None else tirx.stmt_list(body):
        if isinstance(stmt, tir.Bind):
            here[stmt.var] = substitute(stmt.value, here)
        elif isinstance(stmt, tir.BufferStore):
            stores.append(substitute(stmt, here))
        else:
            return []
    return stores


def _axes(stores: Sequence[tir.BufferStore], box: Box) -> Box | None:
    """The loops that index the results, if they cover each of them once."""
    axes = {}
    for index, extent in zip(stores[0].indices, stores[0].buffer.shape, strict=True):
        index = index.value if isinstance(index, tirx.Cast) else index
        if is_constant(index, 0) and is_constant(extent, 1):
            index = tirx.Var("unit", dtype_of(extent))
        elif index not in box or not (
            is_constant(box[index].min, 0) and same_extent(box[index].extent, extent)
        ):
            return None
        axes[index] = tvm.ir.Range(extent)
    is_alike = all(tvm_ffi.structural_equal(x.indices, stores[0].indices) for x in stores)
    return axes if is_alike and len(axes) == len(stores[0].indices) else None


def _compute(name: str, axes: Box, value: tirx.Expr) -> te.Tensor:
    shape = [span.extent for span in axes.values()]
    return stage(shape, lambda *at: substitute(value, dict(zip(axes, at, strict=True))), name)


def _term(step: Any, state: tirx.Var) -> tirx.Expr | None:
    """The `term` in a `step` of `state + term`, or of another of `_REDUCERS`."""
    if type(step) not in _REDUCERS:
        return None
    own, other = (step.a, step.b) if uses(step.a, state) else (step.b, step.a)
    if uses(other, state):
        return None
    if own.same_as(state):
        return other
    rest = _term(own, state) if type(own) is type(step) else None
    return None if rest is None else type(step)(rest, other)


def _reduction(
    name: str,
    outer: Box,
    inner: Box,
    states: Sequence[tirx.Var],
    starts: Sequence[tirx.Expr],
    steps: Sequence[tirx.Expr],
) -> list[te.Tensor]:
    term = _term(steps[0], states[0]) if len(states) == 1 else None
    if term is not None:

        def element(*at: tirx.Var) -> tirx.Expr:
            axes, here = moved(inner, dict(zip(outer, at, strict=True)))
            return _REDUCERS[type(steps[0])](substitute(term, here), axes)

        made = stage([span.extent for span in outer.values()], element, name)
        if expr_deep_equal(made.op.body[0].combiner.identity_element[0], starts[0]):
            return [made]
    return folded(name, outer, inner, states, starts, steps)
