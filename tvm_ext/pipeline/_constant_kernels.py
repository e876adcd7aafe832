"""Folding the kernels whose operands are all constants, with the arithmetic that they have later.

TVM's FoldConstant runs them unscheduled. There a division by 0 ends the process, a maximum drops
NaN, and a sum of 16-bit floats stays in 16 bits.
"""

import tvm
from tvm import relax, s_tir, tirx
from tvm.ir.transform import PassContext, module_pass

from .._tirkit import find, resolve_target, static
from ..schedules import schedule_module
from ._codegen import generate_code
from ._graph import operator_of

_DIFFERENT = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max, tirx.NE)


def _binds_threads(func: tirx.PrimFunc) -> bool:
    return any(loop.thread_binding is not None for loop in find(func.body, tirx.For)) or any(
        stmt.attr_key == "thread_extent" for stmt in find(func.body, tirx.AttrStmt)
    )


def _differs(func: tvm.ir.BaseFunc) -> bool:
    """Whether TVM's code for `func` might not give our answer. A GPU's kernel is never folded."""
    if not isinstance(func, tirx.PrimFunc) or _binds_threads(func):
        return False
    return any(block.init is not None for block in find(func.body, s_tir.SBlock)) or any(
        find(node, tvm.ir.TensorLoad) for kind in _DIFFERENT for node in find(func.body, kind)
    )


def _result_types(call: relax.Call) -> list[relax.TensorType]:
    return [call.ty] if isinstance(call.ty, relax.TensorType) else list(call.ty.fields)


def _is_foldable(call: relax.Call) -> bool:
    """With no operand it is a fill, which is cheaper to compute than to store."""
    _, operands, *symbols = call.args
    extents = [n for result in _result_types(call) for n in result.shape.values]
    return (
        bool(operands.fields)
        and not symbols
        and all(isinstance(x, tvm.ir.GenericConst) for x in operands.fields)
        and None not in map(static, extents)
    )


def _value(call: relax.Call, func: tirx.PrimFunc) -> relax.Expr:
    alone = tvm.IRModule({"main": func.with_attr("global_symbol", "main")})
    with resolve_target("llvm") as host:
        kernel = generate_code(schedule_module(alone, host, None), host)
    outputs = [
        tvm.runtime.empty([int(n) for n in result.shape.values], str(result.dtype))
        for result in _result_types(call)
    ]
    kernel(*(x.value for x in call.args[1].fields), *outputs)
    values = [relax.const(output, str(output.dtype)) for output in outputs]
    return values[0] if isinstance(call.ty, relax.TensorType) else relax.Tuple(values)


@relax.expr_functor.mutator
class _Replacer(relax.PyExprMutator):
    def __init__(self, mod: tvm.IRModule, values: dict[relax.Call, relax.Expr]) -> None:
        super().__init__(mod)
        self._values = values

    def visit_call_(self, call: relax.Call) -> relax.Expr:
        return self._values[call] if call in self._values else self.visit_expr_post_order(call)


@module_pass(opt_level=0, name="tvm_ext.FoldConstantKernels")
def fold_constant_kernels(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """TVM folds what it can be trusted with, and we the rest, in turns."""
    ours = {name: func for name, func in mod.functions_items() if _differs(func)}
    mod, has_folded = mod.clone(), True
    for name in ours:  # TVM leaves a call to an external function alone
        mod.update_func(name, relax.ExternFunc(name.name_hint))
    while has_folded:
        mod, has_folded = relax.transform.FoldConstant()(mod).clone(), False
        for name, func in list(mod.functions_items()):
            calls = find(func, relax.Call) if isinstance(func, relax.Function) else ()
            values = {
                call: _value(call, ours[call.args[0]])
                for call in calls
                if operator_of(call) == "call_tir" and call.args[0] in ours and _is_foldable(call)
            }
            if values:
                mod[name], has_folded = _Replacer(mod, values).visit_expr(func), True
    for name, func in ours.items():
        mod.update_func(name, func)
    return mod
