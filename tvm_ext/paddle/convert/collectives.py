"""Operators across the ranks of a group. `ring_id` is one of `tvm_ext.collectives`."""

from tvm import relax

from ... import relax as ours
from ...errors import UnsupportedError
from .context import Context
from .registry import register_converter

_REDUCE_TYPES = dict(
    enumerate(
        (ours.c_allreduce_sum, ours.c_allreduce_max, ours.c_allreduce_min, ours.c_allreduce_prod)
    )
)


@register_converter("pd_op.all_reduce", "pd_op.all_reduce_")
def all_reduce(
    ctx: Context,
    x: relax.Expr,
    *,
    ring_id: int = 0,
    reduce_type: int = 0,
    use_calc_stream: bool = False,  # these two only choose a GPU stream, and a gradient
    use_model_parallel: bool = False,
) -> relax.Expr:
    if reduce_type not in _REDUCE_TYPES:
        raise UnsupportedError(
            f"reduce_type must be 0 (sum), 1 (max), 2 (min) or 3 (prod), not {reduce_type}"
        )
    return _REDUCE_TYPES[reduce_type](x, ring_id)


@register_converter("pd_op.all_gather")
def all_gather(
    ctx: Context, x: relax.Expr, *, nranks: int, ring_id: int = 0, use_calc_stream: bool = False
) -> relax.Expr:
    return ours.c_allgather(x, nranks, ring_id)
