"""Operators that TVM would compute with too few bits, or cancel."""

from typing import Any

import tvm
from tvm import relax, te, tirx, topi
from tvm.ir.transform import PassContext, module_pass

from ..._tirkit import INTEGERS, NARROW_FLOATS, dtype_of, working_dtype
from ..._vmath import expm1, real
from ...graph import (
    Block,
    calls_any,
    each_call,
    operator_of,
    rewrite_blocks,
    scalar_of,
    with_attributes,
)

# Each divides by a count, which 16 bits may not hold, or is one that TOPI lacks for bfloat16.
_WIDENED = frozenset(
    {
        *("mean", "variance", "std", "nn.layer_norm", "nn.group_norm", "nn.instance_norm"),
        *("nn.rms_norm", "nn.batch_norm", "nn.cross_entropy_with_logits", "nn.nll_loss"),
        *(f"nn.{kind}_pool{rank}d" for kind in ("avg", "adaptive_avg") for rank in (1, 2, 3)),
    }
)
_CANCELLED = ("subtract", "divide", "floor_divide", "equal", "not_equal")
_SCANS = ("cumsum", "cumprod")
_NORMS = ("nn.layer_norm", "nn.group_norm", "nn.instance_norm")
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _is_narrow(kind: Any) -> bool:
    return isinstance(kind, relax.TensorType) and str(kind.dtype) in NARROW_FLOATS


def in_float32(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """A 16-bit mean, norm or pool in float32, rounded once. The casts fuse into its kernel."""
    if operator_of(call) not in _WIDENED or not _is_narrow(call.args[0].ty):
        return None
    dtype = str(call.args[0].ty.dtype)
    wide = [x.astype("float32") if _is_narrow(x.ty) else x for x in call.args]
    result = relax.Call(call.op, wide, call.attrs)
    if isinstance(call.ty, relax.TensorType):
        return relax.op.astype(result, dtype)
    result = builder.emit(result)
    return relax.Tuple([result[i].astype(dtype) for i in range(len(call.ty.fields))])


def in_int64(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """A mean or a variance of integers, whose sum would wrap around in their own type."""
    if operator_of(call) not in ("mean", "variance"):
        return None
    dtype = str(call.args[0].ty.dtype)
    if dtype not in INTEGERS or dtype.endswith("64"):
        return None
    return relax.Call(call.op, [call.args[0].astype("int64")], call.attrs).astype(dtype)


def with_operands_apart(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """`x - x` or `x != x` on a copy of `x`, which is inlined once TVM has made the kernel."""
    if operator_of(call) not in _CANCELLED or not call.args[0].same_as(call.args[1]):
        return None
    x = call.args[0]
    return relax.Call(call.op, [x, builder.emit_te(topi.identity, x)])


def with_zero_as_tensor(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """TVM would take a constant 0 as a number, and make `x * 0` and `0 / x` 0 even for NaN."""
    name = operator_of(call) or ""
    if name == "nn.leakyrelu" and call.attrs.alpha == 0:
        x, zero = call.args[0], relax.const(0, str(call.ty.dtype))
        return relax.op.where(relax.op.greater(x, zero), x, builder.emit_te(topi.multiply, x, zero))
    if name not in ("multiply", "divide") or "float" not in str(call.ty.dtype):
        return None
    if not any(x.ty.ndim == 0 and scalar_of(x) == 0 for x in call.args):
        return None
    return builder.call_te(getattr(topi, name), *call.args)


def without_unused_factors(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """TVM's norms apply gamma and beta even if `scale` or `center` is false."""
    if operator_of(call) not in _NORMS or (call.attrs.scale and call.attrs.center):
        return None
    x, gamma, beta = call.args
    gamma = gamma if call.attrs.scale else relax.op.ones_like(gamma)
    beta = beta if call.attrs.center else relax.op.zeros_like(beta)
    return relax.Call(call.op, [x, gamma, beta], with_attributes(call, scale=True, center=True))


def with_channel_axis(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """TOPI's group and instance norms do not count that axis from the end."""
    if operator_of(call) not in _NORMS[1:] or call.attrs.channel_axis >= 0:
        return None
    axis = call.attrs.channel_axis + call.args[0].ty.ndim
    return relax.Call(call.op, call.args, with_attributes(call, channel_axis=axis))


def selu(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """TVM's `exp(x) - 1` loses the digits of a small x."""
    if operator_of(call) != "nn.selu" or "float" not in str(call.ty.dtype):
        return None

    def compute(x: te.Tensor) -> te.Tensor:
        def element(*at: tirx.Var) -> tirx.Expr:
            value = x(*at).astype(working_dtype(dtype_of(x)))
            unscaled = tirx.Select(value > 0, value, expm1(value) * real(_SELU_ALPHA, value))
            return (unscaled * real(_SELU_SCALE, value)).astype(dtype_of(x))

        return te.compute(x.shape, element, name="selu")

    return builder.call_te(compute, call.args[0], primfunc_name_hint="selu")


def _widened_scan(call: relax.Call, _: Block) -> relax.Expr | None:
    if operator_of(call) not in _SCANS or not _is_narrow(call.ty):
        return None
    scan, attrs = getattr(relax.op, call.op.name.removeprefix("relax.")), call.attrs
    x = call.args[0].astype(str(call.ty.dtype)).astype("float32")
    return scan(x, attrs.axis, exclusive=attrs.exclusive).astype(str(call.ty.dtype))


@module_pass(opt_level=0, name="tvm_ext.WidenScans")
def widen_scans(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Running sums and products of 16 bits in float32, which the CPU takes in vectors."""
    if not calls_any(mod, _SCANS):
        return mod
    return rewrite_blocks(mod, each_call(_widened_scan), relax.BindingBlock)
