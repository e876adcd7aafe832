"""Our threads beside PyTorch's."""

import ctypes

import numpy as np
import pytest
from tvm import topi

import tvm_ext
from tests.helpers import run_python
from tvm_ext._threads import _sharing

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install '.[torch]'")


@pytest.fixture
def teams(monkeypatch):
    """The size of OpenMP's team during each call of ours that puts it to sleep."""
    seen, asleep, before = [], _sharing.with_torch_asleep, torch.get_num_threads()

    def watched(kernel, *arguments):
        def noting(*arguments):
            seen.append(ctypes.CDLL(None).omp_get_num_threads())
            return kernel(*arguments)

        return asleep(noting, *arguments)

    monkeypatch.setattr(_sharing, "with_torch_asleep", watched)
    monkeypatch.setattr(_sharing._LOAD, "free_cpus", lambda: None)
    tvm_ext._threads.configure_threads()
    monkeypatch.setattr(_sharing.POOL, "count", 2)
    torch.set_num_threads(3)
    yield seen
    torch.set_num_threads(before)


def test_pytorchs_threads_wait_only_for_a_call_that_it_makes(teams):
    square, x = tvm_ext.jit(lambda x: x * x), torch.randn(100, 100)
    torch.testing.assert_close(square(x), x * x)
    assert teams == [3]
    square(x.numpy())
    assert teams == [3]
    torch.testing.assert_close(torch.compile(torch.sin, backend="tvm_ext")(x), x.sin())
    assert teams == [3, 3]


def test_they_go_on_after_a_kernel_that_fails(teams):
    take = tvm_ext.jit(lambda x, i: topi.take(x, i, 0, mode="fast"))
    with pytest.raises(ValueError, match=r"range|bounds"):
        take(torch.ones(100, 100), np.array([100]))
    assert teams == [3] and not ctypes.CDLL(None).omp_in_parallel()
    assert torch.ones(2**20).sum() == 2**20


def test_a_forked_child_does_not_wait_for_its_parents_threads():
    run_python(
        """
import os, signal, torch, tvm_ext
torch.set_num_threads(2)
x = torch.ones(2**20).exp()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(int(tvm_ext.jit(lambda x: x - x)(x).numpy().any()))
assert os.waitpid(child, 0)[1] == 0
""",
        TVM_NUM_THREADS="2",
    )
