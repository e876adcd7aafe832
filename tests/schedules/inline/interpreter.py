"""Runs a PrimFunc as Python, so that a stray store is an exception and not a dead process."""

import math

import numpy as np
import tvm
from tvm import ir, s_tir, tirx

SENTINEL = 77  # what the outputs hold before a run

_INFIX = {
    tirx.Add: "+",
    tirx.Sub: "-",
    tirx.Mul: "*",
    tirx.FloorDiv: "//",
    tirx.FloorMod: "%",
    tirx.RShift: ">>",
    tirx.BitwiseAnd: "&",
    tirx.BitwiseOr: "|",
    tirx.EQ: "==",
    tirx.NE: "!=",
    tirx.LT: "<",
    tirx.LE: "<=",
    tirx.GT: ">",
    tirx.GE: ">=",
    tirx.And: "and",
    tirx.Or: "or",
}


class Fault(Exception):
    """The function left a buffer, read what nothing wrote, or used an undefined name."""


class _Buffer:
    def __init__(self, shape, values=None):
        self.shape = shape
        self.stores = 0
        self.values = [None] * math.prod(shape) if values is None else values

    def _offset(self, indices):
        offset = 0
        for index, size in zip(indices, self.shape, strict=True):
            if not 0 <= index < size:
                raise Fault(f"index {indices} is outside {self.shape}")
            offset = offset * size + index
        return offset

    def __getitem__(self, indices):
        value = self.values[self._offset(indices)]
        if value is None:
            raise Fault(f"element {indices} is read before it is written")
        return value

    def __setitem__(self, indices, value):
        self.stores += 1
        self.values[self._offset(indices)] = value


def _name(var):
    return f"v{abs(hash(var))}"


def _tuple(exprs):
    return "(" + "".join(f"{_expr(e)}," for e in exprs) + ")"


def _expr(e):
    if isinstance(e, tirx.IntImm | tirx.FloatImm):
        return f"({e.value})"
    if isinstance(e, ir.Var):
        return _name(e)
    if type(e) in _INFIX:
        return f"({_expr(e.a)} {_INFIX[type(e)]} {_expr(e.b)})"
    if isinstance(e, tirx.Min | tirx.Max):
        return type(e).__name__.lower() + _tuple([e.a, e.b])
    if isinstance(e, tirx.Not):
        return f"(not {_expr(e.a)})"
    if isinstance(e, ir.TensorLoad):
        return f"{_name(e.source)}[{_tuple(e.indices)}]"
    if isinstance(e, tirx.Cast):
        return f"(({_expr(e.value)} + 128) % 256 - 128)" if str(e.ty) == "int8" else _expr(e.value)
    if isinstance(e, tirx.Let):
        return f"(lambda {_name(e.var)}: {_expr(e.body)})({_expr(e.value)})"
    if isinstance(e, tirx.Select):
        return f"({_expr(e.true_value)} if {_expr(e.condition)} else {_expr(e.false_value)})"
    if isinstance(e, ir.Call) and e.op.name.endswith("if_then_else"):
        return "({1} if {0} else {2})".format(*map(_expr, e.args))
    raise NotImplementedError(type(e))


def _indent(head, lines):
    return [head, *(f" {line}" for line in lines)]


def _lines(s):
    if isinstance(s, tirx.SeqStmt):
        return [line for part in s.seq for line in _lines(part)]
    if isinstance(s, tirx.BufferStore):
        return [f"{_name(s.buffer)}[{_tuple(s.indices)}] = {_expr(s.value)}"]
    if isinstance(s, tirx.Bind):
        return [f"{_name(s.var)} = {_expr(s.value)}"]
    if isinstance(s, tirx.IfThenElse):
        otherwise = [] if s.else_case is None else _indent("else:", _lines(s.else_case))
        return _indent(f"if {_expr(s.condition)}:", _lines(s.then_case)) + otherwise
    if isinstance(s, tirx.For):
        steps = f"range({_expr(s.min)}, {_expr(s.min)} + {_expr(s.extent)})"
        if s.kind != tirx.ForKind.SERIAL:  # any order must do, so take an unkind one
            steps = f"reversed({steps})"
        return _indent(f"for {_name(s.loop_var)} in {steps}:", _lines(s.body))
    if isinstance(s, s_tir.SBlockRealize):
        block = s.block
        pairs = zip(block.iter_vars, s.iter_values, strict=True)
        lines = [f"{_name(axis.var)} = {_expr(value)}" for axis, value in pairs]
        lines += [f"{_name(b)} = Buffer({_tuple(b.shape)})" for b in block.alloc_buffers]
        if block.init is not None:
            reduced = [axis for axis in block.iter_vars if axis.iter_type == axis.CommReduce]
            first = _tuple(a.var for a in reduced) + " == " + _tuple(a.dom.min for a in reduced)
            lines += _indent(f"if {first}:", _lines(block.init))
        return _indent(f"if {_expr(s.predicate)}:", lines + _lines(block.body))
    raise NotImplementedError(type(s))


def _symbols(func, sizes):
    dims = [dim for param in func.params for dim in param.shape if isinstance(dim, ir.Var)]
    return {_name(dim): sizes[dim.name] for dim in dims}


def arguments(func, sizes=None, seed=0):
    """Small integers for the inputs, which have lower-case names, and the sentinel elsewhere."""
    rng = np.random.default_rng(seed)
    symbols = _symbols(func, sizes or {})
    arrays = []
    for param in func.params:
        shape = eval(_tuple(param.shape), dict(symbols))
        values = rng.integers(-20, 20, shape) if param.name.islower() else np.full(shape, SENTINEL)
        arrays.append(np.asarray(values).astype(str(param.dtype)))
    return arrays


def _run(func, arrays, sizes):
    buffers = [_Buffer(array.shape, array.ravel().tolist()) for array in arrays]
    names = _symbols(func, sizes or {}) | dict(zip(map(_name, func.params), buffers, strict=True))
    made = list(buffers)

    def allocate(shape):
        made.append(_Buffer(shape))
        return made[-1]

    try:
        exec("\n".join(_lines(func.body)), {"Buffer": allocate, **names})
    except (NameError, ZeroDivisionError) as error:
        raise Fault(repr(error)) from error
    return made


def interpret(func, arrays, sizes=None):
    """The arguments after a run. Raises `Fault` if the function misbehaves."""
    pairs = zip(arrays, _run(func, arrays, sizes), strict=False)
    return [np.array(b.values).astype(a.dtype).reshape(a.shape) for a, b in pairs]


def count_stores(func, arrays, sizes=None):
    return sum(buffer.stores for buffer in _run(func, arrays, sizes))


def execute(func, arrays):
    """The arguments after a run of the function as LLVM compiles it."""
    tensors = [tvm.runtime.tensor(array) for array in arrays]
    tvm.compile(func, tvm.target.Target({"kind": "llvm", "opt-level": 0}))(*tensors)
    return [tensor.numpy() for tensor in tensors]


def assert_same_results(before, after, sizes=None):
    """Interpreted and compiled, `after` leaves in every argument what `before` does."""
    arrays = arguments(before, sizes)
    expected = interpret(before, arrays, sizes)
    for actual in (interpret(after, arrays, sizes), execute(after, arrays)):
        for got, want in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(got, want)
