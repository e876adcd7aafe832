"""Slices whose bounds are dynamic sizes, or tensors."""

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


def _bound(x: te.Tensor, given: tirx.Expr, step: tirx.Expr, axis: int) -> tirx.Expr:
    """A start or an end as Python takes it. Going backwards, -1 lies before the first element."""
    extent, back = int64(x.shape[axis]), int64(step < 0)
    index = tirx.Select(given < 0, int64(given) + extent, int64(given))
    return tirx.min(tirx.max(index, -back), extent - back)


def _lengths(x: te.Tensor, begin: te.Tensor, end: te.Tensor, steps: te.Tensor) -> te.Tensor:
    def length(i: tirx.Var) -> tirx.Expr:
        found = int64(0)
        for axis in range(x.ndim):
            step = int64(steps[axis])
            distance = _bound(x, end[axis], step, axis) - _bound(x, begin[axis], step, axis)
            found = tirx.Select(tirx.EQ(int64(i), int64(axis)), -(-distance // step), found)
        return tirx.max(found, 0)

    return te.compute([int64(x.ndim)], length, name="lengths")


def _picked(
    x: te.Tensor, begin: te.Tensor, steps: te.Tensor, shape: Sequence[tirx.Expr]
) -> te.Tensor:
    def element(*at: tirx.Var) -> tirx.Expr:
        return x(*(_bound(x, begin[a], steps[a], a) + i * steps[a] for a, i in enumerate(at)))

    return te.compute(shape, element, name="slice")


def slice_by_tensors(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """TVM's has a negative length where the end lies before the start."""
    if operator_of(call) != "dynamic_strided_slice":
        return None
    x, begin, _, steps = call.args
    lengths = builder.emit_te(_lengths, *call.args, primfunc_name_hint="shape_func")
    shape = [tirx.Var("length", "int64") for _ in range(x.ty.ndim)]
    builder.match_cast(builder.emit(relax.op.tensor_to_shape(lengths)), relax.ShapeType(shape))
    return builder.call_te(_picked, x, begin, steps, shape, primfunc_name_hint="slice")
