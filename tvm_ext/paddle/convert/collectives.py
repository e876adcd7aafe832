"""Operators across the ranks of a group. `ring_id` is one of `tvm_ext.collectives`."""

from ... import relax as ours
from ...errors import UnsupportedError
from ...lowering import Term
from .dialect import movement

_REDUCE_TYPES = dict(
    enumerate(
        (ours.c_allreduce_sum, ours.c_allreduce_max, ours.c_allreduce_min, ours.c_allreduce_prod)
    )
)


@movement("all_reduce", "all_reduce_")
def all_reduce(
    x: Term,
    *,
    ring_id: int = 0,
    reduce_type: int = 0,
    use_calc_stream: bool = False,  # these two only choose a GPU stream, and a gradient
    use_model_parallel: bool = False,
) -> Term:
    if reduce_type not in _REDUCE_TYPES:
        raise UnsupportedError(
            f"reduce_type must be 0 (sum), 1 (max), 2 (min) or 3 (prod), not {reduce_type}"
        )
    return x.apply(_REDUCE_TYPES[reduce_type], ring_id)


@movement("all_gather")
def all_gather(x: Term, *, nranks: int, ring_id: int = 0, use_calc_stream: bool = False) -> Term:
    return x.apply(ours.c_allgather, nranks, ring_id)
