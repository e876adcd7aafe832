"""The elementwise work that a layer does on each vector before it stores it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import tirx

from .. import _vmath
from .._tirkit import (
    Buffer,
    Index,
    extremum,
    int64,
    lanes_of,
    load,
    put,
    size,
    snapshot,
    splat,
    static,
)
from ._vectors import divide, let

_greater, _lesser = (functools.partial(extremum, kind) for kind in (tirx.Max, tirx.Min))


def _sigmoid(x: tirx.Expr) -> tirx.Expr:
    one = splat(1, lanes_of(x))
    return one / (one + _vmath.exp(x * splat(-1, lanes_of(x))))


def _gated(x: tirx.Expr, gate: tirx.Expr) -> tirx.Expr:
    """`x * (1 + gate) / 2`."""
    half = splat(0.5, lanes_of(x))
    return x * (gate * half + half)


def _gelu_tanh(x: tirx.Expr) -> tirx.Expr:
    linear, cubic = (splat(math.sqrt(2 / math.pi) * c, lanes_of(x)) for c in (1, 0.044715))
    return _gated(x, _vmath.tanh(x * (x * x * cubic + linear)))


FUNCTIONS: dict[str, Callable[..., tirx.Expr]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a + b * splat(-1, lanes_of(b)),  # TVM would make `x - x` 0
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "maximum": _greater,
    "minimum": _lesser,
    "affine": lambda x, scale, shift: x * scale + shift,
    "clip": lambda x, low, high: _greater(_lesser(x, high), low),
    "leakyrelu": lambda x, slope: tirx.Select(x > splat(0, lanes_of(x)), x, x * slope),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "erf": _vmath.erf,
    "tanh": _vmath.tanh,
    "gelu": lambda x: _gated(x, _vmath.erf(x * splat(math.sqrt(0.5), lanes_of(x)))),
    "gelu_tanh": _gelu_tanh,
}
ACTIVATIONS = ("sigmoid", "silu", "erf", "tanh", "gelu", "gelu_tanh")  # with no attributes
_REPEAT_THEIR_ARGUMENT = ("leakyrelu", *ACTIVATIONS)


class Operand(NamedTuple):
    """A tensor that is broadcast to the output's shape."""

    number: int


class Result(NamedTuple):
    """The value of an earlier step. Number -1 is what the layer itself computed."""

    number: int


class Step(NamedTuple):
    function: str
    arguments: Sequence[Operand | Result | float]


class Epilogue(NamedTuple):
    steps: Sequence[Step]
    operands: Sequence[Sequence[Index]]  # their shapes, with the output's rank

    def writer(self, out: Buffer, buffers: Sequence[Buffer]) -> "Writer":
        return Writer(self.steps, out, buffers)


class Writer:
    """Finishes and stores vectors of channels. A pixel counts along all other axes, flattened."""

    def __init__(self, steps: Sequence[Step], out: Buffer, operands: Sequence[Buffer]) -> None:
        self._steps, self._out, self._operands = steps, out, operands

    def _row(self, operand: Buffer, pixel: tirx.Expr) -> tirx.Expr:
        """Which of an operand's pixels is broadcast to `pixel`."""
        own, full = operand.shape[:-1], self._out.shape[:-1]
        stretched = [static(a) == 1 and static(b) != 1 for a, b in zip(own, full, strict=True)]
        if not any(stretched):
            return pixel
        row = int64(0)
        for axis, extent in enumerate(own):
            if static(extent) != 1:
                position = divide(divide(pixel, size(full[axis + 1 :]))[0], extent)[1]
                row += position * size(own[axis + 1 :])
        return row

    def at(self, pixel: tirx.Expr) -> Callable[[tirx.Expr, int, tirx.Expr | None], None]:
        """A function of a first channel, a width and the layer's value, which stores the result."""
        rows = [self._row(operand, pixel) for operand in self._operands]

        def write(channel: tirx.Expr, width: int, value: tirx.Expr | None) -> None:
            results: dict[int, tirx.Expr | None] = {-1: value}

            def read(argument: Operand | Result | float) -> tirx.Expr | None:
                if isinstance(argument, Result):
                    return results[argument.number]
                if not isinstance(argument, Operand):
                    return splat(argument, width)
                operand, row = self._operands[argument.number], rows[argument.number]
                if static(operand.shape[-1]) == 1:
                    return splat(load(operand, row), width)
                return load(operand, row * operand.shape[-1] + channel, width)

            for number, (function, arguments) in enumerate(self._steps):
                value = FUNCTIONS[function](*map(read, arguments))
                branches = sum(isinstance(argument, Result) for argument in arguments) > 1
                keep = snapshot if branches or function in _REPEAT_THEIR_ARGUMENT else let
                value = results[number] = keep(value)
            put(self._out, pixel * self._out.shape[-1] + channel, value)

        return write
