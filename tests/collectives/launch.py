"""Running Python under a real mpiexec, on this host only."""

import os
import shutil
import subprocess
import sys
import sysconfig

from tests.helpers import ROOT

_ON_THIS_HOST = {
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "HYDRA_IFACE": "lo",
}


def mpiexec(ranks, *arguments, seconds=240):
    """The finished job. One that hangs is ended, and fails the test."""
    launcher = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    command = [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]
    env = {**os.environ, **(_ON_THIS_HOST if sys.platform == "linux" else {})}
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=ROOT, env=env, text=True, **pipes) as job:
        try:
            out, err = job.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            job.terminate()  # which mpiexec passes on to its ranks
            raise AssertionError(f"the job hangs:\n{job.communicate()}") from None
    return subprocess.CompletedProcess(command, job.returncode, out, err)
