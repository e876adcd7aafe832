"""Windows that treat each channel alone: depthwise convolution and pooling."""

import math
from collections.abc import Sequence

import numpy as np
from tvm import tirx
from tvm.script.ir_builder import tirx as T

from ....ops._arguments import static
from ....ops._serial import Buffer, Index, Variable, int64, loop, size, snapshot, when
from ._convolution import Layer, Window
from ._epilogue import Epilogue
from ._packing import Weight, for_channels
from ._vectors import Machine, ceil_div, divide, kernel, let, load, splat, start_of, tasks

# Neighbouring outputs that share their loads. Each takes a register, as does a row of weights.
_RUNS = (8, 7, 6, 5, 4)
_OFFERED_RUNS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14)
MAX_WIDTH = 16  # of a window, whose rows are unrolled


def offers(output: Sequence[Index]) -> dict[str, Sequence[int]]:
    """Values of `sliding`'s last argument for a search."""
    return {"run_length": sorted({min(run, int(output[2])) for run in _OFFERED_RUNS})}


def sliding(
    kind: str,
    machine: Machine,
    shape: Sequence[Index],
    output: Sequence[Index],
    window: Window,
    epilogue: Epilogue,
    weight: Weight | None,
    bias: np.ndarray | None,
    run_length: int | None = None,
) -> Layer:
    """`kind` is "depthwise" (`weight` is `[C, 1, H, W]`), "max", "average" or "padded_average".

    The last counts padding among the elements that it divides by.
    """
    images, height, columns, _ = map(int64, shape)
    channels, known = int(shape[3]), static(int64(output[2]))
    width, (taps_down, taps) = machine.width(channels), window.size
    run = run_length or min(_RUNS, key=lambda n: ceil_div(known or 840, n) * (n + 1))
    run = min(run, known or run)
    stride, dilation = window.stride[1], window.dilation[1]
    span = (run - 1) * stride + (taps - 1) * dilation + 1
    nothing = splat(-math.inf if kind == "max" else 0, width)
    constants = [] if weight is None or bias is None else [for_channels(weight, bias, width)]

    def taps_inside(axis: int, first: tirx.Expr, padded: bool) -> tuple[tirx.Expr, tirx.Expr]:
        """The first tap that meets the input along an axis, and how many do."""
        step, end = window.dilation[axis], int64(shape[1 + axis]) + padded * window.after[axis]
        low = int64(0) if padded else ceil_div(tirx.max(-first, 0), step)
        high = tirx.min(ceil_div(tirx.max(end - first, 0), step), window.size[axis])
        return low, tirx.max(high - low, 0)

    def body(out: Buffer, x: Buffer, *rest: Buffer) -> None:
        writer = epilogue.writer(out, rest[len(constants) :])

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
                        if guarded:
                            inside = left + j < columns
                            inside = (
                                tirx.all(left + j >= 0, inside) if j < window.before[1] else inside
                            )
                            value = tirx.if_then_else(inside, value, nothing)
                        value = let(value) if readers else value
                        for p, k in readers:
                            if kind == "max":
                                sums[p].value = tirx.max(sums[p].value, value)
                            else:
                                sums[p].value += value * weights[k] if constants else value
                for p, total in enumerate(sums):
                    with when(column + p < output[2] if guarded else tirx.const(True, "bool")):
                        value = total.value
                        if kind.endswith("average"):
                            padded = kind == "padded_average"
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

    inputs = [shape, *(constant.shape for constant in constants), *epilogue.operands]
    return Layer(
        kernel(f"{kind}{taps_down}x{taps}", body, inputs, output, taps_down * taps), constants
    )
