"""A forked child, which has TVM's thread pool but none of its workers."""

import atexit
import ctypes
import dis
import os
import sys
import traceback
from types import FrameType

from .. import _exit


def skip_pool_at_exit() -> None:
    """Keep this child from waiting for those workers when it exits, which it would do for ever."""
    # Only glibc has it. The functions that it is given run first at exit, the newest first.
    at_thread_exit = getattr(libc := ctypes.CDLL(None), "__cxa_thread_atexit_impl", None)
    if at_thread_exit is None:
        return
    *_, (outermost, _) = traceback.walk_stack(sys._getframe())

    def leave() -> None:
        at_thread_exit(libc._exit, ctypes.c_void_p(_status(outermost)), libc._exit)

    _exit.watch()
    atexit.register(leave)


def _status(outermost: FrameType) -> int:
    """What the interpreter is about to exit with."""
    if (status := _exit.status()) is not None:
        return status
    if dis.opname[outermost.f_code.co_code[outermost.f_lasti]].startswith("RETURN"):
        return 0
    if not hasattr(sys, "last_value"):  # which an uncaught exception sets
        print(
            f"tvm_ext: the forked process {os.getpid()} exits with status 1, as it cannot learn "
            "that of a SystemExit. Call sys.exit or os._exit instead.",
            file=sys.stderr,
        )
    return 1
