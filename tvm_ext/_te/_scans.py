"""`te.scan`, which TVM cannot lower, as an extern: a serial loop around the stages of one step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import tvm
import tvm_ffi
from tvm import s_tir, te, tirx

from .._tirkit import (
    SCAN,
    Buffer,
    TensorKey,
    cast,
    dtype_of,
    element_region,
    extern_op,
    find,
    holds,
    in_loops,
    key_of,
    outputs_of,
    rewritten,
    same_extent,
    sequence,
    simplify,
    structural_key,
    substitute,
    tensor_read,
    tir,
    upstream,
    uses,
    whole_region,
    with_root,
    with_tensors,
    with_values,
)
from ..errors import InvalidValueError, UnsupportedError

_Lowering: TypeAlias = Callable[[Sequence[Any]], tir.PrimFunc]


class _Scan(NamedTuple):
    """The fields of a `ScanOp`, in the order of its constructor."""

    name: str
    tag: str
    attrs: Any
    scan_axis: tirx.IterVar
    init: Sequence[te.Tensor]
    update: Sequence[te.Tensor]
    state_placeholder: Sequence[te.Tensor]
    inputs: Sequence[te.Tensor]


def any_scan(stock: Callable[..., Any], lower: _Lowering) -> Callable[..., Any]:
    """TVM's constructor of a scan. For int64 sizes, on which that fails, it gives the extern."""

    def made(*fields: Any) -> Any:
        scan = _Scan(*fields)
        is_narrow = all(dtype_of(n) == "int32" for x in scan.update for n in x.shape[1:])
        return stock(*fields) if is_narrow else _as_extern(scan, lower)

    return made


def without_scans(tensors: Sequence[te.Tensor], lower: _Lowering) -> list[te.Tensor]:
    """`tensors`, with an extern for each scan. `lower` makes a function of a step's tensors."""
    return rewritten(
        tensors, lambda op: outputs_of(_as_extern(op, lower) if isinstance(op, te.ScanOp) else op)
    )


class _Step:
    """The tensors that depend on a scan's state, each at one time and without that axis."""

    def __init__(self, scan: _Scan, now: tirx.Var) -> None:
        self._name, self._now = f"te.scan {scan.name!r}", now
        self._states = {state.op for state in scan.state_placeholder}
        self._varying = set(self._states)
        for op in upstream(scan.update):
            if any(x.op in self._varying for x in op.input_tensors):
                self._varying.add(op)
        self._made: dict[Any, list[te.Tensor]] = {}
        self.inputs: dict[TensorKey, te.Tensor] = {}  # what it reads, but for the states

    def of(self, update: te.Tensor) -> te.Tensor:
        if update.op in self._varying - self._states:
            return self._at(update.op, self._now)[update.value_index]
        return te.compute(
            update.shape[1:], lambda *i: self._read(update(self._now, *i)), name=update.op.name
        )

    def _read(self, call: tvm.ir.Call) -> tirx.Expr:
        if (tensor := tensor_read(call)) is None:
            return call
        if tensor.op not in self._varying:
            self.inputs[key_of(tensor)] = tensor
            return call
        time, *others = call.args[1:]
        if tensor.op not in self._states:
            return self._at(tensor.op, simplify(time))[tensor.value_index](*others)
        if not holds(substitute(time < self._now, {self._now: self._now + 1})):
            raise InvalidValueError(
                f"{self._name}: a step reads the state {tensor.op.name!r} at {simplify(time)}, "
                f"which is not before its own time, {self._now.name}"
            )
        return call

    def _at(self, op: Any, time: tirx.Expr) -> list[te.Tensor]:
        variables = find(time, tirx.Var)
        if not isinstance(op, te.ComputeOp) or not all(map(self._now.same_as, variables)):
            raise UnsupportedError(
                f"{self._name}: {op.name!r} depends on the state, so it must be a te.compute "
                "whose first axis is the time"
            )
        if (key := (op, structural_key(time))) not in self._made:
            first, *axes = op.axis
            fresh = {axis.var: tirx.Var(axis.var.name, axis.var.ty) for axis in axes}

            def at_time(body: Any) -> Any:
                body = substitute(body, {first.var: time, **fresh})
                return tvm_ffi.structural_map(body, (tvm.ir.Call, self._read))

            axes = [tirx.IterVar(axis.dom, fresh[axis.var], axis.iter_type) for axis in axes]
            parts = op.name, op.tag, op.attrs, axes, with_values(op, at_time).body
            self._made[key] = outputs_of(tvm_ffi.get_global_func("te.ComputeOp")(*parts))
        return self._made[key]


def _check(scan: _Scan) -> None:
    for state, first, update in zip(scan.state_placeholder, scan.init, scan.update, strict=True):
        is_alike = dtype_of(state) == dtype_of(first) == dtype_of(update)
        if not is_alike or not all(map(same_extent, state.shape, update.shape)):
            raise InvalidValueError(
                f"te.scan {scan.name!r}: the state {state.op.name!r}, its init and its update "
                "must have one dtype, and the state and the update one shape"
            )
    if {state.op for state in scan.state_placeholder}.intersection(upstream(scan.init)):
        raise InvalidValueError(f"te.scan {scan.name!r}: an init must not read the state")


def _copy(source: Buffer, state: Buffer, time: Sequence[tirx.Var]) -> tir.Stmt:
    """All of `source`, to the start of `state` or else to its row at a `time`."""
    loops = [tirx.Var(f"i{n}", dtype_of(extent)) for n, extent in enumerate(source.shape)]
    at = [tirx.Var(f"v{loop.name}", loop.ty) for loop in loops]
    axes = [
        tirx.IterVar(tvm.ir.Range(extent), var, tirx.IterVar.DataPar)
        for var, extent in zip(at, source.shape, strict=True)
    ]
    load, place = tirx.BufferLoad(source, at), tirx.BufferLoad(state, [*time, *at])
    name = f"{state.name}_{'next' if time else 'first'}"
    body = tir.store(state, load, place.indices)
    block = s_tir.SBlock(axes, [element_region(load)], [element_region(place)], name, body)
    return in_loops(
        s_tir.SBlockRealize(loops, True, block), [*zip(loops, source.shape, strict=True)]
    )


def _as_extern(scan: _Scan, lower: _Lowering) -> te.ExternOp:
    _check(scan)
    count = scan.update[0].shape[0]
    start, now = cast(scan.init[0].shape[0], dtype_of(count)), tirx.Var("t", dtype_of(count))
    step = _Step(scan, now)
    rows = list(map(step.of, scan.update))
    inputs = {**step.inputs, **{key_of(x): x for x in scan.init}}
    # The step must end at its inputs, so placeholders stand for them.
    given = {key: te.placeholder(x.shape, x.dtype, x.op.name) for key, x in inputs.items()}
    rows = with_tensors(rows, given)
    results = {key_of(x): x for x in rows}
    tensors = {**given, **{key_of(x): x for x in scan.state_placeholder}, **results}
    func = with_root(lower(list(tensors.values())))
    buffers = dict(zip(tensors, func.params, strict=True))
    states = [buffers[key_of(x)] for x in scan.state_placeholder]
    firsts = [_copy(buffers[key_of(x)], s, []) for x, s in zip(scan.init, states, strict=True)]
    nexts = [_copy(buffers[key_of(x)], s, [now]) for x, s in zip(rows, states, strict=True)]

    body = sequence([func.body.block.body, *nexts])
    read = [buffers[key] for key in given if uses(body, buffers[key])]
    block = s_tir.SBlock(
        [tirx.IterVar(tvm.ir.Range(count), now, tirx.IterVar.Ordered)],
        list(map(whole_region, [*read, *states])),
        list(map(whole_region, states)),
        f"{scan.name}_step",
        body,
        alloc_buffers=[*func.body.block.alloc_buffers, *(buffers[key] for key in results)],
    )
    time = tirx.Var("time", now.ty)
    steps = s_tir.SBlockRealize([time], True, block)
    loop = tir.For(time, start, simplify(count - start), tir.ForKind.SERIAL, steps)
    parts = list(inputs.values()), [buffers[key] for key in given], states
    return extern_op(scan.name, scan.tag, {SCAN: 1}, *parts, sequence([*firsts, loop]))
