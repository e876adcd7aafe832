"""How many threads the machine has room for, and how many the user has asked for."""

import os
import sys

import loky
import psutil

# The number of ranks on this host, as MPICH and Intel MPI, Open MPI and MVAPICH give it.
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE")


def _number(*names: str) -> int | None:
    """The first positive one in these environment variables. OpenMP's may be a list."""
    values = (os.environ.get(name, "").partition(",")[0].strip() for name in names)
    return next((int(value) for value in values if value.isdecimal() and int(value)), None)


def _usable(physical: bool) -> int:
    """Within this process's affinity and quota, and its share among the host's MPI ranks."""
    usable = loky.cpu_count(only_physical_cores=physical)
    share = (psutil.cpu_count(logical=not physical) or usable) // (_number(*_LOCAL_RANKS) or 1)
    return max(min(usable, share), 1)


def users_thread_count() -> int | None:
    """`import paddle` sets `OMP_NUM_THREADS=1` for itself, which is not the user's choice."""
    is_paddles = (
        "paddle" in sys.modules
        and _number("OMP_NUM_THREADS") == 1
        and "OMP_NUM_THREADS" not in psutil.Process().environ()  # as the process was started
    )
    return _number("TVM_NUM_THREADS", *(() if is_paddles else ("OMP_NUM_THREADS",)))


def default_thread_count() -> int:
    """The user's count, or else the physical cores that this process may use."""
    return users_thread_count() or _usable(physical=True)


def pool_capacity() -> int:
    """A pool cannot grow, so it has sleeping workers for a model that asks for more threads."""
    return _number("TVM_NUM_THREADS") or max(default_thread_count(), _usable(physical=False))
