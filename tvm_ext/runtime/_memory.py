"""Giving memory back to the system."""

import contextlib
import ctypes


def trim_heap() -> None:
    """Give back the memory of a compile's copies of the weights, which glibc would keep."""
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
