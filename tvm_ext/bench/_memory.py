"""The memory that one call takes."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..runtime import trim_heap


def _peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_growth(call: Callable[[], object]) -> int | None:
    """How far `call` raises the resident memory, in bytes. It takes Linux and glibc."""
    try:
        trim_heap()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _peak_bytes()
    except (OSError, IndexError):
        return None
    # TVM keeps a kernel's scratch memory for each thread, so only a new thread shows it.
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(call).result()
        growth = _peak_bytes() - before
    del result
    return growth
