"""Putting PyTorch's threads to sleep while ours work.

After each of PyTorch's operators, its OpenMP workers spin for several milliseconds, on the CPUs
that our workers need. OpenMP can end them, but starting them again costs more than a short kernel
takes. So they get a parallel region of ours, in which they wait on a semaphore.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._pool import POOL

_Semaphore = ctypes.c_long * 8  # room for a `sem_t`
_FORKED_WITHOUT_EXEC = 0x40  # among the flags that Linux keeps for a process


def called_from_torch() -> None:
    """Say that this thread's next kernel works for PyTorch, whose operators come before it.

    No other call touches OpenMP, as it would start threads that a later `fork` does not survive.
    """
    POOL.follows_torch = True


@functools.cache
def _symbols(_pid: int) -> Any:
    """Those of this process, if OpenMP's are among them and may be called.

    A forked child may have OpenMP's list of its parent's workers, and would wait for them for ever.
    """
    if not (status := Path("/proc/self/stat")).exists():
        return None
    if not hasattr(symbols := ctypes.CDLL(None), "GOMP_parallel_start"):
        return None
    flags = status.read_bytes().rpartition(b")")[2].split()[6]
    return None if int(flags) & _FORKED_WITHOUT_EXEC else symbols


def with_torch_asleep(kernel: Callable[..., Any], *arguments: Any) -> Any:
    c, team = _symbols(os.getpid()), sys.modules["torch"].get_num_threads()
    if c is None or team == 1:
        return kernel(*arguments)
    wait, gate = c.sem_wait, _Semaphore()
    c.sem_init(gate, 0, 0)
    try:
        c.GOMP_parallel_start(wait, gate, team)
        return kernel(*arguments)
    finally:
        for _ in range(team - 1):
            c.sem_post(gate)
        c.GOMP_parallel_end()
