"""Layers that pass over their pixels once: elementwise work, joining channels, and the mean."""

from collections.abc import Sequence

from tvm import tirx

from .._tirkit import (
    Buffer,
    Index,
    Machine,
    Variable,
    cast_lanes,
    ceil_div,
    int64,
    load,
    loop,
    put,
    scratch,
    size,
    snapshot,
    splat,
)
from ._epilogue import Epilogue
from ._layer import Computes, Draft, Generated, Layer, LayerKernel
from ._vectors import divide, kernel, start_of, tasks
from ._writer import Writer

_PARTS = 8  # an image's pixels are summed in this many parts, for threads to share
_STRIP = 32  # pixels summed in a register at a time, so that their lines stay in the cache
_COST = 4  # of moving an element, in multiply-adds


def elementwise(machine: Machine, output: Sequence[Index], epilogue: Epilogue) -> Generated:
    channels = int(output[-1])
    width = machine.width(channels)

    def body(out: Buffer, *operands: Buffer) -> None:
        with tasks(size(output[:-1]), size(output) * _COST) as pixel:
            write = Writer(epilogue, out, operands).at(pixel)
            with loop(ceil_div(channels, width)) as piece:
                write(start_of(piece, width, channels), width, None)

    return Generated(kernel("elementwise", body, epilogue.operands, output, dtypes=epilogue.dtypes))


def concatenate(
    machine: Machine, shapes: Sequence[Sequence[Index]], output: Sequence[Index]
) -> Generated:
    def body(out: Buffer, *parts: Buffer) -> None:
        with tasks(size(output[:-1]), size(output) * _COST) as pixel:
            at = pixel * output[-1]
            for part in parts:
                channels = int(part.shape[-1])
                width = machine.width(channels)
                with loop(ceil_div(channels, width)) as piece:
                    c = start_of(piece, width, channels)
                    put(out, at + c, load(part, pixel * channels + c, width))
                at += channels

    return Generated(kernel("concatenate", body, shapes, output))


def _mean(layer: Layer, _weight: None, _bias: None) -> Draft:
    """The mean over each image's pixels."""
    machine, shape, output, epilogue = layer.machine, layer.shape, layer.output, layer.epilogue
    images, pixels, channels = int64(shape[0]), size(shape[1:3]), int(shape[3])
    width = machine.width(channels)
    pieces, nothing = ceil_div(channels, width), splat(tirx.const(0, "float64"), width)

    def body(out: Buffer, x: Buffer, *operands: Buffer) -> None:
        sums = scratch(images * _PARTS * pieces * width, "float64")
        with tasks(images * _PARTS, size(shape) * _COST) as task:
            image, part = divide(task, _PARTS)
            first, end = (snapshot(image * pixels + pixels * p // _PARTS) for p in (part, part + 1))
            with loop(pieces) as piece:
                put(sums, (task * pieces + piece) * width, nothing)
            with loop(ceil_div(end - first, _STRIP)) as strip, loop(pieces) as piece:
                start, total = snapshot(first + strip * _STRIP), Variable(splat(0, width))
                with loop(snapshot(tirx.min(end - start, _STRIP))) as i:
                    total.value += load(
                        x, (start + i) * channels + start_of(piece, width, channels), width
                    )
                at = (task * pieces + piece) * width
                put(sums, at, load(sums, at, width) + cast_lanes(total.value, "float64"))
        with loop(images) as image, loop(pieces) as piece:
            total = Variable(nothing)
            with loop(_PARTS) as part:
                total.value += load(sums, ((image * _PARTS + part) * pieces + piece) * width, width)
            mean = total.value / splat(pixels.astype("float64"), width)
            value = snapshot(cast_lanes(mean, "float32"))
            Writer(epilogue, out, operands).at(image)(
                start_of(piece, width, channels), width, value
            )

    inputs = [shape, *epilogue.operands]
    return Draft(lambda: kernel("mean", body, inputs, output, dtypes=layer.dtypes()))


GLOBAL_MEAN = LayerKernel(
    "mean", "mean", ("float32",), lambda layer: layer.computes is Computes.GLOBAL_MEAN, _mean
)


def depth_to_space(
    machine: Machine,
    shape: Sequence[Index],
    output: Sequence[Index],
    stride: tuple[int, int],
    crop: tuple[int, int],
) -> Generated:
    """Lay each pixel's channels out as `stride` pixels, and drop the first `crop` of the result."""
    channels = int(output[3])
    width = machine.width(channels)

    def body(out: Buffer, x: Buffer) -> None:
        with tasks(size(output[:2]), size(output) * _COST) as task:
            image, row = divide(task, output[1])
            line, down = divide(row + crop[0], stride[0])
            with loop(output[2]) as column, loop(ceil_div(channels, width)) as piece:
                pixel, across = divide(column + crop[1], stride[1])
                source = ((image * shape[1] + line) * shape[2] + pixel) * stride[0] + down
                c = start_of(piece, width, channels)
                value = load(x, (source * stride[1] + across) * channels + c, width)
                put(out, (task * output[2] + column) * channels + c, value)

    return Generated(kernel("depth_to_space", body, [shape], output))
