"""Layer norm and RMS norm, along the channels."""

import functools
import operator
from collections.abc import Callable

import numpy as np
from tvm import tirx

from .._tirkit import Buffer, Variable, ceil_div, load, loop, size, snapshot, splat
from ._layer import MAX_CHAIN, Computes, Draft, Layer, LayerKernel
from ._vectors import kernel, let, start_of, sum_of_lanes, tasks
from ._writer import Writer

_CHAINS = 4  # sums in flight
_FEWEST_LANES = 4
_COST = 8  # of an element, in multiply-adds


def _mean(term: Callable[[tirx.Expr | int, int], tirx.Expr], count: int, width: int) -> tirx.Expr:
    """Of `term(first, width)` over `count` elements."""
    vectors = count // width
    sums = [Variable(splat(0, width)) for _ in range(min(vectors, _CHAINS))]
    with loop(vectors // len(sums)) as turn:
        for i, total in enumerate(sums):
            total.value += term((turn * len(sums) + i) * width, width)
    for i in range(vectors % len(sums)):
        sums[i].value += term((vectors - 1 - i) * width, width)
    whole = Variable(sum_of_lanes(functools.reduce(operator.add, (x.value for x in sums))))
    with loop(count % width) as i:
        whole.value += term(vectors * width + i, 1)
    return snapshot(whole.value / splat(count, 1))


def _generate(layer: Layer, weight: np.ndarray, bias: np.ndarray) -> Draft:
    shape, epilogue, channels = layer.shape, layer.epilogue, len(bias)
    width, centres = layer.machine.width(channels), layer.computes is Computes.LAYER_NORM
    table = np.stack([weight.ravel(), bias])

    def body(out: Buffer, x: Buffer, factors: Buffer, *operands: Buffer) -> None:
        with tasks(size(shape[:-1]), size(shape) * _COST) as pixel:

            def given(c: tirx.Expr | int, count: int) -> tirx.Expr:
                return load(x, pixel * channels + c, count)

            mean = _mean(given, channels, width) if centres else None

            def centred(c: tirx.Expr | int, count: int) -> tirx.Expr:
                return let(given(c, count) - splat(mean, count) if centres else given(c, count))

            variance = _mean(lambda c, n: (d := centred(c, n)) * d, channels, width)
            scale = snapshot(splat(1, 1) / tirx.sqrt(variance + splat(layer.epsilon, 1)))
            write = Writer(epilogue, out, operands).at(pixel)
            with loop(ceil_div(channels, width)) as piece:
                c = start_of(piece, width, channels)
                gamma, beta = load(factors, c, width), load(factors, channels + c, width)
                write(c, width, let(centred(c, width) * splat(scale, width) * gamma + beta))

    name, inputs = layer.computes.name.lower(), [shape, table.shape, *epilogue.operands]
    return Draft(
        lambda: kernel(name, body, inputs, shape, dtypes=layer.dtypes(["float32"])), [table]
    )


def _matches(layer: Layer) -> bool:
    is_norm = layer.computes in (Computes.LAYER_NORM, Computes.RMS_NORM)
    return is_norm and layer.weight[0] <= MAX_CHAIN * _CHAINS * _FEWEST_LANES


NORMALIZATION = LayerKernel("normalization", "normalization", ("float32",), _matches, _generate)
