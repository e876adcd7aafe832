"""Signs of life from a long step."""

import contextlib
import sys
import threading
import time
import warnings
from collections.abc import Iterator

_REPORT_SECONDS = 5.0


@contextlib.contextmanager
def progress(activity: str) -> Iterator[None]:
    """Report on stderr every few seconds while the block runs, and give its warnings one line."""
    start, done = time.monotonic(), threading.Event()

    def say(message: object, *_: object) -> None:
        print(f"tvm-ext: {message}", file=sys.stderr, flush=True)

    def report() -> None:
        while not done.wait(_REPORT_SECONDS):
            say(f"{activity}, {time.monotonic() - start:.0f} s so far")

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = say  # type: ignore[assignment]
            yield
    finally:
        done.set()
        reporter.join()
