import os

import pytest

from tests.helpers import run_python
from tvm_ext import _threads

CORES = _threads.default_thread_count()
COUNT_AFTER_JIT = """
    import os, numpy, tvm, tvm_ext
    before = os.environ.get("TVM_NUM_THREADS")
    tvm_ext.jit(tvm_ext.ops.cbrt)(numpy.ones(3))
    print(before, tvm.runtime.num_threads())
"""


@pytest.mark.parametrize(
    ("env", "want"),
    [
        ({}, f"None {CORES}"),
        ({"TVM_NUM_THREADS": "1"}, "1 1"),
        ({"OMP_NUM_THREADS": "1"}, "None 1"),
        ({"TVM_NUM_THREADS": "99", "TVM_EXT_DEFAULT_THREADS": "99"}, f"99 {CORES}"),
    ],
)
def test_the_first_compile_sets_the_count_unless_the_user_has(env, want):
    assert run_python(COUNT_AFTER_JIT, **env) == want


@pytest.mark.parametrize(
    ("allowed", "ranks", "quota", "want"),
    [
        (16, "", 99, 8),
        (4, "", 99, 2),
        (16, "4", 99, 2),
        (4, "4", 99, 2),
        (16, "32", 99, 1),
        (16, "", 3, 3),
    ],
)
def test_the_default_count(monkeypatch, allowed, ranks, quota, want):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(_threads, "_allowed_cpus", lambda: set(range(allowed)))
    monkeypatch.setattr(_threads, "_physical_cores", lambda cpus: len(cpus) // 2)
    monkeypatch.setattr(_threads, "_cpu_quota", lambda: quota)
    monkeypatch.setenv("MPI_LOCALNRANKS", ranks)
    assert _threads.default_thread_count() == want


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_users_choice_of_cpus_is_kept():
    code = """
        import os, warnings, numpy, tvm, tvm_ext
        warnings.simplefilter("error")
        chosen = {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, chosen)
        tvm_ext.jit(tvm_ext.ops.cbrt)(numpy.ones(10**6))
        print(tvm.runtime.num_threads(), os.sched_getaffinity(0) == chosen)
    """
    assert run_python(code) == "1 True"


@pytest.mark.skipif(CORES < 2, reason="needs two cores")
def test_a_smaller_running_pool_is_warned_of_once():
    code = """
        import os, warnings, numpy, tvm, tvm_ext
        os.environ["TVM_NUM_THREADS"] = "1"
        tvm.runtime.num_threads()
        del os.environ["TVM_NUM_THREADS"]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for n in (3, 4):
                tvm_ext.jit(tvm_ext.ops.cbrt)(numpy.ones(n))
        print(sum("TVM_NUM_THREADS" in str(warning.message) for warning in caught))
    """
    assert run_python(code) == "1"


@pytest.mark.full
def test_cores_that_tvm_leaves_out_are_no_cause_for_a_warning():
    code = """
        import os, warnings, tvm
        from tvm_ext import _threads
        warnings.simplefilter("error")
        _threads.default_thread_count = lambda *_: os.cpu_count() + 1
        _threads.configure_threads()
        print(tvm.runtime.num_threads() <= os.cpu_count())
    """
    assert run_python(code) == "True"
