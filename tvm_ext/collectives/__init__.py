"""The transport behind `c_allreduce_*` and `c_allgather`: MPI, through mpi4py."""

from ._abort import abort_on_failure
from ._agreement import set_agreement_check
from ._calls import (
    ALLGATHER,
    INTO,
    RAISE,
    RETURNING,
    TRY_INTO,
    collective_into,
    collective_result,
    raise_collective_error,
    try_collective_into,
)
from ._groups import group_size, rank, register_group

__all__ = ["group_size", "rank", "register_group", "set_agreement_check"]
