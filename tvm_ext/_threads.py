"""The size of TVM's thread pools. TVM's own default is half the logical CPUs.

Each thread that runs a kernel gets a pool of its own, sized by the environment at that time.
"""

import functools
import math
import os
import threading
import warnings
from pathlib import Path

import tvm

from ._lock import COMPILING
from ._process import skip_pool_at_exit

_USER_COUNTS = ("TVM_NUM_THREADS", "OMP_NUM_THREADS")
# Holds the count that we chose, so that a child process does not take it for the user's.
_OUR_COUNT = "TVM_EXT_DEFAULT_THREADS"
# The number of ranks on this host, as MPICH and Intel MPI, Open MPI and MVAPICH give it.
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE")


def _allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _physical_cores(cpus: set[int]) -> int:
    lists = [
        Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in cpus
    ]
    try:
        return len({siblings.read_text() for siblings in lists})
    except OSError:
        import psutil

        return min(psutil.cpu_count(logical=False) or len(cpus), len(cpus))


def _cpu_quota() -> float:
    """How many CPUs' worth of time a container grants."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):  # no such limit, or "max"
        return math.inf


def _local_ranks() -> int:
    counts = (os.environ.get(name, "") for name in _LOCAL_RANKS)
    return max(next((int(count) for count in counts if count.isdecimal()), 1), 1)


def _all_cpus() -> set[int]:
    return set(range(os.cpu_count() or 1))


def default_thread_count(cpus: set[int] | None = None) -> int:
    """The physical cores that this process may use, shared among this host's MPI ranks."""
    host = min(_physical_cores(_all_cpus()), _cpu_quota())
    return max(int(min(_physical_cores(cpus or _allowed_cpus()), host // _local_ranks())), 1)


def _start_pool(count: int) -> int:
    """Start the pool with `count` threads unless it is running, and return its size."""
    os.environ["TVM_NUM_THREADS"] = str(count)
    return int(tvm.runtime.num_threads())


def _use_only(count: int) -> None:
    tvm.get_global_func("runtime.config_threadpool")(1, count)  # 1: on the fast cores


def _run_alone() -> None:
    # A forked child has the pool but none of its workers, and would wait for them for ever.
    os.environ["TVM_BIND_THREADS"] = "0"
    if tvm.runtime.num_threads() > 1:
        _use_only(1)
        skip_pool_at_exit()


def _new_pool_size() -> int:
    """It is less than was asked for if some cores are slower, as TVM leaves those out."""
    sizes: list[int] = []
    thread = threading.Thread(target=lambda: sizes.append(tvm.runtime.num_threads()))
    thread.start()
    thread.join()
    return sizes[0]


def configure_threads() -> None:
    """Size the pool, once, unless the user has."""
    with COMPILING:
        _configure()


@functools.cache
def _configure() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_run_alone)
    if _OUR_COUNT in os.environ and os.environ.get("TVM_NUM_THREADS") == os.environ[_OUR_COUNT]:
        del os.environ["TVM_NUM_THREADS"]
    if any(os.environ.get(name) for name in _USER_COUNTS):
        return
    count, allowed = default_thread_count(), _allowed_cpus()
    if count < _physical_cores(_all_cpus()):
        # TVM pins its threads to the host's first CPUs, whoever those belong to.
        os.environ.setdefault("TVM_BIND_THREADS", "0")
    if allowed == set(range(len(allowed))) < _all_cpus():
        # Either the user chose these CPUs, or a running pool has pinned this thread to them.
        # Only in the first case does a new size take effect.
        if _start_pool(len(allowed) + 1) > len(allowed):
            _use_only(count)
        else:
            count = default_thread_count(_all_cpus())
    running = _start_pool(count)
    os.environ[_OUR_COUNT] = str(count)
    if running < count and running < _new_pool_size():
        warnings.warn(
            f"TVM's thread pool is already running with {running} of {count} cores and cannot "
            f"grow. Set TVM_NUM_THREADS={count} before the first kernel runs.",
            RuntimeWarning,
            stacklevel=4,
        )
