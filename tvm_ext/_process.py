"""The only code that reaches into how the interpreter exits, and why nothing simpler works.

Two callers need the exit status before the process ends: a rank of an MPI job, to end the other
ranks, and a forked child, to leave without TVM's thread pool.

- Python keeps the status from `atexit` functions, so in those two cases `sys.exit` is wrapped.
- A forked child has its parent's pool but none of the workers. The pool's destructor waits for them
  for ever, and TVM offers no call that stops or forgets a pool.
- That destructor is thread-local, so it runs before all that C's `atexit` and `on_exit` register.
  Only another thread-local destructor runs earlier. `os._exit` from a Python `atexit` function
  would skip the user's own, and the flushing of their files.
- When the main module ends, only its last instruction tells a return from an exception.
"""

import atexit
import ctypes
import dis
import os
import sys
import traceback
from types import FrameType
from typing import Any, NoReturn

import tvm_ffi.libinfo

_status: int | None = None


class _Exit(SystemExit):
    def __getattribute__(self, name: str) -> Any:
        global _status
        value = super().__getattribute__(name)
        # With no frame below this one, nothing has caught it, and the interpreter is asking.
        if name == "code" and sys._getframe().f_back is None:
            _status = value % 256 if isinstance(value, int) else int(value is not None)
        return value


def watch_exit() -> None:
    """Wrap `sys.exit`, so that `exit_status` learns of its later calls."""
    previous = sys.exit

    def exit(status: Any = None, /) -> NoReturn:
        try:
            previous(status)
        except SystemExit as request:
            raise _Exit(*request.args) from None

    sys.exit = exit


def exit_status() -> int | None:
    """The status, if the interpreter is now exiting because of a watched `sys.exit`."""
    return _status


def skip_pool_at_exit() -> None:
    """Keep this forked child from waiting for the pool's workers when it exits."""
    # The C++ ABI's way to add a thread-local destructor. The newest runs first.
    libc, cxx = ctypes.CDLL(None), ctypes.CDLL(tvm_ffi.libinfo.find_libtvm_ffi())
    at_thread_exit = getattr(cxx, "__cxa_thread_atexit", None)
    if at_thread_exit is None:
        return
    *_, (outermost, _) = traceback.walk_stack(sys._getframe())

    def leave() -> None:
        at_thread_exit(libc._exit, ctypes.c_void_p(_final_status(outermost)), libc._exit)

    watch_exit()
    atexit.register(leave)


def _final_status(outermost: FrameType) -> int:
    """What the interpreter is about to exit with."""
    if (status := exit_status()) is not None:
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
