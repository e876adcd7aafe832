"""An index that only its own read or write can check, as it comes from data.

It is wrapped in a call, which survives scheduling and which `finish` takes out. An access whose
index is out of range is skipped, and sets a flag. The kernel raises once its threads have ended.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import tirx

from ..._tirkit import T, built, callee_of, dtype_of, find, int64, load, put, tir
from ...ops import ERROR_KIND

_NAME = "tvm_ext.checked_index"


class CheckedIndex(NamedTuple):
    value: tirx.Expr
    extent: tirx.Expr
    complaint: str


def checked(index: tirx.Expr, extent: tirx.Expr, complaint: str) -> tirx.Expr:
    return tirx.call_pure_extern(dtype_of(index), _NAME, index, extent, complaint)


def is_checked(expr: Any) -> bool:
    is_extern = callee_of(expr) == "tirx.call_pure_extern"
    return is_extern and getattr(expr.args[0], "value", None) == _NAME


def checked_parts(root: Any) -> list[CheckedIndex]:
    calls = filter(is_checked, find(root, tvm.ir.Call))
    return [CheckedIndex(call.args[1], call.args[2], call.args[3].value) for call in calls]


def require(holds: tirx.Expr, complaint: str) -> None:
    with T.Assert(holds, complaint, error_kind=ERROR_KIND):
        pass


def is_about_sizes(stmt: tir.Stmt) -> bool:
    """Whether it is an assertion that reads no data."""
    return isinstance(stmt, tir.AssertStmt) and not find(stmt, tvm.ir.TensorLoad)


class IndexFlag:
    """A byte for each complaint of a function. Threads only ever set one, so they cannot race."""

    def __init__(self, root: Any) -> None:
        self._complaints = list(dict.fromkeys(x.complaint for x in checked_parts(root)))
        self._buffer = tirx.decl_buffer((len(self._complaints),), "int8", "is_bad", layout=None)

    def set(self, index: CheckedIndex) -> None:
        put(self._buffer, self._complaints.index(index.complaint), tirx.const(1, "int8"))

    def setting(self, index: CheckedIndex) -> tirx.Expr:
        """An expression that sets the flag, and is 0."""
        place = tirx.address_of(load(self._buffer, self._complaints.index(index.complaint)))
        address = tirx.call_extern("uint64", "memset", place, 1, tirx.const(1, "uint64"))
        return tirx.EQ(address, tirx.const(0, "uint64")).astype("int32")

    def around(self, stmts: Sequence[tir.Stmt]) -> list[tir.Stmt]:
        """`stmts`, after which the kernel raises if they have set a flag."""
        if not self._complaints:
            return list(stmts)

        def clear() -> None:
            for number in range(len(self._complaints)):
                put(self._buffer, number, tirx.const(0, "int8"))

        def test() -> None:
            for number, complaint in enumerate(self._complaints):
                require(load(self._buffer, number) < 1, complaint)

        return [tir.AllocBuffer(self._buffer), built(clear), *stmts, built(test)]


def with_checked_accesses(stmt: tir.Stmt, setting: Callable[[CheckedIndex], tirx.Expr]) -> tir.Stmt:
    """`stmt` with each access whose index is marked under a test of it.

    `setting` makes the expression that is evaluated in place of one that is out of range.
    """

    def guarded(node: Any, mutator: Any) -> Any:
        if isinstance(node, tvm.ir.Call):
            return (
                mutator.mutate(node.args[1]) if is_checked(node) else mutator.default_mutate(node)
            )
        made = mutator.default_mutate(node)
        for index in reversed(checked_parts(node.indices)):
            value = int64(mutator.mutate(index.value))
            is_inside = tirx.all(value >= 0, value < int64(index.extent))
            if isinstance(node, tir.BufferStore):
                made = tir.IfThenElse(is_inside, made, tir.Evaluate(setting(index)))
            else:
                made = tirx.if_then_else(is_inside, made, setting(index).astype(dtype_of(node)))
        return made

    kinds = tvm.ir.TensorLoad, tir.BufferStore, tvm.ir.Call
    return tvm_ffi.structural_mutate(stmt, (kinds, guarded)) if checked_parts(stmt) else stmt
