"""Run-time checks. A kernel cannot raise, so it sets a flag which the host then reads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import tvm
import tvm_ffi
from tvm import tirx

from ..._tirkit import (
    Buffer,
    T,
    built,
    find,
    int64,
    is_constant,
    scratch,
    sequence,
    store,
    substitute,
    tir,
    uses,
)
from ...ops import ERROR_KIND
from .._stages import Axis
from ..checks import CheckedIndex, checked_parts, is_about_sizes, with_checked_accesses
from ._launch import each_thread
from ._spatial import iterations, position


def emit_checked(body: tir.Stmt, emit: Callable[[tir.Stmt], None]) -> None:
    """Have `emit` make kernels of `body` without its assertions, and raise those on the host."""
    stmts = list(tirx.stmt_list(body))
    for stmt in filter(is_about_sizes, stmts):
        T.add_to_parent(stmt)
    body = sequence([stmt for stmt in stmts if not is_about_sizes(stmt)])
    assertions = find(body, tir.AssertStmt)
    if not assertions:
        emit(body)
        return
    errors = [("".join(x.value for x in a.message_parts), a.error_kind.value) for a in assertions]
    with _flags(errors) as flags:

        def flagged(assertion: tir.AssertStmt) -> tir.Stmt:
            number = next(i for i, other in enumerate(assertions) if other.same_as(assertion))
            failed = tir.store(flags, tirx.const(1, "int32"), [number])
            return tir.IfThenElse(tirx.Not(assertion.condition), failed, None)

        emit(tvm_ffi.structural_map(body, (tir.AssertStmt, flagged)))


def with_index_checks(body: tir.Stmt) -> tir.Stmt:
    """`body`, whose kernels skip each access at a bad index from data. The host raises after it."""
    complaints = list(dict.fromkeys(index.complaint for index in checked_parts(body)))

    def emit() -> None:
        with _flags([(complaint, ERROR_KIND) for complaint in complaints]) as flags:

            def setting(index: CheckedIndex) -> tirx.Expr:
                flag = tirx.address_of(flags[complaints.index(index.complaint)])
                return tirx.call_extern("int32", "atomicExch", flag, 1)

            T.add_to_parent(with_checked_accesses(body, setting))

    return built(emit) if complaints else body


@contextmanager
def _flags(errors: Sequence[tuple[str, str]]) -> Iterator[Buffer]:
    """A flag for each message and kind of error. The host raises the first that a kernel sets."""
    flags = scratch(len(errors), "int32")
    with each_thread(len(errors)) as i:
        store(flags, [i], 0)
    yield flags
    seen = _on_host(flags, len(errors))
    for number, (message, kind) in enumerate(errors):
        with T.Assert(seen[number] < 1, message, error_kind=kind):
            pass


def _on_host(flags: Buffer, count: int) -> Buffer:
    """A copy of `flags`, made once the kernels are done. It needs only TVM's runtime library."""
    # Any buffer that the host code allocates is on the device, so we take a "shape" off its stack.
    seen = T.decl_buffer((count,), "int32", data=tirx.tvm_stack_alloca("shape", count), layout=None)
    copy = tirx.call_packed("runtime.TVMTensorCopyToBytes", flags, seen.data, int64(4 * count))
    T.evaluate(copy)
    return seen


def emit_serial(body: tir.Stmt) -> None:
    """One thread for all of `body`."""
    with each_thread(1):
        T.add_to_parent(body)


def emit_check(body: tir.Stmt) -> None:
    """A thread for each element if the check takes them one by one, else one thread."""
    axes, inner = [], body
    while isinstance(inner, tir.For) and is_constant(inner.min, 0):
        axes.append(Axis(inner.loop_var, inner.extent))
        inner = inner.body
    if not _is_elementwise(inner, axes):
        emit_serial(body)
        return
    with each_thread(iterations(axes)) as i:
        T.add_to_parent(substitute(inner, position(i, axes)))


def _is_elementwise(body: tir.Stmt, axes: Sequence[Axis]) -> bool:
    written = {stmt.buffer for stmt in find(body, tir.BufferStore)}
    carried = any(load.source in written for load in find(body, tvm.ir.TensorLoad))
    return not carried and not any(uses(a.extent, b.var) for a in axes for b in axes)
