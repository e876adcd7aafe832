import subprocess
import sys
import textwrap

import numpy as np
import pytest

from tests.gpu import idle_driver, needs_emulator, needs_nvcc
from tests.helpers import ROOT

from .launch import mpiexec

CHECKS = [
    "values",
    "pieces",
    "composition",
    "in_place",
    "relax_and_staging",
    "unused_results",
    "groups",
    "disagreements",
]


@pytest.mark.parametrize("ranks", [3, *(pytest.param(n, marks=pytest.mark.full) for n in (2, 4))])
def test_every_check(ranks):
    job = mpiexec(ranks, "-m", "tests.collectives.ranks", *CHECKS)
    assert (job.returncode, job.stdout.split()) == (0, CHECKS), job.stderr


@pytest.mark.full
def test_more_than_2_gib():
    job = mpiexec(2, "-m", "tests.collectives.ranks", "over_2_gib")
    assert (job.returncode, job.stdout.split()) == (0, ["over_2_gib"]), job.stderr


@needs_nvcc
@needs_emulator
@pytest.mark.full
def test_cuda_tensors_are_staged_through_the_host(tmp_path, monkeypatch):
    for name, value in idle_driver(tmp_path).items():
        monkeypatch.setenv(name, value)
    checks = ["on_cuda", "between_emulated_kernels"]
    job = mpiexec(2, "-m", "tests.collectives.ranks", *checks)
    assert (job.returncode, job.stdout.split()) == (0, checks), job.stderr[-3000:]


@pytest.mark.full
def test_training_on_several_ranks_matches_one_process():
    def losses(job):
        assert job.returncode == 0, job.stderr
        return [float(line.split()[-1]) for line in job.stdout.splitlines()]

    example = ROOT / "examples" / "train_data_parallel.py"
    alone = losses(subprocess.run([sys.executable, example], capture_output=True, text=True))
    assert alone[0] == pytest.approx(np.log(2)) and alone[-1] < alone[0] / 3
    for ranks in (2, 4):
        np.testing.assert_allclose(losses(mpiexec(ranks, example)), alone, rtol=1e-6)


START = "from mpi4py import MPI"
CALL = "total(np.ones(3))"
UNCHECKED = "tvm_ext.collectives.set_agreement_check(False)"


@pytest.mark.parametrize(
    ("before", "fault", "message"),
    [
        ("", "raise KeyError('lost')", "lost"),
        (START, "raise KeyError('lost')", "lost"),
        (CALL, "sys.exit(0)", "rank 1 makes no call, as it is exiting"),
        ("", "sys.exit(3)", "a rank exits with status 3"),
        pytest.param(f"{CALL}; {UNCHECKED}", "sys.exit('lost')", "lost", marks=pytest.mark.full),
        (CALL, "os.kill(os.getpid(), signal.SIGKILL)", "signal 9"),
        ("sys.modules['mpi4py'] = None", "pass", "tvm-ext[mpi]"),
    ],
    ids=[
        "raises-before-mpi",
        "raises",
        "exits",
        "exits-before-mpi",
        "exits-unchecked",
        "is-killed",
        "lacks-mpi4py",
    ],
)
def test_a_failed_rank_ends_the_job(before, fault, message):
    code = f"""
        import os, signal, sys
        import numpy as np, tvm_ext
        total = tvm_ext.jit(tvm_ext.ops.c_allreduce_sum)
        {before}
        if "1" in map(os.environ.get, ["PMI_RANK", "PMIX_RANK"]):
            {fault}
        {CALL}
        print("finished")
    """
    job = mpiexec(2, "-c", textwrap.dedent(code), seconds=40)
    assert job.returncode != 0
    assert message in job.stdout + job.stderr and "finished" not in job.stdout


@pytest.mark.full
def test_a_caught_exit_and_a_failed_child_leave_the_job_running():
    code = f"""
        import contextlib, os, sys
        import numpy as np, tvm_ext
        total = tvm_ext.jit(tvm_ext.ops.c_allreduce_sum)
        with contextlib.suppress(SystemExit):
            sys.exit(3)
        for fail in (lambda: sys.exit(4), lambda: 1 / 0):
            if os.fork() == 0:
                fail()
            print(os.waitstatus_to_exitcode(os.wait()[1]), end=",", flush=True)
        assert ({CALL} == 2).all()
        sys.exit(0)
    """
    job = mpiexec(2, "-c", textwrap.dedent(code), seconds=60)
    assert (job.returncode, sorted(job.stdout.split(","))) == (0, ["", *"1144"]), job.stderr
