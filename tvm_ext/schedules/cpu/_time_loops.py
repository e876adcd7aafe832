"""A function with a loop over time, as functions without: what is before it, a step, and the rest.

To a step, the time is a scalar, and the earlier rows of a state are another buffer. So its loop
nests are stages, and get any rule. What they make of operands that never change, such as packed
weights, is made before the loop.
"""

import itertools
from collections.abc import Callable, Sequence

from tvm import s_tir, tirx

from ..._tirkit import (
    SCAN,
    Access,
    Buffer,
    accesses,
    find,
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
from ...records import CONSTANTS
from .._stages import as_stage, with_own_regions
from ._constants import PROLOGUE, constant_arguments, with_prologue
from ._runs import DEFINITIONS, fills
from ._steps import Steps, as_steps, opened, with_accesses, with_short_states
from .finish import FINISHED, keep_whole


def _as_stages(steps: Steps) -> tuple[list[tir.Stmt], dict[tirx.Var, tirx.Expr]]:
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


class _Parts:
    """Finishes parts of a function, and collects their buffers."""

    def __init__(
        self,
        func: tir.PrimFunc,
        finished: Callable[[tir.PrimFunc], tir.PrimFunc],
        temporary: list[Buffer],
        shared: list[Buffer],
    ) -> None:
        self._func, self._finished, self._temporary = func, finished, temporary
        self.shared, self.private, self.is_final = shared, list[Buffer](), True
        self._constants = set(constant_arguments(func))

    def _function(self, stmts: list[tir.Stmt], more: Sequence[tirx.Var] = ()) -> tir.PrimFunc:
        params = [*self._func.params, *self.shared, *more]
        own = [x for x in self._temporary if x not in set(params) and uses(stmts, x)]
        body = with_fields(self._func.body, body=sequence(stmts), alloc_buffers=own)
        return tir.PrimFunc(params, body, attrs=self._func.attrs).without_attr(CONSTANTS)

    def _body(self, made: tir.PrimFunc) -> tir.Stmt:
        self.private.extend(made.body.block.alloc_buffers)
        self.is_final &= FINISHED in made.attrs
        return made.body.block.body

    def once(self, stmts: list[tir.Stmt]) -> tir.Stmt:
        return self._body(self._finished(self._function(stmts)))

    def repeated(self, steps: Steps) -> tir.Stmt:
        loop, (nests, meanings) = steps.loop, _as_stages(steps)
        func = self._function(nests, [loop.loop_var, *meanings])
        changing = {x.buffer for x in find(steps.nests, tir.BufferStore)}.union(meanings)
        changing |= {buffer for buffer, at in accesses(steps.nests) if uses(at, loop.loop_var)}
        fixed = [
            tirx.is_buffer_var(x) and x not in changing and None not in map(static, x.shape)
            for x in func.params
        ]
        made = self._finished(func.with_attr(CONSTANTS, fixed))
        first = []
        if (prologue := made.attrs.get(PROLOGUE)) is not None:
            self.shared.extend(prologue.params[sum(fixed) :])
            packing = tir.PrimFunc(prologue.params, prologue.body)
            if all(
                x in self._constants for x in prologue.params[: sum(fixed)] if uses(packing.body, x)
            ):
                # As it is still made of stages, the whole function's prologue takes it.
                self.private.extend(packing.body.block.alloc_buffers)
                first.append(packing.body.block.body)
            else:
                first.append(self._body(self._finished(packing)))
        body = substitute(self._body(made), meanings)
        return sequence([*first, tir.For(loop.loop_var, loop.min, loop.extent, loop.kind, body)])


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


def step_by_step(
    func: tir.PrimFunc, finished: Callable[[tir.PrimFunc], tir.PrimFunc]
) -> tir.PrimFunc | None:
    """`func` with each of its parts `finished`, or None if it has no loop over time."""
    buffers, parts = list(func.body.block.alloc_buffers), list[tir.Stmt | Steps]()
    for stmt in top_level(func):
        is_scan = isinstance(stmt, s_tir.SBlockRealize) and SCAN in stmt.block.annotations
        parts += [as_steps(x) or x for x in (opened(stmt, buffers) if is_scan else [stmt])]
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
    made = _Parts(func, finished, buffers, shared)
    stmts = [made.repeated(x) if isinstance(x, Steps) else made.once(x) for x in groups]
    body = sequence([*map(keep_whole, made.shared), *stmts])
    func = func.with_body(
        with_fields(func.body, body=body, alloc_buffers=[*made.shared, *made.private])
    )
    return with_prologue(func.with_attr(FINISHED, True) if made.is_final else func)
