"""Sequential kernels: the portable form of what a `te.compute` cannot say.

Such a kernel is right as it stands, under plain `tvm.compile`. Annotations tell a schedule rule
what it may do better: the block's `OPERATOR` names the operator, so that a rule may replace the
whole body, and a loop's `LOOP` says that its iterations are independent.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from tvm import te, tirx
from tvm.script.ir_builder import IRBuilder

from . import tir
from ._dtypes import cast, dtype_of, element_type, lanes_of
from ._indices import Index, int64, size, unravel
from ._nodes import keep_shape
from .tir import T

SCAN = "tvm_ext.scan"  # on the block that holds a scan's first rows and its loop over time
OPERATOR = "tvm_ext.op"
LOOP = "tvm_ext.loop"
TASKS = "tasks"  # the iterations may run on different threads
LANES = "lanes"  # the iterations may run as vector lanes, and the body holds only stores
ITEMS = "items"  # the iterations are independent, and each may have variables and branches
# It runs once, and sorts a row of int32 keys with their places. It begins with a read of the key
# and the place just past the last, and a rule may put its own sort in its place.
SORT = "sort"
# A kernel's attribute: it only keeps running totals of float32 along the last axis of its input.
# The value says how: "add" or "mul", whether they are exclusive, and whether they run backwards.
RUNNING = "tvm_ext.running"
# A kernel's attribute. It is one `TASKS` loop whose work lies in `LANES` and `ITEMS` loops, so
# several threads may run a task together: all follow its steps, and they share out those loops.
COOPERATIVE = "tvm_ext.cooperative"

Buffer: TypeAlias = tirx.Var


def serial_kernel(
    name: str,
    body: Callable[..., None],
    inputs: Mapping[str, te.Tensor],
    outputs: Mapping[str, tuple[Sequence[Index], str]],
    attributes: Mapping[str, Any] | None = None,
) -> list[te.Tensor]:
    """Make the tensors `outputs` (a shape and a dtype each) by running `body`.

    `body` is called with a buffer for each input and then for each output, and emits statements
    through TVM's IR builder. An output that nothing reads serves as scratch memory.
    """

    def emit(ins: list[Buffer], outs: list[Buffer]) -> tir.Stmt:
        with IRBuilder() as builder, T.serial(1):  # any other outer frame logs a warning
            body(*ins, *outs)
        return builder.get().body

    # te.extern's own buffers have a free offset, which nothing would define.
    def declare(label: str, shape: Sequence[Index], dtype: str) -> Buffer:
        return tirx.decl_buffer(tuple(shape), dtype, label, layout=None)

    made = te.extern(
        [tuple(shape) for shape, _ in outputs.values()],
        list(inputs.values()),
        emit,
        name=name,
        in_buffers=[declare(key, x.shape, dtype_of(x)) for key, x in inputs.items()],
        out_buffers=[declare(key, *spec) for key, spec in outputs.items()],
        attrs={OPERATOR: name, **(attributes or {})},
    )
    return made if isinstance(made, list) else [made]


def indexed_kernel(
    name: str,
    body: Callable[..., None],
    inputs: Mapping[str, te.Tensor],
    outputs: Mapping[str, tuple[Sequence[Index], str]],
    attributes: Mapping[str, Any] | None = None,
) -> list[te.Tensor]:
    """A `serial_kernel` whose indices are `Variable`s.

    Plain `tvm.compile` takes such an index for a constant when it shrinks a temporary tensor to the
    part in use. So this kernel lists its operands with reads that keep their shapes.
    """

    def listed(*buffers: Buffer) -> None:
        for buffer in buffers:
            T.add_to_parent(keep_shape(buffer))
        body(*buffers)

    return serial_kernel(name, listed, inputs, outputs, attributes)


def list_operands(buffers: Sequence[Buffer]) -> None:
    """Begin a body with a read of each buffer, which lowering drops.

    A block does not record its operands' order, and a rule that replaces the body needs it.
    """
    for buffer in buffers:
        T.evaluate(tirx.BufferLoad(buffer, [tirx.const(0, str(dim.ty)) for dim in buffer.shape]))


def loop(count: Index, kind: str | None = None) -> Any:
    """A `with` frame that yields an int64 from 0 to `count`. `kind` says how they may run."""
    return T.serial(int64(0), int64(count), annotations={LOOP: kind} if kind else None)


@contextmanager
def each_element(shape: Sequence[Index]) -> Iterator[tuple[tirx.Var, ...]]:
    """A loop for each axis of `shape`."""
    with ExitStack() as loops:
        yield tuple(loops.enter_context(loop(extent)) for extent in shape)


@contextmanager
def each_task(shape: Sequence[Index]) -> Iterator[list[tirx.Expr]]:
    """One `TASKS` loop over all the elements of `shape`."""
    with loop(size(shape), TASKS) as task:
        yield [snapshot(i) for i in unravel(task, shape, truncate=True)]


@contextmanager
def when(condition: tirx.Expr) -> Iterator[None]:
    with T.If(condition), T.Then():
        yield


def store(buffer: Buffer, indices: Sequence[Index], value: tirx.Expr | float) -> None:
    """Store `value`, cast to the buffer's dtype."""
    dtype = str(buffer.dtype)
    value = tirx.const(value, dtype) if isinstance(value, int | float) else value.astype(dtype)
    T.buffer_store(buffer, value, list(indices))


def allocate(count: Index, dtype: str, scope: str = "global", align: int = -1) -> Buffer:
    """A flat buffer in the current frame. With TVM's default layout it would not parse back."""
    return T.alloc_buffer((count,), dtype, scope=scope, align=align, layout=None)


class Variable:
    """A scalar or a vector that a kernel can assign to, through `value`."""

    def __init__(self, initial: tirx.Expr) -> None:
        # TVM may give a dead buffer's storage to another, and fails if either holds vectors.
        self._dtype, lanes = dtype_of(initial), lanes_of(initial)
        self._cell = allocate(lanes, element_type(initial), "local")
        self._index = tirx.Ramp(0, 1, lanes) if lanes > 1 else 0
        self.value = initial

    @property
    def value(self) -> tirx.Expr:
        return tirx.BufferLoad(self._cell, [self._index])

    @value.setter
    def value(self, value: tirx.Expr | float) -> None:
        is_number = isinstance(value, int | float)
        typed = tirx.const(value, self._dtype) if is_number else cast(value, self._dtype)
        T.buffer_store(self._cell, typed, [self._index])


def snapshot(value: tirx.Expr) -> tirx.Expr:
    """The value that an expression has now, whatever is stored later."""
    return Variable(value).value


def built(emit: Callable[[], None]) -> tir.Stmt:
    """The statements that `emit` gives to the IR builder."""
    with IRBuilder() as builder, T.serial(1):
        emit()
    return builder.get().body
