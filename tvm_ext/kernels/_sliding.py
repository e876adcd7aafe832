"""Windows that treat each channel alone: depthwise convolution and pooling."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tvm import tirx
from tvm.script.ir_builder import tirx as T

from .._tirkit import (
    ANY_ROWS,
    BYTES,
    Buffer,
    Variable,
    cast_lanes,
    ceil_div,
    extremum,
    int64,
    load,
    loop,
    size,
    snapshot,
    splat,
    static,
    when,
)
from ._layer import MAX_CHAIN, Computes, Draft, Layer, LayerKernel, SearchSpace
from ._packing import Weight, for_channels
from ._vectors import divide, kernel, let, start_of, tasks
from ._writer import Writer

# Neighbouring outputs that share their loads. Each takes a register, as does a row of weights.
_RUNS = (8, 7, 6, 5, 4)
_SEARCHED_RUNS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14)
_MAX_WIDTH = 16  # of a window, whose rows are unrolled
_MAX_BYTE_TAPS = 256  # so many products of bytes sum to less than 2^24


class _Reducer(NamedTuple):
    """How a window's elements, each times its weight if there is one, become one value."""

    name: str
    neutral: float = 0
    combine: Callable[[tirx.Expr, tirx.Expr], tirx.Expr] = lambda a, b: a + b
    averages: bool = False
    counts_padding: bool = False


def _search_space(layer: Layer) -> SearchSpace:
    return {"run_length": sorted({min(run, int(layer.output[2])) for run in _SEARCHED_RUNS})}


def _generate(
    reducer: _Reducer,
    layer: Layer,
    weight: Weight | None,
    bias: np.ndarray | None,
    *,
    run_length: int | None = None,
) -> Draft:
    machine, shape, output = layer.machine, layer.shape, layer.output
    window, epilogue = layer.window, layer.epilogue
    images, height, columns, _ = map(int64, shape)
    channels, known = int(shape[3]), static(int64(output[2]))
    width, (taps_down, taps) = machine.width(channels), window.size
    run = run_length or min(_RUNS, key=lambda n: ceil_div(known or ANY_ROWS, n) * (n + 1))
    run = min(run, known or run)
    stride, dilation = window.stride[1], window.dilation[1]
    span = (run - 1) * stride + (taps - 1) * dilation + 1
    nothing = splat(reducer.neutral, width)
    constants = [] if weight is None or bias is None else [for_channels(weight, bias, width)]
    constants = [c.astype("float32") if isinstance(c, np.ndarray) else c for c in constants]

    def taps_inside(axis: int, first: tirx.Expr, padded: bool) -> tuple[tirx.Expr, tirx.Expr]:
        """The first tap that meets the input along an axis, and how many do."""
        step, end = window.dilation[axis], int64(shape[1 + axis]) + padded * window.after[axis]
        low = int64(0) if padded else ceil_div(tirx.max(-first, 0), step)
        high = tirx.min(ceil_div(tirx.max(end - first, 0), step), window.size[axis])
        return low, tirx.max(high - low, 0)

    def body(out: Buffer, x: Buffer, *rest: Buffer) -> None:
        zero = None
        if layer.dtype in BYTES:  # float32 holds their sums exactly
            zero, rest = splat(snapshot(load(rest[0], 0).astype("float32")), width), rest[1:]
        writer = Writer(epilogue, out, rest[len(constants) :])

        def outputs(task: tirx.Expr, column: tirx.Expr, guarded: bool) -> None:
            image, row = divide(task, output[1])
            top = snapshot(row * window.stride[0] - window.before[0])
            left = snapshot(column * stride - window.before[1])
            first_tap, tap_count = map(snapshot, taps_inside(0, top, padded=False))
            pixel = snapshot(task * output[2] + column)
            with loop(ceil_div(channels, width)) as piece:
                c = snapshot(start_of(piece, width, channels))
                table = piece * (taps_down * taps + 1) * width
                start = load(rest[0], table, width) if constants else nothing
                sums = [Variable(start) for _ in range(run)]
                with loop(tap_count) as i:
                    tap = first_tap + i
                    line = image * height + top + tap * window.dilation[0]
                    at = snapshot((line * columns + left) * channels + c)
                    weights = [
                        let(load(rest[0], table + (1 + tap * taps + k) * width, width))
                        for k in range(taps if constants else 0)
                    ]
                    for j in range(span):
                        readers = [
                            (p, k)
                            for p in range(run)
                            for k in range(taps)
                            if p * stride + k * dilation == j
                        ]
                        value = load(x, at + j * channels, width)
                        if zero is not None:
                            value = cast_lanes(value, "float32") - zero
                        if guarded:
                            inside = left + j < columns
                            inside = (
                                tirx.all(left + j >= 0, inside) if j < window.before[1] else inside
                            )
                            value = tirx.if_then_else(inside, value, nothing)
                        value = let(value) if readers else value
                        for p, k in readers:
                            term = value * weights[k] if constants else value
                            sums[p].value = reducer.combine(sums[p].value, term)
                for p, total in enumerate(sums):
                    with when(column + p < output[2] if guarded else tirx.const(True, "bool")):
                        value = total.value
                        if reducer.averages:
                            padded = reducer.counts_padding
                            count = (
                                taps_inside(0, top, padded)[1]
                                * taps_inside(1, left + p * stride, padded)[1]
                            )
                            value = let(value / splat(tirx.max(count, 1).astype("float32"), width))
                        writer.at(pixel + p)(c, width, value)

        work = size(output) * taps * taps_down
        with (
            tasks(images * output[1], work) as task,
            loop(ceil_div(int64(output[2]), run)) as number,
        ):
            column = number * run
            if known is not None:
                column = start_of(number, run, known)
            left = column * stride - window.before[1]
            with T.If(tirx.all(left >= 0, left + span <= columns, column + run <= output[2])):
                with T.Then():
                    outputs(task, column, guarded=False)
                with T.Else():
                    outputs(task, column, guarded=True)

    inputs = [*layer.inputs, *(constant.shape for constant in constants), *epilogue.operands]
    name = f"{reducer.name}{taps_down}x{taps}"
    depth, dtypes = taps_down * taps, layer.dtypes(["float32"] * len(constants))
    return Draft(lambda: kernel(name, body, inputs, output, depth, dtypes=dtypes), constants)


def _entry(computes: Computes, reducer: _Reducer) -> LayerKernel:
    def matches(layer: Layer) -> bool:
        alone = not layer.weight or layer.groups == layer.weight[0] > 1 == layer.weight[1]
        most = MAX_CHAIN if layer.dtype == "float32" else _MAX_BYTE_TAPS
        fits = math.prod(layer.window.size) <= most and layer.window.size[1] <= _MAX_WIDTH
        return layer.computes is computes and alone and fits

    generate = functools.partial(_generate, reducer)
    return LayerKernel(
        reducer.name, reducer.name, ("float32", *BYTES), matches, generate, _search_space
    )


DEPTHWISE = _entry(Computes.CONVOLUTION, _Reducer("depthwise"))
MAX_POOL = _entry(
    Computes.MAX_POOL, _Reducer("max", -math.inf, functools.partial(extremum, tirx.Max))
)
AVERAGE_POOL = _entry(Computes.AVERAGE_POOL, _Reducer("average", averages=True))
PADDED_AVERAGE_POOL = _entry(
    Computes.PADDED_AVERAGE_POOL, _Reducer("padded_average", averages=True, counts_padding=True)
)
