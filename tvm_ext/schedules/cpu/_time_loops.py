"""A function with a loop over time, as functions without: what is before it, a step, and the rest.

To a step, the time is a scalar, and the earlier rows of a state are another buffer. So its loop
nests are stages, and get any rule. What they make of operands that never change, such as packed
weights, is made before the loop.
"""

from collections.abc import Callable, Sequence

from tvm import tirx

from ..._tirkit import (
    Buffer,
    accesses,
    find,
    sequence,
    static,
    substitute,
    tir,
    uses,
    with_fields,
)
from ...records import CONSTANTS
from .._steps import Steps, Timeline, as_stages, as_timeline
from ._constants import PROLOGUE, constant_arguments, with_prologue
from .finish import FINISHED, is_marked, keep_whole


class _Parts:
    """Finishes parts of a function, and collects their buffers."""

    def __init__(
        self, timeline: Timeline, finished: Callable[[tir.PrimFunc], tir.PrimFunc]
    ) -> None:
        self._timeline, self._finished = timeline, finished
        self.shared, self.private, self.is_final = timeline.shared, list[Buffer](), True
        self._constants = set(constant_arguments(timeline.func))

    def _function(self, stmts: list[tir.Stmt], more: Sequence[tirx.Var] = ()) -> tir.PrimFunc:
        return self._timeline.function(stmts, more).without_attr(CONSTANTS)

    def _body(self, made: tir.PrimFunc) -> tir.Stmt:
        self.private.extend(made.body.block.alloc_buffers)
        self.is_final &= FINISHED in made.attrs
        return made.body.block.body

    def once(self, stmts: list[tir.Stmt]) -> tir.Stmt:
        return self._body(self._finished(self._function(stmts)))

    def repeated(self, steps: Steps) -> tir.Stmt:
        loop, (nests, meanings) = steps.loop, as_stages(steps)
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


def step_by_step(
    func: tir.PrimFunc, finished: Callable[[tir.PrimFunc], tir.PrimFunc]
) -> tir.PrimFunc | None:
    """`func` with each of its parts `finished`, or None if it has no loop over time."""
    if (timeline := as_timeline(func, is_marked)) is None:
        return None
    made = _Parts(timeline, finished)
    stmts = [made.repeated(x) if isinstance(x, Steps) else made.once(x) for x in timeline.parts]
    body = sequence([*map(keep_whole, made.shared), *stmts])
    func = func.with_body(
        with_fields(func.body, body=body, alloc_buffers=[*made.shared, *made.private])
    )
    return with_prologue(func.with_attr(FINISHED, True) if made.is_final else func)
