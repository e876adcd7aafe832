"""Giving each call its share of the cores.

A parallel loop ends when its slowest thread does. So one thread that waits for a CPU costs a time
slice in every kernel, and a call is faster with only as many threads as there are free CPUs.
"""

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tvm

from ._openmp import with_torch_asleep
from ._pool import POOL, allowed_cpus, configure_threads

_STATISTICS = Path("/proc/stat")
_PERIOD_SECONDS = 0.2  # the system counts each CPU's time in hundredths of a second
_RECHECK_SECONDS = 0.01  # while CPUs are left out, how often to ask whether they are still wanted


class _Sample(NamedTuple):
    time: float
    others_seconds: float  # that other processes have had of our CPUs
    runnable: int  # threads, on the whole host
    cpus: int


def _sample() -> _Sample:
    cpus = {f"cpu{cpu}" for cpu in allowed_cpus()}
    lines = _STATISTICS.read_text().splitlines()
    rows = {line.partition(" ")[0]: line for line in lines}
    # The first three fields are the ticks in user code, in niced code and in the system.
    ticks = sum(int(n) for name in cpus & rows.keys() for n in rows[name].split()[1:4])
    others = ticks / os.sysconf("SC_CLK_TCK") - time.process_time()
    return _Sample(time.monotonic(), others, int(rows["procs_running"].split()[1]), len(cpus))


class _Load:
    """How many of our CPUs other processes leave free, where the system says."""

    def __init__(self) -> None:
        self._last: _Sample | None = None
        self._due = 0.0 if os.access(_STATISTICS, os.R_OK) else float("inf")
        self._taken = 0

    def free_cpus(self) -> int | None:
        """None if all are."""
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _PERIOD_SECONDS
            last, now, taken = self._last, _sample(), self._taken
            if last is None or last.cpus != now.cpus:
                self._last, taken = now, 0
            elif now.time - last.time >= _PERIOD_SECONDS:
                average = (now.others_seconds - last.others_seconds) / (now.time - last.time)
                self._last, taken = now, round(average)
            # What has ended since the average was taken counts no longer.
            self._taken = max(min(taken, now.runnable - 1), 0)
            if self._taken:
                self._due = time.monotonic() + _RECHECK_SECONDS
        return self._last.cpus - self._taken if self._last and self._taken else None


_LOAD = _Load()
_calls: list[None] = []  # one for each that is running

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_calls.clear)


def sharing_cores(kernel: Callable[..., Any], threads: int | None = None) -> Callable[..., Any]:
    """`kernel`, on `threads` threads or the default, less those that others are using."""
    free_cpus, pool = _LOAD.free_cpus, POOL
    beside_torch = functools.partial(with_torch_asleep, kernel)
    free_cpus()

    def call(*arguments: Any) -> Any:
        if not pool.count:
            configure_threads(threads or 1)
        _calls.append(None)
        try:
            most, free = threads or pool.count, free_cpus()
            room = max(most, pool.count) if free is None else min(free, max(most, pool.count))
            count = max(min(most, room // (len(_calls) or 1)), 1)
            run = kernel
            if pool.follows_torch:
                pool.follows_torch, run = False, beside_torch if count > 1 else kernel
            if count == pool.count or not (pool.is_ours or threads):
                return run(*arguments)
            before = tvm.runtime.num_threads()
            pool.use(count if threads else min(count, before))
            try:
                return run(*arguments)
            finally:
                pool.use(before)
        finally:
            del _calls[-1:]

    return call
