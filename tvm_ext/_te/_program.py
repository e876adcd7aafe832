"""The list of corrections, and applying it."""

from collections.abc import Sequence
from typing import Any

import tvm_ffi
from tvm import te

from .._tirkit import WIDE_FLOATS, dtype_of, outputs_of, rewritten, tir, with_values
from ..errors import UnsupportedError
from ._cancellations import (
    with_positive_divisors,
    with_unordered_comparisons,
    without_cancellations,
)
from ._externs import as_our_kernel
from ._formulas import (
    with_enough_padding,
    with_exact_elements,
    with_exact_logarithms,
    with_lazy_slice_scatter,
    with_wide_pool,
)
from ._reductions import TwoPassVariance, with_where_and_init
from ._scans import without_scans
from ._wrapping import with_wrapping

# By their operations' names. They round fractions, such as sines, to the type of their data.
_ONLY_FOR = {
    "conv2d_winograd": ("float16", *WIDE_FLOATS),
    "dft_cpu": ("float16", "bfloat16", *WIDE_FLOATS),
    "stft_cpu": ("float16", "bfloat16", *WIDE_FLOATS),
}


def stock_prim_func(arguments: Sequence[Any], index_dtype: str | None = None) -> tir.PrimFunc:
    """What `te.create_prim_func` gives without us."""
    return tvm_ffi.get_global_func("te.CreatePrimFunc")(arguments, index_dtype)


def create_prim_func(arguments: Sequence[Any], index_dtype: str | None = None) -> tir.PrimFunc:
    """TVM's function, on the corrected tensors."""
    made = iter(corrected([x for x in arguments if isinstance(x, te.Tensor)]))
    arguments = [next(made) if isinstance(x, te.Tensor) else x for x in arguments]
    return stock_prim_func(arguments, index_dtype)


def lowerable(tensors: Sequence[te.Tensor]) -> list[te.Tensor]:
    """`tensors` with no operation that TVM cannot lower, and no placeholder but their inputs."""
    return without_scans(tensors, create_prim_func)


def corrected(tensors: Sequence[te.Tensor]) -> list[te.Tensor]:
    """`tensors`, in a spelling that TVM does not get wrong."""
    variance = TwoPassVariance()

    def restructured(op: Any) -> Sequence[te.Tensor]:
        _check_dtype(op)
        if isinstance(op, te.ComputeOp):
            op = with_wide_pool(with_enough_padding(with_lazy_slice_scatter(op)))
            return variance(op) or with_where_and_init(op) or outputs_of(op)
        return (as_our_kernel(op) if isinstance(op, te.ExternOp) else None) or outputs_of(op)

    return rewritten(rewritten(lowerable(tensors), restructured), _respelled)


def _check_dtype(op: Any) -> None:
    allowed = None if isinstance(op, te.PlaceholderOp) else _ONLY_FOR.get(op.name)
    if allowed and (dtype := dtype_of(op.output(0))) not in allowed:
        name = op.name.removesuffix("_cpu")
        raise UnsupportedError(f"TOPI's {name} is wrong in {dtype}: use {', '.join(allowed)}")


def _respelled(op: Any) -> Sequence[te.Tensor]:
    if isinstance(op, te.ComputeOp):
        op = with_exact_logarithms(with_exact_elements(op))
        op = with_values(op, lambda body: with_unordered_comparisons(without_cancellations(body)))
        op = with_wrapping(with_values(op, with_positive_divisors))
    return outputs_of(op)
