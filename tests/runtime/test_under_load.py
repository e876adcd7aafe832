import os

import pytest

from tests.helpers import run_python


def run(name, folder, **env):
    code = f"""
        import pathlib
        from tests.runtime import under_load
        under_load.{name}(pathlib.Path({str(folder)!r}))
    """
    return run_python(code, **env)


def test_eight_threads_race_to_compile_save_and_call(tmp_path):
    run("first_calls", tmp_path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_compute_compile_and_exit(tmp_path):
    # Workers that sleep at once are the ones that a child would wait for.
    statuses = run("forks", tmp_path, TVM_NUM_THREADS="2", TVM_THREAD_POOL_SPIN_COUNT="0")
    assert statuses.split() == ["0", "0", "0", "0", "3", "1", "1"]
