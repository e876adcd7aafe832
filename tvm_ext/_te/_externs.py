"""TOPI's sorts and running sums, as our kernels.

Its sorts call TVM's runtime, where one NaN disorders a row and most dtypes fail. Its running sum
adds in the result's type, one term at a time, and writes past an empty axis.
"""

import math
import operator
from collections.abc import Sequence

import tvm
from tvm import te, tirx, topi

from .. import ops
from .._tirkit import (
    INDEX_DTYPES,
    Algebra,
    Poly,
    dtype_of,
    find,
    outputs_of,
    same_extent,
    size,
    static,
    tir,
)
from ._scatters import as_our_scatter

_SCANS = {"cumsum_generic": (operator.add, 0), "cumprod_generic": (operator.mul, 1)}
_SORTS = ("sort_cpu", "argsort_cpu", "argsort_nms_cpu", "topk_cpu")


def as_our_kernel(op: te.ExternOp) -> Sequence[te.Tensor] | None:
    if op.tag in _SORTS and dtype_of(op.inputs[0]) not in INDEX_DTYPES:
        return _sorted(op)
    return _scanned(op) if op.tag in _SCANS else as_our_scatter(op)


def _sorted(op: te.ExternOp) -> Sequence[te.Tensor] | None:
    (x, *valid), results = op.inputs, outputs_of(op)
    settings = op.body.value.args[1 + len(op.inputs) + len(results) :]
    if op.tag == "topk_cpu":
        k, axis, wanted, is_ascending = settings
        if static(k) is None:  # the results' shapes give it, and no loop of ours could tell
            return None
        kinds = ["values", "indices"] if wanted.value == "both" else [wanted.value]
    else:
        (axis, is_ascending), kinds = settings, ["values" if op.tag == "sort_cpu" else "indices"]
    axis = int(axis) % len(x.shape)
    order = ops.ranking(x, axis, results[0].shape[axis], not is_ascending.value, *valid)

    def result(kind: str, like: te.Tensor) -> te.Tensor:
        def element(*at: tirx.Var) -> tirx.Expr:
            if kind == "indices":
                return order(*at).astype(dtype_of(like))
            return x(*at[:axis], order(*at), *at[axis + 1 :])

        return te.compute(like.shape, element, name=f"sorted_{kind}")

    return list(map(result, kinds, results))


def _scanned(op: te.ExternOp) -> Sequence[te.Tensor] | None:
    [x], [result] = op.inputs, outputs_of(op)
    shape, dtype = list(result.shape), dtype_of(result)
    if "float" not in dtype and all(map(static, shape)):
        return None
    if 0 in map(static, shape):
        return [topi.full(shape, dtype, 0)]
    first, step = find(op.body, tir.BufferStore)
    axis = _scanned_axis(shape, find(op.body, tir.For)[0], step)
    # The kernel takes one axis after its own. Any other reshape would cost a copy.
    after = [size(shape[axis + 1 :])] if shape[axis + 2 :] else shape[axis + 1 :]
    terms = _reshaped(x, [*shape[: axis + 1], *after])
    terms = terms if dtype_of(x) == dtype else topi.cast(terms, dtype)
    is_exclusive = not find(first.value, tvm.ir.TensorLoad)
    return [_reshaped(ops.scan(terms, *_SCANS[op.tag], is_exclusive, False, axis), shape)]


def _reshaped(x: te.Tensor, shape: Sequence[tirx.Expr]) -> te.Tensor:
    is_same = len(x.shape) == len(shape) and all(map(same_extent, x.shape, shape))
    return x if is_same else topi.reshape(x, shape)


def _scanned_axis(shape: Sequence[tirx.Expr], steps: tir.For, store: tir.BufferStore) -> int:
    """The axis whose extent and stride the loop `steps` has. TOPI keeps no other trace of it."""
    algebra = Algebra()
    extents = list(map(algebra.of, shape))
    offset = algebra.offset(list(map(algebra.of, store.indices)), extents)
    stride = algebra.stride(offset, algebra.declare(steps.loop_var, None))
    return next(
        axis
        for axis, extent in enumerate(extents)
        if extent == algebra.of(steps.extent) + 1
        and (extent == 1 or stride == math.prod(extents[axis + 1 :], start=Poly.of(1)))
    )
