"""Sends calls of TVM's `Schedule.reverse_compute_inline` to our primitive, on request.

This is the only code that looks at who calls it. dlight's rules try the primitive on every
consumer, and rely on its refusal of a reduction's epilogue, which a user under the override must
get. Both pass the same schedule and block, and dlight sets no flag and has no hook: its rules call
the method directly, from a dozen places. So only the caller's module tells them apart.
"""

import contextlib
import contextvars
import functools
import sys
import threading
from collections.abc import Iterator

from tvm import s_tir
from tvm.s_tir.schedule import SBlockRV

from ._primitive import Step, checked_reverse_compute_inline, inline_if
from ._stock import stock_result, stock_reverse_compute_inline

_DLIGHT = "tvm.s_tir.dlight."

_lock = threading.Lock()
_holders: dict[object, bool] = {}  # who needs the method replaced -> whether for every thread
_displaced = stock_reverse_compute_inline
_guarded = contextvars.ContextVar("guarded", default=False)


@functools.wraps(stock_reverse_compute_inline, assigned=("__name__", "__qualname__"))
def _dispatch(sch: s_tir.Schedule, block: SBlockRV | str) -> None:
    """`checked_reverse_compute_inline`, while tvm_ext's override or guard is in force."""

    def beyond_stock(step: Step) -> str | None:
        if stock_result(sch.mod[step.function], step.plan) is None:
            return "TVM's own primitive refuses it, and the guard accepts no more than that"
        return None

    def breaks_loop_chain(step: Step) -> str | None:
        if step.plan.producer.reduction is not None:
            return "dlight cannot schedule a reduction whose loops also hold an epilogue"
        return None

    with _lock:
        overridden = any(_holders.values())
    if _guarded.get():
        inline_if(sch, block, beyond_stock)
    elif overridden and sys._getframe(1).f_globals.get("__name__", "").startswith(_DLIGHT):
        inline_if(sch, block, breaks_loop_chain)
    elif overridden:
        checked_reverse_compute_inline(sch, block)
    else:
        _displaced(sch, block)


class _Hold:
    """Keeps the method replaced, from its creation until the end of a `with`."""

    def __init__(self, everywhere: bool) -> None:
        global _displaced
        with _lock:
            if not _holders:
                _displaced = s_tir.Schedule.reverse_compute_inline
                s_tir.Schedule.reverse_compute_inline = _dispatch
            _holders[self] = everywhere

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        with _lock:
            if _holders.pop(self, None) is not None and not _holders:
                s_tir.Schedule.reverse_compute_inline = _displaced


def override_reverse_compute_inline() -> contextlib.AbstractContextManager[None]:
    """Make `Schedule.reverse_compute_inline` call `checked_reverse_compute_inline`.

    It holds for every Python caller in every thread, dlight included, from this call on. Used in
    a `with`, it ends with the block. dlight alone is refused an epilogue of a reduction, since its
    rules go on to reorder that reduction's loops. TVM's C++ callers, such as MetaSchedule's
    `AutoInline` and `Trace.apply_to_schedule`, are out of its reach.
    """
    return _Hold(everywhere=True)


@contextlib.contextmanager
def guard_reverse_compute_inline() -> Iterator[None]:
    """Inside this `with`, and in this thread only, `reverse_compute_inline` is never wrong.

    Unlike the override it accepts nothing that TVM refuses, so rules that were written for TVM's
    primitive, such as dlight's, meet only the loop nests that they expect.
    """
    token = _guarded.set(True)
    try:
        with _Hold(everywhere=False):
            yield
    finally:
        _guarded.reset(token)
