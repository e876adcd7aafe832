"""Reductions other than products. Each writes its result even if there is nothing to reduce."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import tirx

from ..._tirkit import (
    Bindings,
    T,
    Variable,
    ceil_div,
    dtype_of,
    each_element,
    int64,
    scratch,
    simplify,
    snapshot,
    static,
    store,
    substitute,
    when,
)
from .._stages import Axis, Stage
from ._combining import as_folding
from ._fusion import Kernel, Total
from ._launch import MULTIPROCESSORS, THREADS, WARP, blocks, each_thread, share
from ._spatial import iterations, position
from ._thread_groups import Values, assign, reduce

_STEPS_PER_THREAD = 8  # with fewer, combining the threads' totals costs more than making them
_BLOCK = 256  # terms of a long sum that are added before they join its total
_SYMBOLIC_GROUP = 128  # for a symbolic length: the group that a thousand classes would get
_PART = 2**14  # terms for one block, where a few long reductions are shared among many
_MAX_PARTS = 8 * MULTIPROCESSORS


class _Reduction(NamedTuple):
    """`variables` stand for its results, and `terms` are in terms of its kernel's axes."""

    stage: Stage
    variables: Sequence[tirx.Var]
    starts: Values
    terms: Values
    combine: Callable[[Values, Values], Values]


def emit_reduction(stage: Stage) -> None:
    """A reduction on its own, such as an argmax. Only a fold's terms are shared among threads."""
    folding = as_folding(stage.block)
    if folding is None or not folding.may_restart:
        _emit_in_memory(stage)
        return
    variables = [tirx.Var("total", str(x.buffer.dtype)) for x in folding.stores]

    def finish(at: Bindings) -> None:
        for x, var in zip(folding.stores, variables, strict=True):
            store(x.buffer, substitute(stage.in_loops(x.indices), at), at[var])

    terms = stage.in_loops(folding.fold.terms)
    whole = _Reduction(stage, variables, folding.starts, terms, folding.combine)
    _emit_rows([whole], stage.spatial, [], finish)


def emit_rows(kernel: Kernel) -> None:
    """A thread, or a group of them, for each row: its totals, and then its results."""

    def reduction(total: Total) -> _Reduction:
        stage, kind = total.stage, type(total.stage.body.value)
        starts = [stage.block.init.value]
        return _Reduction(stage, [total.var], starts, [total.term], lambda a, b: [kind(*a, *b)])

    _emit_rows(list(map(reduction, kernel.totals)), kernel.rows, kernel.columns, kernel.finish)


def _emit_in_memory(stage: Stage) -> None:
    """A thread for each result, which takes the terms in order."""
    start, step = stage.split_reduction()
    with each_thread(iterations(stage.spatial)) as i:
        at = position(i, stage.spatial)
        T.add_to_parent(stage.at(at, start))
        with each_element([axis.extent for axis in stage.reduction]) as steps:
            here = dict(zip((axis.var for axis in stage.reduction), steps, strict=True))
            T.add_to_parent(stage.at({**at, **here}, step))


def _group_size(stage: Stage) -> int:
    """A group of threads for each result if that makes the reads contiguous, else one thread."""
    if not stage.reduction:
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
    folding, length = as_folding(stage.block), static(iterations(stage.reduction))
    is_sum = folding is not None and folding.fold.is_float_sum
    return is_sum and (length is None or length > 4 * _BLOCK * group)


def _values(variables: Sequence[Variable]) -> list[tirx.Expr]:
    return [variable.value for variable in variables]


def _share(
    whole: _Reduction, at: Bindings, member: tirx.Expr, group: int, exists: tirx.Expr
) -> Values:
    """One thread's share of a reduction. A long sum is taken in blocks."""
    axes, is_long = whole.stage.reduction, _is_long_sum(whole.stage, group)
    own = list(map(Variable, whole.starts))

    def take(here: Bindings) -> None:
        terms = [snapshot(substitute(term, {**at, **here})) for term in whole.terms]
        assign(own, whole.combine(_values(own), terms))

    if group == 1 and not is_long:  # a window
        with when(exists), each_element([axis.extent for axis in axes]) as steps:
            take(dict(zip((axis.var for axis in axes), steps, strict=True)))
        return _values(own)
    blocked = (list(map(Variable, whole.starts)), Variable(tirx.const(0))) if is_long else None
    with when(exists), share(iterations(axes), member, group) as number:
        take(position(number, axes))
        if blocked is not None:
            done, count = blocked
            count.value += 1
            with when(count.value >= _BLOCK):
                assign(done, whole.combine(_values(done), _values(own)))
                assign([*own, count], [*whole.starts, tirx.const(0)])
    return _values(own) if blocked is None else whole.combine(_values(blocked[0]), _values(own))


def _joined(whole: _Reduction, own: Values, thread: tirx.Expr, group: int) -> Bindings:
    values = map(snapshot, own) if group == 1 else reduce(own, whole.combine, thread, group)
    return dict(zip(whole.variables, values, strict=True))


def _emit_in_parts(
    whole: _Reduction, rows: Sequence[Axis], finish: Callable[[Bindings], None], parts: int
) -> None:
    """Many blocks for each result, and then one that joins theirs."""
    results = iterations(rows)
    partial = {var: scratch(results * parts, dtype_of(var)) for var in whole.variables}
    with blocks(results * parts) as (block, thread):
        at, member = position(block // parts, rows), block % parts * THREADS + thread
        own = _share(whole, at, member, parts * THREADS, tirx.const(True))
        totals = _joined(whole, own, thread, THREADS)
        with when(thread < 1):
            for var, buffer in partial.items():
                store(buffer, [block], totals[var])
    with blocks(results) as (block, thread):
        joined = list(map(Variable, whole.starts))
        with share(parts, thread) as part:
            others = [snapshot(buffer[block * parts + part]) for buffer in partial.values()]
            assign(joined, whole.combine(_values(joined), others))
        totals = _joined(whole, _values(joined), thread, THREADS)
        with when(thread < 1):
            finish({**position(block, rows), **totals})


def _emit_rows(
    reductions: Sequence[_Reduction],
    rows: Sequence[Axis],
    columns: Sequence[Axis],
    finish: Callable[[Bindings], None],
) -> None:
    results, length = iterations(rows), static(iterations(reductions[0].stage.reduction))
    if len(reductions) == 1 and not columns and 0 < (static(results) or 0) < MULTIPROCESSORS:
        parts = _MAX_PARTS // int(results)
        parts = min(parts, MULTIPROCESSORS if length is None else length // _PART)
        if parts > 1:
            _emit_in_parts(reductions[0], rows, finish, parts)
            return
    group = max(_group_size(whole.stage) for whole in reductions)
    with blocks(simplify(ceil_div(int64(results), THREADS // group))) as (block, thread):
        number, member = block * (THREADS // group) + thread // group, thread % group
        exists, at = number < results, dict(position(number, rows))
        for whole in reductions:
            at.update(_joined(whole, _share(whole, at, member, group, exists), thread, group))
        with when(exists), share(iterations(columns), member, group) as column:
            finish({**at, **position(column, columns)})
