"""`relax.transform.Gradient` for calls that TVM has no gradient for, by that of their TE.

TVM's pass stops at a `call_tir`, and at an operator with no rule. So each such call passes through
it as one operator of ours, whose rule differentiates the kernel that the call stands for.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, s_tir, te
from tvm.ir.transform import Pass, PassContext, module_pass

from .._te import create_prim_func
from .._tirkit import tir, with_type
from ..autodiff import gradients, tensors_of
from ..errors import UnsupportedError

_DERIVED = "relax.tvm_ext.derived"


def no_gradient(x: relax.Expr) -> relax.Call:
    return relax.Call(tvm.ir.Op.get("relax.grad.no_grad"), [x])


def needs_gradient(x: relax.Expr) -> bool:
    is_float = isinstance(x.ty, relax.TensorType) and "float" in str(x.ty.dtype)
    return is_float and isinstance(x, relax.Var)


def fields(builder: relax.BlockBuilder, x: relax.Expr) -> list[relax.Expr]:
    """A variable for each field of a tuple, or for a tensor."""
    x = x if isinstance(x, relax.Var) else builder.emit(x)
    if not isinstance(x.ty, relax.TupleType):
        return [x]
    return [builder.emit(relax.TupleGetItem(x, i)) for i in range(len(x.ty.fields))]


def _leaves(args: Sequence[relax.Expr]) -> Iterator[relax.Expr]:
    for x in args:
        if not isinstance(x, tvm.ir.GlobalVar):
            yield from _leaves(x.fields) if isinstance(x, relax.Tuple) else [x]


def _restored(call: relax.Call) -> relax.Call:
    """The call that `call` stands for, on the operands that `call` has now."""
    original, leaves = call.attrs["call"], iter(call.args)

    def renewed(x: relax.Expr) -> relax.Expr:
        if isinstance(x, relax.Tuple):
            return relax.Tuple(list(map(renewed, x.fields)))
        return x if isinstance(x, tvm.ir.GlobalVar) else next(leaves)

    # The pass renews the symbolic sizes, but not within attributes.
    types = call.ty_args if original.ty_args else ()
    made = relax.Call(original.op, list(map(renewed, original.args)), original.attrs, types)
    return with_type(made, call.ty_args[0])


def _is_call_tir(x: relax.Expr) -> bool:
    return isinstance(x, relax.Call) and getattr(x.op, "name", "") == "relax.call_tir"


def _rule(y: relax.Var, derived: relax.Call, dy: relax.Var, builder: Any) -> list[relax.Expr]:
    if not any(map(needs_gradient, derived.args)):
        return list(map(no_gradient, derived.args))
    call = _restored(derived)
    name = call.args[0].name_hint if _is_call_tir(call) else call.op.name
    call = call if _is_call_tir(call) else call.op.get_attr("FLegalize")(builder, call)
    operands = list(call.args[1].fields) if _is_call_tir(call) else []
    wanted = [n for n, x in enumerate(operands) if needs_gradient(x)]
    if not operands or not all(any(map(operands[n].same_as, derived.args)) for n in wanted):
        raise UnsupportedError(f"{name} has no gradient, as it is not legalized to one kernel")
    heads = fields(builder, dy)
    kernel = _backward_kernel(name, builder.get()[call.args[0]], len(heads), wanted)
    callee = builder.add_func(kernel, f"{call.args[0].name_hint}_gradient")
    made = relax.call_tir(callee, [*operands, *heads], [operands[n].ty for n in wanted])
    unsent = list(zip(wanted, fields(builder, made) if wanted else (), strict=True))
    results = []
    for x in derived.args:  # a variable that is given twice gets all of its gradient once
        own = [dx for n, dx in unsent if operands[n].same_as(x)]
        unsent = [(n, dx) for n, dx in unsent if not operands[n].same_as(x)]
        results.append(functools.reduce(relax.op.add, own) if own else no_gradient(x))
    return results


def _backward_kernel(
    name: str, func: tir.PrimFunc, count: int, wanted: Sequence[int]
) -> tir.PrimFunc:
    """From the arguments of `func` and a head for each of its `count` results, the gradients."""
    try:
        arguments, results = tensors_of(s_tir.renew_defs(func), count)
        heads = [te.placeholder(x.shape, x.dtype, "head") for x in results]
        made = gradients(results, heads, [arguments[n] for n in wanted])
    except UnsupportedError as error:
        raise UnsupportedError(f"{name}: {error}") from None
    return create_prim_func([*arguments, *heads, *made], "int64").without_attr("global_symbol")


@functools.cache
def _derived() -> tvm.ir.Op:
    if _DERIVED not in tvm.ir.Op.list_op_names():
        tvm.ir.register_op_attr(_DERIVED, "FPurity", True)
        tvm.ir.register_op_attr(_DERIVED, "FInferType", lambda call, _: call.ty_args[0])
        relax.op.register_gradient(_DERIVED, _rule)
    return tvm.ir.Op.get(_DERIVED)


def _wrapped(call: relax.Call) -> relax.Call:
    if not isinstance(call.op, tvm.ir.Op) or call.op.get_attr("FPrimalGradient") is not None:
        return call
    is_marker = call.op.name.endswith(("_checkpoint", ".no_grad"))
    if is_marker or not (_is_call_tir(call) or call.op.get_attr("FLegalize") is not None):
        return call
    attrs = tvm.ir.make_node("ir.DictAttrs", call=call)
    return with_type(relax.Call(_derived(), list(_leaves(call.args)), attrs, [call.ty]), call.ty)


def _unwrapped(call: relax.Call) -> relax.Call:
    return _restored(call) if call.op.same_as(_derived()) else call


def with_derived_gradients(stock: Callable[..., Pass]) -> Callable[..., Pass]:
    """TVM's maker of the pass, for functions with any call that is or becomes a kernel."""

    def gradient(name: str, *options: Any) -> Pass:
        def run(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
            given = mod.clone()
            if is_known := name in {x.name_hint for x in mod.get_global_vars()}:
                given[name] = _with_calls(mod[name], _wrapped)
            made = stock(name, *options)(given)
            if is_known:
                made[name] = mod[name]
                made[f"{name}_adjoint"] = _with_calls(made[f"{name}_adjoint"], _unwrapped)
            return made

        return module_pass(run, opt_level=0, name="tvm_ext.Gradient")

    return gradient


def _with_calls(func: relax.Function, change: Callable[[relax.Call], relax.Call]) -> Any:
    def binding(given: relax.VarBinding) -> relax.VarBinding:
        is_call = isinstance(given.value, relax.Call)
        return relax.VarBinding(given.var, change(given.value)) if is_call else given

    return tvm_ffi.structural_map(func, (relax.VarBinding, binding), order="pre")
