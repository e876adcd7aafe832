"""Vectors in variables, and taking one apart for what must be done a lane at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from ...._tirkit import (
    Index,
    allocate,
    dtype_of,
    element_type,
    find,
    lanes_of,
    load,
    loop,
    put,
    sequence,
    splat,
    tir,
    vector_type,
    when,
    working_dtype,
)


def widened(value: tirx.Expr, width: int) -> tirx.Expr:
    if lanes_of(value) == width:
        return value
    # TVM may narrow a loop's variable to int32. It casts a scalar back to store it, but no vector.
    is_position = dtype_of(value) == "int64" and not find(value, tvm.ir.TensorLoad)
    return splat(kept(value) if is_position else value, width)


def converted(value: tirx.Expr, dtype: str) -> tirx.Expr:
    """A scalar or a vector in another element type."""
    if element_type(value) == dtype:
        return value
    wanted = vector_type(dtype, lanes_of(value))
    return value.astype(dtype) if wanted == dtype else tirx.Cast(wanted, value)


class Cell:
    """A scalar or a vector on the stack, which LLVM keeps in registers.

    TVM's analyzer cannot see through one, so it does not expand long chains of them. It is in
    global scope, as plain `tvm.compile` takes a local buffer from its heap. One that `is_indexed`
    by a variable cannot be a register anyway.
    """

    def __init__(self, dtype: str, width: int, is_indexed: bool = False) -> None:
        self._dtype, self.width = dtype, width
        stored, scope = "int8" if dtype == "bool" else dtype, "local" if is_indexed else "global"
        self._buffer = allocate(width, stored, scope)

    @staticmethod
    def of(value: tirx.Expr, is_indexed: bool = False) -> "Cell":
        cell = Cell(element_type(value), lanes_of(value), is_indexed)
        cell.set(value)
        return cell

    def get(self, lane: Index | None = None) -> tirx.Expr:
        whole = load(self._buffer, 0, self.width) if lane is None else load(self._buffer, lane)
        return converted(whole, self._dtype)

    def set(self, value: tirx.Expr, lane: Index = 0) -> None:
        put(self._buffer, lane, converted(value, str(self._buffer.dtype)))


def with_cells_apart(stmt: tir.Stmt) -> tir.Stmt:
    """`stmt` with each cell alive to the end of its thread's work.

    TVM would give a dead cell's memory to the next, whatever their types. LLVM then leaves
    accumulators in memory, which halves the speed of a product.
    """

    def hoisted(body: tir.Stmt) -> tir.Stmt:
        cells: list[tir.AllocBuffer] = []

        def visit(node: tir.Stmt, mutator: Any) -> tir.Stmt:
            if isinstance(node, tir.AllocBuffer):
                cells.extend([node] if node.buffer.scope() == "global" else [])
                return tir.Evaluate(0) if node.buffer.scope() == "global" else node
            if node.kind != tir.ForKind.PARALLEL:
                return mutator.default_mutate(node)
            return tir.For(node.loop_var, node.min, node.extent, node.kind, hoisted(node.body))

        body = tvm_ffi.structural_mutate(body, ((tir.AllocBuffer, tir.For), visit))
        # Lowering drops this call, but only after it has shared out the memory.
        last_use = tirx.call_pure_extern("int32", "unused", *(load(c.buffer, 0) for c in cells))
        return sequence([*cells, body, tir.Evaluate(last_use)]) if cells else body

    return hoisted(stmt)


def with_bitwise_masks(stmt: tir.Stmt) -> tir.Stmt:
    """`stmt` with `&` and `|` between vectors, as TVMScript would parse its `and` and `or`."""

    def bitwise(node: tirx.Expr) -> tirx.Expr:
        if lanes_of(node) == 1:
            return node
        return node.a & node.b if isinstance(node, tirx.And) else node.a | node.b

    return tvm_ffi.structural_map(stmt, ((tirx.And, tirx.Or), bitwise))


def kept(value: tirx.Expr) -> tirx.Expr:
    """`value`, computed once."""
    scalar = value.value if isinstance(value, tirx.Broadcast) else value
    return value if isinstance(scalar, tirx.IntImm | tirx.FloatImm) else Cell.of(value).get()


def each_lane(
    operands: Sequence[tirx.Expr],
    width: int,
    mask: tirx.Expr | None,
    step: Callable[[tirx.Expr, list[tirx.Expr]], None],
) -> None:
    """A loop that calls `step` with each lane of `mask`, and the operands' values in that lane."""
    cells = [
        Cell.of(x, True) if tvm.ir.is_prim_expr(x) and lanes_of(x) > 1 else None for x in operands
    ]
    active = None if mask is None else Cell.of(mask, True)
    with loop(width) as lane, when(tirx.const(True) if active is None else active.get(lane)):
        step(lane, [c.get(lane) if c else x for c, x in zip(cells, operands, strict=True)])


def from_narrow(value: tirx.Expr) -> tirx.Expr:
    """A 16-bit float as float32, and anything else as it is."""
    return converted(value, working_dtype(element_type(value)))


def to_narrow(value: tirx.Expr, dtype: str) -> tirx.Expr:
    """`value` in `dtype`. TVM cannot convert every vector to bfloat16, and may lose a NaN."""
    if dtype != "bfloat16":
        return converted(value, dtype)
    return tirx.reinterpret(vector_type(dtype, lanes_of(value)), to_bfloat16_bits(value))


def to_bfloat16_bits(value: tirx.Expr) -> tirx.Expr:
    return converted(_bfloat16_bits(value), "uint16")


def from_bfloat16_bits(bits: tirx.Expr) -> tirx.Expr:
    width = lanes_of(bits)
    word = converted(bits, "uint32") << _word(16, width)
    return tirx.reinterpret(vector_type("float32", width), word)


def rounded(value: tirx.Expr, dtype: str) -> tirx.Expr:
    """A float32 rounded to the nearest value of a 16-bit float type."""
    if dtype != "bfloat16":
        return from_narrow(converted(value, dtype))
    return tirx.reinterpret(dtype_of(value), _bfloat16_bits(value) << _word(16, lanes_of(value)))


def _bfloat16_bits(value: tirx.Expr) -> tirx.Expr:
    width, value = lanes_of(value), kept(converted(value, "float32"))
    bits, sixteen = tirx.reinterpret(vector_type("uint32", width), value), _word(16, width)
    nearest_even = bits + (bits >> sixteen & _word(1, width)) + _word(0x7FFF, width)
    return tirx.Select(tirx.isnan(value), bits | _word(1 << 22, width), nearest_even) >> sixteen


def _word(value: int, width: int) -> tirx.Expr:
    return splat(tirx.const(value, "uint32"), width)
