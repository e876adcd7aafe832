"""What `Schedule.reverse_compute_inline` does after `import tvm_ext`, and how to widen that.

This is the only code that looks at who calls it. dlight's rules try the primitive on every
consumer, and rely on its refusal of a reduction's epilogue, which a user under the override must
get. Both pass the same schedule and block, and dlight sets no flag and has no hook: its rules call
the method directly. So only the caller's module tells them apart.
"""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Iterator

from tvm import s_tir
from tvm.s_tir.schedule import SBlockRV

from ._primitive import Step, inline_if
from ._stock import stock_result

_DLIGHT = "tvm.s_tir.dlight."

_overrides: set[object] = set()  # those in force
_guarded = contextvars.ContextVar("guarded", default=False)


def safe_reverse_compute_inline(_stock: Callable[..., None]) -> Callable[..., None]:
    """The method that takes the place of TVM's: right where that is wrong, and no more lenient."""

    def reverse_compute_inline(self: s_tir.Schedule, block: SBlockRV | str) -> None:
        def beyond_stock(step: Step) -> str | None:
            if stock_result(self.mod[step.function], step.plan) is None:
                return "TVM's own primitive refuses it, but checked_reverse_compute_inline takes it"
            return None

        if _guarded.get() or not _overrides:
            inline_if(self, block, beyond_stock)
        elif sys._getframe(1).f_globals.get("__name__", "").startswith(_DLIGHT):
            inline_if(self, block, _breaks_loop_chain)
        else:
            inline_if(self, block)

    return reverse_compute_inline


def _breaks_loop_chain(step: Step) -> str | None:
    if step.plan.producer.reduction is not None:
        return "dlight cannot schedule a reduction whose loops also hold an epilogue"
    return None


class _Override:
    """In force from its creation until the end of a `with`."""

    def __init__(self) -> None:
        _overrides.add(self)

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _overrides.discard(self)


def override_reverse_compute_inline() -> contextlib.AbstractContextManager[None]:
    """Make `Schedule.reverse_compute_inline` accept all that `checked_reverse_compute_inline` does.

    It holds for every Python caller in every thread, dlight included, from this call on. Used in
    a `with`, it ends with the block. dlight alone is refused an epilogue of a reduction, since its
    rules go on to reorder that reduction's loops.
    """
    return _Override()


@contextlib.contextmanager
def guard_reverse_compute_inline() -> Iterator[None]:
    """Suspend `override_reverse_compute_inline` inside this `with`, and in this thread only.

    `reverse_compute_inline` then accepts nothing that TVM refuses, so rules that were written for
    TVM's primitive meet only the loop nests that they expect.
    """
    token = _guarded.set(True)
    try:
        yield
    finally:
        _guarded.reset(token)
