"""Bringing what importers leave around weights into the forms that our layers take.

Constants are folded in NumPy, as TVM would compile a kernel for each.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.ir.transform import PassContext, module_pass

from ._graph import Block, array_of, operator_of, rewrite_blocks, shape_of

_RESHAPES = ("reshape", "expand_dims", "squeeze", "flatten")
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "sqrt": np.sqrt,
    "negative": np.negative,
}


def _folded(call: relax.Call, var: relax.Var) -> np.ndarray | None:
    name, shape = operator_of(call), shape_of(var)
    if shape is None or name not in (*_RESHAPES, *_ARITHMETIC, "permute_dims"):
        return None
    first = array_of(call.args[0])
    if first is None or not all(isinstance(dim, tvm.tirx.IntImm) for dim in shape):
        return None
    if name in _RESHAPES:
        return first.reshape([int(dim) for dim in shape])
    if name == "permute_dims":
        return first.transpose(call.attrs.axes and [int(axis) for axis in call.attrs.axes])
    arrays = [array_of(argument) for argument in call.args]
    with np.errstate(all="ignore"):
        return None if any(a is None for a in arrays) else np.asarray(_ARITHMETIC[name](*arrays))


def _as_affine(call: relax.Call, block: Block) -> relax.Var | None:
    """An inference batch norm as a product and a sum."""
    x, *statistics = call.args
    shape, attrs = shape_of(x), call.attrs
    if shape is None or attrs.training or not all(map(shape_of, statistics)):
        return None
    layout = [-1] + [1] * (len(shape) - 1 - attrs.axis % len(shape))
    arrays = [array_of(argument) for argument in statistics]
    if any(array is None for array in arrays):
        gamma, beta, mean, variance = statistics
        scale = relax.op.rsqrt(relax.op.add(variance, relax.const(attrs.epsilon, "float32")))
        scale = block.emit(relax.op.multiply(gamma, scale) if attrs.scale else scale)
        shift = relax.op.negative(relax.op.multiply(mean, scale))
        shift = block.emit(relax.op.add(beta, shift) if attrs.center else shift)
        scale, shift = (block.emit(relax.op.reshape(a, layout)) for a in (scale, shift))
    else:
        gamma, beta, mean, variance = (np.asarray(array, np.float64) for array in arrays)
        scale = (gamma if attrs.scale else 1) / np.sqrt(variance + attrs.epsilon)
        shift = (beta if attrs.center else 0) - mean * scale
        scale, shift = (relax.const(a.reshape(layout).astype("float32")) for a in (scale, shift))
    return block.emit(relax.op.add(block.emit(relax.op.multiply(x, scale)), shift))


def _as_conv2d(call: relax.Call, block: Block) -> relax.Expr:
    """A 1-D convolution as one over an image of one row, which has a layer kernel."""
    (x, weight), attrs = call.args, call.attrs
    layouts = [str(name) for name in (attrs.data_layout, attrs.kernel_layout, attrs.out_layout)]
    if not (shape_of(x) and shape_of(weight)) or any(len(layout) != 3 for layout in layouts):
        return call
    x_axis, weight_axis, result_axis = (layout.index("W") for layout in layouts)
    if (array := array_of(weight)) is not None:
        weight = relax.const(np.expand_dims(array, weight_axis))
    else:
        weight = relax.op.expand_dims(weight, weight_axis)
    (stride,), (before, after), (dilation,) = attrs.strides, attrs.padding, attrs.dilation
    window = (1, stride), (0, before, 0, after), (1, dilation), attrs.groups
    layouts = [layout.replace("W", "HW") for layout in layouts]
    y = relax.op.nn.conv2d(relax.op.expand_dims(x, x_axis), weight, *window, *layouts)
    return relax.op.squeeze(block.emit(y), result_axis)


def _fold(bindings: Sequence[relax.Binding], block: Block) -> None:
    constants: dict[relax.Var, relax.Expr] = {}
    normalized: dict[relax.Var, relax.Var] = {}
    for binding in bindings:
        var, value = binding.var, binding.value
        if not isinstance(binding, relax.VarBinding):
            block.bindings.append(binding)
            continue
        if operator_of(value) and any(argument in constants for argument in value.args):
            arguments = [constants.get(argument, argument) for argument in value.args]
            value = relax.Call(value.op, arguments, value.attrs, value.ty_args)
        if (array := _folded(value, var)) is not None:
            value = relax.const(np.asarray(array, order="C"))
        elif (
            operator_of(value) == "nn.batch_norm"
            and (result := _as_affine(value, block)) is not None
        ):
            normalized[var] = result
        elif operator_of(value) == "nn.conv1d" and shape_of(var):
            value = _as_conv2d(value, block)
        elif isinstance(value, relax.TupleGetItem) and value.index == 0:
            value = normalized.get(value.tuple_value, value)
        if isinstance(value, tvm.ir.GenericConst):
            constants[var] = value
        block.emit(value, var)


@module_pass(opt_level=0, name="tvm_ext.FoldWeights")
def fold_weights(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    """Fold reshapes and arithmetic of float32 constants, and spell other calls as layers."""
    return rewrite_blocks(mod, _fold)
