"""Finding the loops over time, their states, and the rows of those that must be kept."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from .._tirkit import (
    SCAN,
    Access,
    Buffer,
    accesses,
    dtype_of,
    find,
    holds,
    is_constant,
    sequence,
    simplify,
    static,
    structural_key,
    substitute,
    tir,
    top_level,
    uses,
    with_fields,
)
from ._runs import DEFINITIONS, fills
from ._stages import as_accumulation, as_stage, is_kernel, with_own_regions


class _Row(NamedTuple):
    """A state is written at `time + offset` on one of its axes, and read `depth` rows back."""

    axis: int
    offset: int
    depth: int


class Steps(NamedTuple):
    loop: tir.For
    nests: list[tir.Stmt]  # in terms of the loop's variable
    own: list[Buffer]  # made anew in each step
    states: dict[Buffer, _Row]


def opened(stmt: tir.Stmt, buffers: list[Buffer]) -> Iterator[tir.Stmt]:
    """The statements of `stmt`, out of any blocks that only hold them. `buffers` gets theirs."""
    for own in tirx.stmt_list(stmt):
        block = own.block if isinstance(own, s_tir.SBlockRealize) else None
        is_plain = block and not (block.init or block.match_buffers or is_kernel(own))
        if block and is_plain and is_constant(own.predicate, 1) and find(block.body, s_tir.SBlock):
            buffers.extend(block.alloc_buffers)
            values = dict(zip((x.var for x in block.iter_vars), own.iter_values, strict=True))
            yield from opened(substitute(block.body, values), buffers)
        else:
            yield own


def _at_one_time(nest: tir.Stmt, time: tirx.Var) -> tir.Stmt:
    """`nest` without its blocks' variables for the time."""

    def without(realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        pairs = list(zip(realize.block.iter_vars, realize.iter_values, strict=True))
        fixed = {x.var: value for x, value in pairs if {*find(value, tirx.Var)} == {time}}
        left = [(x, value) for x, value in pairs if x.var not in fixed]
        parts = {x: substitute(getattr(realize.block, x), fixed) for x in ("body", "init")}
        axes, values = [x for x, _ in left], [value for _, value in left]
        return with_fields(realize, iter_vars=axes, iter_values=values, **parts)

    return tvm_ffi.structural_map(nest, (s_tir.SBlockRealize, without))


def _row(buffer: Buffer, nests: Sequence[tir.Stmt], time: tirx.Var) -> _Row | None:
    stores = [x.indices for x in find(nests, tir.BufferStore) if x.buffer.same_as(buffer)]
    every = [indices for own, indices in accesses(nests) if own.same_as(buffer)]
    for axis in range(len(buffer.shape)):
        written, used = ({static(simplify(x[axis] - time)) for x in own} for own in (stores, every))
        offsets = sorted(n for n in used if n is not None)
        if None not in used and written == {offsets[-1]}:
            return _Row(axis, offsets[-1], offsets[-1] - offsets[0])
    return None


def _may_carry(loop: tir.For) -> bool:
    """A quick test, which spares most stages the analysis."""
    stored, blocks = {x.buffer for x in find(loop, tir.BufferStore)}, find(loop, s_tir.SBlock)
    is_reduction = len(blocks) == 1 and blocks[0].init is not None
    return not is_reduction and any(x.source in stored for x in find(loop, tvm.ir.TensorLoad))


def as_steps(loop: tir.Stmt) -> Steps | None:
    """None unless it is a plain loop around stages, each turn of which needs the one before."""
    if not isinstance(loop, tir.For) or not _may_carry(loop):
        return None
    if as_stage(loop) or as_accumulation(loop):
        return None
    loops, time = find(loop, tir.For), loop.loop_var
    if any(x.kind != tir.ForKind.SERIAL or x.annotations or x.step is not None for x in loops):
        return None
    own: list[Buffer] = []
    nests = list(opened(loop.body, own))
    for realize in find(nests, s_tir.SBlockRealize):
        pairs = zip(realize.block.iter_vars, realize.iter_values, strict=True)
        is_summed = any(x.iter_type == x.CommReduce and uses(value, time) for x, value in pairs)
        if is_summed or realize.block.match_buffers or find(realize.block.body, s_tir.SBlock):
            return None
    if any(isinstance(nest, DEFINITIONS) or not find(nest, s_tir.SBlock) for nest in nests):
        return None
    if find(nests, tir.Evaluate):  # it may use a buffer by its address
        return None
    nests = [_at_one_time(nest, time) for nest in nests]
    stored = dict.fromkeys(store.buffer for store in find(nests, tir.BufferStore))
    states = {b: row for b in stored if (row := _row(b, nests, time)) is not None and row.depth}
    is_carried = any(not _starts_afresh(buffer, nests) for buffer in stored)
    return Steps(loop, nests, own, states) if states or (is_carried and nests[1:]) else None


def _starts_afresh(buffer: Buffer, nests: Sequence[tir.Stmt]) -> bool:
    """Whether the first nest that uses `buffer` writes it."""
    first = next(nest for nest in nests if uses(nest, buffer))
    return any(store.buffer.same_as(buffer) for store in find(first, tir.BufferStore))


def with_accesses(stmt: tir.Stmt, change: Callable[[Access], Access]) -> tir.Stmt:
    def load(old: tvm.ir.TensorLoad) -> tirx.Expr:
        return tirx.BufferLoad(*change(Access(old.source, old.indices)))

    def store(old: tir.BufferStore) -> tir.Stmt:
        buffer, indices = change(Access(old.buffer, old.indices))
        return tir.store(buffer, old.value, indices)

    stmt = tvm_ffi.structural_map(stmt, (tvm.ir.TensorLoad, load))
    return with_own_regions(tvm_ffi.structural_map(stmt, (tir.BufferStore, store)))


def _needs_only_last_rows(
    state: Buffer, steps: Steps, before: list[tir.Stmt], after: list[tir.Stmt]
) -> bool:
    """Whether the statements around the loop use no more of a state than a step does."""
    axis, offset, depth = steps.states[state]
    last = steps.loop.min + steps.loop.extent + (offset - 1)
    users = [
        (x, is_after) for is_after in (0, 1) for x in (before, after)[is_after] if uses(x, state)
    ]
    for stmt, is_after in users:
        if (stage := as_stage(stmt)) is None:
            return False
        ends = {x.var: x.extent - 1 for x in (*stage.spatial, *stage.reduction)}
        for index in (at[axis] for buffer, at in stage.accesses if buffer.same_as(state)):
            is_from_data = bool(find(index, tvm.ir.TensorLoad))
            is_fixed = not is_from_data and ends.keys().isdisjoint(find(index, tirx.Var))
            if is_after and not (is_fixed and holds(index >= last - depth)):
                return False
            if not is_after and not holds(ends.get(index, index) <= depth):
                return False
    return True


def with_short_states(parts: list[tir.Stmt | Steps], buffers: list[Buffer]) -> None:
    """Of a temporary state whose older rows nobody reads, keep only a step's, in a ring."""
    for number in [n for n, part in enumerate(parts) if isinstance(part, Steps)]:
        for state, row in list(parts[number].states.items()):
            steps, others = parts[number], [x.loop if isinstance(x, Steps) else x for x in parts]
            if state not in set(buffers):
                continue
            if not _needs_only_last_rows(state, steps, others[:number], others[number + 1 :]):
                continue
            shape = list(state.shape)
            shape[row.axis] = tirx.const(row.depth + 1, dtype_of(shape[row.axis]))
            ring = tirx.decl_buffer(shape, state.dtype, state.name, layout=None)
            buffers[:] = [ring if x.same_as(state) else x for x in buffers]
            for n, part in enumerate(parts):
                if not isinstance(part, Steps) and uses(part, state):
                    parts[n] = _in_ring(part, state, ring, row.axis, wraps=n > number)
            nests = [_in_ring(x, state, ring, row.axis, wraps=True) for x in steps.nests]
            states = {ring if b.same_as(state) else b: own for b, own in steps.states.items()}
            parts[number] = steps._replace(nests=nests, states=states)


def _in_ring(stmt: tir.Stmt, state: Buffer, ring: Buffer, axis: int, wraps: bool) -> tir.Stmt:
    def change(access: Access) -> Access:
        if not access.buffer.same_as(state):
            return access
        indices = list(access.indices)
        indices[axis] = indices[axis] % int(ring.shape[axis]) if wraps else indices[axis]
        return Access(ring, indices)

    return with_accesses(stmt, change)


def as_stages(steps: Steps) -> tuple[list[tir.Stmt], dict[tirx.Var, tirx.Expr]]:
    """The step's nests, and what the scalars and buffers that they use instead stand for."""
    time, scalars = steps.loop.loop_var, dict[object, tuple[tirx.Var, tirx.Expr]]()
    past = {x: tirx.decl_buffer(x.shape, x.dtype, x.name, layout=None) for x in steps.states}

    def scalar(index: tirx.Expr) -> tirx.Expr:
        if {*find(index, tirx.Var)} != {time}:
            return index
        index = simplify(index)
        if any((static(x.b) or 0) < 0 for x in find(index, (tirx.FloorDiv, tirx.FloorMod))):
            return index  # `finish` computes it, as TVM's own lowering may be wrong
        return scalars.setdefault(structural_key(index), (tirx.Var("row", index.ty), index))[0]

    stores = find(steps.nests, tir.BufferStore)
    written = {x.buffer: x.indices for x in stores if x.buffer in past}

    def change(access: Access) -> Access:
        buffer, indices = access.buffer, list(map(scalar, access.indices))
        if buffer in past:
            axis = steps.states[buffer].axis
            buffer = (
                buffer if indices[axis].same_as(scalar(written[buffer][axis])) else past[buffer]
            )
        return Access(buffer, indices)

    nests = [with_accesses(nest, change) for nest in steps.nests]
    return nests, {**dict(scalars.values()), **{alias: x for x, alias in past.items()}}


def _is_kept(buffer: Buffer, part: list[tir.Stmt] | Steps) -> bool:
    """Whether a step may leave something in `buffer` for the next."""
    if not isinstance(part, Steps) or buffer in set(part.own):
        return False
    first = next(nest for nest in part.nests if uses(nest, buffer))
    stage = as_stage(first := with_own_regions(first))
    is_read = stage is None or any(x.source.same_as(buffer) for x in stage.block.reads)
    return is_read or not (
        stage and is_constant(stage.realize.predicate, 1) and fills(stage.block, buffer)
    )


class Timeline(NamedTuple):
    """A function as its loops over time, and the runs of statements around them."""

    func: tir.PrimFunc
    parts: list[list[tir.Stmt] | Steps]
    temporary: list[Buffer]
    shared: list[Buffer]  # the temporaries that outlive a part, or a step

    def function(self, stmts: list[tir.Stmt], more: Sequence[tirx.Var] = ()) -> tir.PrimFunc:
        """A function of `stmts` alone. What they share with other parts is among its arguments."""
        params = [*self.func.params, *self.shared, *more]
        own = [x for x in self.temporary if x not in set(params) and uses(stmts, x)]
        body = with_fields(self.func.body, body=sequence(stmts), alloc_buffers=own)
        return tir.PrimFunc(params, body, attrs=self.func.attrs)


def as_timeline(func: tir.PrimFunc, is_scheduled: Callable[[tir.Stmt], bool]) -> Timeline | None:
    """`func` cut at its loops over time that have no schedule yet, or None if there is none."""
    buffers, parts = list(func.body.block.alloc_buffers), list[tir.Stmt | Steps]()
    for stmt in top_level(func):
        is_scan = isinstance(stmt, s_tir.SBlockRealize) and SCAN in stmt.block.annotations
        for part in opened(stmt, buffers) if is_scan else [stmt]:
            steps = as_steps(part)
            parts.append(part if steps is None or is_scheduled(part) else steps)
    loops = [part for part in parts if isinstance(part, Steps)]
    if not loops or any(isinstance(part, DEFINITIONS) for part in parts):
        return None
    with_short_states(parts, buffers)
    buffers += [buffer for steps in loops for buffer in steps.own]
    groups: list[list[tir.Stmt] | Steps] = []
    for is_loop, run in itertools.groupby(parts, lambda part: isinstance(part, Steps)):
        members = list(run)
        groups += members if is_loop else [members]
    shared = []
    for buffer in buffers:
        users = [x for x in groups if uses(x.nests if isinstance(x, Steps) else x, buffer)]
        shared += [buffer] if users[1:] or (users and _is_kept(buffer, users[0])) else []
    return Timeline(func, groups, buffers, shared)
