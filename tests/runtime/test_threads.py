import os

import numpy as np
import pytest

import tvm_ext
from tests.helpers import run_python
from tests.paddle.writers import save_linear
from tvm_ext._threads import _count, _sharing

CORES = _count._usable(physical=True)
needs_two_cores = pytest.mark.skipif(CORES < 2, reason="needs two cores")
COUNTS = """
    import os, threading, numpy, tvm, tvm_ext
    {before}
    environment, cpus = dict(os.environ), os.sched_getaffinity(0)
    cbrt = tvm_ext.jit(tvm_ext.ops.cbrt)

    def request():
        cbrt(numpy.ones(10**6))
        print(tvm.runtime.num_threads())

    request()
    (thread := threading.Thread(target=request)).start()
    assert dict(os.environ) == environment
    assert os.sched_getaffinity(0) == cpus
    thread.join()
"""
AS_PADDLE = "import sys; sys.modules['paddle'] = os; os.environ['OMP_NUM_THREADS'] = '1'"


@pytest.mark.parametrize(
    ("env", "before", "want"),
    [
        ({}, "", CORES),
        ({"TVM_NUM_THREADS": "1"}, "", 1),
        ({"TVM_NUM_THREADS": "3", "OMP_NUM_THREADS": "1"}, "", 3),
        ({"OMP_NUM_THREADS": "1"}, AS_PADDLE, 1),
        ({}, AS_PADDLE, CORES),
        ({}, "os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})", 1),
    ],
)
def test_each_thread_gets_the_count_and_nothing_is_left_in_the_environment(env, before, want):
    assert run_python(COUNTS.format(before=before), **env).split() == [str(want)] * 2


@pytest.mark.parametrize(
    ("usable", "ranks", "want"), [(8, "", 8), (2, "", 2), (8, "4", 2), (1, "4", 1), (8, "32", 1)]
)
def test_ranks_share_the_hosts_cores(monkeypatch, usable, ranks, want):
    monkeypatch.setattr(_count.loky, "cpu_count", lambda **_: usable)
    monkeypatch.setattr(_count.psutil, "cpu_count", lambda **_: 8)
    monkeypatch.setattr(os, "environ", {"MPI_LOCALNRANKS": ranks})
    assert _count.default_thread_count() == want


@needs_two_cores
def test_a_running_pool_is_left_alone_and_warned_of_once():
    code = """
        import warnings, numpy, tvm, tvm_ext
        tvm.get_global_func("runtime.config_threadpool")(1, 1)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for n in (30000, 40000):
                tvm_ext.jit(tvm_ext.ops.cbrt)(numpy.ones(n))
        warned = sum("TVM_NUM_THREADS" in str(warning.message) for warning in caught)
        print(warned, tvm.runtime.num_threads())
    """
    assert run_python(code) == "1 1"


def test_a_call_takes_its_share_and_puts_the_pool_back():
    code = """
        import tvm
        from tvm_ext._threads import _sharing, sharing_cores

        def count(free=None, others=0, threads=None):
            _sharing._LOAD.free_cpus = lambda: free
            _sharing._calls[:] = [None] * others
            return sharing_cores(tvm.runtime.num_threads, threads)()

        print(count(), count(free=3), count(free=0), count(others=1), count(free=2, others=7))
        print(count(threads=2), count(threads=2, others=1), count(threads=2, free=1), count())
    """
    assert run_python(code, TVM_NUM_THREADS="4").split() == [*"43121", *"2214"]


@pytest.mark.parametrize(
    ("others_seconds", "runnable", "free"), [(0.3, 5, None), (1.7, 5, 6), (1.7, 2, 7), (8, 1, None)]
)
def test_cpus_that_others_have_used_and_still_want_are_not_free(
    monkeypatch, others_seconds, runnable, free
):
    samples = iter([_sharing._Sample(0, 0, 1, 8), _sharing._Sample(1, others_seconds, runnable, 8)])
    monkeypatch.setattr(_sharing, "_sample", samples.__next__)
    monkeypatch.setattr(_sharing, "_PERIOD_SECONDS", 0)
    load = _sharing._Load()
    assert [load.free_cpus(), load.free_cpus()] == [None, free]


def test_a_cpu_is_taken_back_as_soon_as_others_stop_wanting_it(monkeypatch):
    samples = [(0, 0, 1, 2), (1, 1, 2, 2), (1.01, 1, 2, 2), (1.02, 1, 1, 2)]
    monkeypatch.setattr(_sharing, "_sample", map(_sharing._Sample._make, samples).__next__)
    monkeypatch.setattr(_sharing, "_RECHECK_SECONDS", 0)
    load = _sharing._Load()
    assert load.free_cpus() is None
    load._due = 0
    assert [load.free_cpus() for _ in range(3)] == [1, 1, None]


@needs_two_cores
def test_a_model_may_ask_for_more_threads_than_the_default(tmp_path):
    code = f"""
        import numpy, tvm, tvm_ext
        from tvm_ext._threads import _sharing
        from tvm_ext.model import _vm_pool

        def counting(kernel, threads):
            def counted(*arrays):
                print(tvm.runtime.num_threads())
                return kernel(*arrays)

            return _sharing.sharing_cores(counted, threads)

        _vm_pool.sharing_cores, _sharing._LOAD.free_cpus = counting, lambda: None
        for threads in (None, 2, None):
            model = tvm_ext.compile_model({str(save_linear(tmp_path, ".json"))!r}, threads=threads)
            model(numpy.ones((1, *model.inputs["x"].shape[1:]), "float32"))
    """
    assert run_python(code, OMP_NUM_THREADS="1").split() == ["1", "2", "1"]


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_a_bad_count_is_refused(tmp_path, threads):
    with pytest.raises(tvm_ext.Error, match="threads must be"):
        tvm_ext.compile_model(save_linear(tmp_path, ".json"), threads=threads)


def test_a_count_may_be_numpys(tmp_path):
    assert tvm_ext.compile_model(save_linear(tmp_path, ".json"), threads=np.int64(1)).inputs
