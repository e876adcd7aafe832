"""Layers between `dequantize` and `quantize`, as layers of integers.

`conv(dequantize(q), dequantize(w))` becomes `float(conv(q - zero, w)) * scale`, which is also how
ONNX's integer operators are imported. Its sums are exact, where the float layer's were rounded.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import relax
from tvm.ir.transform import Pass

from ..._machine import Machine, microkernel_for
from ..._tirkit import BYTES
from ...graph import (
    MOVEMENTS,
    Block,
    Dataflow,
    array_of,
    block_pass,
    constant,
    evaluate_call,
    operator_of,
    scalar_of,
    shape_of,
)
from ._scaled_weights import by_output, with_scaled_weights
from ._signs import is_never_negative

_MAX_DEPTH = 2**31 // 255**2  # of a sum that int32 holds whatever its terms


class Coding(NamedTuple):
    """Bytes that stand for `(codes - zero) * scale`."""

    codes: relax.Expr
    scale: float
    zero: int


def coding_of(call: Any) -> Coding | None:
    """The arguments of a `quantize` or `dequantize` between bytes and float32, with one scale."""
    if operator_of(call) not in ("quantize", "dequantize"):
        return None
    x, scale, zero = call.args[0], scalar_of(call.args[1]), scalar_of(call.args[2])
    real, codes = (x, call) if operator_of(call) == "quantize" else (call, x)
    if not (shape_of(real) and shape_of(codes, BYTES)) or scale is None or zero is None:
        return None
    limits = np.iinfo(str(codes.ty.dtype))
    is_sound = 1e-30 < scale < 1e30 and limits.min <= zero <= limits.max and not zero % 1
    return Coding(x, scale, int(zero)) if is_sound else None


def _parameters(coding: Coding, dtype: str) -> list[relax.Expr]:
    return [constant(coding.scale, "float32"), constant(coding.zero, dtype)]


def _along_axis(call: relax.Call) -> list[np.ndarray] | None:
    """The arguments of a `quantize` or `dequantize` of constants, ready to be broadcast."""
    arrays: list[Any] = list(map(array_of, call.args))
    if any(array is None for array in arrays):
        return None
    x, *rest = arrays
    inner = [1] * (x.ndim - 1 - int(call.attrs.axis) % max(x.ndim, 1))
    return [x, *(a.reshape([-1, *inner] if a.size > 1 else []) for a in rest)]


def _in_int32(call: relax.Call, x: relax.Expr, weights: relax.Expr) -> relax.Expr:
    if operator_of(call) == "matmul":
        return relax.op.matmul(x, weights)
    attrs = call.attrs
    window = attrs.strides, attrs.padding, attrs.dilation, attrs.groups
    layouts = attrs.data_layout, attrs.kernel_layout, attrs.out_layout
    return relax.op.nn.conv2d(x, weights, *window, *layouts)


class _Rewriter:
    def __init__(self, block: Block, flow: Dataflow, machine: Machine) -> None:
        self.block, self.values, self.machine = block, flow.values, machine
        self.codings: dict[relax.Expr, Coding] = {}  # of real tensors
        self.integers: dict[relax.Expr, tuple[np.ndarray, np.ndarray]] = {}  # and their scales
        self.constants: dict[relax.Expr, relax.Expr] = {}
        self.moved: dict[relax.Expr, tuple[relax.Expr, int]] = {}  # codes, and what was added
        self.made: dict[tuple[Any, ...], relax.Expr] = {}

    def _before_repeating(self, x: relax.Expr) -> relax.Expr:
        """The one number that `x` repeats, or else `x`. Folding leaves a long repetition alone."""
        call: Any = self.values.get(x)
        repeats = operator_of(call) == "broadcast_to" and scalar_of(call.args[0]) is not None
        return call.args[0] if repeats else x

    def _folded(self, var: relax.Var, call: relax.Call) -> relax.Expr | None:
        name, dtype = operator_of(call), str(var.ty.dtype)
        if name in MOVEMENTS and (given := self.integers.get(call.args[0])):
            moved: list[Any] = [evaluate_call(call, {call.args[0]: a}.get) for a in given]
            self.integers[var] = (moved[0], moved[1])
        elif name in ("quantize", "dequantize"):
            plain = [call.args[0], *map(self._before_repeating, call.args[1:])]
            arguments = [self.constants.get(x, x) for x in plain]
            if not (found := _along_axis(relax.Call(call.op, arguments, call.attrs))):
                return None
            x, scale, zero = found
            if name == "quantize" and dtype in BYTES and x.dtype == scale.dtype == np.float32:
                with np.errstate(all="ignore"):
                    codes = np.nan_to_num(np.rint(x / scale)) + zero
                self.constants[var] = constant(
                    codes.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype
                )
                return self.constants[var]
            if name == "dequantize" and dtype == scale.dtype == "float32" and x.dtype.kind in "iu":
                self.integers[var] = x.astype("int32") - zero, np.broadcast_to(scale, x.shape)
        return None

    def _best_byte(self, given: Coding, dtype: str) -> str:
        """The kind that the machine multiplies. For `pmaddubsw`, seven bits are better still."""
        rows = (microkernel_for(self.machine, byte, "int8", "int32", True) for byte in BYTES[::-1])
        best = min(filter(None, rows), key=lambda row: row.cost / row.k, default=None)
        if best is not None and best.saturates and given.zero == np.iinfo(dtype).min + 128:
            return "int8" if is_never_negative(self.values, given.codes) else "uint8"
        return best.data if best is not None and best.data in BYTES else "uint8"

    def _quantized(self, var: relax.Var, given: Coding) -> relax.Expr:
        """Each tensor is quantized once, to the kind of byte that suits the machine."""
        dtype = str(var.ty.dtype)
        best = self._best_byte(given, dtype)
        shift = int(np.iinfo(best).min - np.iinfo(dtype).min)
        wanted = given._replace(zero=given.zero + shift)
        source = self.codings.get(given.codes)
        if source and source[1:] == wanted[1:] and str(source.codes.ty.dtype) == best:
            self.made[wanted, best] = source.codes
        if (wanted, best) not in self.made:
            parameters = _parameters(wanted, best)
            made = relax.op.quantize(given.codes, *parameters, out_dtype=best)
            self.made[wanted, best] = self.block.emit(made)
        self.moved[var] = self.made[wanted, best], shift
        return (
            relax.op.quantize(given.codes, *_parameters(given, dtype), out_dtype=dtype)
            if shift
            else self.made[wanted, best]
        )

    def _coding(self, call: relax.Call) -> Coding | None:
        """How the real result of `call` can be had from bytes."""
        name, x = operator_of(call), call.args[0]
        given = coding_of(call) or (
            Coding(x, 1, 0) if name == "astype" and x in self.moved else None
        )
        if given is not None:
            codes, shift = self.moved.get(x, (x, 0))
            return Coding(codes, given.scale, given.zero + shift)
        if (source := self.codings.get(x)) is None:
            return None
        if name == "multiply" and source.scale == 1 and call.ty.ndim == x.ty.ndim:
            factor = scalar_of(call.args[1]) or 0
            return source._replace(scale=factor) if 1e-30 < factor < 1e30 else None
        if name in MOVEMENTS:
            moved = relax.Call(call.op, [source.codes, *call.args[1:]], call.attrs)
            return source._replace(codes=self.block.emit(moved))
        return None

    def _weights(self, x: relax.Expr) -> tuple[np.ndarray, np.ndarray] | None:
        if x in self.integers:
            return self.integers[x]
        array = array_of(x)
        if array is None or np.abs(array).max(initial=0) > 128 or (array != np.rint(array)).any():
            return None
        return array.astype("int32"), np.broadcast_to(np.float32(1), array.shape)

    def _integer_layer(self, call: relax.Call) -> relax.Expr | None:
        source = self.codings.get(call.args[0])
        if source is None:
            given = self.integers.get(call.args[1]) if shape_of(call.args[0]) else None
            return given and with_scaled_weights(self.block, call, *given)
        if not (found := self._weights(call.args[1])):
            return None
        weights, scales = found
        if weights.ndim != (2 if operator_of(call) == "matmul" else 4) or not weights.size:
            return None
        each = by_output(call, scales)
        if each is None or np.abs(weights).max() > 255 or weights.size // len(each) > _MAX_DEPTH:
            return None
        x = source.codes.astype("int32") - constant(source.zero, "int32")
        sums = _in_int32(call, x, constant(weights, "int32"))
        return sums.astype("float32") * constant(each * source.scale, "float32")

    def rewritten(self, var: relax.Var, call: Any) -> relax.Expr | None:
        name = operator_of(call)
        if name is None or not isinstance(var.ty, relax.TensorType) or not call.args:
            return None
        if (folded := self._folded(var, call)) is not None:
            return folded
        if var in self.integers:
            integers, scales = self.integers[var]
            return constant(integers.astype("float32") * scales, "float32")
        if name == "quantize":
            return (given := coding_of(call)) and self._quantized(var, given)
        if not shape_of(var):
            return None
        if name in ("nn.conv2d", "matmul"):
            return self._integer_layer(call)
        if (coding := self._coding(call)) is None:
            return None
        self.codings[var] = coding
        return relax.op.dequantize(coding.codes, *_parameters(coding, str(coding.codes.ty.dtype)))


def integer_layers(machine: Machine) -> Pass:
    @block_pass("quantize", "dequantize")
    def integer_layers(bindings: Sequence[relax.Binding], block: Block) -> None:
        rewriter = _Rewriter(block, Dataflow(bindings), machine)
        for binding in bindings:
            block.replace(binding, rewriter.rewritten(binding.var, binding.value))

    return integer_layers
