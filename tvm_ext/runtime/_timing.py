"""How a call is timed. A peer's interpreter runs this file too, so it imports nothing of ours."""

import statistics
import time
from collections.abc import Callable

_ROUND_SECONDS = 0.05
_MIN_CALLS = 3


def time_round(call: Callable[[], object]) -> float:
    """The median seconds of one call, over a short burst that follows a call to warm up."""
    call()
    times: list[float] = []
    deadline = time.perf_counter() + _ROUND_SECONDS
    while len(times) < _MIN_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
