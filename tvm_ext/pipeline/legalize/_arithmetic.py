"""Operators that TVM would compute with too few bits, or cancel."""

from typing import Any

import tvm
from tvm import relax, te, topi
from tvm.ir.transform import PassContext, module_pass

from ..._tirkit import NARROW_FLOATS, find
from ...schedules import with_plain_reductions
from .._graph import operator_of

# Each divides by a count, which 16 bits may not hold, or is one that TOPI lacks for bfloat16.
_WIDENED = frozenset(
    {
        *("mean", "variance", "std", "nn.layer_norm", "nn.group_norm", "nn.instance_norm"),
        *("nn.rms_norm", "nn.batch_norm", "nn.cross_entropy_with_logits", "nn.nll_loss"),
        *(f"nn.{kind}_pool{rank}d" for kind in ("avg", "adaptive_avg") for rank in (1, 2, 3)),
    }
)
_CANCELLED = ("subtract", "divide", "floor_divide", "equal", "not_equal")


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


def with_operands_apart(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """`x - x` or `x != x` on a copy of `x`, which is inlined once TVM has made the kernel."""
    if operator_of(call) not in _CANCELLED or not call.args[0].same_as(call.args[1]):
        return None
    x = call.args[0]
    return relax.Call(call.op, [x, builder.emit_te(topi.identity, x)])


def normalization(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """A group or an instance norm, with its variance in two passes."""
    name, attrs = operator_of(call), call.attrs
    if name not in ("nn.group_norm", "nn.instance_norm"):
        return None

    def compute(x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        gamma = gamma if attrs.scale else topi.full_like(gamma, 1)
        beta = beta if attrs.center else topi.full_like(beta, 0)
        rest = attrs.channel_axis % len(x.shape), attrs.axes, attrs.epsilon
        if name == "nn.group_norm":
            y = topi.nn.group_norm(x, gamma, beta, attrs.num_groups, *rest)
        else:
            y = topi.nn.instance_norm(x, gamma, beta, *rest)
        return with_plain_reductions([y])[0]

    return builder.call_te(compute, *call.args, primfunc_name_hint=name.removeprefix("nn."))


@relax.expr_functor.mutator
class _ScanWidener(relax.PyExprMutator):
    def visit_call_(self, call: relax.Call) -> relax.Expr:
        call = self.visit_expr_post_order(call)
        if operator_of(call) not in ("cumsum", "cumprod") or not _is_narrow(call.ty):
            return call
        scan, attrs = getattr(relax.op, call.op.name.removeprefix("relax.")), call.attrs
        x = call.args[0].astype(str(call.ty.dtype)).astype("float32")
        return scan(x, attrs.axis, exclusive=attrs.exclusive).astype(str(call.ty.dtype))


@module_pass(opt_level=0, name="tvm_ext.WidenScans")
def widen_scans(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Running sums and products of 16 bits in float32. TVM lowers them before it legalizes."""
    mod = mod.clone()
    for name, func in list(mod.functions_items()):
        calls = find(func, relax.Call) if isinstance(func, relax.Function) else ()
        if any(operator_of(call) in ("cumsum", "cumprod") for call in calls):
            mod[name] = _ScanWidener(mod).visit_expr(func)
    return mod
