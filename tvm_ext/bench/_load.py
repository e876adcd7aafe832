"""Engines on a shared machine: beside a busy process, with many callers, and with few."""

import contextlib
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from ._server import Turn, a_thread_for_each, end_with_parent, serve, turn

_TURN_SECONDS, _PAUSE_SECONDS = 2.0, 0.3
_REQUEST_THREADS = 1000

# The processes that serve at once, and the callers in each and the seconds between their calls.
_CONDITIONS = {
    "idle": (1, 1, 0.0),
    "beside a busy process": (1, 1, 0.0),
    "two serving processes": (2, 1, 0.0),
    "eight calling threads": (1, 8, 0.0),
    "5 requests a second": (1, 1, 0.2),
}

Opener: TypeAlias = Callable[[], Callable[[], Any]]


@contextlib.contextmanager
def _busy_process() -> Iterator[None]:
    """It ends by itself if this process is killed."""
    code = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**5))"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            yield
        finally:
            process.kill()


def _summary(rounds: Sequence[Sequence[Turn]]) -> str:
    turns = [each for together in rounds for each in together]
    latencies = [latency for each in turns for latency in each.latencies]
    median, slow = np.percentile(latencies, [50, 95]) * 1e3
    rate = sum(len(each.latencies) / each.seconds for each in turns) / len(rounds)
    cost = sum(each.processor_seconds for each in turns) / len(latencies) * 1e3
    return (
        f"median {median:7.2f} ms, 95th percentile {slow:7.2f} ms, {rate:6.1f} calls/s, "
        f"{cost:6.2f} ms of processor a call"
    )


def measure_under_load(
    openers: Mapping[str, Opener], rounds: int
) -> Generator[tuple[str, dict[str, str]], None, None]:
    """Each condition, and each engine's figures. They take turns, in processes of their own."""
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        servers = {
            name: [
                stack.enter_context(ProcessPoolExecutor(1, spawn, end_with_parent))
                for _ in range(2)
            ]
            for name in openers
        }
        for name, opener in openers.items():
            for started in [server.submit(serve, opener) for server in servers[name]]:
                started.result()
        for condition, (processes, callers, interval) in _CONDITIONS.items():
            turns: dict[str, list[list[Turn]]] = {name: [] for name in openers}
            with _busy_process() if "busy" in condition else contextlib.nullcontext():
                for name in [*openers] * rounds:
                    time.sleep(_PAUSE_SECONDS)
                    running = [
                        server.submit(turn, _TURN_SECONDS, callers, interval)
                        for server in servers[name][:processes]
                    ]
                    turns[name].append([each.result() for each in running])
            yield condition, {name: _summary(found) for name, found in turns.items()}
        yield (
            f"{_REQUEST_THREADS} short-lived request threads",
            {name: _left_behind(server) for name, (server, _) in servers.items()},
        )


def _left_behind(server: ProcessPoolExecutor) -> str:
    threads, memory = server.submit(a_thread_for_each, _REQUEST_THREADS).result()
    start = time.perf_counter()
    server.shutdown()
    seconds = time.perf_counter() - start
    return f"{threads} threads left, {memory / 2**20:+.1f} MiB, exit in {seconds:.1f} s"
