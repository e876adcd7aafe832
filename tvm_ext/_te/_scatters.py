"""Scatters, in the order of their indices.

TOPI's `scatter_elements` misplaces indices that are narrower than the data, and its `scatter_nd`
starts the threads anew for each row.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import tvm_ffi
from tvm import te, tirx, topi

from .._tirkit import (
    Buffer,
    built,
    each_element,
    extern_op,
    extremum,
    outputs_of,
    size,
    static,
    store,
    tasks,
)

_Indices: TypeAlias = Sequence[tirx.Expr]
SCATTER_MODES: dict[str, Callable[[tirx.Expr, tirx.Expr], tirx.Expr]] = {
    "update": lambda _, new: new,
    "add": operator.add,
    "mul": operator.mul,
    "min": functools.partial(extremum, tirx.Min),
    "max": functools.partial(extremum, tirx.Max),
    "mean": lambda old, new: tirx.div(old + new, 2),
}


def _is_made_by(op: te.ExternOp, result: te.Tensor) -> bool:
    """TOPI keeps no trace of a scatter's axis and mode but the body that they give."""
    return bool(tvm_ffi.structural_equal(op.body, result.op.body, map_free_vars=True))


@contextlib.contextmanager
def _each(shape: Sequence[tirx.Expr], is_parallel: bool) -> Iterator[_Indices]:
    with contextlib.ExitStack() as loops:
        is_parallel = is_parallel and bool(shape) and static(shape[0]) != 1
        first = [loops.enter_context(tasks(shape[0], size(shape)))] if is_parallel else []
        yield (*first, *loops.enter_context(each_element(shape[len(first) :])))


def as_our_scatter(op: te.ExternOp) -> Sequence[te.Tensor] | None:
    """One of TOPI's two scatters as plain loops, whose indices get the checks of any stage."""
    if op.tag not in ("scatter_elements.generic", "scatter_nd.generic"):
        return None
    (x, indices, updates), [out] = op.input_placeholders, op.output_placeholders
    axis: int | None = None
    if op.tag.startswith("scatter_nd"):
        mode = next(m for m in SCATTER_MODES if _is_made_by(op, topi.scatter_nd(*op.inputs, m)))
    else:
        axis, mode = next(
            (axis, mode)
            for mode in SCATTER_MODES
            for axis in range(len(x.shape))
            if _is_made_by(op, topi.scatter_elements(*op.inputs, axis, mode))
        )
    x, indices, updates = (
        tirx.decl_buffer(own.shape, own.dtype, own.name, layout=None)
        for own in (x, indices, updates)
    )

    def place(at: _Indices, given: Buffer) -> _Indices:
        if axis is None:
            count, *rows = given.shape
            return [*(given[(n, *at[: len(rows)])] for n in range(int(count))), *at[len(rows) :]]
        index = given[tuple(at)].astype("int64")
        return [*at[:axis], tirx.Select(index < 0, index + x.shape[axis], index), *at[axis + 1 :]]

    def body() -> None:
        with _each(x.shape, is_parallel=len(x.shape) > 1) as at:
            store(out, at, x[tuple(at)])
        with _each(updates.shape if axis is None else indices.shape, bool(axis)) as at:
            to = tuple(place(at, indices))
            store(out, to, SCATTER_MODES[mode](out[to], updates[tuple(at)]))

    parts = op.inputs, [x, indices, updates], [out], built(body)
    return outputs_of(extern_op(op.name, "scatter", op.attrs, *parts))
