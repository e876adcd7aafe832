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
    assert statuses.split() == ["0", "0", "0", "0", "3", "1", "0", "5", "6"]


def test_a_forked_child_keeps_its_status_and_the_files_of_c(tmp_path):
    code = f"""
        import ctypes, os, signal, sys, numpy, tvm_ext
        cbrt, libc = tvm_ext.jit(tvm_ext.ops.cbrt), ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p

        def main(generations):
            assert (cbrt(numpy.full(10**5, 8.0)) == 2).all()
            if generations and (child := os.fork()):
                print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
                return 0
            if generations:
                signal.alarm(60)
                return main(generations - 1)
            libc.fputs(b"a result", ctypes.c_void_p(libc.fopen({bytes(tmp_path / "c")!r}, b"w")))
            return 7

        leave = sys.exit
        status = main(2)
        assert sys.exit is leave
        leave(status)
    """
    assert run_python(code, TVM_NUM_THREADS="3").split() == ["7", "0"]
    assert (tmp_path / "c").read_text() == "a result"
