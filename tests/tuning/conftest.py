import pytest

from tvm_ext._tirkit._targets import resolve_target
from tvm_ext.tuning import _tune
from tvm_ext.tuning._worker import Worker


@pytest.fixture(scope="package")
def worker():
    worker = Worker(resolve_target("llvm"))
    yield worker
    worker.close()


@pytest.fixture
def clock(monkeypatch, worker):
    """Real trials, but candidates take `ratio` times the default's second. No test times code."""

    class Clock:
        ratio, trials, interrupt_at = 0.5, 0, None

        def measure(self, default, funcs, rounds, timeout):
            if rounds == 1:
                if self.trials == self.interrupt_at:
                    raise KeyboardInterrupt
                self.trials += 1
            worker.measure(default, funcs, 1, 300)
            return [1.0 if func is default else self.ratio for func in funcs]

        def close(self):
            pass

    clock = Clock()
    monkeypatch.setattr(_tune, "Worker", lambda _: clock)
    return clock
