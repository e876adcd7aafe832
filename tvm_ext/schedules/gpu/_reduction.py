"""Stages with a reduction. Each writes its result even if there is nothing to reduce."""

import tvm
from tvm import tirx
from tvm.script.ir_builder import tirx as T

from ..._tirkit import (
    Bindings,
    Variable,
    dtype_of,
    each_element,
    int64,
    static,
    store,
    substitute,
    uses,
    when,
)
from .._stages import Stage
from ._launch import THREADS, WARP, blocks, each_thread, share
from ._spatial import iterations, position
from ._thread_groups import Values, reduce

_STEPS_PER_THREAD = 8  # with fewer, combining the threads' totals costs more than making them
_BLOCK = 256  # terms of a long sum that are added before they join its total
_SYMBOLIC_GROUP = 128  # for a symbolic length: the group that a thousand classes would get


def emit_reduction(stage: Stage) -> None:
    """A thread group for each result if that makes the reads contiguous, else one thread."""
    group = _group_size(stage)
    if group > 1:
        _emit_groups(stage, group)
        return
    if _is_long_sum(stage, 1):
        with each_thread(iterations(stage.spatial)) as i:
            at = position(i, stage.spatial)
            total = _total(stage, at, int64(0), 1, tirx.const(True))
            store(stage.body.buffer, substitute(stage.body.indices, at), total)
        return
    start, step = stage.split_reduction()
    with each_thread(iterations(stage.spatial)) as i:
        at = position(i, stage.spatial)
        T.add_to_parent(stage.at(at, start))
        with each_element([axis.extent for axis in stage.reduction]) as steps:
            here = dict(zip((axis.var for axis in stage.reduction), steps, strict=True))
            T.add_to_parent(stage.at({**at, **here}, step))


def _is_associative(stage: Stage) -> bool:
    """Whether the block is `result = result op term`, and may start from its `init` many times."""
    body, init = stage.body, stage.block.init
    if not isinstance(body, tirx.BufferStore) or not isinstance(init, tirx.BufferStore):
        return False
    step = body.value
    if isinstance(step, tirx.Add | tirx.Mul):
        identity = int(isinstance(step, tirx.Mul))
        if not isinstance(init.value, tirx.IntImm | tirx.FloatImm) or init.value.value != identity:
            return False
    elif not isinstance(step, tirx.Min | tirx.Max):
        return False
    carried = isinstance(step.a, tvm.ir.TensorLoad) and step.a.source.same_as(body.buffer)
    constant = isinstance(init.value, tirx.IntImm | tirx.FloatImm)
    return carried and constant and not uses(step.b, body.buffer)


def _group_size(stage: Stage) -> int:
    if not stage.reduction or not _is_associative(stage):
        return 1
    length, results = static(iterations(stage.reduction)), static(iterations(stage.spatial))
    last = stage.reduction[-1]
    row = static(last.extent)
    along_rows = stage.is_contiguous(last) and (
        row is None or row >= WARP or len(stage.run(stage.reduction)) == len(stage.reduction)
    )
    few = results is not None and results < THREADS
    if not (along_rows or few) or (length is not None and length < WARP):
        return 1
    if length is None:
        return _SYMBOLIC_GROUP
    return min(max(1 << (length // _STEPS_PER_THREAD).bit_length(), WARP), THREADS)


def _is_long_sum(stage: Stage, group: int) -> bool:
    """Whether a thread may add so many floats that the later ones would be rounded away."""
    if not stage.reduction or not _is_associative(stage):
        return False
    step, length = stage.body.value, static(iterations(stage.reduction))
    is_sum = isinstance(step, tirx.Add) and "float" in dtype_of(step)
    return is_sum and (length is None or length > 4 * _BLOCK * group)


def _total(
    stage: Stage, at: Bindings, member: tirx.Expr, group: int, exists: tirx.Expr
) -> tirx.Expr:
    """One thread's share of the result `at`. A long sum is taken in blocks."""
    step, start = stage.body.value, stage.block.init.value
    total = Variable(start)
    blocked = (Variable(start), Variable(tirx.const(0))) if _is_long_sum(stage, group) else None
    with when(exists), share(iterations(stage.reduction), member, group) as number:
        term = substitute(step.b, {**at, **position(number, stage.reduction)})
        total.value = type(step)(total.value, term)
        if blocked is not None:
            done, count = blocked
            count.value += 1
            with when(count.value >= _BLOCK):
                done.value, total.value, count.value = done.value + total.value, 0, 0
    return total.value if blocked is None else blocked[0].value + total.value


def _emit_groups(stage: Stage, group: int) -> None:
    body, results, groups = stage.body, iterations(stage.spatial), THREADS // group
    operation = type(body.value)

    def combine(a: Values, b: Values) -> Values:
        return [operation(a[0], b[0])]

    with blocks(tirx.ceildiv(results, groups)) as (block, thread):
        number, member = block * groups + thread // group, thread % group
        at = position(number, stage.spatial)
        total = _total(stage, at, member, group, number < results)
        (whole,) = reduce([total], combine, thread, group)
        with when(tirx.all(number < results, member < 1)):
            store(body.buffer, [substitute(index, at) for index in body.indices], whole)
