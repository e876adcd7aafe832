"""Whether a trace on symbolic shapes means, at given sizes, what the trace on those sizes means.

It need not. `topi.strided_slice` clamps its bounds only to a static extent, and any function may
branch in Python on what it finds in a shape.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import te, tirx

from .._tirkit import (
    Bindings,
    TensorKey,
    dtype_of,
    find,
    int64,
    key_of,
    outputs_of,
    simplify,
    substitute,
    tensor_read,
    tir,
    upstream,
    with_reads,
)
from ..ops import Call
from ._shapes import Shapes, evaluate
from ._trace import Trace

_ARITHMETIC = (
    *(tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod, tirx.Cast),
    *(tirx.Min, tirx.Max, tirx.Select, tirx.And, tirx.Or, tirx.Not),
    *(tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE),
)


def agree(symbolic: Trace, exact: Trace, shapes: Shapes) -> bool:
    """Whether the two are the same stage for stage. False may only mean that it is not plain."""
    values = symbolic.pattern.match(shapes)
    if values is None:
        return False
    stand_ins: list[te.Tensor] = []
    ours, theirs = (
        _Description(trace, known, stand_ins).parts()
        for trace, known in ((symbolic, values), (exact, {}))
    )
    ended = object()
    return all(_same(a, b) for a, b in itertools.zip_longest(ours, theirs, fillvalue=ended))


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, tvm_ffi.Object) and isinstance(b, tvm_ffi.Object):
        try:
            return bool(tvm_ffi.structural_equal(a, b))
        except TypeError:  # TVM cannot look into two tensors that are not the very same
            return False
    return type(a) is type(b) and repr(a) == repr(b)


def _leaves(arguments: Any) -> Iterator[Any]:
    """What nested arguments hold, and the lengths and keys that say how they nest."""
    if isinstance(arguments, Mapping):
        yield from _leaves(list(arguments.items()))
    elif isinstance(arguments, list | tuple | tvm_ffi.Array):
        yield len(arguments)
        for item in arguments:
            yield from _leaves(item)
    else:
        yield arguments


def _operands(call: Call) -> list[te.Tensor]:
    return [x for x in _leaves(call.arguments) if isinstance(x, te.Tensor)]


class _Description:
    """A trace at given sizes, as parts in which its own tensors and variables do not appear."""

    def __init__(
        self, trace: Trace, values: dict[tirx.Var, int], stand_ins: list[te.Tensor]
    ) -> None:
        """The tensors of two descriptions have the same `stand_ins`, in order."""
        self._trace, self._values, self._stand_ins = trace, values, stand_ins
        self._sizes: Bindings = {var: int64(value) for var, value in values.items()}
        self._seen: dict[TensorKey, te.Tensor] = {}
        # The outermost call comes last. One that returns its operand has added nothing.
        self._calls = {
            result.op: call
            for call in trace.calls
            for result in call.results
            if key_of(result) not in map(key_of, _operands(call))
        }

    def _inputs(self, op: Any) -> Sequence[te.Tensor]:
        return _operands(self._calls[op]) if op in self._calls else op.input_tensors

    def parts(self) -> Iterator[Any]:
        for op in upstream([*self._trace.inputs, *self._trace.outputs], self._inputs):
            call = self._calls.get(op)
            for number, tensor in enumerate(outputs_of(op) if call is None else call.results):
                if not tensor.op.same_as(op):
                    continue
                shape, dtype = evaluate(tensor.shape, self._values), dtype_of(tensor)
                yield number, shape, dtype
                if len(self._seen) == len(self._stand_ins):
                    self._stand_ins.append(te.placeholder(shape or (1,) * len(tensor.shape), dtype))
                self._seen[key_of(tensor)] = self._stand_ins[len(self._seen)]
            if call is not None:
                yield from map(self._argument, _leaves([call.name, call.arguments]))
            elif isinstance(op, te.ComputeOp):
                yield self._computed(op)
            elif isinstance(op, te.ExternOp):
                yield from map(self._argument, op.inputs)
                yield self._external(op)
            elif isinstance(op, te.ScanOp):
                yield from map(self._argument, op.input_tensors)
                yield from (self._seen.get(key_of(state)) for state in op.state_placeholder)
        yield from map(self._argument, self._trace.outputs)

    def _argument(self, value: Any) -> Any:
        if isinstance(value, te.Tensor):
            return self._seen[key_of(value)]
        if tvm.ir.is_prim_expr(value):
            value = simplify(substitute(value, self._sizes))
        return value.value if isinstance(value, tirx.IntImm | tirx.FloatImm) else value

    def _computed(self, op: te.ComputeOp) -> tir.PrimFunc:
        analyzer, positions = tvm.sym.Analyzer(), dict(self._sizes)
        own, parts = [], []
        for axis in (*op.axis, *op.reduce_axis):
            start, extent = (
                analyzer.simplify(int64(substitute(x, positions)))
                for x in (axis.dom.min, axis.dom.extent)
            )
            own.append(tirx.Var(axis.var.name, "int64"))
            positions[axis.var] = own[-1]
            analyzer.bind(own[-1], tvm.ir.Range.from_min_extent(start, extent))
            parts += [start, extent]
        first = op.body[0]
        values = list(op.body)
        if isinstance(first, tirx.Reduce):
            combiner = first.combiner
            own += [*combiner.lhs, *combiner.rhs]
            values = [*first.source, first.condition, *first.init]
            values += [*combiner.result, *combiner.identity_element]

        def plain(expr: tirx.Expr) -> tirx.Expr:
            """Only indices and constants are simplified: TVM's rules for floats are not exact."""
            is_index = dtype_of(expr) in ("int32", "int64", "bool")
            reads = [call for call in find(expr, tvm.ir.Call) if tensor_read(call) is not None]
            if not reads and (is_index or not find(expr, tirx.Var)):
                return analyzer.simplify(expr)
            return expr

        for value in with_reads(substitute(values, positions), self._seen):
            parts.append(tvm_ffi.structural_map(value, (_ARITHMETIC, plain)))
        return tir.PrimFunc(own, tirx.stmt_seq(*map(tir.Evaluate, parts)))

    def _external(self, op: te.ExternOp) -> tir.PrimFunc:
        buffers = [*op.input_placeholders, *op.output_placeholders]
        func = tir.PrimFunc([*buffers, *self._sizes], op.body)
        func = func.specialize(self._sizes) if self._sizes else func
        return tirx.transform.StmtSimplify()(tvm.IRModule({"main": func}))["main"]
