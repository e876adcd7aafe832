"""Which communicator each `ring_id` stands for."""

import numbers
import sys
from typing import Any

from ..errors import InvalidTypeError, InvalidValueError, SetupError
from ._launch import running_mpi, world

_groups: dict[int, Any] = {}


def _checked(ring_id: int) -> int:
    if isinstance(ring_id, bool) or not isinstance(ring_id, numbers.Integral):
        raise InvalidTypeError(f"ring_id must be an integer, not {type(ring_id).__name__}")
    if ring_id < 0:
        raise InvalidValueError(f"ring_id must be at least 0, not {ring_id}")
    return int(ring_id)


def register_group(ring_id: int, comm: Any) -> None:
    """Make `ring_id` mean the mpi4py communicator `comm`, in this process, from now on.

    Ring 0 is `MPI.COMM_WORLD` until it is registered. Compiled functions look a ring up at each
    call, so they may be built first.
    """
    ring_id, mpi = _checked(ring_id), sys.modules.get("mpi4py.MPI")
    if mpi is not None and isinstance(comm, mpi.Comm) and comm == mpi.COMM_NULL:
        raise InvalidValueError("comm is COMM_NULL: this rank is not in the group, or it was freed")
    if mpi is None or not isinstance(comm, mpi.Intracomm):
        raise InvalidTypeError(f"comm must be an mpi4py Intracomm, not {type(comm).__name__}")
    _groups[ring_id] = comm


def communicator(ring_id: int) -> Any:
    """The ring's communicator, or None if this process is on its own."""
    comm = _groups.get(ring_id)
    if comm is None:
        comm = world()
        if comm is None or comm.size == 1:
            return None
        if ring_id != 0:
            raise InvalidValueError(
                f"ring_id {ring_id} has no group: call tvm_ext.collectives.register_group first"
            )
        _groups[0] = comm
    if running_mpi() is None:
        raise SetupError(f"ring_id {ring_id} cannot be used, as MPI has been finalized")
    if not comm:
        raise InvalidValueError(f"the communicator of ring_id {ring_id} has been freed")
    return comm


def rank(ring_id: int = 0) -> int:
    """This process's number in the group: 0 in a single process, which needs no MPI."""
    comm = communicator(_checked(ring_id))
    return 0 if comm is None else int(comm.rank)


def group_size(ring_id: int = 0) -> int:
    """The number of ranks in the group: 1 in a single process, which needs no MPI."""
    comm = communicator(_checked(ring_id))
    return 1 if comm is None else int(comm.size)
