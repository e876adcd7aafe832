"""The transport behind `c_allreduce_*` and `c_allgather`: MPI, through mpi4py."""

from ._agreement import set_agreement_check
from ._groups import group_size, rank, register_group

__all__ = ["group_size", "rank", "register_group", "set_agreement_check"]
