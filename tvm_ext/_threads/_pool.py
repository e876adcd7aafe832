"""Starting and resizing TVM's thread pools. Each thread that runs a kernel has one of its own.

Left alone, a pool takes half the logical CPUs, drops those with a lower top frequency, pins its
threads to the host's first CPUs, and spins for a tenth of a second after each kernel.
"""

import contextlib
import ctypes
import functools
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import psutil
import tvm
import tvm_ffi

from .._tvm import runtime_library
from ._count import default_thread_count, pool_capacity, users_thread_count
from ._fork import forget_workers

# An idle worker yields this often, and then sleeps. That bridges the gap between two kernels. On a
# busy CPU each yield may take a time slice, and a pool cannot end until its workers have stopped.
_SPIN_COUNT = 300
_PINNED, _UNPINNED = 1, -3  # TVM's modes: a fast core for each thread, and any of the given CPUs


class _Defaults(NamedTuple):
    threads: int
    capacity: int
    mode: int


class Pool(threading.local):
    """The state of the calling thread's pool."""

    count = 0  # of the threads that it uses between our calls, once it has started
    is_ours = False  # and not one that was running already, as the user may have set it up
    cpus: Any = None
    follows_torch = False  # for the next call

    def use(self, count: int) -> None:
        _configure_pool()(_defaults.mode, count, self.cpus)


POOL = Pool()
_defaults = _Defaults(0, 0, _UNPINNED)
_STARTING = threading.Lock()


def configure_threads(at_least: int = 1) -> None:
    """Start the calling thread's pool, with room for `at_least` threads, unless it is running."""
    if POOL.count:
        return
    POOL.cpus = _cpu_list(allowed_cpus())
    with _STARTING:
        if not _defaults.threads:
            _start_first(at_least)
            return
    # The length of the list is the size of a new pool.
    _configure_pool()(_PINNED, 1, ["0"] * max(_defaults.capacity, at_least))
    POOL.count, POOL.is_ours = _defaults.threads, True
    POOL.use(POOL.count)


def allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _cpu_list(cpus: set[int]) -> Any:
    """Given a list of one, TVM would bypass its pool, and lose the errors of a parallel loop."""
    return tvm_ffi.convert([str(cpu) for cpu in sorted(cpus)] * (1 if len(cpus) > 1 else 2))


@functools.cache
def _configure_pool() -> Any:
    return tvm.get_global_func("runtime.config_threadpool")


def _start_first(at_least: int) -> None:
    """The process's first worker reads the spin count for all, and only from the environment."""
    global _defaults
    mode = _PINNED if os.environ.get("TVM_BIND_THREADS") == "1" else _UNPINNED
    count, capacity, is_users = default_thread_count(), pool_capacity(), users_thread_count()
    _defaults = _Defaults(count, capacity, mode)
    # Two at least, so that a worker starts now, which also shows whether the pool is new.
    size, process = max(capacity, at_least, 2), psutil.Process()
    settings = {"TVM_THREAD_POOL_SPIN_COUNT": str(_SPIN_COUNT), "TVM_BIND_THREADS": "0"}
    settings = {name: os.environ.get(name, value) for name, value in settings.items()}
    with _environment({**settings, "TVM_NUM_THREADS": str(size)}):
        before = {thread.id for thread in process.threads()}
        running = tvm.runtime.num_threads()
        POOL.is_ours = any(thread.id not in before for thread in process.threads())
        if POOL.is_ours:
            POOL.use(size)
        _wait_for_workers()
    POOL.count = count if POOL.is_ours else running
    if POOL.is_ours:
        POOL.use(count)
    elif not is_users and count >= running < (cores := psutil.cpu_count(logical=False) or 1):
        warnings.warn(
            f"TVM's thread pool is already running with {running} of {cores} cores and cannot "
            f"grow. Set TVM_NUM_THREADS={cores} before the first kernel runs.",
            RuntimeWarning,
            stacklevel=4,
        )
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_run_alone)


@contextlib.contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _wait_for_workers() -> None:
    """Run a task on each, so that none is still reading the environment when we change it."""
    runtime, nothing = runtime_library(), ctypes.CFUNCTYPE(ctypes.c_int)(int)
    runtime.TVMBackendParallelLaunch(nothing, None, 0)


def _run_alone() -> None:
    """A forked child has this thread's pool but none of its workers, and would wait for ever."""
    global _STARTING
    _STARTING = threading.Lock()
    POOL.cpus = _cpu_list(allowed_cpus())
    # Or TVM would set the parent's affinities, and give workers to a thread that had no pool.
    with _environment({"TVM_BIND_THREADS": "0", "TVM_NUM_THREADS": "1"}):
        tvm.runtime.num_threads()
        forget_workers(POOL.use)
    POOL.count, POOL.is_ours = 1, False
