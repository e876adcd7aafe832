"""The gradient of a `te.scan`: a scan from the last row to the first.

Only the gradient of the state goes through time. Those of the scan's inputs are then found for all
steps at once, so that a recurrent layer's weights get theirs from one large product.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx

from .._tirkit import (
    Bindings,
    Buffer,
    TensorKey,
    dtype_of,
    find,
    key_of,
    outputs_of,
    simplify,
    static,
    substitute,
    tensor_read,
    tir,
    upstream,
    with_values,
)
from .._vmath import real
from ._folds import scanned
from ._lifting import lifted
from ._stages import Element, NoGradient, is_float, stage
from ._transpose import Share

# The gradients of some tensors, from those of others. It looks no further back than `leaves`.
Backward = Callable[..., list[te.Tensor | None]]


def _source(copy: tir.Stmt) -> Buffer:
    [store] = find(copy, tir.BufferStore)
    return store.value.source


class _Scan:
    """A scan's step as tensors at the time `now`, from the extern that stands for the scan."""

    def __init__(self, op: te.ExternOp) -> None:
        *firsts, loop = tirx.stmt_list(op.body)
        if not (isinstance(loop, tir.For) and isinstance(loop.body, s_tir.SBlockRealize)):
            raise NoGradient("its loop over time has been rewritten")
        self.name, self.results = op.name, outputs_of(op)
        self.leaves = [*op.inputs, *self.results]
        self.length, self.start = self.results[0].shape[0], loop.min
        self.now = loop.body.block.iter_vars[0].var
        self.earlier: dict[tuple[int, int], te.Tensor] = {}  # by the state's number, and the lag
        self._has_other_reads = False  # an error must not cross TVM's traversal
        given: dict[Buffer, Element] = dict(zip(op.input_placeholders, op.inputs, strict=True))
        for number, buffer in enumerate(op.output_placeholders):
            given[buffer] = functools.partial(self._state, number)
        stmts, count = list(tirx.stmt_list(loop.body.block.body)), len(self.results)
        made = lifted(stmts[:-count], given)
        if self._has_other_reads:
            raise NoGradient("a step reads the state at no fixed distance before its own time")
        self.inits = [made[_source(copy)] for copy in firsts]
        self.rows = [made[_source(copy)] for copy in stmts[-count:]]

    def _state(self, number: int, time: tirx.Expr, *at: tirx.Expr) -> tirx.Expr:
        if (lag := static(simplify(self.now - time))) is None:
            self._has_other_reads = True
            return self.results[number](time, *at)
        if (number, lag) not in self.earlier:
            is_inside = lag <= (static(self.start) or 1)
            state, then = self.results[number], self.now - lag
            row = functools.partial(state, then if is_inside else tirx.max(then, 0))
            self.earlier[number, lag] = stage(state.shape[1:], row, f"{self.name}_before")
        return self.earlier[number, lag](*at)

    def over_time(
        self, tensors: Sequence[te.Tensor], count: tirx.Expr, times: Callable[[tirx.Var], Bindings]
    ) -> list[te.Tensor]:
        """The step's `tensors` with a first axis. `times` gives the times for each place on it."""
        leaves, made = {x.op for x in self.leaves}, dict[TensorKey, Element]()
        for op in upstream(tensors, lambda op: () if op in leaves else op.input_tensors):
            if op in leaves or isinstance(op, te.PlaceholderOp):
                continue
            if not isinstance(op, te.ComputeOp):
                raise NoGradient(
                    f"the gradient of its step needs {op.name!r}, which is no te.compute"
                )
            made.update(
                zip(map(key_of, outputs_of(op)), _with_time(op, count, times, made), strict=True)
            )
        return [stage([count, *x.shape], made[key_of(x)], x.op.name) for x in tensors]


def _with_time(
    op: te.ComputeOp,
    count: tirx.Expr,
    times: Callable[[tirx.Var], Bindings],
    made: Mapping[TensorKey, Element],
) -> Sequence[Element]:
    def at(body: Any, place: tirx.Expr, indices: Sequence[tirx.Expr]) -> Any:
        def read(call: tvm.ir.Call) -> tirx.Expr:
            x = tensor_read(call)
            return (
                made[key_of(x)](place, *call.args[1:])
                if x is not None and key_of(x) in made
                else call
            )

        here = dict(zip([axis.var for axis in op.axis], indices, strict=True))
        return tvm_ffi.structural_map(substitute(body, here | times(place)), (tvm.ir.Call, read))

    if op.num_outputs == 1 and tensor_read(op.body[0]) is not None:  # a copy need not be stored
        return [lambda place, *indices: at(op.body[0], place, indices)]
    spans = [tvm.ir.Range(count), *(axis.dom for axis in op.axis)]
    axes = [tirx.IterVar(x, tirx.Var(f"i{n}", dtype_of(x.extent)), 0) for n, x in enumerate(spans)]
    place, *indices = [axis.var for axis in axes]
    body = with_values(op, lambda body: at(body, place, indices)).body
    return outputs_of(tvm_ffi.get_global_func("te.ComputeOp")(op.name, op.tag, {}, axes, body))


def _state_gradients(
    scan: _Scan, heads: Sequence[te.Tensor | None], backward: Backward
) -> dict[int, te.Tensor]:
    """The whole gradient of each state of floats. Row `t` is the `t`-th from the end."""
    # Each step evaluates the terms of every lag, so the scan begins with rows of zeros, and the
    # time of a term that does not count is moved to one that can be read.
    slack = max((lag for _, lag in scan.earlier), default=1) - 1
    is_plain = not slack and static(scan.start) == 1
    name, last = f"d_{scan.name}", scan.length - 1
    later = {
        number: te.placeholder([scan.length + slack, *x.shape[1:]], dtype_of(x), name)
        for number, x in enumerate(scan.results)
        if is_float(x)
    }
    back = tirx.Var("back", dtype_of(scan.now))
    given = [stage(x.shape[1:], functools.partial(x, back), name) for x in later.values()]
    found = backward([scan.rows[n] for n in later], given, [*scan.earlier.values()], scan.leaves)
    sent = {key: x for key, x in zip(scan.earlier, found, strict=True) if x is not None}

    def times(row: tirx.Var) -> Bindings:
        now = last + slack - row
        return {back: row, scan.now: now if is_plain else tirx.min(tirx.max(now, scan.start), last)}

    terms = dict(zip(sent, scan.over_time([*sent.values()], last + slack, times), strict=True))

    def direct(number: int, time: tirx.Expr, at: Sequence[tirx.Var]) -> tirx.Expr:
        head = heads[number]
        return tirx.const(0, dtype_of(later[number])) if head is None else head(time, *at)

    def first(number: int, row: tirx.Var, *at: tirx.Var) -> tirx.Expr:
        value = direct(number, last, at)
        return tirx.Select(row < slack, real(0, value), value) if slack else value

    def update(number: int, row: tirx.Var, *at: tirx.Var) -> tirx.Expr:
        time = last + slack - row
        values = [direct(number, tirx.min(time, last) if slack else time, at)]
        for (own, lag), term in terms.items():
            if own == number:
                value = term(row - lag, *at)
                is_step = tirx.all(time + lag >= scan.start, time + lag <= last)
                values.append(value if is_plain else tirx.Select(is_step, value, real(0, value)))
        return functools.reduce(operator.add, values)

    count = tirx.const(slack + 1, dtype_of(last))
    inits = [
        stage([count, *x.shape[1:]], functools.partial(first, n), name) for n, x in later.items()
    ]
    updates = [stage(x.shape, functools.partial(update, n), name) for n, x in later.items()]
    made = inits if static(last) == 0 else scanned(name, inits, updates, [*later.values()])
    return dict(zip(later, made, strict=True))


def through_scan(
    op: te.ExternOp,
    heads: Sequence[te.Tensor | None],
    is_active: Callable[[te.Tensor], bool],
    backward: Backward,
) -> list[Share]:
    scan = _Scan(op)
    states = _state_gradients(scan, heads, backward)

    def from_time(state: te.Tensor, first: Any) -> Element:
        return lambda place, *at: state(simplify(state.shape[0] - 1 - first - place), *at)

    made = [Share(scan.inits[n], from_time(x, 0), True) for n, x in states.items()]
    if static(steps := simplify(scan.length - scan.start)) == 0:
        return made
    rows = scan.over_time(
        [scan.rows[n] for n in states], steps, lambda i: {scan.now: i + scan.start}
    )
    given = [
        stage([steps, *x.shape[1:]], from_time(x, scan.start), x.op.name) for x in states.values()
    ]
    inputs = list(filter(is_active, op.inputs))
    found = backward(rows, given, inputs, scan.leaves)
    return made + [
        Share(x, dx, True) for x, dx in zip(inputs, found, strict=True) if dx is not None
    ]
