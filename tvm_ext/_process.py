"""Learns the status that the interpreter is exiting with, for a rank that must end its MPI job.

Python keeps the status from `atexit` functions, so `sys.exit` is wrapped.
"""

import sys
from typing import Any, NoReturn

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
