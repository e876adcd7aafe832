"""A process that serves one model, and the ways in which it is called."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import psutil

_served: list[Callable[[], Any]] = []
_SETTLE_SECONDS = 0.5  # for threads to end, or to stop spinning


class Turn(NamedTuple):
    latencies: list[float]
    seconds: float
    processor_seconds: float


def end_with_parent() -> None:
    """A pool's worker would wait for ever for a parent that was killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(opener: Callable[[], Callable[[], Any]]) -> None:
    _served[:] = [opener()]
    _served[0]()


def _calls_until(deadline: float, interval: float) -> list[float]:
    latencies: list[float] = []
    while (start := time.perf_counter()) < deadline or not latencies:
        _served[0]()
        latencies.append(time.perf_counter() - start)
        if interval > latencies[-1]:
            time.sleep(interval - latencies[-1])
    return latencies


def turn(seconds: float, callers: int = 1, interval: float = 0) -> Turn:
    """Each caller makes a call every `interval` seconds, or back to back."""
    start, used = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(callers) as pool:
        others = [pool.submit(_calls_until, start + seconds, interval) for _ in range(callers - 1)]
        latencies = _calls_until(start + seconds, interval)
    latencies += [latency for other in others for latency in other.result()]
    return Turn(latencies, time.perf_counter() - start, time.process_time() - used)


def a_thread_for_each(requests: int) -> tuple[int, int]:
    """The threads that are left over, and the bytes that the last nine tenths have added."""
    process = psutil.Process()
    threads = process.num_threads()
    for number in range(requests):
        if number == requests // 10:
            memory = process.memory_info().rss
        thread = threading.Thread(target=_served[0])
        thread.start()
        thread.join()
    time.sleep(_SETTLE_SECONDS)
    return process.num_threads() - threads, process.memory_info().rss - memory
