"""Ctrl-C while TVM calls back into Python. TVM may turn it into another error, or drop it."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_raised: list[BaseException] = []  # by the handler of SIGINT, in the outermost `interruptible`


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def raise_if_interrupted() -> None:
    """For code that would otherwise go on after an error of TVM's."""
    if _raised and _is_main_thread():
        raise _raised[0] from None


class _Recorder:
    def __init__(self, handler: Any) -> None:
        self.handler = handler

    def __call__(self, *arguments: Any) -> None:
        try:
            self.handler(*arguments)
        except BaseException as error:
            _raised.append(error)
            raise


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Whatever the handler of SIGINT raises in this block, the block raises too."""
    handler = signal.getsignal(signal.SIGINT) if _is_main_thread() else None
    if not callable(handler) or isinstance(handler, _Recorder):
        try:
            yield
        finally:
            raise_if_interrupted()
        return
    try:
        signal.signal(signal.SIGINT, _Recorder(handler))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        try:
            raise_if_interrupted()
        finally:
            _raised.clear()
