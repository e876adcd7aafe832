"""Which of our layer kernels computes a stock call."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import relax

from ..ops._arguments import static
from ..schedules.cpu.layers import _sliding, _streaming
from ..schedules.cpu.layers._convolution import Layer, Window
from ..schedules.cpu.layers._epilogue import Epilogue
from ..schedules.cpu.layers._vectors import Machine
from ..schedules.cpu.layers._windowed import Choices, Windowed
from ._graph import Shape, array_of, operator_of, shape_of

_MAX_PLANES = 4  # an input of so few channels is read in its original layout

Chooser = Callable[[Windowed], Choices]


class Request(NamedTuple):
    """What is known of a layer once its epilogue is. Shapes have their channels last."""

    machine: Machine
    shape: Shape
    output: Shape
    epilogue: Epilogue
    scale: np.ndarray  # for the weights to absorb, with `shift`
    shift: np.ndarray
    channels_first: bool
    choose: Chooser

    def windowed(
        self,
        kind: str,
        window: Window,
        weight: np.ndarray | None = None,
        bias: np.ndarray | None = None,
        groups: int = 1,
    ) -> Layer:
        layer = Windowed(
            self.machine,
            kind,
            self.shape,
            self.output,
            window,
            self.epilogue,
            () if weight is None else weight.shape,
            groups,
            self.channels_first,
        )
        return layer.layer(weight, bias, self.choose(layer))


class Anchor(NamedTuple):
    make: Callable[[Request], Layer]
    is_image: bool = True  # its input and result are NCHW, and not channels last as they stand
    has_weights: bool = False
    reads_planes: bool = False  # it can take an NCHW input
    # For a transposed convolution: the kernel gives `stride` x `stride` pixels as one pixel's
    # channels, over a grid of `grid`, and `crop` of them lie before the result.
    spread: tuple[tuple[int, int], tuple[int, int], Shape] | None = None


def _pair(values: Sequence[Any]) -> tuple[int, int]:
    return int(values[0]), int(values[1])


def _window(attrs: Any, size: Sequence[Any]) -> Window:
    padding = list(attrs.padding)
    return Window(*map(_pair, (size, attrs.strides, attrs.dilation, padding[:2], padding[2:])))


def _weighted(weight: np.ndarray, window: Window, groups: int, is_image: bool = True) -> Anchor:
    is_depthwise = (
        groups == len(weight) > 1 == weight.shape[1] and window.size[1] <= _sliding.MAX_WIDTH
    )

    def make(r: Request) -> Layer:
        scale, bias = (np.resize(a, len(weight)).astype("float32") for a in (r.scale, r.shift))
        scaled = weight * scale[:, None, None, None] if (scale != 1).any() else weight
        kind = "depthwise" if is_depthwise else "convolution"
        return r.windowed(kind, window, scaled, bias, groups)

    planes = is_image and not is_depthwise and groups * weight.shape[1] <= _MAX_PLANES
    return Anchor(make, is_image, has_weights=True, reads_planes=planes)


def _constant_weight(call: relax.Call, layout: str) -> np.ndarray | None:
    layouts = call.attrs.data_layout, call.attrs.kernel_layout, call.attrs.out_layout
    usable = layouts == ("NCHW", layout, "NCHW") and min(call.attrs.padding) >= 0
    return array_of(call.args[1]) if usable and shape_of(call.args[1]) else None


def _conv2d(call: relax.Call) -> Anchor | None:
    weight = _constant_weight(call, "OIHW")
    return (
        None
        if weight is None
        else _weighted(weight, _window(call.attrs, weight.shape[2:]), call.attrs.groups)
    )


def _conv2d_transpose(call: relax.Call) -> Anchor | None:
    """A plain convolution for each position within a stride, all as one."""
    weight, shape, result = _constant_weight(call, "IOHW"), shape_of(call.args[0]), shape_of(call)
    if weight is None or shape is None or result is None:
        return None
    given, groups = _window(call.attrs, weight.shape[2:]), call.attrs.groups
    (inputs, each), stride = weight.shape[:2], given.stride
    taps = [
        ((k - 1) * d) // s + 1 for k, d, s in zip(given.size, given.dilation, stride, strict=True)
    ]
    dense = np.zeros((inputs, each * groups, taps[0] * stride[0], taps[1] * stride[1]), "float32")
    down, across = (slice(0, k * d, d) for k, d in zip(given.size, given.dilation, strict=True))
    for g, part in enumerate(np.split(weight, groups)):
        dense[g * len(part) : (g + 1) * len(part), g * each : (g + 1) * each, down, across] = part
    phases = dense.reshape(inputs, -1, taps[0], stride[0], taps[1], stride[1])[:, :, ::-1, :, ::-1]
    phases = phases.transpose(3, 5, 1, 0, 2, 4).reshape(-1, inputs, *taps)
    # The output's padding may reach past what any input touches.
    more = [-(-int(extra) // s) for extra, s in zip(call.attrs.output_padding, stride, strict=True)]
    before, after = (
        _pair([t - 1 for t in taps]),
        _pair([t - 1 + m for t, m in zip(taps, more, strict=True)]),
    )
    grid = [shape[2 + axis] + after[axis] for axis in (0, 1)]
    anchor = _weighted(phases, Window(_pair(taps), before=before, after=after), 1)
    return anchor._replace(spread=(stride, given.before, grid))


def _matmul(call: relax.Call) -> Anchor | None:
    weight, shape = array_of(call.args[1]), shape_of(call.args[0])
    if (
        weight is None
        or weight.ndim != 2
        or not shape_of(call.args[1])
        or not shape
        or static(shape[-1]) is None
    ):
        return None
    return _weighted(weight.T[:, :, None, None], Window((1, 1)), 1, is_image=False)


def _pool(call: relax.Call) -> Anchor | None:
    window = _window(call.attrs, call.attrs.pool_size)
    if (call.attrs.layout, call.attrs.out_layout) != ("NCHW", "NCHW") or min(
        call.attrs.padding
    ) < 0:
        return None
    kind = (
        "max"
        if operator_of(call) == "nn.max_pool2d"
        else "padded_average"
        if call.attrs.count_include_pad
        else "average"
    )
    if window.size[1] > _sliding.MAX_WIDTH:
        return None
    return Anchor(lambda r: r.windowed(kind, window))


def _mean(call: relax.Call) -> Anchor | None:
    result = shape_of(call) or []
    if [static(dim) for dim in result[2:]] != [1, 1]:
        return None
    if operator_of(call) == "mean":
        is_global = sorted(int(axis) % 4 for axis in call.attrs.axis or ()) == [2, 3]
    else:
        is_global = (call.attrs.layout, call.attrs.out_layout) == ("NCHW", "NCHW")
    return (
        Anchor(lambda r: _streaming.mean(r.machine, r.shape, r.output, r.epilogue))
        if is_global
        else None
    )


_ANCHORS: dict[str | None, Callable[[relax.Call], Anchor | None]] = {
    "nn.conv2d": _conv2d,
    "nn.conv2d_transpose": _conv2d_transpose,
    "nn.max_pool2d": _pool,
    "nn.avg_pool2d": _pool,
    "nn.adaptive_avg_pool2d": _mean,
    "mean": _mean,
    "matmul": _matmul,
}


def is_image(expr: relax.Expr) -> bool:
    """Whether `expr` could be an NCHW tensor that our layers take."""
    shape = shape_of(expr)
    return shape is not None and len(shape) == 4 and static(shape[1]) is not None


def anchor_of(binding: relax.Binding) -> Anchor | None:
    call, name = binding.value, operator_of(binding.value)
    if (
        name not in _ANCHORS
        or not isinstance(binding, relax.VarBinding)
        or not shape_of(binding.var)
    ):
        return None
    return _ANCHORS[name](call) if name == "matmul" or is_image(call.args[0]) else None
