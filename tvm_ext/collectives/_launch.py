"""Whether this process is a rank of a job, and ending that job when the rank fails."""

import atexit
import contextlib
import os
import signal
import sys
import time
from types import TracebackType
from typing import Any

from .. import _exit
from ..errors import SetupError

# The job's size, as MPICH and Intel MPI, Open MPI, MVAPICH and Slurm's srun give it.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
# These launchers tell a rank its number only.
_RANKS = ("PMIX_RANK", "PMI_ID")
_HYDRA = "MPI_LOCALNRANKS"
_LAST_WORDS_SECONDS = 0.1  # an abort kills the launcher's proxies, and the output that they hold


def _launched_size() -> int | None:
    sizes = (os.environ.get(name, "") for name in _SIZES)
    return next((int(size) for size in sizes if size.isdecimal()), None)


def _may_have_peers() -> bool:
    size = _launched_size()
    return any(name in os.environ for name in _RANKS) if size is None else size > 1


def running_mpi() -> Any:
    """mpi4py's `MPI` module if MPI is running, and otherwise None. It imports nothing."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() else None


def world() -> Any:
    """The communicator of the whole job, or None in a lone process that has not started MPI."""
    if not _may_have_peers() and running_mpi() is None:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter if it finds no MPI library
        raise SetupError(
            f"this process is one rank of several, and mpi4py does not load: {error}. "
            "Run: pip install 'tvm-ext[mpi]'"
        ) from None
    if running_mpi() is None:
        raise SetupError("this process is one rank of several, and MPI is not running in it")
    if MPI.COMM_WORLD.size == 1 and (size := _launched_size() or 1) > 1:
        raise SetupError(
            f"the launcher started {size} ranks, but each is alone in MPI: use the mpiexec of "
            f"the library that mpi4py loaded, {MPI.get_vendor()[0]}"
        )
    return MPI.COMM_WORLD


def abort_job(status: int = 1) -> None:
    """End every rank, with a non-zero status. Otherwise they would wait for this one."""
    mpi = running_mpi()
    if mpi is not None and mpi.COMM_WORLD.size > 1:
        _let_output_leave()
        mpi.COMM_WORLD.Abort(status)
    elif mpi is None and _HYDRA in os.environ:
        # MPICH's launcher ignores the status of a rank that has not started MPI, but not a signal.
        _let_output_leave()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _let_output_leave() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # absent, broken or closed
            stream.flush()
    time.sleep(_LAST_WORDS_SECONDS)


def abort_on_failure() -> None:
    """In a rank of a job, end the job on an uncaught exception or a `sys.exit` that is not 0."""
    if not _may_have_peers():
        return
    previous, pid = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            previous(kind, error, trace)
        finally:
            if pid == os.getpid():  # a forked child is no rank
                abort_job()

    def leave() -> None:
        if (status := _exit.status()) and pid == os.getpid():
            print(f"tvm_ext: a rank exits with status {status}, so the job ends", file=sys.stderr)
            abort_job(status)

    sys.excepthook = hook
    _exit.watch()
    atexit.register(leave)
