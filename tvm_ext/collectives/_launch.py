"""Whether this process is a rank of a job, and starting MPI if it is."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from ..errors import SetupError

# The job's size, as MPICH and Intel MPI, Open MPI, MVAPICH and Slurm's srun give it.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
# These launchers tell a rank its number only.
_RANKS = ("PMIX_RANK", "PMI_ID")
# The job's size under launchers that do not start MPI.
_OTHER_SIZES = {
    "PADDLE_TRAINERS_NUM": "paddle.distributed.launch",
    "WORLD_SIZE": "torchrun",
    "HOROVOD_SIZE": "horovodrun",
}


def _launched_size(names: Sequence[str] = _SIZES) -> int | None:
    sizes = (os.environ.get(name, "") for name in names)
    return next((int(size) for size in sizes if size.isdecimal()), None)


def may_have_peers() -> bool:
    size = _launched_size()
    return any(name in os.environ for name in _RANKS) if size is None else size > 1


def running_mpi() -> Any:
    """mpi4py's `MPI` module if MPI is running, and otherwise None. It imports nothing."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() else None


def world() -> Any:
    """The communicator of the whole job, or None in a lone process that has not started MPI."""
    if not may_have_peers() and running_mpi() is None:
        _check_no_other_launcher(1)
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
    _check_no_other_launcher(MPI.COMM_WORLD.size)
    return MPI.COMM_WORLD


def _check_no_other_launcher(ranks: int) -> None:
    """A collective would silently leave out the ranks that MPI does not know."""
    for name, launcher in _OTHER_SIZES.items():
        if (size := _launched_size([name]) or 1) > ranks:
            raise SetupError(
                f"{name} is {size}, as under {launcher}, but collectives run over MPI, which knows "
                f"of {ranks}. Start the job with: mpiexec -n {size} python ..."
            )
