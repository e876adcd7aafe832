"""A slice whose bounds are dynamic sizes."""

from collections.abc import Sequence

from tvm import relax, te, tirx

from ..._tirkit import int64, static
from ...graph import operator_of


def dynamic_slice(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """It keeps Relax's shape. TOPI's has a condition in it, which fusion fails on."""
    if operator_of(call) != "strided_slice" or call.attrs.assume_inbound:
        return None
    shape = getattr(call.ty.shape, "values", None)
    if shape is None or not all(isinstance(x, relax.Tuple) for x in call.args[1:]):
        return None
    axes, begins, ends, *strides = (list(x.fields) for x in call.args[1:])
    if None not in map(static, begins + ends) or any(static(n) != 1 for x in strides for n in x):
        return None

    def compute(x: te.Tensor, starts: Sequence[tirx.Expr], shape: Sequence[tirx.Expr]) -> te.Tensor:
        offsets = [int64(0)] * len(shape)
        for axis, start in zip(map(int, axes), map(int64, starts), strict=True):
            offsets[axis] = tirx.Select(start < 0, tirx.max(start + x.shape[axis], 0), start)

        def element(*index: tirx.Expr) -> tirx.Expr:
            return x(*(i + offset for i, offset in zip(index, offsets, strict=True)))

        return te.compute(shape, element, name="slice")

    return builder.call_te(compute, call.args[0], begins, list(shape), primfunc_name_hint="slice")
